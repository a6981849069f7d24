"""Words the errors of a game's code, with the line at fault, so that every back end reports them alike."""

import linecache
import re
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

from simbridge.core.errors import TickError
from simbridge.engine.ecs.binding import place_of
from simbridge.engine.ecs.layout import Layout
from simbridge.engine.ecs.stages import Stage
from simbridge.jit import sites
from simbridge.jit.sites import Line


def compiled_line(layout: Layout, stage: Stage, site: int) -> Line | None:
    """Returns the line of the game's own code that a compiled stage's return code stands for, if there is one."""
    return sites.line_at(site, _functions_of(layout, stage))


def python_line(layout: Layout, stage: Stage, error: Exception) -> Line | None:
    """Returns the innermost line of the game's own code in an error's traceback, if there is one."""
    own = {code for function in _functions_of(layout, stage) for code in sites.nested_code(function.__code__)}
    lines = [Line(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code in own]
    return lines[-1] if lines else None


def system_at(stage: Stage, line: Line | None) -> str:
    """Names a stage and its place in the source, as the subject of a message."""
    if line is None:
        return stage.owner or f"The system {place_of(stage.function)}"
    inside = "" if line.code is stage.function.__code__ else f", in {line.code.co_name}"
    return f"{stage.owner or f'The system {stage.name}'} ({line.code.co_filename}:{line.number}{inside})"


def tick_error(stage: Stage, line: Line | None, cause: Exception, worlds: Sequence[int]) -> TickError:
    """Returns the error that the user sees when `worlds` have failed, the first of them with `cause` in `stage`."""
    if absent := re.fullmatch(r"expected (\w+)_[0-9a-f]{16}, got None", str(cause)):
        cause = TypeError(f"a {absent[1]} was None. Test a reference, or what get() gives, before using it")
    world, others = worlds[0], len(worlds) - 1
    where = f"world {world}" + (f" and {others} more" if others else "")
    message = f"{system_at(stage, line)} failed in {where}. {type(cause).__name__}: {cause}"
    return TickError(message.removesuffix(": "), stage.name, world)


def compile_message(stage: Stage, function: Any, line: int, cause: str, fix: str) -> str:
    """Returns the message for a system that cannot be compiled because of a line in `function`."""
    file = function.__code__.co_filename
    rows = [
        f"The system `{stage.name}` does not compile.",
        f'  File "{file}", line {line}, in {function.__code__.co_name}',
    ]
    rows += [f"    {linecache.getline(file, line).strip()}", f"Cause: {cause}", f"Fix: {fix}"]
    return "\n".join(rows)


def _functions_of(layout: Layout, stage: Stage) -> list[Any]:
    return sites.functions_reached(stage.function, *_methods(layout))


def _methods(layout: Layout) -> Iterator[Any]:
    for base in dict.fromkeys(base for cls in layout.classes().values() for base in cls.__mro__):
        for member in vars(base).values():
            yield member.fget if isinstance(member, property) else getattr(member, "__func__", member)
