"""Finds an entity's method, property or constant, as Python would: in its own kind, however it was asked for."""

import inspect
from collections.abc import Callable
from typing import Any

from simbridge.backends.cpu.handles import EntityType


def member_of(entity: EntityType, name: str) -> Any:
    """Returns an entity's member as a function that takes the entity first, a property or a constant, or None.

    If some of the view's kinds override the member, the result chooses among them by the entity's id.
    """
    view = entity.view
    usual, overrides = inspect.getattr_static(view.cls, name, None), []
    for table in sorted(entity.schema.layout.tables.values(), key=lambda table: table.first_id):
        if issubclass(table.cls, view.cls) and any(span.first_id == table.first_id for span in view.spans):
            own = inspect.getattr_static(table.cls, name, None)
            if usual is not None and own is not usual:
                overrides.append((table, own))
    if not overrides:
        return _function_of(usual) if isinstance(usual, staticmethod) else usual
    by_kind, own = _choice(overrides, _function_of(usual)), overrides[-1][1]
    return by_kind if inspect.isfunction(own) or isinstance(own, staticmethod) else property(lambda e: by_kind(e))


def _choice(overrides: list[tuple[Any, Any]], elsewhere: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a function that calls the override of an entity's kind, or `elsewhere` if its kind has none.

    It halves the kinds at each test, since numba runs out of stack on a long chain of calls.
    """
    half = len(overrides) // 2
    table, own = overrides[half]
    kind, first, stop, in_kind = table.cls, table.first_id, table.first_id + table.rows, _function_of(own)
    below, above = (
        _choice(rest, elsewhere) if rest else elsewhere for rest in (overrides[:half], overrides[half + 1 :])
    )

    def by_kind(entity: Any, *arguments: Any) -> Any:
        narrowed = entity._part(kind)
        if narrowed is not None and first <= entity.entity_id < stop:
            return in_kind(narrowed, *arguments)
        return below(entity, *arguments) if entity.entity_id < first else above(entity, *arguments)

    return by_kind


def _function_of(member: Any) -> Callable[..., Any]:
    if isinstance(member, staticmethod):
        plain = member.__func__
        return lambda entity, *arguments: plain(*arguments)
    function = member.fget if isinstance(member, property) else member
    return function if inspect.isfunction(function) else lambda entity: member
