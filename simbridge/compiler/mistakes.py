"""Says why a system does not compile, in the user's terms and at the user's line."""

import dis
import linecache
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from numba.core import types

from simbridge.core.errors import GameError
from simbridge.ecs.binding import place_of
from simbridge.ecs.stages import Stage
from simbridge.jit import pipeline, reach

_ENGINE = str(Path(__file__).parents[1] / "_")[:-1]
_PYTHON_SYSTEM = "For code that cannot be compiled, write a Python system, which takes Batch[...] parameters."
_UNSEEDED = ("random", "numpy.random", "secrets", "time", "datetime")


@contextmanager
def explaining_mistakes(stage: Stage) -> Iterator[None]:
    pipeline.failures.clear()
    try:
        yield
    except Exception as error:
        ours = [(f, e) for f, e in pipeline.failures if not f.__code__.co_filename.startswith((_ENGINE, "<"))]
        function, cause = ours[0] if ours else (stage.function, error)
        text = re.sub(r"\x1b\[[\d;]*m", "", "\n".join([*(str(e) for _, e in pipeline.failures[:1]), str(cause)]))
        raise GameError(_message(stage, function, _line_of(function, cause), *_cause_and_fix(text))) from None


def vet_result(stage: Stage, return_type: Any, is_condition: bool) -> None:
    count = len(return_type) if isinstance(return_type, types.BaseTuple) else int(return_type != types.none)
    expected = 1 if is_condition else len(stage.into)
    if return_type is None or count != expected:
        found = "something other than numbers, or None on some path" if return_type is None else count
        wanted = f"must return {expected} number{'s' * (expected > 1)}" if expected else "must return nothing"
        advice = "" if expected else " A system changes fields instead."
        raise GameError(f"{place_of(stage.function)} {wanted}, but returns {found}.{advice}")


def refuse_unseeded(stage: Stage) -> None:
    """These would compile, and then make runs differ from one another."""
    waiting, seen = [stage.function, *(m for p in stage.parameters for m in _methods_of(p))], set()
    while waiting:
        function: Any = waiting.pop()
        if function in seen or function.__code__.co_filename.startswith(_ENGINE):
            continue
        seen.add(function)
        names = reach.names_used(function.__code__)
        for name, value in {**reach.globals_used(function), **reach.cells_used(function)}.items():
            inner = reach.attributes_used(value, names) if isinstance(value, ModuleType) else {}
            for label, candidate in {name: value, **inner}.items():
                if (
                    _origin(candidate).startswith(_UNSEEDED)
                    and not reach.is_namespace(candidate)
                    and _is_read(function, name)
                ):
                    cause = f"`{label}` does not follow the seed, so runs could not be repeated."
                    fix = "Take `rng: Rng` for random numbers, and `episode: Episode` for episode.tick."
                    raise GameError(_message(stage, function, _first_use(function, label), cause, fix))
                if helper := reach.as_helper(candidate):
                    waiting.append(helper)


def _methods_of(parameter: Any) -> list[FunctionType]:
    views = getattr(parameter, "parts", None) or ([parameter.view] if hasattr(parameter, "view") else [])
    members = (member for view in views for base in view.cls.__mro__ for member in vars(base).values())
    return [member for member in members if isinstance(member, FunctionType) and not member.__name__.startswith("__")]


def _origin(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__ if value.__name__ in _UNSEEDED else ""
    owner = getattr(value, "__self__", None)
    source = value if owner is None or isinstance(owner, ModuleType) else type(owner)
    module = source.__module__ if isinstance(source, type) or callable(source) else type(source).__module__
    return module if module in _UNSEEDED or str(module).startswith("numpy.random") else ""


def _is_read(function: FunctionType, name: str) -> bool:
    """As a variable, and not as an attribute of the same name, like the one in `rng.random()`."""
    return any(
        step.argval == name and step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") for step in _steps(function.__code__)
    )


def _steps(code: Any) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, type(code)):
            yield from _steps(inner)


def _first_use(function: Any, name: str) -> int:
    lines = [step.positions.lineno for step in _steps(function.__code__) if step.argval == name and step.positions]
    return int(lines[0] or 0) if lines else int(function.__code__.co_firstlineno)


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


def _message(stage: Stage, function: Any, line: int, cause: str, fix: str) -> str:
    file = function.__code__.co_filename
    rows = [
        f"The system `{stage.name}` does not compile.",
        f'  File "{file}", line {line}, in {function.__code__.co_name}',
    ]
    rows += [f"    {linecache.getline(file, line).strip()}", f"Cause: {cause}", f"Fix: {fix}"]
    return "\n".join(rows)
