import json
import tomllib

import numpy as np
import pytest

import simbridge
from probing import ALGORITHMS, agent_for, probes
from simbridge import (
    ActMode,
    Evaluator,
    Experience,
    Interrupter,
    JsonLinesRecorder,
    Step,
    TensorBoardRecorder,
    TerminalRecorder,
    TrainingSession,
    UsageError,
    testing,
)
from simbridge.testing import TestAgent, TestEnv


def test_a_session_inside_a_loop_of_ones_own(tmp_path, capsys):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    env, agent, records = TestEnv(), TestAgent(), []
    recorders = [
        records.append,
        JsonLinesRecorder(tmp_path / "copy"),
        TensorBoardRecorder(tmp_path / "board"),
        TerminalRecorder("\x1b[2J"),
    ]
    with TrainingSession(
        agent, tmp_path / "run", steps=600, evaluator=Evaluator(TestEnv(5)), eval_every=300, recorders=recorders
    ) as session:
        seen = env.reset()
        while not session.is_done:
            step = env.step_with_reset(agent.act(seen, ActMode.EXPLORE))
            session.observe(Experience(step.reward, step.observation, step.terminated, step.truncated))
            seen = step.first_observation or step.observation

    assert [record["brains"]["agent"] for record in records] == [
        {"episodes": 2, "mean_return": 3, "mean_length": 3}
    ] * 100
    assert [(record["steps"], record["eval"]["agent"]["mean_return"]) for record in records if "eval" in record] == [
        (300, 5),
        (600, 5),
    ]
    for file in tmp_path / "copy", tmp_path / "run/metrics.jsonl":
        assert list(map(json.loads, file.read_text().splitlines())) == records
    board = EventAccumulator(str(tmp_path / "board")).Reload()
    assert [(event.step, event.value) for event in board.Scalars("eval/agent/count")] == [(300, 5), (600, 5)]
    assert "\\x1b[2J: 600 steps" in capsys.readouterr().err
    agent.total_steps = 0
    agent.load(tmp_path / "run/checkpoints/000000000600/agent.safetensors")
    assert agent.total_steps == 600
    with pytest.raises(UsageError, match="finished"):
        session.observe(Experience(0, [0]))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_best_checkpoint_outlasts_a_turn_for_the_worse(algorithm, tmp_path):
    class Turncoat(testing.BanditProbe):
        def step(self, action):
            return Step([0], action if agent.total_steps < 2000 else 2 - 2 * action, terminated=True)

    envs = probes(Turncoat, algorithm)
    agent = agent_for(
        algorithm,
        envs[0],
        **({"entropy_coef": 0.5} if algorithm == "ppo" else {"buffer_size": 1000}),
        learning_rate=3e-3,
    )
    evaluator = Evaluator(probes(testing.BanditProbe, algorithm, 1), episodes=1)
    result = TrainingSession(agent, tmp_path, steps=12_000, evaluator=evaluator).train(envs)
    latest, best = (simbridge.load_policy(run, acting="greedy").act([0]) for run in (result, tmp_path / "best"))
    assert latest < 0.3 < 0.7 < best


def test_an_interrupter_saves_and_returns(tmp_path):
    interrupter = Interrupter()
    result = simbridge.train(
        "cartpole", out=tmp_path, recorders=[lambda _: interrupter.stop()], interrupter=interrupter, progress=False
    )
    assert result.steps == 4096
    assert simbridge.load_policy(result).act([0, 0, 0, 0]) in (0, 1)


def test_another_algorithm_leaves_out_what_was_tuned_for_ppo(tmp_path):
    simbridge.train("pong", algo="dqn", steps=1, out=tmp_path, progress=False, overrides={"eval.episodes": 0})
    config = tomllib.loads((tmp_path / "config.toml").read_text())
    own = config["brains"]["paddle"]
    assert (config["num_envs"], own["network"]["hidden"], own["control"], "ppo" in own) == (
        8,
        [64, 64],
        ["learn", "learn,script"],
        False,
    )
    with pytest.raises(UsageError, match=r"dqn\.gamma is for dqn, and this run uses ppo"):
        simbridge.train("pong", overrides={"dqn.gamma": 0.5})


def test_a_sweep_writes_settings_that_beat_poor_ones(tmp_path):
    simbridge.train("cartpole", steps=1, out=tmp_path / "compiled", progress=False)
    poor = {"brains": {"cart": {"ppo": {"learning_rate": 0.0}}}}
    result = simbridge.sweep(
        "cartpole", seconds=6, steps=20_000, config=poor, overrides={"ppo.gamma": 0.97}, out=tmp_path / "best.toml"
    )
    assert result.score > result.starting_score
    assert tomllib.loads(result.config.read_text())["ppo"]["gamma"] == 0.97
    assert simbridge.train("cartpole", config=result.config, out=tmp_path / "run", progress=False).steps >= 20_000


def test_a_group_of_seeds_loads_as_rows(tmp_path):
    runs = simbridge.train_seeds("cartpole", [3, 10, 1], steps=16_000, out=tmp_path, progress=False)
    group, one = simbridge.load_metrics(tmp_path), simbridge.load_metrics(runs[0])
    assert group["steps"].tolist() == [[4096, 8192, 12_288, 16_384]] * 3
    np.testing.assert_array_equal(group["brains.cart.mean_return"][1], one["brains.cart.mean_return"])
    assert len(set(group["brains.cart.mean_return"][:, -1])) == 3
