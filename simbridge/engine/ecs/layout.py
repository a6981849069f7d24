"""Lays out the storage that an app's declarations need, and makes views of it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simbridge.core.arrays import CACHE_LINE
from simbridge.core.errors import GameError
from simbridge.engine.ecs.app import App
from simbridge.engine.ecs.columns import IN_TILE, TILE, Column, Selection, Span, Table, View, constant
from simbridge.engine.ecs.components import ALIVE, FREE, Component, Kind, Struct, declarations, field_owners
from simbridge.engine.ecs.fields import Field, Size
from simbridge.engine.ecs.resources import Episode
from simbridge.engine.ecs.settings import fits

MAX_WORLD_BYTES = 2**24

STARTING_VALUES = 1
"""The number of the array that holds what a reset restores, once for all worlds."""

_FEW_ROWS = 8  # so few that loops over them unroll, and worlds are then best stored side by side
_LIFE = ("_state", "_generation", "_pooled", "_changed")
_POOL = ("_first_free", "_team", "_seat_team")


class Layout:
    """Says where every field of a game is stored, as a table for each kind, resource and event. It holds no memory.

    Binding the systems adds more columns to it. It is finished once a `Memory` has been made for it.
    """

    def __init__(self, app: App) -> None:
        self.app = app
        self.tables: dict[type, Table] = {}
        self.tile_size = 0
        """The number of bytes in one tile."""
        self.starts: dict[Column, Column] = {}
        """For each column that a reset restores, where its starting values are."""
        self.start_values: dict[Column, NDArray[Any]] = {}
        self.starts_size = 0
        self.outside: list[Column] = []
        """The columns that are arrays of their own, which agents read without copying."""
        self._ids: dict[int, int] = {}
        self.sealed = False
        """Whether memory has been made for this layout, after which it cannot grow."""

        for kind, entities in app.entities.items():
            first_id = self._new_table(kind, app.rows(kind)).first_id
            self._ids |= {id(app.originals[id(entity)]): first_id + row for row, entity in enumerate(entities)}
        for kind, entities in app.entities.items():
            self._store_kind(self.tables[kind], entities)
        for event, capacity in app.events.items():
            ring = self._new_table(event, 2 * self._size(event.__name__, capacity))  # this tick's and the last one's
            self._store_fields(ring, event, [], restored=False)
        for resource in (Episode(time_limit=app.time_limit), *app.resources.values()):
            self._store_fields(self._new_table(type(resource), 1), type(resource), [resource])

    def classes(self) -> dict[str, type]:
        """Returns every class that has storage here, by the name that compiled code knows it by."""
        tops = [cls for table in self.tables for cls in (table, *getattr(table, "optional_components", ()))]
        named: dict[str, type] = {}
        for cls in (base for top in tops for base in top.__mro__ if issubclass(base, Struct)):
            if named.setdefault(cls.__name__, cls) is not cls:
                raise GameError(f"The game has two classes called {cls.__name__}. Rename one.")
        return named

    def resource(self, cls: type) -> Table:
        """Returns a resource's table, and adds it if this is the first time that a system has asked for it."""
        if cls not in self.tables:
            if self.sealed:
                raise GameError(f"no rule uses {cls.__name__}. Add it with app.insert_resource({cls.__name__}()).")
            self._store_fields(self._new_table(cls, 1), cls, [])
        return self.tables[cls]

    def store(
        self, table: Table, name: str, field: Field, start: Any = 0, *, per_world: bool = False, restored: bool = True
    ) -> Column:
        """Adds a column to a table, stored in the tiles, and returns it.

        A `per_world` column has a single cell, which all the table's rows share. A `restored` one goes back to `start`
        at every reset.
        """
        rows = 1 if per_world else table.rows
        size = Column(field).cell_size
        world_step, row_step = (size, TILE * size) if rows <= _FEW_ROWS and not field.shape else (rows * size, size)
        tags = name, table.cls.__name__
        column = Column(field, rows, IN_TILE, self.tile_size, world_step, 0 if per_world else row_step, tags)
        self.tile_size += TILE * rows * size
        if self.tile_size > TILE * MAX_WORLD_BYTES:
            raise GameError(f"With {table.cls.__name__}.{name} a world passes the limit of {MAX_WORLD_BYTES} bytes.")
        table.columns[name] = column
        if restored:
            self.starts[column] = self.shared(column, start)
        return column

    def shared(self, like: Column, values: Any) -> Column:
        """Adds a column that holds the same values for all worlds. Changing them needs no recompiling."""
        row_step = like.cell_size if like.row_step else 0
        column = Column(like.field, like.rows, STARTING_VALUES, self.starts_size, 0, row_step, ("start",))
        self.starts_size += -(-like.rows * like.cell_size // CACHE_LINE) * CACHE_LINE
        self.start_values[column] = np.broadcast_to(
            np.asarray(values, like.field.dtype), (like.rows, *like.field.shape)
        )
        return column

    def store_outside(self, rows: int, field: Field) -> Column:
        """Adds a column that is an array of its own, indexed [world, row], which Python can use without copying."""
        number, size = STARTING_VALUES + 1 + len(self.outside), Column(field).cell_size
        self.outside.append(Column(field, rows, number, 0, rows * size, size, (f"array {number}",)))
        return self.outside[-1]

    def view(self, cls: type, tables: Sequence[Table] | None = None) -> View:
        """Returns a view of a class's fields in the given tables, by default in all tables that have them."""
        tables = self.tables_with(cls) if tables is None else tables
        return View(cls, tuple(table.span(self._attributes(table, cls)) for table in tables))

    def pending(self, component: type) -> View:
        """Returns a view of the inserts and removals of an optional component that await the tick's end."""
        tables = [table for table in self.tables_with(component) if not issubclass(table.cls, component)]
        names, prefix = [*field_owners(component), "_command"], f"{component.__name__} to come."
        return View(component, tuple(t.span({name: t.columns[prefix + name] for name in names}) for t in tables))

    def tables_with(self, cls: type) -> list[Table]:
        """Returns the tables whose rows are of a class, or have it as a component, or may have it."""
        if not issubclass(cls, Component):
            return [self.tables[cls]] if cls in self.tables else []
        return [table for table in self.tables.values() if self._presence(table, cls) != constant(False)]

    def select(
        self, parts: Sequence[type], required: Sequence[type] = (), excluded: Sequence[type] = (), *,
        among: View | None = None,
    ) -> Selection:  # fmt: skip
        """Returns the selection for a query that yields `parts`, with `With` and `Without` filters.

        With `among`, it covers only that view's tables, and matches entities whether they live or not.
        """
        spans: list[Span] = []
        tables: list[Table] = []
        for table in self.tables_with(Kind):
            tests = {f"with{n}": self._presence(table, cls) for n, cls in enumerate([*parts, *required])}
            bans = {f"without{n}": self._presence(table, cls) for n, cls in enumerate(excluded)}
            possible = constant(False) not in tests.values() and constant(True) not in bans.values()
            if possible and (among is None or any(span.first_id == table.first_id for span in among.spans)):
                # What an entity has does not depend on whether it lives.
                state = table.columns["_state"] if among is None else constant(ALIVE)
                spans.append(table.span({"_state": state, **tests, **bans}))
                tables.append(table)
        return Selection(tuple(self.view(cls, tables) for cls in parts), View(Struct, tuple(spans)))

    def every_row(self, kind: type) -> Selection:
        """Returns a selection of all the rows of a kind's pool, whether they live or not."""
        if kind not in self.app.pools:
            raise GameError(f"only a Kind with a pool can spawn: declare app.add_pool({kind.__name__}, capacity)")
        table = self.tables[kind]
        return Selection((self.view(kind, [table]),), table.view(_state=constant(ALIVE)))

    def _presence(self, table: Table, cls: type) -> Column:
        """Returns the column that says whether each of a table's rows has a component."""
        return (
            constant(True) if issubclass(table.cls, cls) else table.columns.get(f"has {cls.__name__}", constant(False))
        )

    def _attributes(self, table: Table, cls: type) -> dict[str, Column]:
        prefix = "" if issubclass(table.cls, cls) else f"{cls.__name__}."
        columns = {name: table.columns[prefix + name] for name in field_owners(cls)}
        if issubclass(cls, Component):
            columns |= {name: table.columns[name] for name in _LIFE + (_POOL if issubclass(cls, Kind) else ())}
        return columns

    def _new_table(self, cls: type, rows: int) -> Table:
        first_id = 1 + sum(table.rows for table in self.tables.values())  # 0 refers to nothing
        self.tables[cls] = Table(cls, first_id, rows)
        return self.tables[cls]

    def _store_kind(self, table: Table, entities: Sequence[Struct]) -> None:
        optional = table.cls.optional_components  # type: ignore[attr-defined]
        pooled = table.cls in self.app.pools
        self._store_fields(table, table.cls, entities)
        table.columns.update(dict.fromkeys(_LIFE + _POOL, constant(0)))
        table.columns.update(_state=constant(ALIVE), _pooled=constant(pooled), _changed=constant(False))
        if pooled:
            self.store(table, "_state", Field(int), [ALIVE] * len(entities) + [FREE] * (table.rows - len(entities)))
            self.store(table, "_generation", Field(int))
            self.store(table, "_first_free", Field(int), per_world=True)
        if pooled or optional:
            self.store(table, "_changed", Field(bool), per_world=True)
        for component in optional:
            name = component.__name__
            if issubclass(component, Kind) or issubclass(table.cls, component) or f"has {name}" in table.columns:
                raise GameError(
                    f"{table.cls.__name__} cannot list {name} in may_have: it is a kind, or is there already."
                )
            self.store(table, f"has {name}", Field(bool))
            self.store(table, f"{name} to come._command", Field(int))
            self._store_fields(table, component, [], f"{name}.")
            self._store_fields(table, component, [], f"{name} to come.")

    def _store_fields(
        self, table: Table, cls: type, instances: Sequence[Struct], prefix: str = "", restored: bool = True
    ) -> None:
        for name, (field_type, sizes, default) in declarations(cls, self.classes()).items():
            where = f"{cls.__name__}.{name}"
            field = Field(field_type, tuple(self._size(where, size) for size in sizes))
            column = self.store(table, prefix + name, field, restored=False)
            column = table.columns[prefix + name] = replace(column, default=self._storable(where, field, default))
            starts = np.full((table.rows, *field.shape), column.default, field.dtype)
            for row, instance in enumerate(instances):
                if name in vars(instance):
                    starts[row] = self._storable(where, field, vars(instance)[name])
            if restored:
                self.starts[column] = self.shared(column, starts)

    def _storable(self, where: str, field: Field, value: Any) -> Any:
        """Checks a field's starting value, and returns the numbers to store for it."""
        if field.is_reference:
            if value is not None and not (id(value) in self._ids and isinstance(value, field.type)):
                raise GameError(f"{where} must start as None or as a {field.type.__name__} given to app.spawn.")
            return self._ids.get(id(value), 0)
        numbers = np.ravel(value).tolist()
        if np.shape(value) not in ((), field.shape) or not all(fits(field.type, number) for number in numbers):
            raise GameError(f"{where} holds {field.type.__name__}{list(field.shape) or ''}, so it cannot be {value!r}.")
        return value

    def _size(self, where: str, size: Size) -> int:
        number = self.app.fixed_setting(size) if isinstance(size, str) else size(self.app) if callable(size) else size
        if not isinstance(number, int) or number < 1:
            raise GameError(f"A size of {where} must be a whole number above 0, not {number!r}.")
        return number
