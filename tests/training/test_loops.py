import threading

import numpy as np
import pytest

import simbridge
from probing import ALGORITHMS, agent_for, probes
from simbridge import (
    ActMode,
    AgentEnvLoop,
    AsyncAgentEnvLoop,
    Evaluator,
    Interrupter,
    ReplayBuffer,
    Step,
    UsageError,
    testing,
)
from simbridge.testing import TestAgent, TestEnv


@pytest.fixture(params=[AgentEnvLoop, AsyncAgentEnvLoop])
def loop_of(request):
    loops = []
    yield lambda *arguments: loops.append(request.param(*arguments)) or loops[-1]
    for loop in loops:
        getattr(loop, "close", int)()


def moves(steps):
    return [(step.observation.item(), step.next_observation.item()) for step in steps]


@pytest.mark.parametrize("kind", [TestEnv, testing.ReusedArrayProbe])
def test_steps_come_in_order_and_never_cross_a_reset(loop_of, kind):
    loop, seen, counts = loop_of(kind(), TestAgent(action=1)), [], []
    steps = loop.run_steps(4, seen.append, None, lambda done, total: counts.append((done, total))) + loop.run_steps(2)
    assert moves(steps) == [(0, 1), (1, 2), (2, 3)] * 2
    assert [(step.is_first, step.terminated, step.action.item()) for step in steps[:3]] == [
        (True, False, 1),
        (False, False, 1),
        (False, True, 1),
    ]
    assert (moves(seen), counts[-1]) == (moves(steps[:4]), (4, 4))


def test_many_environments_step_in_lockstep_and_no_step_is_lost(loop_of):
    loop = loop_of([TestEnv(length) for length in (1, 2, 3)], TestAgent())
    steps = loop.run_steps(4) + loop.run_steps(5, lambda step: step._replace(reward=7.0))
    assert [step.slot for step in steps] == [0, 1, 2] * 3
    assert [step.observation.item() for step in steps] == [0, 0, 0, 0, 1, 1, 0, 0, 2]
    assert [step.reward for step in steps] == [1] * 4 + [7] * 5


def test_the_agent_observes_what_the_loop_gives():
    agent = TestAgent()
    assert moves(AgentEnvLoop([TestEnv(), TestEnv(2)], agent).run_steps(10)) == moves(agent.steps)


def test_episodes_are_whole_even_after_a_run_of_steps(loop_of):
    loop = loop_of([TestEnv() for _ in range(4)], TestAgent())
    loop.run_steps(5)
    assert [(len(episode), episode.total_reward, episode.is_finished) for episode in loop.run_episodes(10)] == [
        (3, 3, True)
    ] * 10


def test_short_episodes_are_not_favoured_and_time_outs_count():
    episodes = AgentEnvLoop(probes(testing.UnevenProbe, "ppo", 300), TestAgent()).run_episodes(600)
    assert np.mean([episode.total_reward for episode in episodes]) == pytest.approx(0.5, abs=0.05)
    assert len(AgentEnvLoop(testing.TimeLimitProbe(), TestAgent()).run_episodes(3)) == 3


def test_a_game_of_turns_gives_each_side_its_own_steps():
    worlds = simbridge.make_env("connect4", 3)
    episodes = AgentEnvLoop(worlds, simbridge.RandomActor(worlds.port().action_mapper.spec)).run_episodes(6)
    assert sorted(episode.total_reward for episode in episodes) == [-1] * 3 + [1] * 3
    assert all(step.mask[int(step.action.item())] for episode in episodes for step in episode.steps)


def test_an_interrupter_stops_with_what_was_collected(loop_of):
    loop, interrupter = loop_of(TestEnv(10**9), TestAgent()), Interrupter()
    threading.Timer(0.05, interrupter.stop).start()
    steps = loop.run_steps(10**9, interrupter=interrupter)
    assert moves(steps) == [(count, count + 1) for count in range(len(steps))]
    interrupter.reset()
    (episode,) = loop.run_episodes(1, lambda step: step.observation == 4 and interrupter.stop(), interrupter)
    assert (len(episode), episode.is_finished) == (5, False)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_policy_is_read_and_swapped(loop_of, algorithm):
    envs = probes(testing.BanditProbe, algorithm, 1)
    first, second = (agent_for(algorithm, envs[0], seed=seed).policy for seed in (0, 1))
    loop = loop_of(envs, first, ActMode.EXPLOIT)
    before = loop.policy()
    loop.update_policy(second)
    assert np.array_equal(loop.policy().network.parameters, second.network.parameters)
    assert not np.array_equal(before.network.parameters, second.network.parameters)


def test_one_learns_while_the_background_collects():
    env, buffer = testing.ContinuousProbe(), ReplayBuffer(10_000, 1)
    agent = agent_for("sac", env)
    with AsyncAgentEnvLoop(env, agent, ahead=40) as loop:
        for _ in range(60):
            buffer.extend(steps := loop.run_steps(20))
            for _ in range(20):
                agent.opt(buffer)
            loop.update_policy(agent)
    assert np.mean([step.action for step in steps]) == pytest.approx(5, abs=0.4)
    assert agent.total_steps == 0


def test_an_error_in_the_background_reaches_the_caller():
    class Breaks(TestEnv):
        def step(self, action):
            return Step([1 / (2 - self.count)], 0) if self.count == 2 else super().step(action)

    with AsyncAgentEnvLoop(Breaks(), TestAgent()) as loop, pytest.raises(ZeroDivisionError):
        loop.run_steps(5)


def test_the_environment_protocol():
    first, second = (testing.ScaleProbe.build(None, seed) for seed in (1, 2))
    assert first.reset() != second.reset()
    assert first.reset_with_index(7) == second.reset_with_index(7) != first.reset_with_index(8)
    env = testing.ReusedArrayProbe.build(2)
    env.reset()
    assert env.step_with_reset(0).first_observation is None
    last = env.step_with_reset(0)
    assert (last.observation, last.is_done, last.first_observation) == ([2], True, [0])
    assert TestEnv().step(1).record == {"count": 1}


def test_an_evaluator_repeats_itself_and_cuts_off_an_endless_episode():
    evaluator = Evaluator(probes(testing.UnevenProbe, "ppo", 7), episodes=30)
    assert evaluator({"agent": TestAgent()}) == evaluator({"agent": TestAgent()})
    figures = Evaluator(TestEnv(10**9), episodes=1)({"agent": TestAgent()})["agent"]
    assert (figures["mean_return"], figures["cut_short"]) == (30_000, 1)


def test_players_that_do_not_fit_are_refused():
    with pytest.raises(UsageError, match="brains player, enemy"):
        AgentEnvLoop(simbridge.make_env("arena"), TestAgent())
    with pytest.raises(UsageError, match="Expected Worlds, an Env"):
        AgentEnvLoop("cartpole", TestAgent())


def test_a_count_may_be_written_as_a_float():
    agent = agent_for("dqn", TestEnv(), buffer_size=1e3)
    assert (len(AgentEnvLoop(TestEnv(), agent).run_steps(2e1)), agent.buffer.capacity) == (20, 1000)
    assert (
        simbridge.evaluate("cartpole", episodes=1e1)["episodes"] == simbridge.make_env("cartpole", 1e1).num_envs == 10
    )
