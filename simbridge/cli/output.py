"""Prints the commands' results and notices."""

import contextlib
import json
import logging
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import typer

from simbridge.core.launch import is_first_rank
from simbridge.core.text import printable


class Notices(logging.Handler):
    """Prints logged warnings on standard error, and says once that compiling has begun."""

    _said_compiling = False

    def emit(self, record: logging.LogRecord) -> None:
        """Prints a warning as it is. All lesser messages are about compiling, and share one notice."""
        if record.levelno > logging.INFO:
            say(record.getMessage(), err=True)
        elif not self._said_compiling:
            self._said_compiling = True
            say("Compiling. The result is cached, so the next start is quick.", err=True)


@contextlib.contextmanager
def keeping_stdout_clear(as_json: bool) -> Iterator[None]:
    """Sends what a game prints to standard error if the result is to be JSON, and exits with 130 on Ctrl-C."""
    try:
        with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
            yield
    except KeyboardInterrupt as interrupt:
        say(f"Interrupted. {interrupt}", err=True)
        raise typer.Exit(130) from None


def show(result: Mapping[str, Any], as_json: bool, indent: str = "") -> None:
    """Prints a result as JSON or as an indented table. Under torchrun only the leading rank prints."""
    if not is_first_rank():
        return
    if as_json:
        # JSON has no NaN or infinity, so they become null.
        print(json.dumps(json.loads(json.dumps(result, default=os.fspath), parse_constant=lambda _: None)))
        return
    for key, value in result.items():
        if isinstance(value, Mapping):
            say(f"{indent}{key}")
            show(value, False, indent + "  ")
        elif isinstance(value, int | float):
            say(f"{indent}{key:24}" + (f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"))
        else:
            say(f"{indent}{key:24}{value}")


def say(text: str, *, err: bool = False) -> None:
    """Prints a line, with any control characters in it made harmless."""
    typer.echo(printable(text), err=err)
