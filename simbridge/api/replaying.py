"""Opens the world in which a replay's match is played again."""

from simbridge.api.games import Game
from simbridge.core.protocols import BatchedEnv
from simbridge.training.replays import Replay


def open_replayed_world(game: Game, replay: Replay, *, drawing: bool, debug: bool = False) -> BatchedEnv:
    """Opens one world of the game, with the replay's settings and seed."""
    return game.open(dict(replay.about.settings), 1, replay.about.seed, debug=debug, drawing=drawing)
