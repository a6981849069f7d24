"""Opens the world in which a replay's match is played again."""

from simbridge.catalog.games import Game
from simbridge.core.protocols import BatchedEnv
from simbridge.engine.format_1_worlds import Format1Worlds
from simbridge.runtime.replays import Replay


def open_replayed_world(game: Game, replay: Replay, *, drawing: bool, debug: bool = False) -> BatchedEnv:
    """Opens one world of the game, with the replay's settings and seed."""
    settings = dict(replay.about.settings)
    if replay.format_version == 1 and game.is_compiled:
        return Format1Worlds(game.app(settings, drawing=drawing), replay.about.seed, debug=debug)
    return game.open(settings, 1, replay.about.seed, debug=debug, drawing=drawing)
