"""Declares and parses the options that several commands share."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from simbridge.core.errors import UsageError


def count(text: str | int) -> int:
    """Parses a whole number, which may be written as 1e6 or 1_000_000."""
    try:
        if float(text).is_integer():
            return int(text) if str(text).replace("_", "").isdecimal() else int(float(text))
    except ValueError:
        pass
    raise typer.BadParameter(f"{text!r} is not a whole number")


def _count_option(*names: str, help: str) -> Any:
    return typer.Option(*names, parser=count, metavar="N", help=help)


GAME_HELP = "An installed game, FILE.py, module:plugin, gym:ID or pettingzoo:module."
Game = Annotated[str, typer.Argument(metavar="GAME", help=GAME_HELP)]
Algo = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|FILE.py",
        help="How to learn: an algorithm from `simbridge list`, FILE.py[:Class] or module:Class.",
    ),
]
Config = Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Settings over the game's tuned ones.")]
Target = Annotated[
    str, typer.Argument(metavar="GAME|RUN", help="A run folder, or a game with the brains that it ships.")
]
Steps = Annotated[int | None, _count_option(help="How many decisions to run for.")]
NumEnvs = Annotated[int | None, _count_option(help="How many worlds step in lockstep.")]
Episodes = Annotated[int, _count_option(help="How many episodes to score.")]
Threads = Annotated[int | None, _count_option(help="By default one for each core.")]
Seed = Annotated[int | None, _count_option(help="Fixes every random choice.")]
Set = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. The value is TOML.")
]
Control = Annotated[
    list[str] | None,
    typer.Option(metavar="BRAIN=WHO", help="Who drives a brain: script, random or a run; A,B for two sides."),
]
TrainingControl = Annotated[
    list[str] | None,
    typer.Option(
        metavar="BRAIN=WHO", help="Who drives a brain: learn, past, script, random or a run; A,B for two sides."
    ),
]
GameOfRun = Annotated[
    str | None, typer.Option("--game", metavar="GAME", help="Use this in place of the game that the run names.")
]
Acting = Annotated[
    Literal["greedy", "sampled"] | None,
    typer.Option(metavar="greedy|sampled", help="How brains pick actions, by default as training chose."),
]
Debug = Annotated[bool, typer.Option("--debug", help="Run systems uncompiled, for breakpoints and print.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on standard output.")]


def settings(assignments: list[str] | None) -> dict[str, Any]:
    """Parses the values of `--set` into a dict with dotted keys."""
    from simbridge.runs.settings_dicts import parse_assignments

    return parse_assignments(assignments or [])


def seeds(text: str) -> Iterator[int]:
    """Parses the value of `--seeds`, such as 0-9 or 1,3,5."""
    spans = [re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part) for part in text.split(",")]
    if not all(spans):
        raise UsageError(f"--seeds takes numbers and ranges, as in 0-9 or 1,3,5, not {text!r}.")
    return itertools.chain.from_iterable(range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span)


def lineups(assignments: list[str] | None) -> dict[str, list[str]]:
    """Parses the values of `--control` into each brain's lineups."""
    by_brain: dict[str, list[str]] = {}
    for assignment in assignments or []:
        brain, _, lineup = (part.strip() for part in assignment.partition("="))
        if not brain or not lineup:
            raise UsageError(f"--control takes BRAIN=WHO, as in --control paddle=script, not {assignment!r}.")
        by_brain.setdefault(brain, []).append(lineup)
    return by_brain
