"""Defines the numba types of what systems receive: entities, queries and event readers.

At run time each of those is the same five values, a `Place`. All that tells them apart, such as the columns' offsets,
is in their types, and so is known when compiling.
"""

import enum
import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, errors, types
from numba.core.imputils import lower_cast
from numba.core.typeconv import Conversion
from numba.extending import models, register_model

from simbridge.engine import ecs
from simbridge.engine.ecs.columns import Selection, View
from simbridge.engine.ecs.fields import Field
from simbridge.engine.ecs.layout import Layout
from simbridge.engine.ecs.parameters import Events
from simbridge.engine.ecs.stages import EventRing
from simbridge.jit.reach import fingerprint, source_hash

INT = ir.IntType(64)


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
        """Returns a name for a numba type, made from a label and a hash of this game and of `content`."""
        # With the hash in every name, two games in one process never share machine code.
        return f"{label}_{fingerprint(self.digest, repr(content))[:16]}"


def _members(cls: type) -> list[object]:
    """Lists a class's methods, properties and constants. A field's default is not among them, since it is data."""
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
    """The base of the numba types whose value is a `Place`. Each says what can be reached from that place."""

    def __init__(self, schema: Schema, label: str, content: object) -> None:
        self.schema = schema
        super().__init__(schema.type_name(label, content))


class EntityType(Handle):
    """The numba type of an entity, a resource or an event, as one view shows it."""

    def __init__(self, schema: Schema, view: View) -> None:
        self.view = view
        super().__init__(schema, view.cls.__name__, view)

    def can_convert_to(self, _: Any, other: Any) -> Any:
        """Lets an entity be used as one of its components."""
        if isinstance(other, EntityType) and other.view.cls.__name__ in (
            base.__name__ for base in self.view.cls.__mro__
        ):
            tables = {span.first_id for span in other.view.spans}
            return Conversion.safe if all(span.first_id in tables for span in self.view.spans) else None
        return None

    def check_store(self, name: str, value_type: Any, location: Any) -> None:
        """Raises a typing error unless a value of this type can be stored in the attribute."""
        field = self.view.fields.get(name)
        if field is None or field.shape:
            raise errors.TypingError(f"`{name}` cannot be assigned: it is an array, a method or a constant", location)
        check_number(f"{self.view.cls.__name__}.{name}", field, value_type, location)

    def field_behind(self, name: str) -> Field | None:
        """Returns the field in which an attribute is stored, or None if it is not a field."""
        if name not in self.view.fields:
            return None
        choices = tuple(choice for span in self.view.spans for choice in span.columns[name].field.choices)
        return replace(self.view.fields[name], choices=choices)


class QueryType(Handle, types.IterableType):
    """The numba type of a `Query`."""

    def __init__(self, schema: Schema, selection: Selection) -> None:
        self.selection = selection
        parts = [EntityType(schema, view) for view in selection.parts]
        self.item_type = types.BaseTuple.from_types(parts) if len(parts) > 1 else parts[0]
        super().__init__(schema, "Query", selection)

    @property
    def iterator_type(self) -> Any:
        return CursorType(self)


class EventsType(EntityType, types.IterableType):
    """The numba type of `Events`. Its attributes are one reader's counters."""

    def __init__(self, schema: Schema, ring: EventRing) -> None:
        self.view = ring.counters
        self.item_type = EntityType(schema, ring.events)
        Handle.__init__(self, schema, "Events", ring)

    @property
    def iterator_type(self) -> Any:
        return CursorType(self)


class CursorType(types.SimpleIteratorType):
    """The numba type of an iterator over a query or over events."""

    def __init__(self, source: Any) -> None:
        self.source = source
        is_query = isinstance(source, QueryType)
        self.most_items = source.selection.size if is_query else source.item_type.view.spans[0].rows
        super().__init__(f"Cursor_{source}", source.item_type)


class BoundMethodType(types.BoundFunction):
    """The numba type of a method of a handle: a compiled function or intrinsic that gets the handle first."""

    def __init__(self, function_type: Any, this: Any) -> None:
        self.function_type = self.typing_key = function_type
        self.this = this
        types.Opaque.__init__(self, f"{function_type} of {this}")

    @property
    def key(self) -> Any:
        return self.function_type, self.this

    def copy(self, this: Any) -> "BoundMethodType":
        return BoundMethodType(self.function_type, this)

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        return self.function_type.get_call_type(context, (self.this, *arguments), keywords).as_method()

    def get_call_signatures(self) -> Any:
        return (), True

    def get_impl_key(self, signature: Any) -> Any:
        return self.function_type.get_impl_key(signature)


register_model(BoundMethodType)(lambda manager, method: manager[method.this])


class Place(NamedTuple):
    """An entity of one world, as LLVM values."""

    tile: Any
    """The address of the world's tile."""
    arrays: Any
    """The addresses of the arrays outside the tiles."""
    world: Any
    lane: Any
    """The world's number within its tile."""
    entity_id: Any

    def pack(self, builder: Any) -> Any:
        """Returns the place as one LLVM struct, which is the value of a handle."""
        return cgutils.make_anonymous_struct(builder, self)

    def at(self, entity_id: Any) -> "Place":
        """Returns the place of another entity in the same world."""
        return self._replace(entity_id=INT(entity_id) if isinstance(entity_id, int) else entity_id)


def unpack(builder: Any, handle: Any) -> Place:
    """Returns the place that a handle's value holds."""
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
    """Returns the numba type that systems read a field as."""
    return types.float64 if field.type is float else types.boolean if field.type is bool else types.int64


def check_number(where: str, field: Field, value_type: Any, location: Any = None) -> None:
    """Raises a typing error if a float is to be stored in a field that holds whole numbers or bools."""
    if isinstance(getattr(value_type, "type", value_type), types.Float) and field.type is not float:
        raise errors.TypingError(f"{where} holds {field.type.__name__}, and a float would lose its fraction", location)
