"""The numba types of what systems receive, and the code that finds their numbers in memory."""

import enum
import inspect
import itertools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, errors, types
from numba.core.imputils import lower_cast
from numba.core.typeconv import Conversion
from numba.extending import models, register_model

from simbridge.backends.cpu.blending import SAFE_TO_BLEND
from simbridge.engine import ecs
from simbridge.engine.ecs.columns import CONSTANT, IN_TILE, Column, Selection, Span, View
from simbridge.engine.ecs.fields import LARGEST_INT, SMALLEST_INT, Field, FieldOverflowError, as_stored
from simbridge.engine.ecs.layout import Layout
from simbridge.engine.ecs.parameters import Events
from simbridge.engine.ecs.stages import Ring
from simbridge.jit.arithmetic import is_outside
from simbridge.jit.reach import fingerprint, source_hash

INT = ir.IntType(64)
_STORED = {
    "float32": ir.FloatType(), "float64": ir.DoubleType(), "int32": ir.IntType(32), "int64": INT, "bool": ir.IntType(8),
}  # fmt: skip


class Schema:
    """A finished layout, and a hash of all in it that compiled code depends on."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.classes = layout.classes()
        bases = dict.fromkeys(base for cls in (*self.classes.values(), Events) for base in cls.__mro__[:-1])
        members = [(base.__name__, _members(base)) for base in bases if base is not Generic]
        ancestry = [[base.__name__ for base in cls.__mro__] for cls in self.classes.values()]
        sources = [file for folder in (ecs.__path__[0], Path(__file__).parent) for file in Path(folder).glob("*.py")]
        choices = [column.field.choices for table in layout.tables.values() for column in table.columns.values()]
        self.digest = fingerprint(repr((layout.tables, choices)), ancestry, members, source_hash(*sorted(sources)))

    def type_name(self, label: str, content: object) -> str:
        # With the hash in every name, two games in one process never share machine code.
        return f"{label}_{fingerprint(self.digest, repr(content))[:16]}"


def _members(cls: type) -> list[object]:
    """Methods, properties and constants. A field's default is not among them: it is data."""
    hints = inspect.get_annotations(cls)  # From Python 3.14, the first reading adds to the class's dict.
    own = [(name, member) for name, member in vars(cls).items() if name not in hints]
    own += [(name, vars(cls).get(name)) for name, hint in hints.items() if "ClassVar" in str(hint)]
    return [
        (name, member.fget if isinstance(member, property) else getattr(member, "__func__", member))
        for name, member in own
        if isinstance(member, property | staticmethod)
        or (isinstance(member, _CONSTANTS) and not name.startswith("__"))
        or (inspect.isfunction(member) and name not in _HOST_ONLY)
    ]


_CONSTANTS = int, float, complex, str, bytes, tuple, list, range, type(None), enum.Enum, np.generic, np.ndarray
_HOST_ONLY = ("__init__", "__repr__", "__annotate__", "__annotate_func__")


class Handle(types.Type):
    """A `Place`, typed by what can be reached from it."""

    def __init__(self, schema: Schema, label: str, content: object) -> None:
        self.schema = schema
        super().__init__(schema.type_name(label, content))


class EntityType(Handle):
    def __init__(self, schema: Schema, view: View) -> None:
        self.view = view
        super().__init__(schema, view.cls.__name__, view)

    def can_convert_to(self, _: Any, other: Any) -> Any:
        if isinstance(other, EntityType) and other.view.cls.__name__ in (
            base.__name__ for base in self.view.cls.__mro__
        ):
            tables = {span.first_id for span in other.view.spans}
            return Conversion.safe if all(span.first_id in tables for span in self.view.spans) else None
        return None

    def check_store(self, name: str, value_type: Any, location: Any) -> None:
        field = self.view.fields.get(name)
        if field is None or field.shape:
            raise errors.TypingError(f"`{name}` cannot be assigned: it is an array, a method or a constant", location)
        check_number(f"{self.view.cls.__name__}.{name}", field, value_type, location)

    def field_behind(self, name: str) -> Field | None:
        if name not in self.view.fields:
            return None
        choices = tuple(choice for span in self.view.spans for choice in span.columns[name].field.choices)
        return replace(self.view.fields[name], choices=choices)


class QueryType(Handle, types.IterableType):
    def __init__(self, schema: Schema, selection: Selection) -> None:
        self.selection = selection
        parts = [EntityType(schema, view) for view in selection.parts]
        self.item_type = types.BaseTuple.from_types(parts) if len(parts) > 1 else parts[0]
        super().__init__(schema, "Query", selection)

    @property
    def iterator_type(self) -> Any:
        return CursorType(self)


class EventsType(EntityType, types.IterableType):
    def __init__(self, schema: Schema, ring: Ring) -> None:
        self.view = ring.counters
        self.item_type = EntityType(schema, ring.events)
        Handle.__init__(self, schema, "Events", ring)

    @property
    def iterator_type(self) -> Any:
        return CursorType(self)


class CursorType(types.SimpleIteratorType):
    def __init__(self, source: Any) -> None:
        self.source = source
        is_query = isinstance(source, QueryType)
        self.most_items = source.selection.size if is_query else source.item_type.view.spans[0].rows
        super().__init__(f"Cursor_{source}", source.item_type)


class Method(types.BoundFunction):
    """A compiled function or an intrinsic, with a handle for its first argument."""

    def __init__(self, function_type: Any, this: Any) -> None:
        self.function_type = self.typing_key = function_type
        self.this = this
        types.Opaque.__init__(self, f"{function_type} of {this}")

    @property
    def key(self) -> Any:
        return self.function_type, self.this

    def copy(self, this: Any) -> "Method":
        return Method(self.function_type, this)

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        return self.function_type.get_call_type(context, (self.this, *arguments), keywords).as_method()

    def get_call_signatures(self) -> Any:
        return (), True

    def get_impl_key(self, signature: Any) -> Any:
        return self.function_type.get_impl_key(signature)


register_model(Method)(lambda manager, method: manager[method.this])


class Place(NamedTuple):
    """An entity of one world, as LLVM values."""

    tile: Any
    arrays: Any
    """The addresses of the arrays outside the tiles."""
    world: Any
    lane: Any
    entity_id: Any

    def pack(self, builder: Any) -> Any:
        return cgutils.make_anonymous_struct(builder, self)

    def at(self, entity_id: Any) -> "Place":
        return self._replace(entity_id=INT(entity_id) if isinstance(entity_id, int) else entity_id)


def unpack(builder: Any, handle: Any) -> Place:
    return Place(*cgutils.unpack_tuple(builder, handle, len(Place._fields)))


class _HandleModel(models.StructModel):
    def __init__(self, manager: Any, handle_type: Any) -> None:
        member_types = types.voidptr, types.CPointer(types.voidptr), types.int64, types.int64, types.int64
        super().__init__(manager, handle_type, list(zip(Place._fields, member_types, strict=True)))


for _handle_type in EntityType, QueryType, EventsType:
    register_model(_handle_type)(_HandleModel)


@lower_cast(EntityType, EntityType)
def _widen_entity(context: Any, builder: Any, source_type: Any, target_type: Any, value: Any) -> Any:
    return value


def read_type(field: Field) -> Any:
    return types.float64 if field.type is float else types.boolean if field.type is bool else types.int64


def check_number(where: str, field: Field, value_type: Any, location: Any = None) -> None:
    if isinstance(getattr(value_type, "type", value_type), types.Float) and field.type is not float:
        raise errors.TypingError(f"{where} holds {field.type.__name__}, and a float would lose its fraction", location)


def require_fit(context: Any, builder: Any, where: str, field: Field, value: Any) -> None:
    if field.dtype == "int32" and field.type is not bool:
        with cgutils.if_unlikely(builder, is_outside(builder, value, SMALLEST_INT, LARGEST_INT)):
            context.call_conv.return_user_exc(builder, FieldOverflowError, (where,))


def stored_type(field: Field) -> Any:
    return _STORED[field.dtype]


def widen(builder: Any, field: Field, stored: Any) -> Any:
    if field.type is float:
        return builder.fpext(stored, ir.DoubleType())
    return builder.icmp_signed("!=", stored, stored.type(0)) if field.type is bool else builder.sext(stored, INT)


def narrow(builder: Any, field: Field, value: Any) -> Any:
    convert = builder.fptrunc if field.type is float else builder.zext if field.type is bool else builder.trunc
    return convert(value, stored_type(field))


def address(builder: Any, column: Column, place: Place, row: Any) -> Any:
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


def tagged(builder: Any, access: Any, tags: tuple[str, ...]) -> Any:
    """Tells LLVM that columns with different tags never overlap, so that it may vectorise across worlds."""
    node = builder.module.add_metadata(["simbridge"])
    for tag in ("field", *tags):
        node = builder.module.add_metadata([tag, node, INT(0)])
    access.set_metadata("tbaa", builder.module.add_metadata([node, node, INT(0)]))
    return access


def by_span(builder: Any, view: View, place: Place, value_in: Callable[[Span], Any]) -> Any:
    """The value for whichever span holds the entity. With one span, or a known entity, nothing is left to choose."""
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
    levels = zip(*(column.tags for column in _stored_columns(view, name)), strict=False)
    return tuple(tags[0] for tags in itertools.takewhile(lambda tags: len(set(tags)) == 1, levels))


def pointer(builder: Any, view: View, name: str, place: Place) -> Any:
    """Where an attribute is stored. In a span where it is constant, somewhere that is safe to read."""

    def in_span(span: Span) -> Any:
        if span.columns[name].array == CONSTANT:
            return builder.bitcast(place.tile, stored_type(_stored_columns(view, name)[0].field).as_pointer())
        return address(builder, span.columns[name], place, builder.sub(place.entity_id, INT(span.first_id)))

    return by_span(builder, view, place, in_span)


def load(builder: Any, view: View, name: str, place: Place) -> Any:
    """An attribute's number, in 64 bits."""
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
    if stored := _stored_columns(view, name):
        cell = pointer(builder, view, name, place)
        with builder.if_then(by_span(builder, view, place, lambda s: ir.IntType(1)(s.columns[name].array != CONSTANT))):
            access = builder.store(narrow(builder, stored[0].field, value), cell, _alignment(stored))
            tagged(builder, access, shared_tags(view, name))


def event_at(builder: Any, events: EventsType, place: Place, number: Any) -> Any:
    ring = events.item_type.view.spans[0]
    return place.at(builder.add(INT(ring.first_id), builder.urem(number, INT(ring.rows)))).pack(builder)


def matches(builder: Any, selection: Selection, place: Place) -> Any:
    """Whether a query yields this entity, which must be in one of its spans."""
    result = cgutils.true_bit
    for name, threshold, wanted in selection.tests():
        number = builder.zext(load(builder, selection.filter, name, place), INT)
        result = builder.and_(result, builder.icmp_signed(">=" if wanted else "<", number, INT(threshold)))
    return result


def holds(builder: Any, view: View, entity_id: Any) -> Any:
    result = cgutils.false_bit
    for span in view.spans:
        row = builder.sub(entity_id, INT(span.first_id))
        result = builder.or_(result, builder.icmp_unsigned("<", row, INT(span.rows)))
    return result


def found(builder: Any, selection: Selection, place: Place, also: Callable[[], Any] = lambda: cgutils.true_bit) -> Any:
    """Like `matches`, for any entity id at all."""
    result = cgutils.alloca_once_value(builder, cgutils.false_bit)
    if selection.size:
        with builder.if_then(holds(builder, selection.filter, place.entity_id)):
            builder.store(builder.and_(matches(builder, selection, place), also()), result)
    return builder.load(result)


def optional(context: Any, builder: Any, item_type: Any, value: Any, valid: Any) -> Any:
    present = context.make_optional_value(builder, item_type, value)
    return builder.select(valid, present, context.make_optional_none(builder, item_type))
