"""Finds the game that a run or a replay names, if its code is trusted, and the stored settings that still apply."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simbridge.catalog.finding import find_game
from simbridge.catalog.games import GYM, Game, GameLike
from simbridge.catalog.registry import installed_games
from simbridge.core import code
from simbridge.core.errors import UsageError
from simbridge.core.text import quoted

log = logging.getLogger("simbridge.runs")


def remember(game: Game) -> None:
    """Notes that the user has named this game, so that runs and replays may load it by themselves."""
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


def settings_that_remain(game: Game, stored: Mapping[str, Any], place: object) -> dict[str, Any]:
    """Leaves out the stored settings that the game no longer has."""
    known = game.takes(stored) if stored else ()
    for name in (name for name in stored if name not in known):
        log.warning("The game no longer has the setting %r, which %s holds.", name, place)
    return {name: value for name, value in stored.items() if name in known}


def _names_code(source: str) -> bool:
    """Returns whether finding the game imports code. A plain Gymnasium id only picks among what is registered."""
    return source not in installed_games() and not (source.startswith(GYM) and source.count(":") == 1)
