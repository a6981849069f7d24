"""Shows a game, a run or a replay, in a window or as a film."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from simbridge.catalog.game_with_run import GameWithRun, names_a_replay
from simbridge.catalog.games import GameLike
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
    """Shows brains at play, or a replay, in a window or as a file.

    A window on a run that is still training follows its checkpoints.

    Args:
        target: A run's folder, a replay, or a game, which then brings the brains that it ships.
        grid: How many worlds to show side by side.
        out: A `.gif`, `.mp4` or `.png` file to write in place of opening a window. It needs no display.
        seconds: The film's length, or the moment that a PNG shows: by default 10, or all of a replay.
        width: The width in pixels to which the file's picture is shrunk.
        progress: Whether to show the run's early, middle and best brains side by side.
        seed: The seed of every random choice. Without one, each match is different.
        control: Who drives each brain, as in `{"paddle": "script"}`: `script`, `random` or a run, and `A,B` for
            two sides.
        overrides: The game's settings, as in `{"game.gravity": 5}`, and `network.factory`.
        game: The game to use in place of the one that the run names.
        debug: Whether to run the game's systems uncompiled, for breakpoints and `print`.
        acting: `"greedy"` or `"sampled"`, in place of the way of acting that training chose.

    Example:
        ```python
        simbridge.watch("arena", out="arena.gif", seconds=5)
        ```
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
        replayed = stored_game(replay.file, replay.game) if game is None else given_game(game)
        found, seed = GameWithRun(replayed.with_brains(dict(replay.about.actions)), None, {}), replay.about.seed
    else:
        found, seed = GameWithRun.named(target, game, overrides, acting=acting), seed_or_random(seed)
        _wait_for_a_checkpoint(found.run)
    milestones = _milestones(found) if progress else {}
    with (
        open_replayed_world(found.game, replay, drawing=True, debug=debug)
        if replay
        else found.game.open(found.settings, len(milestones) or grid, seed, debug=debug, drawing=True)
    ) as env:
        tape = replay.tape_for(env) if replay else None
        drivers = (
            []
            if replay
            else found.drivers(env, _lineups(found, env, milestones) if milestones else control or {}, seed)
        )
        match = Match(env, drivers, list(milestones))
        if out is None:
            require_display("watch")
            status = following_checkpoints(found, match) if found.run_was_named and not (milestones or control) else str
            WatchWindow(match, found.trained_policies(env), Timeline(match, tape, seed), status).run()
        elif tape is None:
            video.record(Path(out), match, match, _USUAL_SECONDS if seconds is None else seconds, width)
        else:
            whole = len(tape) / env.tick_rate
            video.record(
                Path(out), match, Timeline(match, tape, seed), whole if seconds is None else min(seconds, whole), width
            )


def _wait_for_a_checkpoint(run: Run | None) -> None:
    """Waits for the first checkpoint of a run that has only just started."""
    while (
        run
        and not run.checkpoints()
        and 0 <= time.time() - (run.folder / "run.json").stat().st_mtime < _SECONDS_FOR_A_FIRST_CHECKPOINT
    ):
        time.sleep(0.1)


def _milestones(found: GameWithRun) -> dict[str, Path]:
    """Returns the folders of the run's early, middle and best brains, by the labels to show them under."""
    if not found.run:
        raise UsageError("--progress needs a run, or a game that ships one.")
    run, milestones = found.run, {}
    for name in EARLY, MIDDLE, BEST:
        place = run.folder / name
        if not place.is_dir() and name != BEST:
            raise RunError(f"{run.folder} has no {name} checkpoint yet.")
        name, place = (name, place) if place.is_dir() else ("latest", run.folder)
        steps = sum(checkpoint.read(Run(place).checkpoint_of(brain))["total_steps"] for brain in run.trained_brains())
        milestones[f"{name}: {steps:,} steps"] = place
    return milestones


def _lineups(found: GameWithRun, env: BatchedEnv, milestones: Mapping[str, Path]) -> Control:
    """Gives each milestone a world of its own, in which any other side is driven by the script or at random."""
    assert found.run
    opponents = {
        name: [SCRIPT if port.has_script else RANDOM] * (port.side_count > 1) for name, port in env.brains.items()
    }
    return {
        name: [[str(place), *opponents[name]] for place in milestones.values()]
        for name in found.run.trained_brains()
        if name in opponents
    }


def following_checkpoints(found: GameWithRun, match: Match) -> Callable[[], str]:
    """Returns a function that gives the match the run's newest brains, at most once a second, and says which."""
    run, shown, looked_at = found.run, "", 0.0
    assert run

    def status() -> str:
        nonlocal shown, looked_at
        if run.path == run.folder and time.monotonic() - looked_at > 1:
            looked_at, newest = time.monotonic(), run.checkpoints()[-1:]
            if newest and (label := f"checkpoint {int(newest[0].name):,}") != shown:
                with suppress(RunError):  # it has been replaced already
                    for driver in match.drivers:
                        if isinstance(driver.actor, Policy):
                            options = {"network": found.network, "acting": found.acting, "threads": 1}
                            driver.actor.take_weights(policy_of(run, match.driven.brain_of(driver), **options))
                    shown = label
        return shown

    return status
