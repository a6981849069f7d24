"""Evaluation takes at most a tenth of a run's steps, and the seconds bound everything."""

import itertools

import gymnasium
import numpy as np
import pytest

import simbridge
from simbridge import DiscreteActionMapper, ObservationEncoder, PpoAgent, PpoConfig, TrainingSession
from simbridge.runs.folder import Run
from simbridge.testing import BanditProbe


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def clock(monkeypatch):
    """The time, which passes only as the environments below are made and stepped."""
    now = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    return now


def counter(length, clock, seconds_to_make=0.0):
    class Counter(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
        steps = 0

        def __init__(self):
            clock[0] += seconds_to_make

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.ticks = itertools.count(1)
            return np.zeros(1, np.float32), {}

        def step(self, action):
            Counter.steps, clock[0] = Counter.steps + 1, clock[0] + 0.001
            return np.zeros(1, np.float32), self.np_random.random(), next(self.ticks) == length, False, {}

    return Counter


@pytest.mark.parametrize("length", [1, 40, None], ids=["one step", "short", "endless"])
def test_evaluation_takes_at_most_a_tenth_of_the_steps(length, clock):
    env, unevaluated = counter(length, clock), counter(length, clock)
    simbridge.train(unevaluated, steps=20_000, threads=1, overrides={"eval.episodes": 0}, progress=False)
    result = simbridge.train(env, steps=20_000, threads=1, progress=False)
    assert 0 < env.steps - unevaluated.steps <= result.steps / 10
    last = Run(result).rows()[-1]["eval"]["agent"]
    assert last.get("cut_short", 0) == (length is None)
    assert (result.run / "best/agent.safetensors").exists()


def test_whoever_says_how_often_to_evaluate_gets_whole_evaluations(clock):
    overrides = {"eval.every": 2048, "eval.episodes": 6}
    result = simbridge.train(counter(300, clock), steps=6000, overrides=overrides, threads=1, progress=False)
    scores = [row["eval"]["agent"] for row in Run(result).rows()]
    assert [(score["episodes"], score["mean_length"]) for score in scores] == [(6, 300)] * 3


@pytest.mark.parametrize("overrides", [{}, {"eval.episodes": 16}], ids=["default", "asked for"])
def test_seconds_bound_start_up_training_and_evaluation_together(overrides, clock):
    result = simbridge.train(counter(None, clock, 0.1), seconds=10, overrides=overrides, threads=1, progress=False)
    assert 9 < clock[0] <= 10.05
    last = Run(result).rows()[-1]
    assert "eval" in last
    assert result.seconds == last["seconds"]


def test_a_long_evaluation_says_how_far_it_is(clock, capsys):
    simbridge.evaluate(counter(400, clock), episodes=2, threads=1)
    assert capsys.readouterr().err == ""
    simbridge.evaluate(counter(400, clock), episodes=8, threads=1)
    assert "Evaluating agent: 0 of 8 episodes are over" in capsys.readouterr().err


def test_a_new_session_gives_an_agent_that_has_trained_before_its_whole_budget():
    agent = PpoAgent(ObservationEncoder(1), DiscreteActionMapper(2), PpoConfig(n_steps=50))
    steps = [TrainingSession(agent, name, steps=200).train(BanditProbe()).steps for name in ("first", "second")]
    assert (steps, agent.total_steps) == ([200, 200], 400)
