"""Puts the `simbridge` program together. Each command loads only what it needs, so that `--help` is instant."""

import atexit
import gc
import inspect
import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import simbridge
from simbridge.cli import learning, showing
from simbridge.cli import options as o
from simbridge.cli.output import Notices, say
from simbridge.core.entry_points import installed
from simbridge.core.errors import SimbridgeError
from simbridge.core.launch import mark_command_start

_OBJECTS_AT_START = 300_000

app = typer.Typer(
    help=simbridge.__doc__,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.command("list")
def list_games() -> None:
    """List the installed games and algorithms."""
    from simbridge.catalog.registry import installed_games

    for name, entry in installed_games().items():
        summary = (inspect.getdoc(entry.load()) or "").partition("\n")[0]
        say(f"{name:12}{summary}")
    say(f"Algorithms, for --algo: {', '.join(installed('simbridge.algorithms'))}")


@app.command()
def new(name: Annotated[Path, typer.Argument(metavar="NAME", help="The new folder.")]) -> None:
    """Write a small working game, with a test, to start from."""
    game, test = simbridge.new(name)
    say(f"Wrote {game} and {test}. Try:\n  simbridge play {game}\n  simbridge train {game}")


@app.command()
def check(game: o.Game, assignments: o.Set = None) -> None:
    """Look for what would spoil training. Exits with 1 if there is a problem."""
    findings = simbridge.check(game, overrides=o.settings(assignments))
    for label, lines in ("ok", findings.passed), ("warning", findings.warnings), ("problem", findings.problems):
        for line in lines:
            say(f"{label:9}{line}")
    raise typer.Exit(bool(findings.problems))


app.command()(learning.train)
app.command("eval")(learning.evaluate)
for command in (
    showing.play,
    showing.watch,
    showing.record,
    showing.report,
    learning.bench,
    learning.sweep,
    learning.export,
):
    app.command()(command)


def _put_off_garbage_collection() -> None:
    """Spares a command the searches for cycles among numba's objects as they load and at exit, a third of a second."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_AT_START)
    gc.callbacks.append(lambda *_: gc.set_threshold(*usual))
    atexit.register(gc.freeze)


def main() -> None:
    """Runs the command line, and prints simbridge's own errors without a traceback."""
    mark_command_start()
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    _put_off_garbage_collection()
    log = logging.getLogger("simbridge")
    log.setLevel(logging.INFO)
    log.addHandler(Notices())
    try:
        app(prog_name="simbridge")
    except (SimbridgeError, OSError) as error:
        say(f"error: {error}", err=True)
        sys.exit(1)
