"""The arrays that hold a batch of worlds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simbridge.core.arrays import aligned_zeros
from simbridge.engine.ecs.columns import CONSTANT, IN_TILE, TILE, Column
from simbridge.engine.ecs.layout import STARTING_VALUES, Layout

_MOST_VIEWS = 2**14  # queries from Python make new constant columns


class Memory:
    """Allocates the arrays for a number of worlds as a layout describes them, and reads and writes their columns.

    The first array holds the tiles, the second the starting values, and each of the rest one of the layout's outside
    columns. `supplied` gives arrays that exist already for some of those, such as a port's.
    """

    def __init__(self, layout: Layout, worlds: int, supplied: Mapping[Column, NDArray[Any]]) -> None:
        self.layout = layout
        layout.sealed = True
        self.worlds = worlds
        self.tiles = -(-worlds // TILE)
        self.arrays: list[NDArray[Any]] = [
            aligned_zeros((self.tiles * layout.tile_size,), np.uint8),
            aligned_zeros((layout.starts_size,), np.uint8),
        ]
        for column in layout.outside:
            shape = (worlds * column.rows, *column.field.shape)
            self.arrays.append(supplied[column] if column in supplied else aligned_zeros(shape, column.field.dtype))
        self.addresses = np.array([array.ctypes.data for array in self.arrays], np.intp)
        self._strided: dict[int, tuple[NDArray[Any], Column]] = {}
        for column, values in layout.start_values.items():
            self.cells(column, 0)[...] = values

    def cells(self, column: Column, world: Any) -> NDArray[Any]:
        """Returns a column in one world as a [row, ...] view, or in an array of worlds as a [world, row, ...] copy."""
        cells: NDArray[Any] = self._whole(column)[self._index(column, world)]
        return cells

    def write(self, column: Column, worlds: Any, values: Any) -> None:
        """Stores values in a column, in one world or in an array of worlds."""
        self._whole(column)[self._index(column, worlds)] = values

    def copy_of_all(self, column: Column) -> NDArray[Any]:
        """Returns a [world, row, ...] copy of a column in all worlds, more quickly than `cells` does."""
        copy = self._whole(column).copy()
        return copy.reshape(-1, *copy.shape[2:])[: self.worlds] if column.array == IN_TILE else copy

    def write_all(self, column: Column, copy: NDArray[Any]) -> None:
        """Stores a [world, row, ...] array in a column in all worlds, more quickly than `write` does."""
        whole, (tiles, left) = self._whole(column), divmod(self.worlds, TILE)
        if column.array != IN_TILE:
            whole[...] = copy
            return
        if tiles:
            whole[:tiles] = copy[: tiles * TILE].reshape(tiles, *whole.shape[1:])
        if left:
            whole[tiles, :left] = copy[tiles * TILE :]

    def changing_arrays(self) -> list[NDArray[Any]]:
        """Returns the arrays that make up the worlds' state, which are all but the starting values."""
        return [array for number, array in enumerate(self.arrays) if number != STARTING_VALUES]

    def _index(self, column: Column, world: Any) -> Any:
        return (world // TILE, world % TILE) if column.array == IN_TILE else world

    def _whole(self, column: Column) -> NDArray[Any]:
        # By identity, since hashing a column costs more than reading it. Holding it keeps its id its own.
        if id(column) not in self._strided:
            if len(self._strided) > _MOST_VIEWS:
                self._strided.clear()
            self._strided[id(column)] = self._view(column), column
        return self._strided[id(column)][0]

    def _view(self, column: Column) -> NDArray[Any]:
        dtype, shape = np.dtype(column.field.dtype), column.field.shape
        if column.array == CONSTANT:
            return np.broadcast_to(np.array(column.default, dtype), (self.worlds, 1))
        worlds, steps = (self.worlds,), (column.world_step,)
        if column.array == IN_TILE:
            worlds, steps = (self.tiles, TILE), (self.layout.tile_size, column.world_step)  # type: ignore[assignment]
        strides = (*steps, column.row_step, *np.empty(shape, dtype).strides)
        return np.ndarray((*worlds, column.rows, *shape), dtype, self.arrays[column.array], column.offset, strides)
