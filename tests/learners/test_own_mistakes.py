"""Mistakes in an algorithm that would otherwise crash, or train or resume wrongly in silence."""

import numpy as np
import pytest

import simbridge
from simbridge import AgentEnvLoop, UsageError, nn, rl, testing
from simbridge.core import checkpoint


class Config(rl.OffPolicyConfig):
    algorithm = "mine"
    learning_starts: int = 0
    batch_size: int = 16


def add_gradient(networks, data, tile):
    observations, rows, mistake = data
    own = rows[tile.start : tile.stop]
    q, gradient = nn.forward(networks[0], observations, own)
    for column in range(len(own)):
        gradient[0, column] = (q[0, column] - 1) * tile.weight * (mistake != 1)
    if mistake == 2:
        nn.infer(networks[0], observations, own)
    if mistake == 3:
        gradient[5, 0] = 1
    nn.backward(networks[0], tile)


class Mine(rl.OffPolicyAgent):
    config: Config
    head = rl.EpsilonGreedy()
    epsilon_schedule = rl.EpsilonSchedule(1, 0, 100)
    mistake = 0

    def setup(self):
        self.optimizer = self.new_optimizer(add_gradient)

    def edges(self, sample):
        return sample.edges

    def update(self, transitions, sample):
        self.take_gradient_steps((transitions.observations, sample.rows, self.mistake), self.edges(sample))


def trained(**changes):
    env = testing.BanditProbe()
    agent = type("Changed", (Mine,), changes)(env.encoder, env.action_mapper, threads=1)
    AgentEnvLoop(env, agent).run_steps(3)
    return agent


def test_by_default_the_target_network_follows():
    agent = trained(edges=lambda self, sample: [0, 8, 16])
    assert agent.updates == 6
    moved, followed = (network.arrays()["layers.2.bias"][0] for network in (agent.critics, agent.targets))
    assert 0 < followed < moved


def critics_left_out(self):
    spec = nn.NetworkSpec(self.policy.encoder.spec, {"q": nn.Output(2, 0.1)})
    self.critics = self.new_network(spec, "critics")
    self.optimizer = self.new_optimizer(add_gradient, networks=[self.policy.network])


class Untyped(Config):
    n_step = 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(
            ({"edges": lambda self, sample, edges=edges: edges}, "rising whole numbers")
            for edges in ([0.0, 16.0], [0], [16, 0])
        ),
        ({"edges": lambda self, sample: 2 * sample.edges}, "within the rows"),
        ({"mistake": 2}, "no infer in between"),
        ({"mistake": 3}, r"index is out of range.\n.*line \d+\n +gradient\[5, 0\] = 1"),
        ({"mistake": [0]}, "takes only numbers"),
        ({"epsilon_schedule": None}, "never explores"),
        ({"setup": critics_left_out}, "must begin with those of self.critics"),
        ({"state": lambda self: {"mine": np.zeros(1)}}, r"super\(\).state\(\)"),
        ({"state": lambda self: Mine.state(self) | {"count": 3}}, r"restore\(state\) for 'count'"),
        ({"__annotations__": {"config": Untyped}}, "`n_step: int = 4`"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(UsageError, match=message):
        trained(**changes)


def test_a_run_whose_weights_never_moved_says_so(tmp_path, caplog):
    for name, mistake in ("right", 0), ("wrong", 1):
        algorithm = type("Changed", (Mine,), {"mistake": mistake})
        simbridge.train(
            "cartpole", algo=algorithm, steps=64, out=tmp_path / name, progress=False, overrides={"eval.episodes": 0}
        )
        assert ("never changed" in caplog.text) == bool(mistake)


def test_a_numpy_number_is_saved_as_a_plain_one(tmp_path):
    checkpoint.write(tmp_path / "state", {"rate": np.float32(0.5)})
    assert checkpoint.read(tmp_path / "state") == {"rate": 0.5}
