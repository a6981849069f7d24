"""Says why a system does not compile, in the user's terms and at the user's line."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numba.core import types

from simbridge.core.errors import GameError
from simbridge.engine.ecs.binding import place_of
from simbridge.engine.ecs.stages import Stage
from simbridge.engine.failures import compile_message
from simbridge.jit import pipeline
from simbridge.jit.sites import ENGINE

_PYTHON_SYSTEM = "For code that cannot be compiled, write a Python system, which takes Batch[...] parameters."


@contextmanager
def explaining_mistakes(stage: Stage) -> Iterator[None]:
    """Turns any error in compiling a stage into a `GameError` with the line, the cause and a fix."""
    pipeline.failures.clear()
    try:
        yield
    except Exception as error:
        ours = [(f, e) for f, e in pipeline.failures if not f.__code__.co_filename.startswith((ENGINE, "<"))]
        function, cause = ours[0] if ours else (stage.function, error)
        text = re.sub(r"\x1b\[[\d;]*m", "", "\n".join([*(str(e) for _, e in pipeline.failures[:1]), str(cause)]))
        raise GameError(compile_message(stage, function, _line_of(function, cause), *_cause_and_fix(text))) from None


def check_result(stage: Stage, return_type: Any, is_condition: bool) -> None:
    """Raises a `GameError` unless a stage's function returns as many numbers as the stage needs."""
    count = len(return_type) if isinstance(return_type, types.BaseTuple) else int(return_type != types.none)
    expected = 1 if is_condition else len(stage.into)
    if return_type is None or count != expected:
        found = "something other than numbers, or None on some path" if return_type is None else count
        wanted = f"must return {expected} number{'s' * (expected > 1)}" if expected else "must return nothing"
        advice = "" if expected else " A system changes fields instead."
        raise GameError(f"{place_of(stage.function)} {wanted}, but returns {found}.{advice}")


def _line_of(function: Any, error: Exception) -> int:
    location = getattr(error, "loc", None)
    if getattr(location, "filename", None) == function.__code__.co_filename:
        return int(location.line)  # type: ignore[union-attr]
    name = re.escape(Path(function.__code__.co_filename).name)
    if mention := re.search(rf'{name}(?: \(|", line )(\d+)', str(error)):
        return int(mention[1])
    code = function.__code__
    generators = [inner for inner in code.co_consts if getattr(inner, "co_name", None) == "<genexpr>"]
    return int([*generators, code][0].co_firstlineno)


def _cause_and_fix(text: str) -> tuple[str, str]:
    """Looks numba's message up in mistakes.toml, and returns the cause and the fix in plain words."""
    for known in tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))["mistake"]:
        if match := re.search(known["pattern"], text):
            details = [_readable(group or "") for group in match.groups()]
            cause, fix = known["cause"].format(*details), known["fix"].format(*details)
            return cause[:1].upper() + cause[1:], fix[:1].upper() + fix[1:]
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("Failed in ")]
    return _readable(lines[0] if lines else "Unknown."), _PYTHON_SYSTEM


def _readable(text: str) -> str:
    text = re.sub(r"Literal\[(\w+)\]\(.*?\)", r"\1", re.sub(r"_[0-9a-f]{16,24}\b", "", text))
    return re.sub(r"\b(float|int)64\b", r"\1", text).replace("unicode_type", "str")[:200]
