"""Compiles a large engine routine, such as the physics, once for all games, whose kernels then call it by name.

Such a routine takes whole numbers, some of which are addresses. It checks no bounds and reorders no arithmetic.
The rest of this module lets it reach the memory at those addresses.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, type_callable

from simbridge.jit import reach
from simbridge.jit.addresses import call_entry_point
from simbridge.jit.compile import CompileOptions, address_of, entry_point


class _NoFastMath(CompileOptions):
    def options(self) -> dict[str, object]:
        return {**super().options(), "fastmath": False}


class LinkedRoutine(reach.CompiledStandIn):
    """Decorates a routine to be compiled once. Python and compiled code both give it its arguments in one tuple."""

    def __init__(self, routine: Callable[..., int]) -> None:
        self._routine = routine

    def __call__(self, numbers: tuple[int, ...]) -> int:
        return int(self._compiled[1](*numbers))

    @functools.cached_property
    def function(self) -> Callable[[tuple[int, ...]], int]:
        """The stub that compiled code calls. It is read for the cache's key, so the routine is always linked first."""
        symbol, compiled = self._compiled
        llvmlite.binding.add_symbol(symbol, address_of(compiled))
        return lambda numbers: call_entry_point(_address_named(symbol), numbers)

    @functools.cached_property
    def _compiled(self) -> tuple[str, Any]:
        routine, key = self._routine, reach.fingerprint(self._routine)
        argument_types = (types.int64,) * routine.__code__.co_argcount
        name = routine.__name__.replace("_", " ")
        return f"simbridge_routine_{key}", entry_point(name, key, _NoFastMath(False), argument_types, lambda: routine)


@intrinsic(prefer_literal=True)
def _address_named(_: Any, symbol: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        module, name = builder.module, symbol.literal_value
        variable = module.globals.get(name) or cgutils.add_global_variable(module, cgutils.int8_t, name)
        return builder.ptrtoint(variable, cgutils.intp_t)

    return types.int64(symbol), emit


@intrinsic
def _record_at(_: Any, address: Any, dtype: Any) -> Any:
    return _cast_address(dtype.dtype, dtype)


@intrinsic
def _ints_at(_: Any, address: Any) -> Any:
    return _cast_address(types.CPointer(types.int32))


def _cast_address(result: Any, *others: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(result))

    return result(types.int64, *others), emit


record_at = reach.WithPythonVersion(
    lambda address, dtype: _record_at(address, dtype),
    lambda address, dtype: np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(address), dtype)[0],
)
"""Gives the record of a structured NumPy dtype that lies at an address."""

ints_at = reach.WithPythonVersion(
    lambda address: _ints_at(address), lambda address: ctypes.cast(address, ctypes.POINTER(ctypes.c_int32))
)
"""Gives a pointer to 32-bit whole numbers, which can be indexed."""


STACK_BLOCK_SIZE = 2**16

stack_block = functools.partial(np.empty, STACK_BLOCK_SIZE, np.uint8)
"""Gives an array of bytes that costs compiled code no allocation. It lasts only until its caller returns."""


@type_callable(stack_block)
def _type_stack_block(_: Any) -> Any:
    return lambda: types.uint8[::1]


@lower_builtin(stack_block)
def _lower_stack_block(context: Any, builder: Any, signature: Any, _: Any) -> Any:
    with builder.goto_entry_block():
        data, one = builder.alloca(cgutils.int8_t, STACK_BLOCK_SIZE), cgutils.intp_t(1)
    data.align = 64  # a line of the cache
    block = context.make_array(signature.return_type)(context, builder)
    data, shape = builder.bitcast(data, block.data.type), [cgutils.intp_t(STACK_BLOCK_SIZE)]
    context.populate_array(block, data=data, shape=shape, strides=[one], itemsize=one, meminfo=None)
    return block._getvalue()


@intrinsic
def all_at_most(_: Any, address: Any, limits: Any) -> Any:
    """Returns whether each of the doubles at an address is at most its limit in a tuple, by one vector comparison."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), len(limits))(ir.Undefined)
        for place, limit in enumerate(cgutils.unpack_tuple(builder, values[1])):
            vector = builder.insert_element(vector, limit, cgutils.int32_t(place))
        stored = builder.load(builder.inttoptr(values[0], vector.type.as_pointer()), align=8)
        bits = builder.bitcast(builder.fcmp_ordered("<=", stored, vector), ir.IntType(len(limits)))
        return builder.icmp_signed("==", bits, bits.type(-1))

    return types.boolean(types.int64, limits), emit
