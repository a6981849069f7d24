"""Where a world's numbers lie, and which of them a system's parameter can reach.

Worlds are stored in tiles of 64. A tile is one block of memory with a column for each field of each table, so that a
system can run on neighbouring worlds with vector instructions.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from simbridge.engine.ecs.components import ALIVE, Struct
from simbridge.engine.ecs.fields import Field

TILE = 64
"""The number of worlds in a tile."""

IN_TILE, CONSTANT = 0, -1
"""The `array` of a column in the tiles, and of one that takes no memory. Any other is an index of `Memory.arrays`."""


@dataclass(frozen=True)
class Column:
    """One field of every row of a table, in every world. Offsets and steps are in bytes."""

    field: Field
    rows: int = 1
    array: int = CONSTANT
    offset: int = 0
    world_step: int = 0
    row_step: int = 0
    tags: tuple[str, ...] = ()
    """The names of the field and the table, from which the compiler learns which columns cannot overlap."""
    default: Any = 0
    """The value that a new entity starts with. A constant column always reads as this, and ignores stores."""

    @property
    def cell_size(self) -> int:
        """The number of bytes that the field takes in one row of one world."""
        return math.prod(self.field.shape) * np.dtype(self.field.dtype).itemsize

    def part(self, start: int, shape: tuple[int, ...] = ()) -> "Column":
        """Returns some of an array column's elements, from `start` on, as a column of their own."""
        offset = self.offset + start * np.dtype(self.field.dtype).itemsize
        return replace(self, field=replace(self.field, shape=shape), offset=offset)


def constant(value: bool | int) -> Column:
    """Returns a column that takes no memory and always reads as `value`, so that the compiler can drop tests of it."""
    return Column(Field(type(value)), default=value)


@dataclass(frozen=True)
class Span:
    """Rows that have consecutive entity ids, and their columns by attribute name."""

    first_id: int
    rows: int
    columns: Mapping[str, Column] = field(hash=False)

    def holds(self, entity_id: int) -> bool:
        """Returns whether an entity id is that of one of these rows."""
        return self.first_id <= entity_id < self.first_id + self.rows


@dataclass(frozen=True)
class View:
    """Entities as a system sees them: the methods of `cls`, and the same attributes in each span."""

    cls: type
    spans: tuple[Span, ...]

    @property
    def fields(self) -> dict[str, Field]:
        """The type and shape of each attribute."""
        return {name: column.field for name, column in self.spans[0].columns.items()} if self.spans else {}


@dataclass(frozen=True)
class Table:
    """The storage of a kind, a resource or an event: a row for each entity, and a column for each field.

    Rows are numbered across all tables, and a row's number is its entity's id.
    """

    cls: type
    first_id: int
    rows: int
    columns: dict[str, Column] = field(default_factory=dict, hash=False)

    def span(self, columns: Mapping[str, Column]) -> Span:
        """Returns all the table's rows, with these columns as their attributes."""
        return Span(self.first_id, self.rows, dict(columns))

    def view(self, cls: type = Struct, /, **columns: Column) -> View:
        """Returns a view in which each keyword is an attribute that holds its column, for the engine's own systems."""
        return View(cls, (self.span(columns),))


@dataclass(frozen=True)
class Selection:
    """The rows that a query yields: those of `filter` whose `_state` is alive and whose other flags match."""

    parts: tuple[View, ...]
    """A view for each component that the query yields."""
    filter: View
    """Besides `_state`, it has a `withN` that must be set and a `withoutN` that must not, for each N."""

    def tests(self) -> list[tuple[str, int, bool]]:
        """Lists the tests as `(name, threshold, wanted)`. A row matches if each `name >= threshold` is as wanted."""
        return [(name, ALIVE if name == "_state" else 1, not name.startswith("without")) for name in self.filter.fields]

    @property
    def size(self) -> int:
        """The number of rows that can match, and so the most entities that the query yields."""
        return sum(span.rows for span in self.filter.spans)
