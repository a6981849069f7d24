"""Learning does not depend on the units of rewards or observations.

Multiplying by a power of two is exact in floating point, so with such units the weights must be the very same.
"""

import functools

import numpy as np
import pytest

from probing import ALGORITHMS, agent_for, probes
from simbridge import (
    AgentEnvLoop,
    ContinuousActionMapper,
    Evaluator,
    Experiences,
    NetworkConfig,
    ObservationEncoder,
    ObservationSpec,
    Part,
    Policy,
    RandomActor,
    Step,
    testing,
)
from simbridge.core.arrays import NO_ROWS
from simbridge.rl.cloning import clone
from simbridge.rl.normalizer import add_samples, new_normalizer

TINY, HUGE = 2.0**-20, 2.0**30
every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)


class Sign(testing.BanditProbe):
    """Pays for naming the first number's sign, for five steps. The second is constant, and the third is so at first.

    Its config holds the reward's unit, the observations' units, and the number of steps before anything is paid.
    """

    encoder = ObservationEncoder(ObservationSpec((Part("numbers", (1, 1, 3)),)))
    steps = 0

    def reset(self):
        self.number = self.random.normal()
        return np.array([self.number, 0.3, self.random.random() * (self.steps > 30)]) * self.config[1]

    def step(self, action):
        self.steps += 1
        reward = ((action > 0.5) == (self.number > 0)) * (self.steps > self.config[2]) * self.config[0]
        return Step(self.reset(), reward, truncated=self.steps % 5 == 0)


def trained(algorithm, config, ticks=80, network=None, **settings):
    envs = probes(Sign, algorithm, config=config)
    agent = agent_for(algorithm, envs[0], network, **settings)
    AgentEnvLoop(envs, agent).run_steps(8 * ticks)
    return agent


@every_algorithm
@pytest.mark.parametrize("kind", ["mlp", "conv"])
@pytest.mark.parametrize("unpaid_steps", [0, 40])
def test_other_units_give_the_same_weights(algorithm, kind, unpaid_steps):
    if kind == "conv":
        pytest.importorskip("torch")
    network = NetworkConfig(kind=kind, channels=(2,), hidden=(8,))
    untrained = trained(algorithm, (1, 1, 0), 1, network).policy.network.parameters
    plain, small, large = (
        trained(algorithm, (reward, seen, unpaid_steps), 64, network).policy.network.parameters.tolist()
        for reward, seen in [(1, 1), (TINY, (TINY, HUGE, 1)), (HUGE, (HUGE, TINY, TINY))]
    )
    assert plain == small == large != untrained.tolist()


def test_a_fixed_entropy_coefficient_is_in_the_unit_of_the_rewards():
    plain, large = (trained("sac", (unit, 1, 40), entropy_coef=0.2 * unit) for unit in (1, HUGE))
    assert plain.policy.network.parameters.tolist() == large.policy.network.parameters.tolist()


@every_algorithm
def test_tiny_rewards_that_start_late_are_learnt_from_tiny_observations(algorithm):
    agent = trained(algorithm, (1e-6, (1e-6, 1e9, 1e3), 100), 900)
    envs = probes(Sign, algorithm, config=(1, (1e-6, 1e9, 1e3), 0))
    assert Evaluator(envs, episodes=64)({"agent": agent})["agent"]["mean_return"] > 4.5


@pytest.mark.parametrize("is_paid", [True, False])
def test_imitation_gives_the_same_weights_in_other_units(is_paid):
    def weights(reward, seen):
        env = Sign.build((reward * is_paid, seen, 0))
        policy = Policy(env.encoder, env.action_mapper, threads=1)
        clone(policy, AgentEnvLoop(env, RandomActor(env.action_mapper.spec)).run_steps(60), 0.9, 0)
        return policy.network.parameters.tolist()

    assert weights(1, 1) == weights(TINY, (TINY, 1, HUGE)) == weights(HUGE, HUGE)


def test_ppo_keeps_its_policy_until_the_first_reward():
    env = Sign.build((0, 1, 0))
    env.action_mapper = ContinuousActionMapper((0, 1))
    agent = agent_for("ppo", env)
    AgentEnvLoop(env, agent).run_steps(800)
    assert agent.updates == 50
    assert agent.episode_extras()["entropy"] == pytest.approx(np.log(0.5 * np.sqrt(2 * np.pi * np.e)), abs=1e-5)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e9])
def test_signal_is_normalised_and_rounding_noise_is_not(unit):
    random, normalizer = np.random.default_rng(0), new_normalizer(5)
    angle, signal = random.random(4000, np.float32), random.normal(size=4000)
    one = np.sin(angle) ** 2 + np.cos(angle) ** 2
    rows = (unit * np.stack([signal, 1e5 + signal, one, 0.3 + 0 * signal, 0 * signal], 1)).astype(np.float32)
    for batch in np.split(rows, 40):
        add_samples.call(normalizer, batch, NO_ROWS, True)
    shift, scale = normalizer.transform
    assert rows[:, 2].std() > 0
    assert ((rows - shift) * scale).std(axis=0) == pytest.approx([1, 1, 0, 0, 0], abs=0.02)
    assert scale[4] == 0  # or a first change, after training, would reach weights that have learnt nothing


@pytest.mark.parametrize("algorithm", ["dqn", "sac"])
@pytest.mark.parametrize("kind", ["mlp", "conv"])
def test_values_survive_a_much_larger_reward(algorithm, kind):
    if kind == "conv":
        pytest.importorskip("torch")
    agent = trained(algorithm, (1e-3, 1, 0), 30, NetworkConfig(kind=kind, channels=(2,)), learning_rate=0)
    value = functools.partial(agent.value, [1, 0.3, 0])
    before, seen = value(), agent.policy.observation_normalizer.transform[:1]
    agent.buffer.add(seen, [0], Experiences([1000], seen, [True], [False], slots=[9]))
    agent.opt()
    assert value() == pytest.approx(before, rel=0.05)
    np.testing.assert_allclose(agent.targets.parameters, agent.critics.parameters, rtol=1e-5)
