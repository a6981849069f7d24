"""A brain acts greedily or by sampling, whichever plays better, and is judged on episodes that can differ."""

import json
import math

import numpy as np
import pytest

import simbridge
from simbridge import Array, Brain, Episode, Kind, Query, Rng, UsageError, brain
from simbridge.runtime.evaluation import EpisodeResults
from simbridge.training.acting import greedy_is_safe
from tiny import Agent, game, mind


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(plugin, steps=100_000, **overrides):
    return simbridge.train(plugin, steps=steps, overrides=overrides, threads=1, progress=False).run


def see_nothing(me: Agent) -> float:
    return 0.0


def throw(agents: Query[Agent], episode: Episode):
    for me in agents:
        for other in agents:
            if (me.choice - other.choice) % 3 == 1:
                me.reward, other.reward, me.won = 1.0, -1.0, True
    episode.end()


def always_rock(me: Agent):
    me.choice = 0


def sides(**options):
    return {"spawn": [Agent(), Agent(number=1)], "plugins": [mind(sensor=see_nothing, team="number", **options)]}


ROCK_PAPER_SCISSORS = game(throw, **sides(actions={"choice": 3}, script=always_rock), time_limit=1)


def left_then_right(agent: Agent, episode: Episode):
    """Both places look the same, so whoever always does the same never gets out."""
    if agent.number == 1 and agent.choice == 1:
        agent.reward, agent.won = 1.0, True
        episode.end()
    agent.number = 1 - agent.choice


CORRIDOR = game(left_then_right, spawn=[Agent()], plugins=[mind(sensor=see_nothing)], time_limit=12)


def test_a_brain_that_would_loop_samples_everywhere_unless_told_otherwise():
    run = train(CORRIDOR)
    for place in run, run / "best":
        result = simbridge.evaluate(place, game=CORRIDOR)
        assert (result["acting"], result["win_rate"] > 0.98) == ("sampled", True)
    policy, greedy = simbridge.load_policy(run), simbridge.load_policy(run, acting="greedy")
    assert ({policy.act([0]) for _ in range(40)}, len({greedy.act([0]) for _ in range(40)})) == ({0, 1}, 1)
    again = [simbridge.load_policy(run, seed=seed) for seed in (1, 1, None, None)]
    assert len({tuple(one.act([0]) for _ in range(60)) for one in again}) == 3
    stuck = simbridge.evaluate(run, game=CORRIDOR, acting="greedy")
    assert (stuck["win_rate"], stuck["episodes"]) == (0, 1)
    with pytest.raises(UsageError, match="Did you mean 'sampled'"):
        simbridge.evaluate(run, game=CORRIDOR, acting="sample")


def test_a_brain_whose_mixing_is_only_noise_is_greedy():
    def pay(agent: Agent):
        agent.reward += agent.choice

    run = train(game(pay, spawn=[Agent()], plugins=[mind()], time_limit=5), 30_000, **{"ppo.entropy_coef": 1.0})
    policy = simbridge.load_policy(run)
    assert ({policy.sample([0]) for _ in range(100)}, policy.acting) == ({0, 1}, "greedy")


@pytest.mark.parametrize("seed", range(3))
def test_a_mixed_strategy_is_sampled_however_well_one_throw_does_against_the_script(seed):
    run = train(ROCK_PAPER_SCISSORS, seed=seed, **{"ppo.entropy_coef": 0.3})
    result = simbridge.evaluate(run, game=ROCK_PAPER_SCISSORS, against=run)
    assert result["win_rate"] == pytest.approx(1 / 3, abs=0.05)


def test_two_brains_at_matching_pennies_both_sample():
    class Rival(Kind, Brain):
        choice: int

    def see(me: Rival) -> float:
        return 0.0

    def compare(agent: Agent, rival: Rival):
        agent.reward = 1.0 if agent.choice == rival.choice else -1.0
        rival.reward = -agent.reward

    plugins = [mind(), brain(Rival, sensor=see, actions={"choice": 2})]
    run = train(game(compare, spawn=[Agent(), Rival()], plugins=plugins, time_limit=1), **{"ppo.entropy_coef": 0.3})
    assert [simbridge.load_policy(run, name).acting for name in ("agent", "rival")] == ["sampled"] * 2


def test_two_brains_that_share_their_luck_are_no_rivals():
    class Helper(Kind, Brain):
        choice: int

    def see(me: Helper) -> float:
        return 0.0

    def share(agent: Agent, helper: Helper, rng: Rng):
        agent.reward = helper.reward = agent.choice + helper.choice + rng.normal(0, 4)

    plugins = [mind(), brain(Helper, sensor=see, actions={"choice": 2})]
    run = train(game(share, spawn=[Agent(), Helper()], plugins=plugins, time_limit=1), **{"ppo.entropy_coef": 0.3})
    assert [simbridge.load_policy(run, name).acting for name in ("agent", "helper")] == ["greedy"] * 2


def test_a_favourite_that_gains_on_average_is_still_unsafe_if_one_reply_beats_it():
    def outcomes(own, rivals):
        returns = np.array([0.0, 1.0, -1.0])[(own - rivals) % 3]
        return EpisodeResults(None, {"mean_return": returns}, np.zeros(len(own), int), rivals, -returns, 0, None, False)

    own, rivals = np.random.default_rng(0).choice(3, (2, 500), p=[0.5, 0.07, 0.43])
    rock = outcomes(0 * own, rivals)
    assert rock.returns.mean() > 0.3
    assert not greedy_is_safe(rock, outcomes(own, rivals))


def test_players_who_leave_nothing_to_chance_count_each_game_once(caplog):
    shipped = simbridge.App.of(simbridge.load_game("connect4")).trained
    assert simbridge.evaluate("connect4", against=shipped, acting="greedy")["episodes"] == 2
    assert "The 1,000 episodes of player were only copies of 2" in caplog.text
    assert simbridge.evaluate("connect4", against=shipped, acting="sampled", episodes=50)["episodes"] == 50
    drawn = simbridge.evaluate(ROCK_PAPER_SCISSORS, against="random")
    assert (drawn["episodes"], drawn["ci95"]) == (1000, pytest.approx(1.96 * (2 / 3 / 1000) ** 0.5, rel=0.05))


def test_a_win_rate_of_nothing_is_reported_only_where_one_can_win():
    assert simbridge.evaluate(game(left_then_right, spawn=[Agent()], plugins=[mind()], time_limit=1))["win_rate"] == 0
    assert "win_rate" not in simbridge.evaluate("cartpole", episodes=4)


def test_in_a_game_for_one_the_rival_plays_the_same_episodes_beside_the_brain():
    result = simbridge.evaluate("cartpole", against="random", episodes=200)
    assert result["mean_return"] == 500
    assert result["against"]["mean_return"] == pytest.approx(22, abs=3)


def test_a_metric_is_the_mean_of_the_episodes_that_have_it_and_json_stays_json(capsys):
    from simbridge.cli.output import show

    def sometimes(rng: Rng) -> float:
        return 3.0 if rng.chance(0.5) else math.nan

    def never() -> float:
        return math.nan

    def metrics(app):
        app.add_metric(sometimes, "last")
        app.add_metric(never, "last")

    plugin = game(spawn=[Agent()], plugins=[mind(), metrics], time_limit=1)
    show(simbridge.evaluate(plugin), as_json=True)
    result = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert (result["sometimes"], result["never"]) == (3, None)
    assert simbridge.load_metrics(train(plugin, 1))["game.sometimes"].tolist() == [3]


def test_a_brain_that_was_trained_with_masks_asks_for_one():
    def only_the_first(me: Agent, allowed: Array[bool]):
        allowed[1] = False

    policy = simbridge.load_policy(train(game(spawn=[Agent()], plugins=[mind(masks={"choice": only_the_first})]), 1))
    with pytest.raises(UsageError, match="trained with action masks"):
        policy.act([0])
    assert [policy.act([0], mask=mask) for mask in ([True, False], [False, True])] == [0, 1]
