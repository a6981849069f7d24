"""Shows a game, a run or a replay: in a window, or in a file."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from simbridge.catalog.game_with_run import GameWithRun, names_a_replay
from simbridge.catalog.games import GameLike
from simbridge.catalog.matches import policies_of
from simbridge.catalog.replaying import open_replayed_world
from simbridge.catalog.trust import given_game, stored_game
from simbridge.core import checkpoint
from simbridge.core.errors import RunError, UsageError
from simbridge.core.protocols import Acting, BatchedEnv
from simbridge.core.seeds import seed_or_random
from simbridge.rl.policy import Policy
from simbridge.runs.folder import BEST, EARLY, MIDDLE, Run
from simbridge.runs.players import Control, policy_of
from simbridge.runtime.lineup import RANDOM, SCRIPT
from simbridge.runtime.replays import Replay
from simbridge.viewer import video
from simbridge.viewer.match import Match
from simbridge.viewer.screen import require_display
from simbridge.viewer.timeline import Timeline
from simbridge.viewer.watch_window import WatchWindow

MAX_GRID = 256
_USUAL_SECONDS, _SECONDS_FOR_A_FIRST_CHECKPOINT = 10.0, 20


def watch(
    target: GameLike,
    *,
    grid: int = 1,
    out: str | os.PathLike[str] | None = None,
    seconds: float | None = None,
    width: int | None = None,
    progress: bool = False,
    seed: int | None = None,
    control: Control | None = None,
    overrides: Mapping[str, Any] | None = None,
    game: GameLike = None,
    debug: bool = False,
    acting: Acting | None = None,
) -> None:
    """Shows `grid` worlds in a window. `progress` shows a run's early, middle and best brains side by side.

    With `out`, writes `seconds` to a GIF or an MP4, or the last frame to a PNG: by default 10, or all of a replay.
    """
    if not 1 <= grid <= MAX_GRID:
        raise UsageError(f"A grid shows 1 to {MAX_GRID} worlds, not {grid}.")
    if width is not None and width < 16:
        raise UsageError(f"A picture is at least 16 pixels wide, not {width}.")
    if out is not None:
        video.check_request(Path(out), seconds)
    replay = Replay(target) if names_a_replay(target) else None
    if replay and (grid > 1 or progress or control or overrides or acting or seed is not None):
        raise UsageError("A replay is one match as it was played, so it takes no grid, seed, settings or players.")
    if progress and (grid > 1 or control):
        raise UsageError("--progress chooses the worlds and their players itself, so it takes no --grid or --control.")
    if replay:
        found = stored_game(replay.file, replay.game) if game is None else given_game(game)
        subject, seed = GameWithRun(found.with_brains(dict(replay.about.actions)), None, {}), replay.about.seed
    else:
        subject, seed = GameWithRun.named(target, game, overrides, acting=acting), seed_or_random(seed)
        _wait_for_a_checkpoint(subject.run)
    stages = _stages(subject) if progress else {}
    with (
        open_replayed_world(subject.game, replay, drawing=True, debug=debug)
        if replay
        else subject.game.open(subject.settings, len(stages) or grid, seed, debug=debug, drawing=True)
    ) as env:
        tape = replay.tape_for(env) if replay else None
        drivers = (
            [] if replay else subject.drivers(env, _lineups(subject, env, stages) if stages else control or {}, seed)
        )
        match = Match(env, drivers, list(stages))
        if out is None:
            require_display("watch")
            news = following_checkpoints(subject, match) if subject.run_was_named and not (stages or control) else str
            WatchWindow(match, policies_of(subject, env), Timeline(match, tape, seed), news).run()
        elif tape is None:
            video.record(Path(out), match, match, _USUAL_SECONDS if seconds is None else seconds, width)
        else:
            whole = len(tape) / env.tick_rate
            video.record(
                Path(out), match, Timeline(match, tape, seed), whole if seconds is None else min(seconds, whole), width
            )


def _wait_for_a_checkpoint(run: Run | None) -> None:
    """A run that has only just started will soon have one."""
    while (
        run
        and not run.checkpoints()
        and 0 <= time.time() - (run.folder / "run.json").stat().st_mtime < _SECONDS_FOR_A_FIRST_CHECKPOINT
    ):
        time.sleep(0.1)


def _stages(subject: GameWithRun) -> dict[str, Path]:
    """By their labels."""
    if not subject.run:
        raise UsageError("--progress needs a run, or a game that ships one.")
    run, stages = subject.run, {}
    for name in EARLY, MIDDLE, BEST:
        place = run.folder / name
        if not place.is_dir() and name != BEST:
            raise RunError(f"{run.folder} has no {name} checkpoint yet.")
        name, place = (name, place) if place.is_dir() else ("latest", run.folder)
        steps = sum(checkpoint.read(Run(place).checkpoint_of(brain))["total_steps"] for brain in run.trained_brains())
        stages[f"{name}: {steps:,} steps"] = place
    return stages


def _lineups(subject: GameWithRun, env: BatchedEnv, stages: Mapping[str, Path]) -> Control:
    assert subject.run
    rivals = {
        name: [SCRIPT if port.has_script else RANDOM] * (port.side_count > 1) for name, port in env.brains.items()
    }
    return {
        name: [[str(place), *rivals[name]] for place in stages.values()]
        for name in subject.run.trained_brains()
        if name in rivals
    }


def following_checkpoints(subject: GameWithRun, match: Match) -> Callable[[], str]:
    """Once a second it looks for a newer checkpoint, and hands that to the players."""
    run, shown, looked_at = subject.run, "", 0.0
    assert run

    def news() -> str:
        nonlocal shown, looked_at
        if run.path == run.folder and time.monotonic() - looked_at > 1:
            looked_at, newest = time.monotonic(), run.checkpoints()[-1:]
            if newest and (label := f"checkpoint {int(newest[0].name):,}") != shown:
                with suppress(RunError):  # it has been replaced already
                    for driver in match.drivers:
                        if isinstance(driver.actor, Policy):
                            options = {"network": subject.network, "acting": subject.acting, "threads": 1}
                            driver.actor.take_weights(policy_of(run, match.loop.brain_of(driver), **options))
                    shown = label
        return shown

    return news
