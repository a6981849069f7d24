"""Known answers that hold whatever the algorithm."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from probing import ALGORITHMS, agent_for, probes, trained_on
from simbridge import (
    ActMode,
    AgentEnvLoop,
    ContinuousActionMapper,
    DiscreteActionMapper,
    DqnAgent,
    DqnConfig,
    Evaluator,
    Experience,
    LearningAgent,
    NonFiniteError,
    ObservationEncoder,
    Policy,
    ReplayBuffer,
    RunError,
    SacAgent,
    UsageError,
    testing,
)

EXPLORE, EXPLOIT = ActMode.EXPLORE, ActMode.EXPLOIT
every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)


def without_bonus(algorithm):
    return {"entropy_coef": 0.0} if algorithm == "sac" else {}


@every_algorithm
def test_a_time_out_bootstraps_from_the_final_observation(algorithm):
    agent = trained_on(testing.TimeLimitProbe, algorithm, 4000, gamma=0.9, **without_bonus(algorithm))
    assert (agent.value([0]), agent.value([1])) == pytest.approx((9, 10), abs=0.15)


@every_algorithm
def test_terminated_wins_over_truncated(algorithm):
    assert trained_on(testing.BothEndsProbe, algorithm, 800).value([0]) == pytest.approx(1, abs=0.03)


@every_algorithm
def test_a_bandit_is_learnt(algorithm):
    agent = trained_on(testing.BanditProbe, algorithm, 800)
    assert agent.act([0], EXPLOIT) > 0.7
    assert isinstance(agent, LearningAgent)


@every_algorithm
def test_large_observations_and_rewards_are_learnt_saved_and_left_alone(algorithm, tmp_path, python):
    agent = trained_on(testing.ScaleProbe, algorithm, 1500)
    before = {name: array.copy() for name, array in agent.policy.arrays().items()}
    scores = Evaluator(probes(testing.ScaleProbe, algorithm), episodes=200)({"agent": agent})["agent"]
    assert scores["mean_return"] > 19_300
    assert all(np.array_equal(array, before[name]) for name, array in agent.policy.arrays().items())

    (file,) = agent.save(tmp_path / "agent.safetensors")
    code = f"from simbridge import ActMode, Policy; policy = Policy.load({str(file)!r})\n"
    code += "print(policy.act_batch([[999], [1001]], ActMode.EXPLOIT)[:, 0].tolist())"
    assert json.loads(python("-c", code).stdout) == [agent.act([x], EXPLOIT) for x in (999, 1001)]


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_a_continuous_action_converges_within_its_bounds(algorithm):
    assert trained_on(testing.ContinuousProbe, algorithm, 2000).act([0], EXPLOIT) == pytest.approx(5, abs=0.2)


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_no_illegal_action_is_ever_taken(algorithm):
    agent = trained_on(testing.FewLegalProbe, algorithm, 200)
    assert agent.updates > 5
    assert Evaluator(testing.FewLegalProbe())({"agent": agent})["agent"]["mean_length"] == 4

    class NothingLegal(testing.FewLegalProbe):
        def mask(self):
            return [False] * 210

    with pytest.raises(UsageError, match=r"Brain 'agent'.*allows no choice"):
        AgentEnvLoop(NothingLegal(), agent, EXPLOIT).tick()


def test_the_dqn_target_ignores_a_masked_action():
    agent = trained_on(testing.MaskedFutureProbe, "dqn", 2500, gamma=0.9, n_step=1)
    assert agent.policy.values([[0], [1]], masks=[[1, 0], [1, 1]]) == pytest.approx([0.9, 10], abs=0.15)


def test_a_masked_decision_needs_its_next_mask():
    agent = DqnAgent(ObservationEncoder(1), DiscreteActionMapper(2))
    agent.act([0], EXPLORE, mask=[True, False])
    with pytest.raises(UsageError, match="next_mask="):
        agent.observe(Experience(0, [0]))
    agent.observe(Experience(0, [0], next_mask=[False, True]))
    assert agent.buffer.transitions.masks[0].tolist() == [False, True]


def test_each_agent_tosses_its_own_coin():
    config = DqnConfig(learning_starts=0, initial_epsilon=0.3, final_epsilon=0.3)
    agent, seen = DqnAgent(ObservationEncoder(1), DiscreteActionMapper(10), config), np.ones((20_000, 1))
    assert np.mean(agent.act_batch(seen, EXPLORE) != agent.act_batch(seen, EXPLOIT)) == pytest.approx(0.27, abs=0.01)


def test_epsilon_falls_over_a_fifth_of_the_schedule():
    config = DqnConfig(schedule_steps=500, final_epsilon=0.0, learning_starts=0)
    agent, chances = DqnAgent(ObservationEncoder(1), DiscreteActionMapper(2), config), []
    for slot, agent.total_steps in enumerate((0, 25, 100, 999)):
        agent.act([0], EXPLORE, slot=slot)
        chances.append(agent.policy.epsilon)
    assert chances == [1, 0.75, 0, 0]


def test_a_hard_target_is_copied_every_so_many_updates():
    agent = trained_on(testing.BanditProbe, "dqn", 24, tau=1.0, target_every=3)
    copied = []
    for _ in range(6):
        agent.opt()
        copied.append(np.array_equal(agent.targets.parameters, agent.critics.parameters))
    assert copied == [False, False, True] * 2


@pytest.mark.parametrize("algorithm", ["dqn", "sac"])
def test_eval_mode_is_deterministic_and_learns_nothing(algorithm):
    agent = trained_on(testing.BanditProbe, algorithm, 40)
    assert len({agent.policy.sample([0]) for _ in range(200)}) > 1
    agent.eval()
    assert len({agent.act([0], EXPLORE) for _ in range(200)}) == 1
    agent.observe(Experience(1, [0]))
    assert agent.total_steps == 320
    with pytest.raises(UsageError, match="eval mode"):
        agent.opt()


def test_a_sac_save_holds_actor_critics_targets_and_coefficient(tmp_path):
    saved, loaded = (trained_on(testing.ContinuousProbe, "sac", ticks, n_critics=3) for ticks in (60, 1))
    (file,) = saved.save(tmp_path / "sac.safetensors")
    assert {"policy", "critics", "targets", "log_entropy_coef"} <= {name.split("/")[0] for name in load_file(file)}
    loaded.load(file)
    assert (loaded.entropy_coef, loaded.value([0]), loaded.updates) == (saved.entropy_coef, saved.value([0]), 36)
    assert np.array_equal(loaded.targets.parameters, saved.targets.parameters)
    assert 2 <= Policy.load(file).sample([0]) <= 6
    with pytest.raises(RunError, match="algorithm `sac`, which is now `ppo`"):
        agent_for("ppo", testing.ContinuousProbe()).load(file)
    with pytest.raises(RunError, match="n_critics `3`, which is now `2`"):
        agent_for("sac", testing.ContinuousProbe()).load(file)


def test_an_algorithm_that_does_not_fit_the_actions_is_refused():
    with pytest.raises(UsageError, match="'torque' is continuous"):
        DqnAgent(ObservationEncoder(1), ContinuousActionMapper({"torque": (0, 1)}))
    with pytest.raises(UsageError, match="'action' is a choice"):
        SacAgent(ObservationEncoder(1), DiscreteActionMapper(2))


@every_algorithm
def test_each_experience_meets_its_own_decision_and_nothing_that_is_not_finite_is_kept(algorithm):
    agent = agent_for(algorithm, probes(testing.BanditProbe, algorithm)[0])
    with pytest.raises(UsageError, match="slot=3, which has no open decision"):
        agent.observe(Experience(0, [0], slot=3))
    with pytest.raises(NonFiniteError, match=r"observation\[0\] of slot=3 is nan"):
        agent.act([np.nan], EXPLORE, slot=3)
    agent.act([0], EXPLORE, slot=3)
    with pytest.raises(NonFiniteError, match="reward of slot=3 is inf"):
        agent.observe(Experience(np.inf, [0], slot=3))
    agent.observe(Experience(2, [0], slot=3))
    assert (agent.total_steps, len(agent.buffer)) == (1, 1)


def test_an_evaluation_in_between_does_not_chain_two_episodes():
    loop = AgentEnvLoop(testing.TestEnv(), agent := agent_for("dqn", testing.TestEnv()))
    loop.run_steps(2)
    agent.eval()
    loop.run_episodes(1)
    agent.train()
    loop.run_steps(2)
    assert agent.buffer.transitions.next_rows[:4].tolist() == [1, -1, 3, -1]


def test_opt_ends_the_warm_up_and_moves_the_schedules_on():
    env, buffer = testing.ContinuousProbe(), ReplayBuffer(500, 1)
    agent = agent_for("sac", env, schedule_steps=100)
    agent.act([0], EXPLORE)
    buffer.extend(AgentEnvLoop(env, agent.policy).run_steps(300))
    agent.opt(buffer)
    assert (agent.opt_with_record(buffer)["learning_rate"], agent.policy.epsilon) == (pytest.approx(5e-5), 0)
