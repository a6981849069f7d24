"""Numbers the lines of a game's code, so that a compiled function can return the line at which it failed.

Such a number is a site. It depends on the bytecode alone, so it stays right when cached code is used after its
function has moved.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from simbridge.jit import reach

ENGINE = str(Path(__file__).parents[1] / "_")[:-1]
"""The package's folder with a separator after it, which is how the path of each of its files begins."""

UNCATCHABLE = 2**30
"""Set in the return code of an error that Python would not have raised, and that `except` must therefore let pass."""

_FIRST, _COUNT = 2, 2**29  # numba's own codes go up to 1


class Line(NamedTuple):
    """A line of source, as the code that holds it and its number in the file."""

    code: CodeType
    number: int


def is_engine(code: CodeType) -> bool:
    """Returns whether code is simbridge's own, and not a game's."""
    return code.co_filename.startswith(ENGINE)


def sites_by_line(code: CodeType) -> dict[int, int]:
    """Returns the site of each line of some code, by line number."""
    return {line.number: site for site, line in reversed(list(_sites(code)))}


def line_at(site: int, functions: Iterable[FunctionType]) -> Line | None:
    """Returns the line in these functions that has a site, or None if there is none."""
    codes = (inner for function in functions for inner in nested_code(function.__code__))
    return next((line for code in codes for own, line in _sites(code) if own == site & ~UNCATCHABLE), None)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yields the code of a function, and that of the functions and comprehensions inside it."""
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from nested_code(inner)


def functions_reached(*roots: Any) -> list[FunctionType]:
    """Lists the game's own functions among these values, and all those that they can call."""
    found: list[FunctionType] = []
    waiting: list[tuple[Any, frozenset[str]]] = [(root, frozenset()) for root in roots]
    namespaces = set()
    for value, names in waiting:
        inner: Iterable[Any] = ()
        if function := reach.as_helper(value):
            if function not in found:
                found.append(function)
                names = reach.names_used(function.__code__)
                inner = *reach.globals_used(function).values(), *reach.cells_used(function).values()
        elif isinstance(value, tuple | list):
            inner = value
        elif reach.is_namespace(value) and (id(value), names) not in namespaces:
            namespaces.add((id(value), names))
            inner = reach.attributes_used(value, names).values()
        waiting += [(item, names) for item in inner]
    return [function for function in found if not is_engine(function.__code__)]


def _sites(code: CodeType) -> Iterator[tuple[int, Line]]:
    start = int(reach.fingerprint(code), 16)
    lines = (Line(inner, place[0] or 0) for inner in nested_code(code) for place in inner.co_positions())
    return ((_FIRST + (start + index) % _COUNT, line) for index, line in enumerate(lines) if line.number)
