"""What users add to an agent takes effect: overridden methods, a module's own loss, and a loss's metrics."""

import numpy as np
import pytest

import simbridge
from probing import ALGORITHMS, agent_for
from simbridge import ActMode, Experiences, TrainingSession, UsageError, testing
from simbridge.nn.optimizer import OptimizerSettings


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("method", ["act_batch", "observe_batch"])
def test_an_overridden_method_is_called_at_every_tick(algorithm, method, tmp_path):
    env, calls = simbridge.make_env("pendulum" if algorithm == "sac" else "cartpole", 4, threads=1), []
    plain = agent_for(algorithm, env.port())

    def counted(self, *arguments, **options):
        calls.append(method)
        return getattr(type(plain), method)(self, *arguments, **options)

    subclass = type("Counting", (type(plain),), {method: counted})
    agent = subclass(env.port().encoder, env.port().action_mapper, plain.config, threads=1)
    with TrainingSession(agent, tmp_path / "run", steps=64) as session:
        session.train(env)
    assert 4 * len(calls) == agent.total_steps >= 64


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
@pytest.mark.parametrize("samples", [100, 9000])
def test_a_modules_own_loss_counts_once_in_a_minibatch_of_any_size(algorithm, samples):
    torch = pytest.importorskip("torch")

    class Pulled(torch.nn.Module):
        def __init__(self, spec, outputs):
            super().__init__()
            self.pulled, self.head = torch.nn.Parameter(torch.zeros(())), torch.nn.Linear(1, sum(outputs.values()))

        def forward(self, parts):
            return self.head(*parts.values())

        def own_loss(self):
            return 3 * self.pulled, {}

    settings = {"n_steps": 1, "n_epochs": 1} if algorithm == "ppo" else {"learning_starts": 0}
    agent = agent_for(algorithm, testing.BanditProbe(), Pulled, batch_size=samples, **settings)
    seen, ends = np.zeros((samples, 1)), np.ones((2, samples))
    agent.observe_batch(Experiences(agent.act_batch(seen, ActMode.EXPLORE)[:, 0], seen, *ends))
    names = list(agent.policy.network.arrays())
    assert names.index("networks.0.pulled") == 1  # after the constants, of which there are none
    assert (agent.optimizer.steps, agent.optimizer.adam.gradients[0, 0]) == (1, pytest.approx(3))


def add_metrics(networks, count, tile):
    for k in range(count):
        tile.metrics[k] += k * (tile.stop - tile.start)
    tile.gradient[0] += 2 * tile.weight * (tile.stop - tile.start)


@pytest.mark.parametrize("count", [8, 20, 200])
def test_a_loss_may_have_many_metrics(count):
    names = [f"m{k}" for k in range(count)]
    optimizer = agent_for("ppo", testing.BanditProbe()).new_optimizer(add_metrics, metrics=names, threads=2)
    assert optimizer.take_steps(count, np.array([0, 256]), OptimizerSettings(0.0, 1.0))
    assert optimizer.means() == dict(zip(names, range(count), strict=True)) | {"gradient_norm": 2}
    with pytest.raises(UsageError, match="index is out of range"):
        optimizer.take_steps(count + 1, np.array([0, 256]), OptimizerSettings(0.0, 1.0))
