import numpy as np
import pytest

import simbridge
from simbridge import Batch, Episode, Rng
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
        ((wander, pay, overflow, finish), "Compiled and uncompiled runs disagree on the reward of 'agent'"),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_each_problem_is_found(systems, problem):
    assert problem in findings(*systems).problems[0]


def test_episodes_that_never_end():
    assert findings(wander, pay).warnings == ["Episodes never end before the time limit."]
    assert findings(wander, pay, time_limit=10**9).problems[0].startswith("Episodes never end")
