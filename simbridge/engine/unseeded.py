"""Refuses systems that use random numbers or clocks which the seed does not govern, whichever back end runs them."""

import dis
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from simbridge.core.errors import GameError
from simbridge.engine.ecs.stages import Stage
from simbridge.engine.failures import compile_message
from simbridge.engine.reached import game_functions
from simbridge.jit import reach, sites

_UNSEEDED = ("random", "numpy.random", "secrets", "time", "datetime")


def refuse_unseeded(stage: Stage) -> None:
    """Raises a `GameError` if a stage uses `random`, `time` or the like, which would make runs differ."""
    for function in game_functions(stage):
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
                    raise GameError(compile_message(stage, function, _first_use(function, label), cause, fix))


def _origin(value: Any) -> str:
    """Returns the name of the unseeded module that a value comes from, or "" if it comes from none."""
    if isinstance(value, ModuleType):
        return value.__name__ if value.__name__ in _UNSEEDED else ""
    owner = getattr(value, "__self__", None)
    source = value if owner is None or isinstance(owner, ModuleType) else type(owner)
    module = source.__module__ if isinstance(source, type) or callable(source) else type(source).__module__
    return module if module in _UNSEEDED or str(module).startswith("numpy.random") else ""


def _is_read(function: FunctionType, name: str) -> bool:
    """Returns whether a function reads a name as a variable, and not only as an attribute like `rng.random`."""
    return any(
        inst.argval == name and inst.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
        for inst in _instructions(function.__code__)
    )


def _instructions(code: Any) -> Iterator[dis.Instruction]:
    return (inst for inner in sites.nested_code(code) for inst in dis.get_instructions(inner))


def _first_use(function: Any, name: str) -> int:
    lines = [
        inst.positions.lineno for inst in _instructions(function.__code__) if inst.argval == name and inst.positions
    ]
    return int(lines[0] or 0) if lines else int(function.__code__.co_firstlineno)
