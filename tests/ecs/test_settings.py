import logging

import pytest

from simbridge import Array, Episode, Kind, Resource, Settings, UsageError, Worlds, array
from tiny import after, game


class Rules(Settings):
    gravity: float = 2.0
    lives: int = 3
    width: int = 4
    stones: int = 1


class Board(Resource):
    cells: Array[int] = array("width")
    fallen: float


class Stone(Kind): ...


def fall(rules: Rules, board: Board):
    board.fallen += rules.gravity


def configured(app):
    rules = app.add_settings(Rules)
    app.spawn(*(Stone() for _ in range(rules.stones)))


GAME = game(fall, plugins=[configured], time_limit=3)


def test_a_setting_changes_without_recompiling(caplog):
    assert after(2, GAME)[0].resource(Board).fallen == 4
    with caplog.at_level(logging.DEBUG, "simbridge"):
        assert after(2, GAME, settings={"gravity": 5})[0].resource(Board).fallen == 10
    assert not caplog.records


def test_settings_may_size_arrays_and_pools():
    worlds = Worlds(GAME, settings={"width": 7, "stones": 3})
    assert (len(worlds[0].resource(Board).cells), len(worlds[0].query(Stone))) == (7, 3)
    with pytest.raises(UsageError, match=r"game\.width shapes the game"):
        worlds.configure({"width": 2})


def test_a_range_is_drawn_for_each_episode(debug):
    worlds = Worlds(GAME, 100, settings={"gravity": [1, 2], "lives": [1, 3]}, debug=debug)
    first = [world.resource(Rules).gravity for world in worlds]
    assert 1 <= min(first) < 1.1 < 1.9 < max(first) <= 2
    assert {world.resource(Rules).lives for world in worlds} == {1, 2, 3}
    worlds.reset()
    assert not set(first) & {world.resource(Rules).gravity for world in worlds}


def test_a_change_waits_for_the_next_episode():
    worlds = after(1, GAME)
    worlds.configure({"gravity": 10})
    worlds.step()
    assert worlds[0].resource(Board).fallen == 4
    worlds.step()
    worlds.step()
    assert worlds[0].resource(Board).fallen == 10


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gravty": 1}, "Did you mean 'game.gravity'"),
        ({"lives": 1.5}, "whole number"),
        ({"gravity": "high"}, "takes a number"),
        ({"gravity": [2, 1]}, "lower end first"),
        ({"width": [1, 2]}, "cannot be drawn from a range"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        Worlds(GAME, settings=settings)


def test_metrics_are_summed_averaged_or_taken_last(debug):
    def summed(episode: Episode):
        return episode.tick

    def averaged(episode: Episode):
        return episode.tick

    def last(board: Board):
        return board.fallen

    def measured(app):
        app.add_plugins(GAME)
        for measure, how in (summed, "sum"), (averaged, "mean"), (last, "last"):
            app.add_metric(measure, how)

    assert after(5, measured, debug=debug).episode_ends() == []
    assert after(6, measured, debug=debug).episode_ends() == [(0, {"summed": 6, "averaged": 2, "last": 6})]
