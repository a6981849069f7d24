"""Finds the game that a run or a replay names, if its code is trusted, and the settings that it was played with."""

import enum
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simbridge.api.games import GYM, CompiledGame, Game, GameLike, find_game
from simbridge.api.registry import installed_games
from simbridge.core import code
from simbridge.core.errors import UsageError
from simbridge.core.text import quoted
from simbridge.ecs.app import App

log = logging.getLogger("simbridge.runs")


def remember(game: Game) -> None:
    if game.source and _names_code(game.source):
        code.remember(game.source)


def given_game(given: GameLike) -> Game:
    """Finds a game that the user has named, and so trusts."""
    remember(game := find_game(given))
    return game


def stored_game(place: object, source: str) -> Game:
    """Finds the game that the run or the replay at `place` names."""
    if not source:
        raise UsageError(f"{place} is of a game that cannot be imported. Pass it as game=, or name it with --game.")
    if (file := source.rpartition(":")[0]).endswith(".py") and not Path(file).exists():
        raise UsageError(f"{place} is of the game in {file}, which is not there. Say where it is now with --game.")
    if _names_code(source) and not code.is_remembered(source):
        raise UsageError(f"{place} names code that you have not run here. If you trust it, add --game {quoted(source)}")
    return find_game(source)


def all_settings(game: Game, given: Mapping[str, Any]) -> dict[str, Any]:
    """Adds the game's defaults, so that editing one later changes nothing that was stored."""
    if not isinstance(game, CompiledGame):
        return dict(given)
    return {name: _as_typed(*span) for name, span in game.app(given).settings.items()}


def settings_that_remain(game: Game, stored: Mapping[str, Any], place: object) -> dict[str, Any]:
    """Leaves out the stored settings that the game no longer has."""
    if not (stored and isinstance(game, CompiledGame)):
        return dict(stored)
    (app := App(stored)).add_plugins(game.plugin)
    for name in stored.keys() - app.settings.keys():
        log.warning("The game no longer has the setting %r, which %s holds.", name, place)
    return {name: value for name, value in stored.items() if name in app.settings}


def _as_typed(low: Any, high: Any) -> Any:
    low, high = (end.name if isinstance(end, enum.Enum) else end for end in (low, high))
    return low if low == high else [low, high]


def _names_code(source: str) -> bool:
    """A plain Gymnasium id only picks among the environments that are registered already."""
    return source not in installed_games() and not (source.startswith(GYM) and source.count(":") == 1)
