"""The commands. Each loads only what it needs, so that `--help` is instant."""

import contextlib
import dataclasses
import inspect
import json
import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import simbridge
from simbridge.cli import options as o
from simbridge.core.errors import SimbridgeError

app = typer.Typer(
    help=simbridge.__doc__,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.command("list")
def list_games() -> None:
    """List the installed games."""
    from simbridge.api.games import installed_games

    for name, entry in installed_games().items():
        summary = (inspect.getdoc(entry.load()) or "").partition("\n")[0]
        _say(f"{name:12}{summary}")


@app.command()
def train(
    game: o.Game,
    algo: Annotated[str | None, typer.Option(metavar="ppo", help="The learning algorithm.")] = None,
    steps: o.Steps = None,
    seconds: Annotated[float | None, typer.Option(metavar="S", help="How long to train for.")] = None,
    num_envs: o.NumEnvs = None,
    seed: o.Seed = None,
    threads: o.Threads = None,
    device: Annotated[str | None, typer.Option(metavar="cpu", help="Where the networks run.")] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Settings over the game's tuned ones.")
    ] = None,
    assignments: o.Set = None,
    control: o.Control = None,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="A new run folder, by default under runs/.")] = None,
    debug: o.Debug = False,
    as_json: o.Json = False,
) -> None:
    """Train a game's brains from scratch, headless."""
    with _keeping_stdout_clear(as_json):
        result = simbridge.train(
            game, algo=algo, steps=steps, seconds=seconds, num_envs=num_envs, seed=seed, threads=threads, device=device,
            config=config, overrides=o.settings(assignments), control=o.lineups(control), out=out, debug=debug,
        )  # fmt: skip
    _report(dataclasses.asdict(result) | {"run": str(result.run)}, as_json)


@app.command("eval")
def evaluate(
    target: o.Target,
    episodes: o.Episodes = 1000,
    seed: o.Seed = None,
    against: Annotated[
        str | None, typer.Option(metavar="script|random|RUN", help="Who drives the other sides.")
    ] = None,
    control: Annotated[
        list[str] | None, typer.Option(metavar="BRAIN=WHO", help="Score script, random or another run.")
    ] = None,
    assignments: o.Set = None,
    game: o.GameOfRun = None,
    threads: o.Threads = None,
    debug: o.Debug = False,
    as_json: o.Json = False,
) -> None:
    """Score a run's brains on episodes that training never saw."""
    with _keeping_stdout_clear(as_json):
        result = simbridge.evaluate(
            target, episodes=episodes, seed=seed or 0, against=against, overrides=o.settings(assignments), game=game,
            control={brain: players[-1] for brain, players in o.lineups(control).items()}, threads=threads, debug=debug,
        )  # fmt: skip
    _report(result if as_json else result["brains"], as_json)


@app.command()
def play(
    target: o.Target,
    brain: Annotated[str | None, typer.Option("--as", metavar="BRAIN", help="The brain whose seat you take.")] = None,
    seat: Annotated[int, typer.Option(metavar="N", help="Which of its entities, counting from 0.")] = 0,
    seed: o.Seed = None,
    control: o.Control = None,
    assignments: o.Set = None,
    game: o.GameOfRun = None,
    debug: o.Debug = False,
) -> None:
    """Play in a window, against trained brains or scripts."""
    simbridge.play(
        target, brain=brain, seat=seat, seed=seed, control=o.lineups(control), overrides=o.settings(assignments),
        game=game, debug=debug,
    )  # fmt: skip


@app.command()
def watch(
    target: o.Target,
    grid: Annotated[int, typer.Option(metavar="N", help="How many worlds to show.")] = 1,
    out: Annotated[Path | None, typer.Option(metavar="FILE.gif|.png", help="Write a file; needs no display.")] = None,
    seconds: Annotated[float, typer.Option(metavar="S", help="The GIF's length, or the PNG's moment.")] = 10.0,
    seed: o.Seed = None,
    control: o.Control = None,
    assignments: o.Set = None,
    game: o.GameOfRun = None,
    debug: o.Debug = False,
) -> None:
    """Watch brains play, in a window or a file."""
    simbridge.watch(
        target, grid=grid, out=out, seconds=seconds, seed=seed, control=o.lineups(control),
        overrides=o.settings(assignments), game=game, debug=debug,
    )  # fmt: skip
    if out:
        _say(f"Saved {out}")


@app.command()
def bench(
    game: o.Game,
    num_envs: o.NumEnvs = 4096,
    threads: o.Threads = None,
    steps: o.Steps = None,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Measure how fast a game simulates, on random actions."""
    assert num_envs is not None
    with _keeping_stdout_clear(as_json):
        result = simbridge.bench(
            game, num_envs=num_envs, threads=threads, steps=steps, overrides=o.settings(assignments)
        )
    _report(result, as_json)


@app.command()
def new(name: Annotated[Path, typer.Argument(metavar="NAME", help="The new folder.")]) -> None:
    """Write a small working game, with a test, to start from."""
    game, test = simbridge.new(name)
    _say(f"Wrote {game} and {test}. Try:\n  simbridge play {game}\n  simbridge train {game}")


@app.command()
def check(game: o.Game, assignments: o.Set = None) -> None:
    """Look for what would spoil training. Exits with 1 if there is a problem."""
    findings = simbridge.check(game, overrides=o.settings(assignments))
    for label, lines in ("ok", findings.passed), ("warning", findings.warnings), ("problem", findings.problems):
        for line in lines:
            _say(f"{label:9}{line}")
    raise typer.Exit(bool(findings.problems))


def main() -> None:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    log = logging.getLogger("simbridge")
    log.setLevel(logging.INFO)
    log.addHandler(_Notices())
    try:
        app(prog_name="simbridge")
    except (SimbridgeError, OSError) as error:
        _say(f"error: {error}", err=True)
        sys.exit(1)


class _Notices(logging.Handler):
    _said_compiling = False

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno > logging.INFO:
            _say(record.getMessage(), err=True)
        elif not self._said_compiling:
            self._said_compiling = True
            _say("Compiling. The result is cached, so the next start is quick.", err=True)


@contextlib.contextmanager
def _keeping_stdout_clear(as_json: bool) -> Iterator[None]:
    """A game may print, which must not end up in the JSON."""
    try:
        with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
            yield
    except KeyboardInterrupt as interrupt:
        _say(f"Interrupted. {interrupt}", err=True)
        raise typer.Exit(130) from None


def _report(result: Mapping[str, Any], as_json: bool, indent: str = "") -> None:
    if as_json:
        print(json.dumps(result))
        return
    for key, value in result.items():
        if isinstance(value, Mapping):
            _say(f"{indent}{key}")
            _report(value, False, indent + "  ")
        else:
            shown = value if isinstance(value, str) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
            _say(f"{indent}{key:24}{shown}")


def _say(text: str, *, err: bool = False) -> None:
    """Names come from files and users, so control characters are shown and not obeyed."""
    typer.echo(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text), err=err)
