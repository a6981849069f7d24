import tracemalloc

import numpy as np
import pytest

import simbridge
from probing import agent_for
from simbridge import (
    ActMode,
    AgentEnvLoop,
    ContinuousActionMapper,
    DiscreteActionMapper,
    DqnAgent,
    DqnConfig,
    Experiences,
    NetworkConfig,
    NonFiniteError,
    ObservationEncoder,
    RandomActor,
    ReplayBuffer,
    SacAgent,
    UsageError,
    testing,
)


def add(buffer, rewards, terminated=False, truncated=False, slots=None):
    """Each observation is its reward, and the next one is half more."""
    rewards = np.array(rewards, float)
    ends = np.broadcast_to(terminated, rewards.shape), np.broadcast_to(truncated, rewards.shape)
    buffer.add(rewards, np.zeros(len(rewards)), Experiences(rewards, rewards[:, None] + 0.5, *ends, slots=slots))


def by_first_reward(buffer, n_step):
    drawn, table = buffer.sample(500, gamma=0.5, n_step=n_step), buffer.transitions
    columns = drawn.returns, drawn.discounts, table.next_observations[drawn.last_rows, 0]
    return dict(
        zip(table.rewards[drawn.rows].tolist(), zip(*(column.tolist() for column in columns), strict=True), strict=True)
    )


def test_n_step_returns_stay_within_a_slot_and_an_episode():
    buffer = ReplayBuffer(100, 1)
    add(buffer, [1, 100])
    add(buffer, [2, 200], terminated=[True, False])
    add(buffer, [400, 4], truncated=[True, False], slots=[1, 0])
    add(buffer, [800], slots=[1])
    assert by_first_reward(buffer, 3) == {
        1: (2, 0, 2), 2: (2, 0, 2), 4: (4, 0.5, 4.5),
        100: (300, 0.125, 400.5), 200: (400, 0.25, 400.5), 400: (400, 0.5, 400.5), 800: (800, 0.5, 800.5),
    }  # fmt: skip


def test_the_oldest_are_overwritten_and_no_link_leads_to_a_stranger():
    buffer = ReplayBuffer(3, 1)
    add(buffer, [1], slots=[1])
    for reward in 10, 20, 30:
        add(buffer, [reward], truncated=True)
    add(buffer, [2], slots=[1])
    assert len(buffer) == 3
    assert {first: found[0] for first, found in by_first_reward(buffer, 5).items()} == {20: 20, 30: 30, 2: 2}


def test_a_prioritised_buffer_draws_by_error_and_corrects_for_it():
    buffer = ReplayBuffer(7, 1, priority_exponent=0.5, importance_exponent=1.0)
    add(buffer, [0, 1, 2])
    buffer.update_priorities([0, 1, 2], [1, -4, 16])
    add(buffer, [3])
    drawn = buffer.sample(40_000)
    assert np.bincount(drawn.rows) / 40_000 == pytest.approx(np.array([1, 2, 4, 4]) / 11, abs=0.01)
    np.testing.assert_allclose(drawn.weights, 1 / np.array([1, 2, 4, 4])[drawn.rows], rtol=1e-5)


def test_a_saved_buffer_draws_as_the_first_does(tmp_path):
    saved, loaded = (ReplayBuffer(5, 1, priority_exponent=1.0, seed=seed) for seed in (0, 1))
    add(saved, [1, 2, 3])
    loaded.load(*saved.save(tmp_path / "buffer"))
    assert loaded.sample(20).returns.tolist() == saved.sample(20).returns.tolist()


@pytest.mark.parametrize(
    ("algorithm", "probe", "best"), [("dqn", testing.BanditProbe, 1), ("sac", testing.ContinuousProbe, 5)]
)
@pytest.mark.parametrize("priority_exponent", [0.0, 0.6])
def test_opt_learns_from_a_buffer_that_someone_else_filled(algorithm, probe, best, priority_exponent):
    env, buffer = probe(), ReplayBuffer(300, 1, priority_exponent=priority_exponent)
    buffer.extend(AgentEnvLoop(env, RandomActor(env.action_mapper.spec)).run_steps(400))
    agent = agent_for(algorithm, env)
    for _ in range(1200):
        agent.opt(buffer)
    assert agent.act([0], ActMode.EXPLOIT) == pytest.approx(best, abs=0.25)
    assert {"mean_q", "gradient_norm"} <= agent.opt_with_record(buffer).keys()
    assert (agent.updates, len(agent.buffer)) == (1201, 0)


def test_a_buffer_that_does_not_fit_is_refused():
    agent, buffer = agent_for("dqn", testing.BanditProbe()), ReplayBuffer(5, 1)
    with pytest.raises(UsageError, match="is empty"):
        agent.opt(buffer)
    with pytest.raises(UsageError, match="sizes"):
        agent.opt(ReplayBuffer(5, 2))
    with pytest.raises(NonFiniteError, match="slot=0 is nan"):
        buffer.add([0], [0], Experiences([0], [[np.nan]], [False], [False]))
    buffer.add([0], [7], Experiences([0], [[0]], [False], [False]))
    with pytest.raises(UsageError, match="not one of the choices 0 to 1"):
        agent.opt(buffer)
    with pytest.raises(UsageError, match=r"GB of memory.*Lower the algorithm's buffer_size"):
        ReplayBuffer(10**9, 10**4)


@pytest.mark.parametrize(
    ("kind", "mapper"), [(DqnAgent, DiscreteActionMapper(3)), (SacAgent, ContinuousActionMapper((0, 1)))]
)
def test_the_default_buffer_for_pictures_starts_small_and_ends_at_two_gigabytes(kind, mapper):
    size = 4 * 84 * 84
    tracemalloc.start()  # NumPy reports what it asks for, whether or not the pages are ever touched
    try:
        agent = kind(ObservationEncoder(size), mapper, network=NetworkConfig(hidden=()), threads=1)
        asked = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert asked < 2e8  # most of which is the networks' working memory
    assert agent.buffer.capacity * 8 * size == pytest.approx(2e9, rel=0.01)
    assert kind(ObservationEncoder(4), mapper, threads=1).buffer.capacity == 300_000


def test_a_buffer_keeps_its_rows_as_it_grows_and_is_loaded(monkeypatch, tmp_path):
    monkeypatch.setattr("simbridge.rl.replay._FIRST_BYTES", 0)
    buffer, loaded = ReplayBuffer(1000, 1), ReplayBuffer(1000, 1)
    for reward in range(0, 100, 2):
        add(buffer, [reward, reward + 1])
    loaded.load(*buffer.save(tmp_path / "buffer"))
    for table in buffer.transitions, loaded.transitions:
        assert 100 <= len(table.rewards) <= 150
        assert table.observations[:100, 0].tolist() == list(range(100))
        assert table.next_rows[:100].tolist() == [*range(2, 100), -1, -1]


def test_training_is_the_same_whether_or_not_the_buffer_has_to_grow(monkeypatch, tmp_path):
    def weights(name):
        env = simbridge.make_env("cartpole", 8, threads=1)
        config = DqnConfig(buffer_size=700, learning_starts=50, batch_size=32, priority_exponent=0.5)
        agent = DqnAgent(env.port().encoder, env.port().action_mapper, config, threads=1)
        with simbridge.TrainingSession(agent, tmp_path / name, steps=1000) as session:
            session.train(env)
        return agent.updates, agent.critics.parameters.tolist()

    roomy = weights("roomy")
    monkeypatch.setattr("simbridge.rl.replay._FIRST_BYTES", 0)
    assert weights("growing") == roomy
