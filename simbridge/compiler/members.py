"""Finds an entity's method, property or constant, as Python would: in its own kind, however it was asked for."""

import inspect
from collections.abc import Callable
from typing import Any

from simbridge.compiler.handles import EntityType


def member_of(entity: EntityType, name: str) -> Any:
    """A function that takes the entity first, a property, a constant, or None."""
    view = entity.view
    member = usual = inspect.getattr_static(view.cls, name, None)
    for table in entity.schema.layout.tables.values():
        if issubclass(table.cls, view.cls) and any(span.first_id == table.first_id for span in view.spans):
            own = inspect.getattr_static(table.cls, name, None)
            if usual is not None and own is not usual:
                member = _override(table.cls, range(table.first_id, table.first_id + table.rows), own, member)
    return _function_of(member) if isinstance(member, staticmethod) else member


def _override(kind: type, ids: range, own: Any, otherwise: Any) -> Any:
    first, stop, in_kind, elsewhere = ids.start, ids.stop, _function_of(own), _function_of(otherwise)

    def by_kind(entity: Any, *arguments: Any) -> Any:
        narrowed = entity._part(kind)
        if narrowed is not None and first <= entity.entity_id < stop:
            return in_kind(narrowed, *arguments)
        return elsewhere(entity, *arguments)

    return by_kind if inspect.isfunction(own) or isinstance(own, staticmethod) else property(lambda e: by_kind(e))


def _function_of(member: Any) -> Callable[..., Any]:
    if isinstance(member, staticmethod):
        plain = member.__func__
        return lambda entity, *arguments: plain(*arguments)
    function = member.fget if isinstance(member, property) else member
    return function if inspect.isfunction(function) else lambda entity: member
