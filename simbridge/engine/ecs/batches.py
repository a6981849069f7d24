"""Runs Python systems, on copies of the columns that they touch."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simbridge.core.errors import GameError, unknown
from simbridge.engine.ecs.binding import place_of
from simbridge.engine.ecs.columns import Column, Table
from simbridge.engine.ecs.components import ALIVE, Resource, field_owners
from simbridge.engine.ecs.fields import LARGEST_INT, SMALLEST_INT, FieldOverflowError
from simbridge.engine.ecs.memory import Memory
from simbridge.engine.ecs.parameters import Batch
from simbridge.engine.ecs.stages import PythonStage

_fields_of = functools.lru_cache(256)(field_owners)


def run_python_stage(stage: PythonStage, memory: Memory, worlds: NDArray[np.intp]) -> None:
    """Calls a Python system once for all the given worlds, and stores what it has changed."""
    batches = {table.cls: _Columns(memory, table, worlds) for table in stage.tables}
    stage.function(*(batches[table.cls] for table in stage.tables))
    try:
        for batch in batches.values():
            batch._store()
    except FieldOverflowError as error:
        raise GameError(f"The Python system {place_of(stage.function)} left too large a number. {error}") from None


class _Columns(Batch[Any]):
    """The `Batch` that a Python system gets. It copies each column when that is first used."""

    _memory: Memory
    _table: Table
    _copies: dict[str, NDArray[Any]]

    def __init__(self, memory: Memory, table: Table, worlds: NDArray[np.intp]) -> None:
        vars(self).update(_memory=memory, _table=table, _copies={}, worlds=worlds)

    def __getattr__(self, name: str) -> NDArray[Any]:
        table = self._table
        if name == "alive" and name not in table.columns and "_state" in table.columns:
            state = self._read(table.columns["_state"])
            return np.broadcast_to(state >= ALIVE, (len(self.worlds), table.rows))
        if name not in self._copies:
            if name not in _fields_of(table.cls) or table.columns[name].field.is_reference:
                fields = [known for known in _fields_of(table.cls) if not table.columns[known].field.is_reference]
                raise AttributeError(unknown(f"field of Batch[{table.cls.__name__}]", name, fields))
            column = table.columns[name]
            copy = self._read(column)
            # In 64 bits, a whole number that outgrows its field is still whole when it is stored, and can be refused.
            dtype: Any = {float: copy.dtype, bool: np.bool_}.get(column.field.type, np.int64)
            self._copies[name] = copy.astype(dtype, copy=False)
        return self._copies[name][:, 0] if issubclass(table.cls, Resource) else self._copies[name]

    def __setattr__(self, name: str, value: Any) -> None:
        try:
            np.copyto(self.__getattr__(name), value, casting="same_kind")
        except (TypeError, ValueError) as error:
            raise GameError(
                f"A Python system cannot store this in {self._table.cls.__name__}.{name}: {error}"
            ) from error

    def _store(self) -> None:
        for name, copy in self._copies.items():
            if copy.dtype == np.int64 and not SMALLEST_INT <= copy.min() <= copy.max() <= LARGEST_INT:
                raise FieldOverflowError(f"{self._table.cls.__name__}.{name}")
            if len(self.worlds) == self._memory.worlds:
                self._memory.write_all(self._table.columns[name], copy)
            else:
                self._memory.write(self._table.columns[name], self.worlds, copy)

    def _read(self, column: Column) -> NDArray[Any]:
        memory = self._memory
        return memory.copy_of_all(column) if len(self.worlds) == memory.worlds else memory.cells(column, self.worlds)
