"""Shows a world's memory as plain Python objects: for drawing, for tests, and for running systems uncompiled.

As in GPU programming, "host" means the Python side, as against compiled code.
"""

import enum
import inspect
import operator
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, MappingProxyType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from simbridge.core.errors import unknown
from simbridge.engine.ecs.columns import CONSTANT, Column, Selection, View
from simbridge.engine.ecs.components import Component, Kind, field_owners
from simbridge.engine.ecs.fields import LARGEST_INT, SMALLEST_INT, Array, Field, FieldOverflowError, as_stored
from simbridge.engine.ecs.memory import Memory
from simbridge.engine.ecs.parameters import Query
from simbridge.engine.ecs.stages import ByWorld, Cells, EventRing, One, Parameter, Stage

_ID_BITS = 2**32 - 1
_WRAPPING = ("_key", "_second_key", "_draws", "_generation")  # the engine's own, of which only the bits matter


class Host:
    """Makes Python objects that read and write the worlds' memory, and calls stages with them.

    `adapt` is applied to every system and method before it runs.
    """

    def __init__(self, memory: Memory, adapt: Callable[[Any], Any] = lambda function: function) -> None:
        self.memory = memory
        self.layout = memory.layout
        self._adapt = adapt
        self._classes: dict[tuple[type, type], type] = {}
        self._functions: dict[Any, Any] = {}
        tables = self.layout.tables_with(Kind)
        self._kinds = [None, *(table.cls for table in tables for _ in range(table.rows))]
        self._whole_views = {table.cls: self.layout.view(table.cls, [table]) for table in tables}
        self._entities: WeakValueDictionary[tuple[int, int], HostEntity] = WeakValueDictionary()

    def run(self, stage: Stage, world: int, row: int = 0) -> Any:
        """Calls the stage's function once, if its conditions hold, and stores and returns the result."""
        if not all(self.run(condition, world, row) for condition in stage.when):
            return None
        if stage.function not in self._functions:
            self._functions[stage.function] = self._adapt(stage.function)
        result = self._functions[stage.function](*(self.argument(p, world, row) for p in stage.parameters))
        if stage.into:
            for column, value in zip(stage.into, result if isinstance(result, tuple) else (result,), strict=True):
                self.memory.cells(column, world)[row] = value
        return result

    def argument(self, parameter: Parameter, world: int, row: int = 0) -> Any:
        """Returns the object that a stage's parameter stands for, in one world and for one visited row."""
        if isinstance(parameter, One):
            return self.entity(parameter.view, world, parameter.view.spans[0].first_id + row * parameter.current)
        if isinstance(parameter, Selection):
            return HostQuery(self, parameter, world)
        if isinstance(parameter, Cells):
            return HostArray(self.memory.cells(parameter.column, world)[row], parameter.column.field)
        if isinstance(parameter, EventRing):
            events = self.entity(parameter.counters, world, parameter.counters.spans[0].first_id, HostEvents)
            vars(events)["_events"] = parameter.events
            return events
        return parameter.get(world) if isinstance(parameter, ByWorld) else parameter  # handed in, like the screen

    def entity(self, view: View, world: int, entity_id: int, base: type | None = None) -> Any:
        """Returns the object for one row of a view in one world, as an instance of the view's class and of `base`."""
        kind = self._kinds[entity_id] if entity_id < len(self._kinds) else None
        if kind is None or not (issubclass(view.cls, Component) and issubclass(kind, view.cls)):
            return self._new_entity(view, world, entity_id, base)
        # One object for each entity, whichever of its components was asked for, so that `is` works.
        entity = self._entities.get((world, entity_id))
        if entity is None:
            entity = self._new_entity(self._whole_views[kind], world, entity_id, base)
            self._entities[world, entity_id] = entity
        return entity

    def _new_entity(self, view: View, world: int, entity_id: int, base: type | None) -> Any:
        key = view.cls, base or HostEntity
        if key not in self._classes:
            methods = inspect.getmembers_static(view.cls, lambda member: isinstance(member, FunctionType))
            adapted = {name: self._adapt(method) for name, method in methods if not name.startswith("__")}
            self._classes[key] = type(view.cls.__name__, key[::-1], {**adapted, "__module__": view.cls.__module__})
        span = next(span for span in view.spans if span.holds(entity_id))
        entity: Any = object.__new__(self._classes[key])
        state = {"_host": self, "_view": view, "_world": world, "_row": entity_id - span.first_id}
        vars(entity).update(state, _columns=span.columns, entity_id=entity_id)
        return entity


class HostEntity:
    """An entity, resource or event in Python. Its attributes read and write one row's columns."""

    _host: Host
    _view: View
    _world: int
    _row: int
    _columns: Mapping[str, Column] = MappingProxyType({})
    entity_id: int

    def __getattribute__(self, name: str) -> Any:
        column = object.__getattribute__(self, "_columns").get(name)
        if column is None:
            return object.__getattribute__(self, name)
        cell = self._cell(column)
        if column.field.shape:
            return HostArray(cell, column.field)
        return self._follow(column.field.type, int(cell)) if column.field.is_reference else _read(column.field, cell)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._columns:
            raise AttributeError(unknown("field", name, [known for known in self._columns if known[0] != "_"]))
        column = self._columns[name]
        if column.field.shape:
            raise TypeError(f"{name} is an array: set its elements, or call {name}.fill(value)")
        if column.field.is_reference:
            self._cell(column)[...] = 0 if value is None else value._generation << 32 | value.entity_id
        elif column.array != CONSTANT:
            number = (value - SMALLEST_INT) % 2**32 + SMALLEST_INT if name in _WRAPPING else value
            self._cell(column)[...] = _storable(f"{self._view.cls.__name__}.{name}", column.field, number)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HostEntity) and (self._world, self.entity_id) == (other._world, other.entity_id)

    def __hash__(self) -> int:
        return self.entity_id

    def _cell(self, column: Column) -> NDArray[Any]:
        return self._host.memory.cells(column, self._world)[self._row if column.row_step else 0, ...]

    def _follow(self, target: type, reference: int) -> Any:
        """Returns the entity that a stored reference points at, or None if that is not alive."""
        entity = HostQuery(self._host, self._host.layout.select([target]), self._world).get(reference & _ID_BITS)
        return entity if entity is not None and entity._generation == reference >> 32 else None

    def _assign(self, values: Any) -> None:
        for name in field_owners(type(values)):
            column = self._columns[name]
            self._cell(column)[...] = column.default
            if vars(values).get(name) is not None:
                setattr(self, name, vars(values)[name])

    def _copy_from(self, other: "HostEntity") -> None:
        for name, column in self._columns.items():
            self._cell(column)[...] = other._cell(other._columns[name])

    def _part(self, component: type) -> Any:
        selection = self._host.layout.select([component], among=self._view)
        return HostQuery(self._host, selection, self._world).get(self.entity_id)

    def _pending(self, component: Any) -> Any:
        view = self._host.layout.pending(component if isinstance(component, type) else type(component))
        found = any(span.holds(self.entity_id) for span in view.spans)
        return self._host.entity(view, self._world, self.entity_id) if found else None

    def _rows_of(self, entity: Any) -> "HostQuery":
        return HostQuery(self._host, self._host.layout.every_row(type(entity)), self._world)


class HostEvents(HostEntity):
    """`Events` in Python."""

    _events: View
    _read: int
    _stop: int

    def __iter__(self) -> Iterator[Any]:
        return map(self._numbered, range(self._read, self._stop))

    def _numbered(self, number: int) -> Any:
        ring = self._events.spans[0]
        return self._host.entity(self._events, self._world, ring.first_id + number % ring.rows)


class HostQuery(Query[Any]):
    """A `Query` in Python."""

    def __init__(self, host: Host, selection: Selection, world: int) -> None:
        self._host = host
        self._selection = selection
        self._world = world

    def __iter__(self) -> Iterator[Any]:
        for span in self._selection.filter.spans:
            matches = np.ones(span.rows, np.bool_)
            for name, threshold, wanted in self._selection.tests():
                matches &= (self._host.memory.cells(span.columns[name], self._world) >= threshold) == wanted
            yield from map(self._item, (span.first_id + np.flatnonzero(matches)).tolist())

    def get(self, entity_id: int) -> Any:
        """Returns the entity with this id, or None unless it lives and matches the query."""
        if not any(span.holds(entity_id) for span in self._selection.filter.spans):
            return None
        flags = self._host.entity(self._selection.filter, self._world, entity_id)
        matches = all((getattr(flags, name) >= least) == wanted for name, least, wanted in self._selection.tests())
        return self._item(entity_id) if matches else None

    def _nth(self, index: int) -> Any:
        return self._item(self._selection.filter.spans[0].first_id + index)

    def _size(self) -> int:
        return self._selection.size

    def _item(self, entity_id: int) -> Any:
        parts = tuple(self._host.entity(view, self._world, entity_id) for view in self._selection.parts)
        return parts if len(parts) > 1 else parts[0]


class HostArray(Array[Any]):
    """An `Array` in Python. NumPy can copy it, with `np.asarray`."""

    def __init__(self, cells: NDArray[Any], field: Field) -> None:
        self._cells = cells
        self._field = field
        self.shape = cells.shape

    def __getitem__(self, index: Any) -> Any:
        cell = self._cells[_whole_numbers(index)]
        return HostArray(cell, self._field) if cell.ndim else _read(self._field, cell)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._cells[_whole_numbers(index)] = _storable("The Array", self._field, value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._cells, dtype)

    def __repr__(self) -> str:
        return repr(self._cells.tolist())

    def fill(self, value: Any) -> None:
        self._cells[...] = _storable("The Array", self._field, value)


def _whole_numbers(index: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, index if isinstance(index, tuple) else (index,)))


def _read(field: Field, cell: Any) -> Any:
    number = cell.item()
    if issubclass(field.type, enum.IntEnum) and number not in field.type._value2member_map_:
        return number
    for choice in field.choices:
        if as_stored(choice) == number:
            return choice
    return field.type(number)


def _storable(where: str, field: Field, value: Any) -> Any:
    if field.type in (float, bool):
        return field.type(value)
    number = int(value) if isinstance(value, np.bool_) else operator.index(value)
    if not SMALLEST_INT <= number <= LARGEST_INT:
        raise FieldOverflowError(where)
    return number
