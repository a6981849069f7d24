"""What playing, watching and recording share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from simbridge.catalog.game_with_run import GameWithRun
from simbridge.core.errors import RunError
from simbridge.core.protocols import BatchedEnv
from simbridge.rl.policy import Policy
from simbridge.runtime.replays import Recording

if TYPE_CHECKING:
    from simbridge.viewer.match import Match


def policies_of(subject: GameWithRun, env: BatchedEnv) -> dict[str, Policy]:
    """The trained brains that still fit the game, for the overlay to ask."""
    minds = {}
    for name in subject.run.trained_brains() if subject.run else ():
        try:
            minds[name] = subject.actor(subject.usual_player(name, env.brains[name]), name, env.brains[name], 0, 1)
        except (RunError, KeyError):
            continue
    return minds  # type: ignore[return-value]


@contextmanager
def recording(match: "Match", subject: GameWithRun, seed: int, file: str | os.PathLike[str] | None) -> Iterator[None]:
    """Saves the ticks so far however the block ends."""
    if file is None:
        yield
        return
    match.recording = Recording(match.env, subject.game.source, subject.game.all_settings(subject.settings), seed)
    try:
        yield
    except BaseException:
        match.recording.save(Path(file), mid_tick=True)
        raise
    match.recording.save(Path(file))
