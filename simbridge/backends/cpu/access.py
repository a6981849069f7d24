"""Emits the LLVM IR that finds, loads and stores the numbers of an entity, and that tests it against a query."""

import itertools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from simbridge.backends.cpu.blending import SAFE_TO_BLEND
from simbridge.backends.cpu.handles import INT, EventsType, Place
from simbridge.engine.ecs.columns import CONSTANT, IN_TILE, Column, Selection, Span, View
from simbridge.engine.ecs.fields import LARGEST_INT, SMALLEST_INT, Field, FieldOverflowError, as_stored
from simbridge.jit.arithmetic import is_outside

_STORED = {
    "float32": ir.FloatType(), "float64": ir.DoubleType(), "int32": ir.IntType(32), "int64": INT, "bool": ir.IntType(8),
}  # fmt: skip


def require_fit(context: Any, builder: Any, where: str, field: Field, value: Any) -> None:
    """Emits the check that a whole number fits its field's 32 bits."""
    if field.dtype == "int32" and field.type is not bool:
        with cgutils.if_unlikely(builder, is_outside(builder, value, SMALLEST_INT, LARGEST_INT)):
            context.call_conv.return_user_exc(builder, FieldOverflowError, (where,))


def stored_type(field: Field) -> Any:
    """Returns the LLVM type that a field has in memory."""
    return _STORED[field.dtype]


def widen(builder: Any, field: Field, stored: Any) -> Any:
    """Converts a number from its stored type to the type that systems read."""
    if field.type is float:
        return builder.fpext(stored, ir.DoubleType())
    return builder.icmp_signed("!=", stored, stored.type(0)) if field.type is bool else builder.sext(stored, INT)


def narrow(builder: Any, field: Field, value: Any) -> Any:
    """Converts a number from the type that systems read to its stored type."""
    convert = builder.fptrunc if field.type is float else builder.zext if field.type is bool else builder.trunc
    return convert(value, stored_type(field))


def address(builder: Any, column: Column, place: Place, row: Any) -> Any:
    """Returns a pointer to one row of a column, in a place's world."""
    if column.array == IN_TILE:
        base, world = place.tile, place.lane
    else:
        base, world = builder.load(builder.gep(place.arrays, [INT(column.array)])), place.world
        base.set_metadata("invariant.load", builder.module.add_metadata([]))
    steps = [
        builder.mul(index, INT(step), flags=["nsw"])
        for index, step in ((world, column.world_step), (row, column.row_step))
    ]
    for step in (INT(column.offset), *steps):
        base = builder.gep(base, [step], inbounds=True)
    return builder.bitcast(base, stored_type(column.field).as_pointer())


def tagged(builder: Any, instruction: Any, tags: tuple[str, ...]) -> Any:
    """Tells LLVM that columns with different tags never overlap, so that it may vectorise across worlds."""
    node = builder.module.add_metadata(["simbridge"])
    for tag in ("field", *tags):
        node = builder.module.add_metadata([tag, node, INT(0)])
    instruction.set_metadata("tbaa", builder.module.add_metadata([node, node, INT(0)]))
    return instruction


def by_span(builder: Any, view: View, place: Place, value_in: Callable[[Span], Any]) -> Any:
    """Returns `value_in(span)` for whichever span holds the entity. LLVM drops the choice if the span is known."""
    value = value_in(view.spans[0])
    for span in view.spans[1:]:
        value = builder.select(builder.icmp_signed(">=", place.entity_id, INT(span.first_id)), value_in(span), value)
    return value


def _stored_columns(view: View, name: str) -> list[Column]:
    return [span.columns[name] for span in view.spans if span.columns[name].array != CONSTANT]


def _alignment(columns: list[Column]) -> int | None:
    side_by_side = all(column.array == IN_TILE and column.world_step == column.cell_size for column in columns)
    return SAFE_TO_BLEND if side_by_side else None


def shared_tags(view: View, name: str) -> tuple[str, ...]:
    """Returns the aliasing tags that an attribute has in all of a view's spans."""
    levels = zip(*(column.tags for column in _stored_columns(view, name)), strict=False)
    return tuple(tags[0] for tags in itertools.takewhile(lambda tags: len(set(tags)) == 1, levels))


def pointer(builder: Any, view: View, name: str, place: Place) -> Any:
    """Returns a pointer to an entity's attribute. In a span where that is constant, it is just safe to read."""

    def in_span(span: Span) -> Any:
        if span.columns[name].array == CONSTANT:
            return builder.bitcast(place.tile, stored_type(_stored_columns(view, name)[0].field).as_pointer())
        return address(builder, span.columns[name], place, builder.sub(place.entity_id, INT(span.first_id)))

    return by_span(builder, view, place, in_span)


def load(builder: Any, view: View, name: str, place: Place) -> Any:
    """Emits a load of an entity's attribute, and returns the number as systems read it."""
    value = None
    if stored := _stored_columns(view, name):
        cell = tagged(
            builder,
            builder.load(pointer(builder, view, name, place), align=_alignment(stored)),
            shared_tags(view, name),
        )
        value = widen(builder, stored[0].field, cell)

    def in_span(span: Span) -> Any:
        column = span.columns[name]
        if column.array == CONSTANT:
            return ir.IntType(1 if column.field.type is bool else 64)(column.default)
        exact: Any = value
        for choice in column.field.choices:
            is_chosen = builder.fcmp_ordered("==", value, exact.type(as_stored(choice)))
            exact = builder.select(is_chosen, exact.type(choice), exact)
        return exact

    return by_span(builder, view, place, in_span)


def store(builder: Any, view: View, name: str, place: Place, value: Any) -> None:
    """Emits a store to an entity's attribute. It does nothing in a span where the attribute is constant."""
    if stored := _stored_columns(view, name):
        cell = pointer(builder, view, name, place)
        with builder.if_then(by_span(builder, view, place, lambda s: ir.IntType(1)(s.columns[name].array != CONSTANT))):
            instruction = builder.store(narrow(builder, stored[0].field, value), cell, _alignment(stored))
            tagged(builder, instruction, shared_tags(view, name))


def event_at(builder: Any, events: EventsType, place: Place, number: Any) -> Any:
    """Returns the handle of the event with a number, which wraps around in the ring buffer."""
    ring = events.item_type.view.spans[0]
    return place.at(builder.add(INT(ring.first_id), builder.urem(number, INT(ring.rows)))).pack(builder)


def matches(builder: Any, selection: Selection, place: Place) -> Any:
    """Emits the test of whether a query yields an entity, which must be in one of the query's spans."""
    result = cgutils.true_bit
    for name, threshold, wanted in selection.tests():
        number = builder.zext(load(builder, selection.filter, name, place), INT)
        result = builder.and_(result, builder.icmp_signed(">=" if wanted else "<", number, INT(threshold)))
    return result


def holds(builder: Any, view: View, entity_id: Any) -> Any:
    """Emits the test of whether an entity id is in one of a view's spans."""
    result = cgutils.false_bit
    for span in view.spans:
        row = builder.sub(entity_id, INT(span.first_id))
        result = builder.or_(result, builder.icmp_unsigned("<", row, INT(span.rows)))
    return result


def found(builder: Any, selection: Selection, place: Place, also: Callable[[], Any] = lambda: cgutils.true_bit) -> Any:
    """Emits the test of whether a query yields an entity, whatever its id. `also` emits a further test."""
    result = cgutils.alloca_once_value(builder, cgutils.false_bit)
    if selection.size:
        with builder.if_then(holds(builder, selection.filter, place.entity_id)):
            builder.store(builder.and_(matches(builder, selection, place), also()), result)
    return builder.load(result)


def optional(context: Any, builder: Any, item_type: Any, value: Any, valid: Any) -> Any:
    """Returns a numba optional that holds `value` if `valid` is true, and None otherwise."""
    present = context.make_optional_value(builder, item_type, value)
    return builder.select(valid, present, context.make_optional_none(builder, item_type))
