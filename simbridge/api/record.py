"""Records a replay of brains or scripts, with nothing drawn."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simbridge.catalog.game_with_run import GameWithRun
from simbridge.catalog.games import GameLike
from simbridge.core.errors import UsageError
from simbridge.core.files import refuse_overwriting
from simbridge.core.protocols import Acting
from simbridge.core.seeds import seed_or_random
from simbridge.runs.players import Control
from simbridge.runtime.driver import DrivenEnv
from simbridge.runtime.replays import Recording
from simbridge.runtime.tick import Tick

MAX_SECONDS = 10 * 3600


def record(
    target: GameLike, out: str | os.PathLike[str], *, seconds: float = 60.0, seed: int | None = None,
    control: Control | None = None, overrides: Mapping[str, Any] | None = None, game: GameLike = None,
    acting: Acting | None = None,
) -> Path:  # fmt: skip
    """Records a match between brains or scripts as a replay, with no window, and returns its path.

    Args:
        target: A run's folder, or a game, which then brings the brains that it ships.
        out: The new replay's file.
        seconds: How much of the game's time to record. It passes as fast as it can.
        seed: The seed of every random choice. Without one, each match is different.
        control: Who drives each brain, as in `{"paddle": "script"}`: `script`, `random` or a run, and `A,B` for
            two sides.
        overrides: The game's settings, as in `{"game.gravity": 5}`, and `network.factory`.
        game: The game to use in place of the one that the run names.
        acting: `"greedy"` or `"sampled"`, in place of the way of acting that training chose.

    Example:
        ```python
        simbridge.watch(simbridge.record("pong", "rally.replay", seconds=20))
        ```
    """
    if not 0 < seconds <= MAX_SECONDS:
        raise UsageError(f"A replay lasts up to {MAX_SECONDS:,} seconds, not {seconds:g}.")
    refuse_overwriting(file := Path(out))
    found, seed = GameWithRun.named(target, game, overrides, acting=acting), seed_or_random(seed)
    with found.game.open(found.settings, 1, seed, drawing=not found.game.is_compiled) as env:
        tick = Tick(DrivenEnv(env, found.drivers(env, control or {}, seed)))
        recording = Recording(env, found.game.source, found.game.all_settings(found.settings), seed)
        for _ in range(round(seconds * env.tick_rate)):
            tick.run()
            recording.add_tick(False, ())
        recording.save(file)
    return file
