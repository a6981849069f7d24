"""Defines the commands that play, watch and report. Their docstrings are their help."""

from pathlib import Path
from typing import Annotated

import typer

import simbridge
from simbridge.cli import options as o
from simbridge.cli.output import say


def play(
    target: o.Target,
    brain: Annotated[str | None, typer.Option("--as", metavar="BRAIN", help="The brain whose seat you take.")] = None,
    seat: Annotated[int, typer.Option(metavar="N", help="Which of its entities, counting from 0.")] = 0,
    players: Annotated[int, typer.Option(metavar="1|2", help="How many people share the keyboard.")] = 1,
    learn: Annotated[bool, typer.Option("--learn", help="Train while you play: from scratch, or from RUN.")] = False,
    algo: o.Algo = None,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="A new folder for --learn, by default under runs/.")
    ] = None,
    record: Annotated[Path | None, typer.Option(metavar="FILE", help="Save a replay.")] = None,
    seed: o.Seed = None,
    control: o.Control = None,
    assignments: o.Set = None,
    game: o.GameOfRun = None,
    acting: o.Acting = None,
    debug: o.Debug = False,
) -> None:
    """Play in a window, against trained brains, scripts or a friend."""
    run = simbridge.play(
        target, brain=brain, seat=seat, players=players, learn=learn, algo=algo, out=out, record=record, seed=seed,
        control=o.lineups(control), overrides=o.settings(assignments), game=game, debug=debug, acting=acting,
    )  # fmt: skip
    for saved in filter(None, [run, record]):
        say(f"Saved {saved}")


def watch(
    target: Annotated[str, typer.Argument(metavar="GAME|RUN|REPLAY", help="A game shows the brains that it ships.")],
    grid: Annotated[int, typer.Option(metavar="N", parser=o.count, help="How many worlds to show.")] = 1,
    progress: Annotated[bool, typer.Option("--progress", help="Show a run's early, middle and best brains.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.gif|.mp4|.png", help="Write a file; needs no display.")
    ] = None,
    seconds: Annotated[float | None, typer.Option(metavar="S", help="The film's length, or the PNG's moment.")] = None,
    width: Annotated[int | None, typer.Option(metavar="PIXELS", help="Shrink the file's picture to this.")] = None,
    seed: o.Seed = None,
    control: o.Control = None,
    assignments: o.Set = None,
    game: o.GameOfRun = None,
    acting: o.Acting = None,
    debug: o.Debug = False,
) -> None:
    """Watch brains or a replay, in a window or a file."""
    simbridge.watch(
        target, grid=grid, progress=progress, out=out, seconds=seconds, width=width, seed=seed,
        control=o.lineups(control), overrides=o.settings(assignments), game=game, debug=debug, acting=acting,
    )  # fmt: skip
    if out:
        say(f"Saved {out}")


def record(
    target: o.Target,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The new replay.")],
    seconds: Annotated[float, typer.Option(metavar="S", help="How much of the game's time to record.")] = 60.0,
    seed: o.Seed = None,
    control: o.Control = None,
    assignments: o.Set = None,
    game: o.GameOfRun = None,
    acting: o.Acting = None,
) -> None:
    """Record a replay of brains or scripts, with no window."""
    overrides = o.settings(assignments)
    file = simbridge.record(
        target, out, seconds=seconds, seed=seed, control=o.lineups(control), overrides=overrides, game=game,
        acting=acting,
    )  # fmt: skip
    say(f"Saved {file}")


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or groups from train --seeds.")],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")] = Path("report.html"),
) -> None:
    """Write one page with the runs' curves, the settings that differ, and a clip of each."""
    say(f"Saved {simbridge.report(*runs, out=out)}")
