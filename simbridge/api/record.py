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
from simbridge.loops.loop import AgentEnvLoop
from simbridge.runs.players import Control
from simbridge.runtime.replays import Recording

MAX_SECONDS = 10 * 3600


def record(
    target: GameLike, out: str | os.PathLike[str], *, seconds: float = 60.0, seed: int | None = None,
    control: Control | None = None, overrides: Mapping[str, Any] | None = None, game: GameLike = None,
    acting: Acting | None = None,
) -> Path:  # fmt: skip
    """`seconds` are the game's, and pass as fast as they can."""
    if not 0 < seconds <= MAX_SECONDS:
        raise UsageError(f"A replay lasts up to {MAX_SECONDS:,} seconds, not {seconds:g}.")
    refuse_overwriting(file := Path(out))
    subject, seed = GameWithRun.named(target, game, overrides, acting=acting), seed_or_random(seed)
    with subject.game.open(subject.settings, 1, seed, drawing=not subject.game.is_compiled) as env:
        loop = AgentEnvLoop(env, subject.drivers(env, control or {}, seed))
        recording = Recording(env, subject.game.source, subject.game.all_settings(subject.settings), seed)
        for _ in range(round(seconds * env.tick_rate)):
            loop.tick()
            recording.add_tick(False, ())
        recording.save(file)
    return file
