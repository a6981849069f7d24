import json

import numpy as np
import pytest

from simbridge import (
    ActMode,
    ContinuousActionMapper,
    DiscreteActionMapper,
    Experience,
    Experiences,
    LearningAgent,
    NetworkConfig,
    NonFiniteError,
    ObservationEncoder,
    PpoAgent,
    PpoConfig,
    RunError,
    UsageError,
)  # fmt: skip

EXPLORE, EXPLOIT = ActMode.EXPLORE, ActMode.EXPLOIT


def make(inputs=1, actions=2, seed=0, threads=1, **config):
    mapper = DiscreteActionMapper(actions) if isinstance(actions, int) else actions
    return PpoAgent(ObservationEncoder(inputs), mapper, PpoConfig(**config), "cpu", seed, threads=threads)


def weights(agent):
    return agent.policy.network.parameters.copy()


def play_bandit(agent, ticks, reward, observe=lambda: [0.0]):
    for _ in range(ticks):
        seen = observe()
        agent.observe(Experience(reward(seen, agent.act(seen, EXPLORE)), seen, terminated=True))


def test_a_time_out_bootstraps_from_the_final_observation():
    agent, a, b = make(n_envs=16, n_steps=20, gamma=0.9, schedule_steps=64_000), np.zeros((16, 1)), np.ones((16, 1))
    for tick in range(4000):
        first, last = tick % 5 == 0, tick % 5 == 4
        agent.act_batch(a if first else b, EXPLORE)
        ended = np.zeros(16), np.full(16, last)
        agent.observe_batch(Experiences(np.full(16, not first), a if last else b, *ended, final_observations=b))
    assert (agent.policy.value([0]), agent.policy.value([1])) == pytest.approx((9, 10), abs=0.1)


def test_terminated_wins_over_truncated():
    agent = make(n_steps=16)
    for _ in range(320):
        agent.act([0], EXPLORE)
        agent.observe(Experience(1, [0], terminated=True, truncated=True))
    assert agent.policy.value([0]) == pytest.approx(1, abs=0.01)


def test_each_slot_gets_the_advantages_that_it_would_alone():
    agent, random = make(n_envs=2, n_steps=6, gamma=0.9, gae_lambda=0.8, learning_rate=0), np.random.default_rng(0)
    rewards = random.normal(size=(6, 2)) * [1, 100]
    terminated, truncated = np.zeros((2, 6, 2), bool)
    terminated[2, 0] = truncated[3, 1] = True
    for tick in range(6):
        agent.act_batch(random.normal(size=(2, 1)), EXPLORE)
        agent.observe_batch(Experiences(rewards[tick], random.normal(size=(2, 1)), terminated[tick], truncated[tick]))
    assert agent.updates == 1

    outcomes, values = agent.buffer.outcomes, agent.buffer.closed.values
    for slot in range(2):
        rows, advantage, expected = np.arange(slot, 12, 2), 0.0, []
        for tick in reversed(range(6)):
            cut = truncated[tick, slot] or tick == 5
            following = (
                0 if terminated[tick, slot] else outcomes.bootstraps[rows[tick]] if cut else values[rows[tick + 1]]
            )
            carried = 0 if cut or terminated[tick, slot] else advantage
            advantage = rewards[tick, slot] + 0.9 * following - values[rows[tick]] + 0.9 * 0.8 * carried
            expected.insert(0, advantage)
        np.testing.assert_allclose(outcomes.advantages[rows], expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("worlds", [1, 16])
def test_a_bandit_is_learnt_with_one_step_a_rollout(worlds):
    agent, seen = make(n_envs=worlds, n_steps=1), np.zeros((worlds, 1))
    for _ in range(200):
        agent.observe_batch(Experiences(agent.act_batch(seen, EXPLORE)[:, 0], seen, np.ones(worlds), np.zeros(worlds)))
    assert agent.policy.act_batch(np.zeros((1000, 1)), EXPLORE).mean() > 0.9


def test_actions_are_sampled_from_the_networks_distribution():
    discrete, continuous = make(actions=3).policy, make(actions=ContinuousActionMapper((-10, 10))).policy
    discrete.arrays()["layers.2.bias"][:] = np.log([0.1, 0.6, 0.3])
    continuous.arrays()["layers.0.bias"][:], continuous.arrays()["layers.3.bias"][:] = np.log(0.1), 0.2
    choices, numbers = (policy.act_batch(np.zeros((20_000, 1)), EXPLORE)[:, 0] for policy in (discrete, continuous))
    assert np.bincount(choices.astype(int)) / 20_000 == pytest.approx([0.1, 0.6, 0.3], abs=0.01)
    assert np.quantile(numbers, [0.0228, 0.1587, 0.5, 0.8413, 0.9772]) == pytest.approx([0, 1, 2, 3, 4], abs=0.06)


def test_a_continuous_action_converges_within_its_bounds():
    agent, taken = make(actions=ContinuousActionMapper((2, 6)), n_steps=64, entropy_coef=0), []
    play_bandit(agent, 6000, lambda _, action: taken.append(action) or -((action - 5) ** 2))
    assert agent.act([0], EXPLOIT) == pytest.approx(5, abs=0.2)
    assert (min(taken), max(taken)) == (2, 6)


@pytest.mark.parametrize(("centre", "scale"), [(1000, 1), (0, 10_000)])
def test_large_observations_and_rewards_are_learnt_saved_and_left_alone(centre, scale, tmp_path, python):
    agent, random = make(), np.random.default_rng(0)
    play_bandit(
        agent, 6000, lambda seen, a: scale * (1 + (a == (seen[0] > centre))), lambda: centre + random.normal(size=1)
    )
    probes = [centre + offset for offset in (-2, -1, -0.3, 0.3, 1, 2)]
    before = {name: array.copy() for name, array in agent.policy.arrays().items()}

    assert [agent.act([probe], EXPLOIT) for probe in probes] == [0, 0, 0, 1, 1, 1]
    agent.eval()
    play_bandit(agent, 600, lambda *_: 5.0, lambda: [7.0])
    assert (agent.is_train, agent.total_steps) == (False, 6000)
    assert all(np.array_equal(array, before[name]) for name, array in agent.policy.arrays().items())

    (file,) = agent.save(tmp_path / "agent.safetensors")
    code = (
        f"import simbridge; policy = simbridge.Policy.load({str(file)!r}); print([policy.act([x]) for x in {probes}])"
    )
    assert json.loads(python("-c", code).stdout) == [0, 0, 0, 1, 1, 1]


def test_a_loaded_agent_goes_on_as_the_saved_one_does(tmp_path):
    def train(agent):
        play_bandit(agent, 64, lambda _, action: action)
        return weights(agent)

    saved, loaded = make(n_steps=16, schedule_steps=200), make(n_steps=16, schedule_steps=200, seed=5)
    train(saved)
    loaded.load(saved.save(tmp_path / "agent.safetensors")[0])
    assert loaded.total_steps == 64
    assert np.array_equal(train(loaded), train(saved))
    with pytest.raises(RunError, match=r"observation `observation\[1\]`, which is now `observation\[2\]`"):
        make(inputs=2).load(tmp_path / "agent.safetensors")


def test_the_seed_fixes_weights_and_sampling():
    def start(seed):
        agent = make(seed=seed)
        return weights(agent).tolist(), agent.act_batch(np.zeros((64, 1)), EXPLORE).tolist()

    assert start(0) == start(0)
    assert all(first != second for first, second in zip(start(0), start(1), strict=True))


def test_threads_give_the_same_weights_every_time():
    def train(threads):
        agent, random = make(4, n_envs=1024, n_steps=2, batch_size=200, threads=threads), np.random.default_rng(0)
        for _ in range(6):
            seen = random.normal(size=(1024, 4))
            agent.observe_batch(Experiences(agent.act_batch(seen, EXPLORE)[:, 0], seen, np.ones(1024), np.zeros(1024)))
        return weights(agent)

    assert np.array_equal(train(3), train(3))
    np.testing.assert_allclose(train(3), train(1), atol=2e-3)


@pytest.mark.parametrize("batch_size", [64, 1000])
def test_every_sample_is_trained_on_whatever_the_minibatch(batch_size):
    """Each sample lights one input, whose weights move only if that sample is trained on."""
    config = PpoConfig(n_steps=65, n_epochs=1, batch_size=batch_size)
    agent = PpoAgent(ObservationEncoder(65), DiscreteActionMapper(2), config, network=NetworkConfig(hidden=()))
    critic = agent.policy.arrays()["layers.1.weight"]
    before = critic.copy()
    for k in range(65):
        agent.act(np.zeros(65), EXPLORE)
        agent.buffer.open.observations[0] = np.eye(65)[k]
        agent.observe(Experience(k, np.zeros(65), terminated=True))
    assert np.isfinite(weights(agent)).all()
    assert (critic != before).all()


def test_the_update_uses_the_masks_too():
    agent, random = make(3, 210, n_envs=32, n_steps=4, learning_rate=0), np.random.default_rng(0)
    for _ in range(4):
        seen, masks = random.normal(size=(32, 3)), random.random((32, 210)).argsort(axis=1) < 3
        for mode in EXPLOIT, EXPLORE:
            assert masks[np.arange(32), agent.act_batch(seen, mode, masks=masks)[:, 0].astype(int)].all()
        agent.observe_batch(Experiences(np.ones(32), seen, np.zeros(32), np.zeros(32)))
    extras = agent.episode_extras()
    assert (extras["approx_kl"], extras["clip_fraction"]) == pytest.approx((0, 0), abs=1e-6)
    assert extras["entropy"] == pytest.approx(np.log(3), abs=0.01)
    with pytest.raises(UsageError, match="allows no choice of 'action'"):
        agent.act([0, 0, 0], EXPLORE, mask=[False] * 210)


@pytest.mark.parametrize("alive", [3, 0])
def test_updates_keep_time_with_few_slots_alive(alive):
    agent, seen, slots = make(n_envs=40, n_steps=5), np.ones((alive, 1)), [4, 17, 39][:alive]
    updates = []
    for tick in range(15):
        if tick >= 5 or alive:
            seen, slots = np.ones((3, 1)), [4, 17, 39]
        agent.act_batch(seen, EXPLORE, slots=slots)
        agent.observe_batch(
            Experiences(np.ones(len(seen)), seen, np.zeros(len(seen)), np.zeros(len(seen)), slots=slots)
        )
        updates.append(agent.updates)
    assert np.flatnonzero(np.diff([0, *updates])).tolist() == ([4, 9, 14] if alive else [9, 14])
    assert np.isfinite(weights(agent)).all()


def test_each_experience_meets_its_own_decision():
    agent = make(actions=50, n_steps=100)
    first, second = agent.act([0], EXPLORE, slot=0), agent.act([1], EXPLORE, slot=1)
    agent.act([9], EXPLOIT, slot=1)
    agent.observe(Experience(20, [0], slot=1))
    third = agent.act([2], EXPLORE, slot=1)
    agent.observe(Experience(10, [0], slot=0))
    agent.observe(Experience(30, [0], slot=1))

    assert agent.buffer.closed.actions[:3, 0].tolist() == [second, first, third]
    assert agent.buffer.outcomes.rewards[:3].tolist() == [20, 10, 30]
    agent.act([0], EXPLOIT)
    with pytest.raises(UsageError, match="slot=0, which has no open decision"):
        agent.observe(Experience(0, [0]))
    agent.act([0], EXPLORE)
    with pytest.raises(UsageError, match="slot=0 acted again"):
        agent.act([0], EXPLORE)
    agent.on_episode_start()
    agent.act([0], EXPLORE)
    assert isinstance(agent, LearningAgent)


def test_an_open_decision_carries_over_an_update():
    agent = make(n_steps=2)
    agent.act([0], EXPLORE, slot=1)
    log_prob = agent.buffer.open.log_probs[1]
    play_bandit(agent, 3, lambda _, action: action)
    agent.observe(Experience(1, [0], slot=1))
    assert (agent.updates, agent.buffer.closed.log_probs[len(agent.buffer) - 1]) == (1, log_prob)


def test_what_is_not_finite_is_refused_and_leaves_no_trace():
    agent = make(2)
    with pytest.raises(NonFiniteError, match=r"observation\[1\] of slot=0 is nan"):
        agent.act([0, np.nan], EXPLORE)
    agent.act([0, 0], EXPLORE)
    with pytest.raises(NonFiniteError, match="reward of slot=0 is inf"):
        agent.observe(Experience(np.inf, [0, 0]))
    agent.observe(Experience(1, [0, 0]))
    assert all(np.isfinite(array).all() for array in agent.policy.arrays().values())


def test_an_agent_goes_on_after_a_failed_update():
    agent, seen, failures = make(n_envs=4, n_steps=2), np.zeros((4, 1)), 0
    for tick in range(12):
        agent.act_batch(seen, EXPLORE)
        try:
            agent.observe_batch(Experiences(np.ones(4), seen + (np.nan if tick < 6 else 0), np.zeros(4), np.zeros(4)))
        except NonFiniteError:
            failures += 1
    assert (failures, agent.updates) == (3, 3)
    assert np.isfinite(weights(agent)).all()


def test_schedules_count_steps():
    config = PpoConfig(learning_rate=1, schedule_steps=100, final_learning_rate_share=0.2)
    assert [config.learning_rate_at(steps) for steps in (0, 50, 100, 999)] == pytest.approx([1, 0.6, 0.2, 0.2])
    with pytest.raises(UsageError, match=r"ppo\.gamma takes a number from 0 to 1"):
        PpoConfig(gamma=1.5)
