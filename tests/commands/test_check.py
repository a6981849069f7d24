import gymnasium
import numpy as np
import pytest

import simbridge
from simbridge import Batch, Episode, GameOver, Render, Rng, Title
from tiny import Agent, game, mind


def wander(agent: Agent, rng: Rng):
    agent.number = rng.random()


def pay(agent: Agent):
    agent.reward += agent.choice


def finish(agent: Agent, episode: Episode):
    if agent.number > 0.9:
        episode.end()


def wander_unseeded(agents: Batch[Agent]):
    agents.number = np.random.default_rng().random(agents.number.shape)


def blow_up(agent: Agent, episode: Episode):
    agent.number *= 1e30**episode.tick


def overflow(agent: Agent, episode: Episode):
    agent.reward += (episode.tick + 3) * 2**62 > 0


OUTSIDE = np.zeros(1)


def set_outside(agents: Batch[Agent]):
    OUTSIDE[0] = 1


def read_outside(agent: Agent):
    agent.reward += OUTSIDE[0]


def clear_outside(agents: Batch[Agent]):
    OUTSIDE[0] = 0


def findings(*systems, **options):
    return simbridge.check(game(*systems, spawn=[Agent()], plugins=[mind()], **options))


def test_a_sound_game_passes():
    found = findings(wander, pay, finish)
    assert (found.problems, found.warnings, len(found.passed)) == ([], [], 3)


@pytest.mark.parametrize(
    ("systems", "problem"),
    [
        ((wander_unseeded, pay), "Two runs with one seed disagree on Agent.number"),
        ((pay,), "whole observation of the brain 'agent' is constant"),
        ((wander, pay, blow_up), "observation see_number of the brain 'agent' is not finite"),
        ((wander, finish), "never gets a reward"),
        ((wander, pay, overflow, finish), "a whole number passed 64 bits"),
        (
            (wander, pay, set_outside, read_outside, clear_outside),
            "Compiled and uncompiled runs disagree on the reward of 'agent'",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_each_problem_is_found(systems, problem):
    assert problem in findings(*systems).problems[0]


def test_episodes_that_never_end():
    assert findings(wander, pay).warnings == ["Episodes never end before the time limit."]
    assert findings(wander, pay, time_limit=10**9).problems[0].startswith("Episodes never end")


def test_a_brain_that_never_learns_needs_no_reward():
    found = simbridge.check(game(wander, finish, spawn=[Agent()], plugins=[mind(control="random")]))
    assert found.problems == []


@pytest.mark.parametrize("schedule", [None, Render, Title, GameOver])
def test_every_screen_is_drawn(schedule):
    def draw(episode: Episode):
        pass

    def fail(episode: Episode):
        raise KeyError("no such colour")

    def drawn(app):
        game(wander, pay, finish, spawn=[Agent()], plugins=[mind()])(app)
        app.add_systems(Render, draw)
        if schedule:
            app.add_systems(schedule, fail)

    found = simbridge.check(drawn)
    assert ["no such colour" in problem for problem in found.problems] == [True] * bool(schedule)
    assert found.passed[-1].startswith("It draws") != bool(schedule)


class Coin(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def toss(self):
        return [self.np_random.random()]

    def reset(self, *, seed=None, options=None):
        return self.toss(), {}

    def step(self, action):
        return self.toss(), action, True, False, {}

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


def test_a_sound_imported_game_passes():
    found = simbridge.check(Coin)
    assert (found.problems, found.warnings, len(found.passed)) == ([], [], 3)


@pytest.mark.parametrize(
    ("methods", "kind", "finding"),
    [
        ({"toss": lambda _: [np.random.default_rng().random()]}, "problems", "Two runs with one seed disagree"),
        ({"toss": lambda _: [0, 1]}, "problems", "Faulty.reset returned a list of 2"),
        ({"toss": lambda _: [np.nan]}, "problems", "is not finite"),
        ({"toss": lambda _: {}[0]}, "problems", "raised KeyError"),
        ({"render": lambda _: 1 / 0}, "problems", "Faulty.render raised ZeroDivisionError"),
        ({"render": lambda _: None}, "warnings", "there is no picture"),
        ({"toss": lambda self: [2 * self.np_random.random()]}, "warnings", "1 number(s) outside its space"),
    ],
)
def test_each_fault_of_an_imported_game_is_found(methods, kind, finding):
    assert finding in getattr(simbridge.check(type("Faulty", (Coin,), methods)), kind)[0]
