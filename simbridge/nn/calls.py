"""Compiles each function of an op by itself, and runs lists of calls to them.

A call is a stretch of whole numbers: the address of the code, the call's length, and then where its operands lie. The
addresses are data, so a kernel that runs a network is the same machine code for every graph.
"""

import collections
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from simbridge.core.arrays import Floats, Indices
from simbridge.core.errors import UsageError
from simbridge.jit import reach
from simbridge.jit.compile import LEARNER, address_of, entry_point
from simbridge.jit.mistakes import explaining_mistakes
from simbridge.nn.op import Op, OpTile

END = 0
"""What follows the last call of a pass."""

_HEADER = 2
_SETTING_TYPES = {int: types.int64, float: types.float32, bool: types.boolean}


class Rows(NamedTuple):
    """Some rows of a tile that follow one another."""

    first: int
    size: int


class Placement(NamedTuple):
    """Where an array of weights lies among the parameters."""

    start: int
    shape: tuple[int, ...]


class Operands(NamedTuple):
    """Says where each array of an op's `OpTile` lies."""

    inputs: Sequence[Rows]
    output: Rows
    weights: Sequence[Placement]
    input_gradients: Sequence[Rows]
    output_gradient: Rows
    saved: Rows
    scratch: Rows
    unread_rows: int = 0


def encoded(op: Op, method: str, operands: Operands) -> list[int]:
    """Returns the call that calls one of an op's methods on these operands, and compiles the method if need be."""
    inputs, output, weights, input_gradients, output_gradient, saved, scratch, unread_rows = operands
    words = [word for rows in (*inputs, *input_gradients, output, output_gradient, saved, scratch) for word in rows]
    words += [word for start, shape in weights for word in (start, *shape)]
    words.append(unread_rows)
    for name, kind in _compiled_settings(type(op)).items():
        words.append(int(np.float64(getattr(op, name)).view(np.int64) if kind is float else getattr(op, name)))
    code = _compiled(type(op), method, len(inputs), tuple(len(shape) for _, shape in weights))
    return [code, _HEADER + len(words), *words]


def run_calls(calls: Indices, start: int, tile: Floats, width: int, parameters: Floats, gradient: Floats) -> None:
    """Runs the calls from `start` to the next `END`, on a tile with `width` samples. Only compiled code can call it."""
    places = _address(tile), width, _address(parameters), _address(gradient)
    while calls[start] != END:
        call_compiled(calls[start], (_address(calls) + 8 * (start + _HEADER), *places))
        start += calls[start + 1]


def _call_compiled(_: Any, code: Any, arguments: Any) -> Any:
    """Calls an entry point that takes just these types and returns nothing. What it raises, its caller raises."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        convention, kinds = context.call_conv, tuple(arguments)
        callee = builder.inttoptr(values[0], convention.get_function_type(types.none, kinds).as_pointer())
        status, _ = convention.call_function(
            builder, callee, types.none, kinds, cgutils.unpack_tuple(builder, values[1])
        )
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return types.void(types.int64, arguments), emit


def _data_address(_: Any, array: Any) -> Any:
    """Returns the address of the numbers in a contiguous array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, values[0]).data, cgutils.intp_t)

    return types.int64(array), emit


call_compiled: Any = intrinsic(_call_compiled)
_address: Any = intrinsic(_data_address)


@functools.cache
def _compiled_settings(kind: type[Op]) -> dict[str, type]:
    """Returns the types of the fields that compiled code can read, by name."""
    return {field.name: field.type for field in msgspec.structs.fields(kind) if field.type in tuple(_SETTING_TYPES)}


@functools.cache
def _compiled(kind: type[Op], method: str, input_count: int, weight_axes: tuple[int, ...]) -> int:
    """Returns the address of a method's machine code, for that many inputs and for weights with those many axes."""
    function, name = getattr(kind, method), f"{kind.__name__}.{method}"
    if function is getattr(Op, method):
        raise UsageError(f"The op {kind.__name__} must define {method}(self, tile).")
    decode = _decoder(_compiled_settings(kind), input_count, weight_axes)

    def run_call(words: int, tile: int, width: int, parameters: int, gradient: int) -> None:
        settings, arrays = decode(words, tile, width, parameters, gradient)
        function(settings, arrays)

    with explaining_mistakes(run_call):
        return address_of(
            entry_point(name, reach.fingerprint(run_call, OpTile), LEARNER, (types.int64,) * 5, lambda: run_call)
        )


def _decoder(settings: dict[str, type], input_count: int, weight_axes: tuple[int, ...]) -> Any:
    """Makes the compiled function that undoes `encoded`. It returns the op's settings and its `OpTile`."""
    matrix = types.Array(types.float32, 2, "C")
    weight_types = [types.Array(types.float32, axes, "C") for axes in weight_axes]
    matrices, weights = types.UniTuple(matrix, input_count), types.BaseTuple.from_types(weight_types)
    fields = matrices, matrix, weights, matrices, matrix, weights, matrix, matrix, types.int64
    tile_type = types.BaseTuple.from_types(fields, OpTile)
    settings_class = collections.namedtuple("Settings", settings, rename=True)  # type: ignore[misc]
    settings_type = types.BaseTuple.from_types([_SETTING_TYPES[kind] for kind in settings.values()], settings_class)
    result = types.Tuple([settings_type, tile_type])

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, tile, width, parameters, gradient = arguments
        pointer, positions = builder.inttoptr(address, width.type.as_pointer()), iter(range(2**31))

        def word() -> Any:
            return builder.load(builder.gep(pointer, [width.type(next(positions))]))

        def array(base: Any, start: Any, shape: list[Any]) -> Any:
            view = context.make_array(types.Array(types.float32, len(shape), "C"))(context, builder)
            strides = [functools.reduce(builder.mul, shape[axis + 1 :], width.type(4)) for axis in range(len(shape))]
            data = builder.gep(builder.inttoptr(base, view.data.type), [start])
            populate_array(view, data, shape, strides, width.type(4), meminfo=None)
            return view._getvalue()

        def rows(count: int) -> list[Any]:
            return [array(tile, builder.mul(word(), width), [word(), width]) for _ in range(count)]

        def setting(kind: type) -> Any:
            if kind is float:
                return builder.fptrunc(builder.bitcast(word(), ir.DoubleType()), ir.FloatType())
            return context.cast(builder, word(), types.int64, _SETTING_TYPES[kind])

        inputs, input_gradients = (context.make_tuple(builder, matrices, rows(input_count)) for _ in range(2))
        output, output_gradient, saved, scratch = rows(4)
        placements = [(word(), [word() for _ in range(axes)]) for axes in weight_axes]
        own, own_gradients = (
            context.make_tuple(builder, weights, [array(base, start, shape) for start, shape in placements])
            for base in (parameters, gradient)
        )
        values = OpTile(inputs, output, own, input_gradients, output_gradient, own_gradients, saved, scratch, word())
        read = context.make_tuple(builder, settings_type, [setting(kind) for kind in settings.values()])
        return context.make_tuple(builder, result, [read, context.make_tuple(builder, tile_type, values)])

    def decode(_, words, tile, width, parameters, gradient):  # type: ignore[no-untyped-def]
        return result(words, tile, width, parameters, gradient), emit

    decode.__qualname__ += str((settings, input_count, weight_axes))  # the compile cache tells intrinsics apart by name
    return intrinsic(decode)
