"""Teaches numba to loop over queries and event readers, and to count and index them."""

import operator
from typing import Any

from numba.core import cgutils, types
from numba.core.imputils import RefType, iternext_impl, lower_builtin
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, models, overload, register_model

from simbridge.backends.cpu import access
from simbridge.backends.cpu.handles import (
    INT,
    BoundMethodType,
    CursorType,
    EntityType,
    EventsType,
    Place,
    QueryType,
    unpack,
)
from simbridge.engine.ecs.binding import is_always_full
from simbridge.engine.ecs.parameters import NO_SUCH_ENTITY, Events
from simbridge.engine.ecs.stages import IndexedSelection
from simbridge.jit.compile import GAME, helper


@register_model(CursorType)
class _CursorModel(models.StructModel):
    def __init__(self, manager: Any, cursor: CursorType) -> None:
        members = [("source", cursor.source), ("next", types.EphemeralPointer(types.int64)), ("stop", types.int64)]
        super().__init__(manager, cursor, members)


def _cursor(builder: Any, source: Any, start: Any, stop: Any) -> Any:
    return cgutils.make_anonymous_struct(builder, [source, cgutils.alloca_once_value(builder, start), stop])


@lower_builtin("getiter", QueryType)
def _start_query(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _cursor(builder, arguments[0], INT(0), INT(signature.args[0].selection.size))


@lower_builtin("getiter", EventsType)
def _start_events(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    events = signature.args[0]
    counters = (
        context.get_getattr(events, name)(context, builder, events, arguments[0], name) for name in ("_read", "_stop")
    )
    return _cursor(builder, arguments[0], *counters)


@lower_builtin("iternext", CursorType)
@iternext_impl(RefType.UNTRACKED)
def _advance(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    source_type = signature.args[0].source
    source, counter, stop = cgutils.unpack_tuple(builder, arguments[0], 3)
    look, done = builder.append_basic_block("look"), builder.append_basic_block("looked")
    builder.branch(look)
    builder.position_at_end(look)
    index, place = builder.load(counter), unpack(builder, source)
    more = builder.icmp_signed("<", index, stop)
    result.set_valid(more)
    with builder.if_then(more):
        builder.store(builder.add(index, INT(1), flags=["nsw"]), counter)
        if isinstance(source_type, EventsType):
            result.yield_(access.event_at(builder, source_type, place, index))
        else:
            entity = _row(builder, source_type, place, index)
            result.yield_(_item(context, builder, source_type, entity))
            builder.cbranch(access.matches(builder, source_type.selection, entity), done, look)
    builder.branch(done)
    builder.position_at_end(done)


def _row(builder: Any, query: QueryType, place: Place, index: Any) -> Place:
    """Returns the place of a query's row number `index`, counting through its spans one after the other."""
    shift, passed = INT(0), 0
    for span in query.selection.filter.spans:
        reached = builder.icmp_signed(">=", index, INT(passed)) if passed else cgutils.true_bit
        shift = builder.select(reached, INT(span.first_id - passed), shift)
        passed += span.rows
    return place.at(builder.add(index, shift, flags=["nsw"]))


def _item(context: Any, builder: Any, query: QueryType, entity: Place) -> Any:
    parts = [entity.pack(builder)] * len(query.selection.parts)
    return context.make_tuple(builder, query.item_type, parts) if len(parts) > 1 else parts[0]


@intrinsic
def _get(_: Any, query: QueryType, entity_id: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entity = unpack(builder, arguments[0]).at(arguments[1])
        valid = access.found(builder, query.selection, entity)
        return access.optional(context, builder, query.item_type, _item(context, builder, query, entity), valid)

    return types.Optional(query.item_type)(query, types.int64), emit


@intrinsic
def _nth(_: Any, query: QueryType, index: Any) -> Any:
    """Returns the entity in one of a query's rows, whether it matches or not."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _item(context, builder, query, _row(builder, query, unpack(builder, arguments[0]), arguments[1]))

    return query.item_type(query, types.int64), emit


@intrinsic
def _size(_: Any, query: QueryType) -> Any:
    return types.int64(query), lambda *_: INT(query.selection.size)


@intrinsic
def _yields(_: Any, query: QueryType, row: Any) -> Any:
    """Returns whether the entity in one of a query's rows matches."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entity = _row(builder, query, unpack(builder, arguments[0]), arguments[1])
        return access.matches(builder, query.selection, entity)

    return types.boolean(query, types.int64), emit


@intrinsic
def _index_of(_: Any, query: Any) -> Any:
    """Returns the working memory of an `IndexedSelection`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return unpack(builder, arguments[0]).at(query.selection.index.spans[0].first_id).pack(builder)

    return EntityType(query.schema, query.selection.index)(query), emit


@infer_getattr
class _Attributes(AttributeTemplate):
    key = QueryType

    def generic_resolve(self, query: QueryType, name: str) -> Any:
        method = {"get": _get, "_nth": _nth, "_size": _size}.get(name)
        return method and BoundMethodType(self.context.resolve_value_type(method), query)


def _count(source: Any) -> int:
    count = 0
    for _ in source:
        count += 1
    return count


def _count_once(source: Any) -> Any:
    index = _index_of(source)
    if index.count < 0:
        index.count = _count(source)
    return index.count


def _find_by_counting(source: Any, place: int) -> Any:
    if place < 0:
        place += _count(source)
    for entity in source:
        if place == 0:
            return entity
        place -= 1
    raise IndexError(NO_SUCH_ENTITY)


def _find_in_full(source: Any, place: int) -> Any:
    return source._nth(_from_start(place, source._size()))


def _find_in_index(source: Any, place: int) -> Any:
    index = _index_of(source)
    if not index.listed:
        count = 0
        for row in range(source._size()):
            index.rows[count] = row
            count += _yields(source, row)
        index.count, index.listed = count, True
    return source._nth(index.rows[_from_start(place, index.count)])


def _from_start(place: int, count: int) -> int:
    if not -count <= place < count:
        raise IndexError(NO_SUCH_ENTITY)
    return place + count if place < 0 else place


@overload(len, strict=False)
def _length(source: Any) -> Any:
    if not isinstance(source, QueryType | EventsType):
        return None
    if isinstance(source, EventsType):
        count = helper(Events.__len__, GAME)
    else:
        count = helper(_count_once if isinstance(source.selection, IndexedSelection) else _count, GAME)
    return lambda source: count(source)


@overload(bool, strict=False)
def _truth(source: Any) -> Any:
    return (lambda source: len(source) > 0) if isinstance(source, QueryType | EventsType) else None


@overload(operator.not_, strict=False)
def _emptiness(source: Any) -> Any:
    return (lambda source: len(source) == 0) if isinstance(source, QueryType | EventsType) else None


@overload(operator.getitem, strict=False)
def _index(source: Any, index: Any) -> Any:
    if not (isinstance(source, QueryType) and isinstance(index, types.Integer)):
        return None
    if isinstance(source.selection, IndexedSelection):
        find = helper(_find_in_index, GAME)
    else:
        find = helper(_find_in_full if is_always_full(source.selection) else _find_by_counting, GAME)
    return lambda source, index: find(source, index)
