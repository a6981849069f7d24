"""Finds the game that a run or a replay names, if its code is trusted."""

import shlex

from simbridge.api.games import GYM, Game, GameLike, find_game
from simbridge.api.registry import installed_games
from simbridge.core import code
from simbridge.core.errors import UsageError


def remember(game: Game) -> None:
    if game.source and _names_code(game.source):
        code.remember(game.source)


def game_of_run(origin: object, source: str, given: GameLike = None) -> Game:
    """`given` stands in for the game that a run or a replay names."""
    if given is not None:
        remember(game := find_game(given))
        return game
    if not source:
        raise UsageError(f"{origin} is of a game that cannot be imported. Pass it as game=, or name it with --game.")
    if _names_code(source) and not code.is_remembered(source):
        raise UsageError(
            f"{origin} names code that you have not run here. If you trust it, add --game {shlex.quote(source)}"
        )
    return find_game(source)


def _names_code(source: str) -> bool:
    """A plain Gymnasium id only picks among the environments that are registered already."""
    return source not in installed_games() and not (source.startswith(GYM) and source.count(":") == 1)
