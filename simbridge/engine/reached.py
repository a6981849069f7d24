"""Finds the game's own functions that a stage may run."""

from collections.abc import Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

from simbridge.engine.ecs.stages import Stage, StageGroup, all_stages
from simbridge.jit import reach, sites


def game_functions(stage: Stage) -> Iterator[FunctionType]:
    """Yields the system, the methods of what it takes, and the helpers that any of them name, but not the engine's."""
    waiting, seen = [stage.function, *(m for p in stage.parameters for m in _methods_of(p))], set()
    while waiting:
        function: Any = waiting.pop()
        if function in seen or sites.is_engine(function.__code__):
            continue
        seen.add(function)
        yield function
        names = reach.names_used(function.__code__)
        for value in {**reach.globals_used(function), **reach.cells_used(function)}.values():
            inner = reach.attributes_used(value, names) if isinstance(value, ModuleType) else {}
            waiting += filter(None, map(reach.as_helper, [value, *inner.values()]))


def mentions_winning(groups: Sequence[StageGroup]) -> bool:
    """Returns whether any of the game's code uses the name `won`, so that a win rate of 0 means something."""
    functions: list[Any] = [function for stage in all_stages(groups) for function in game_functions(stage)]
    functions += [group.then.function for group in groups if group.then]
    return any("won" in reach.names_used(function.__code__) for function in functions)


def _methods_of(parameter: Any) -> list[FunctionType]:
    views = getattr(parameter, "parts", None) or ([parameter.view] if hasattr(parameter, "view") else [])
    members = (member for view in views for base in view.cls.__mro__ for member in vars(base).values())
    return [member for member in members if isinstance(member, FunctionType) and not member.__name__.startswith("__")]
