"""Large global arrays. numba would bake their address into the code, which then could not be cached.

Each is linked under a name made from its contents, which any process can supply.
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

LARGE = 2**16  # bytes


@dataclass(frozen=True, eq=False)
class LinkedTable:
    symbol: str
    array: NDArray[Any]


_linked: dict[str, LinkedTable] = {}
_lists: dict[int, tuple[Any, ...]] = {}  # by their ids


def link(array: NDArray[Any]) -> LinkedTable:
    frozen = np.array(array, order="C")
    symbol = (
        "simbridge_table_" + hashlib.sha256(f"{frozen.dtype}{frozen.shape}".encode() + frozen.tobytes()).hexdigest()
    )
    if symbol not in _linked:
        _linked[symbol] = LinkedTable(symbol, frozen)
        llvmlite.binding.add_symbol(symbol, frozen.ctypes.data)
    return _linked[symbol]


def for_list(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """Notes that a tuple stands for a global list. There is only one empty tuple, so that is left out."""
    return _lists.setdefault(id(items), items) if items else items


def was_list(value: Any) -> bool:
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
