"""Lets compiled code hand over a call as two numbers: the address of its code, and that of its arguments."""

from typing import Any

from llvmlite import ir
from numba.core import callconv, cgutils, types
from numba.extending import intrinsic

FAULT = -1
"""The result of a call that raised an exception. A function's own results must be 0 or more."""
MOST_WORDS = 1024
"""The most 64-bit words that a call's stored arguments can take."""

_WORD = ir.IntType(64)
_CALL = ir.FunctionType(_WORD, [_WORD, _WORD])


class CompiledCodeError(RuntimeError):
    """Code that was called by its address raised an exception, which such a call cannot pass on."""


def checked(result: int) -> int:
    """Returns the result of a call by address, or raises if the call did."""
    if result == FAULT:
        raise CompiledCodeError("A compiled task raised an exception.")
    return result


@intrinsic
def code_of(typing: Any, function: Any, arguments: Any) -> Any:
    """Compiles `function(part, arguments)` for arguments of this type, and returns an address for `call_at`."""
    inner = function.get_call_type(typing, (types.int64, arguments), {})

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        compiled = function.dispatcher.overloads[inner.args]
        context.add_linking_libs([compiled.library])
        code = ir.Function(builder.module, _CALL, builder.module.get_unique_name("task"))
        code.linkage = "internal"
        code.attributes.add("noinline")
        body = ir.IRBuilder(code.append_basic_block())
        given = body.load(body.inttoptr(code.args[0], values[1].type.as_pointer()))
        status, result = context.call_internal_no_propagate(body, compiled.fndesc, inner, [code.args[1], given])
        body.ret(body.select(status.is_error, _WORD(FAULT), context.cast(body, result, inner.return_type, types.int64)))
        return builder.ptrtoint(code, _WORD)

    return types.int64(function, arguments), emit


@intrinsic
def on_stack(_: Any, arguments: Any) -> Any:
    """Copies a value to the stack and returns the copy's address, which is valid until the caller returns."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once_value(builder, values[0]), _WORD)

    return types.int64(arguments), emit


@intrinsic
def store_at(_: Any, address: Any, value: Any) -> Any:
    """Writes a value to an address that has room for `MOST_WORDS`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        assert context.get_abi_sizeof(values[1].type) <= 8 * MOST_WORDS
        builder.store(values[1], builder.inttoptr(values[0], values[1].type.as_pointer()))
        return context.get_dummy_value()

    return types.void(types.int64, value), emit


@intrinsic
def call_at(_: Any, code: Any, arguments: Any, part: Any) -> Any:
    """Calls the code that `code_of` gave, with the arguments at an address. Returns its result, or `FAULT`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.call(builder.inttoptr(values[0], _CALL.as_pointer()), values[1:])

    return types.int64(types.int64, types.int64, types.int64), emit


@intrinsic
def call_entry_point(_: Any, code: Any, numbers: Any) -> Any:
    """Calls an entry point at its `address_of`, with a tuple of whole numbers. Returns its result, or `FAULT`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.call_conv.get_function_type(types.int64, numbers)
        result, exception = cgutils.alloca_once(builder, _WORD), cgutils.alloca_once(builder, callconv.excinfo_ptr_t)
        given = result, exception, *cgutils.unpack_tuple(builder, values[1])
        outcome = builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)
        status = context.call_conv._get_return_status(builder, outcome, builder.load(exception))
        return builder.select(status.is_error, _WORD(FAULT), builder.load(result))

    return types.int64(types.int64, numbers), emit
