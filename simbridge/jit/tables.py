"""Gives compiled code a game's tables, which are the arrays and lists in its global variables.

numba would bake a large array's address into the code, which then could not be cached. So each is linked under a name
made from its contents, which any process can supply.
"""

import hashlib
from dataclasses import dataclass
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba.core import cgutils, types
from numba.core.imputils import lower_constant
from numba.extending import models, register_model, typeof_impl
from numpy.typing import NDArray

LARGE = 2**16  # bytes, from which an array is linked instead of being copied into the code


@dataclass(frozen=True, eq=False)
class LinkedTable:
    """A private copy of a large array, and the symbol by which machine code finds it."""

    symbol: str
    array: NDArray[Any]


_linked: dict[str, LinkedTable] = {}
_lists: dict[int, tuple[Any, ...]] = {}  # by their ids


def link(array: NDArray[Any]) -> LinkedTable:
    """Copies an array, and makes the copy known to the linker. Equal arrays share one copy."""
    frozen = np.array(array, order="C")
    symbol = (
        "simbridge_table_" + hashlib.sha256(f"{frozen.dtype}{frozen.shape}".encode() + frozen.tobytes()).hexdigest()
    )
    if symbol not in _linked:
        _linked[symbol] = LinkedTable(symbol, frozen)
        llvmlite.binding.add_symbol(symbol, frozen.ctypes.data)
    return _linked[symbol]


def for_list(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """Notes that a tuple stands for a global list, and returns it. The empty tuple is shared, so it is not noted."""
    return _lists.setdefault(id(items), items) if items else items


def was_list(value: Any) -> bool:
    """Returns whether a value is a tuple that stands for a global list."""
    return id(value) in _lists


def widened(value: Any) -> Any:
    """Gives a NumPy array or number 64 bits, in which NumPy's arithmetic and numba's agree. Other values pass."""
    if isinstance(value, np.ndarray | np.number) and value.dtype.kind in "iuf" and value.dtype.itemsize < 8:
        return value.astype(np.float64 if value.dtype.kind == "f" else np.int64)
    return value


class _TableType(types.Array):
    pass


register_model(_TableType)(models.ArrayModel)


@typeof_impl.register(LinkedTable)
def _type_of_table(table: LinkedTable, _: Any) -> Any:
    return _TableType(numba.from_dtype(table.array.dtype), table.array.ndim, "C", readonly=True)


@lower_constant(_TableType)
def _lower_table(context: Any, builder: Any, table_type: Any, table: LinkedTable) -> Any:
    symbol = builder.module.globals.get(table.symbol) or cgutils.add_global_variable(
        builder.module, cgutils.int8_t, table.symbol
    )
    result = context.make_array(table_type)(context, builder)
    shape, strides = ([cgutils.intp_t(n) for n in numbers] for numbers in (table.array.shape, table.array.strides))
    data = builder.bitcast(symbol, result.data.type)
    itemsize = cgutils.intp_t(table.array.itemsize)
    context.populate_array(result, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None)
    return result._getvalue()
