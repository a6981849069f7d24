"""Ends compiled code that would otherwise run for ever, or run out of stack.

Python's signal handlers run only when the main thread asks for them. So long loops and recursive calls poll: once a
second a poll runs the handlers, and if one of them raises, every thread's next poll tells it to stop.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

PATIENCE = 3
"""The seconds that one tick may go on for after `ask_to_stop`."""

if sys.platform == "win32":
    _time = ctypes.cdll.ucrtbase._time64
    _STACK_BUDGET = 2**20
else:
    import resource

    _time = ctypes.CDLL(None).time
    # Half of a thread's stack. Where there is no limit, which reads as -1, the C library gives new threads 2 MiB.
    _STACK_BUDGET = min(max(resource.getrlimit(resource.RLIMIT_STACK)[0], 2**21), 2**23) // 2

_STOP, _ASKED, _WAITING_SINCE, _EXCEPTION = range(4)
_state = np.zeros(_EXCEPTION + 3, np.int64)  # an exception is a type, a value and a traceback
_WORD, _C_INT = ir.IntType(64), ir.IntType(32)


def _new_thread_local() -> int:
    key = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_tss_alloc", ctypes.pythonapi))()
    ctypes.pythonapi.PyThread_tss_create(ctypes.c_void_p(key))
    return int(key)


_SYMBOLS: dict[str, Any] = {
    "state": _state.ctypes.data,
    "latest_poll": _new_thread_local(),
    "recursion_start": _new_thread_local(),
    "time": _time,
    "get_local": ctypes.pythonapi.PyThread_tss_get,
    "set_local": ctypes.pythonapi.PyThread_tss_set,
    "take_gil": ctypes.pythonapi.PyGILState_Ensure,
    "release_gil": ctypes.pythonapi.PyGILState_Release,
    "run_handlers": ctypes.pythonapi.PyErr_CheckSignals,
    "fetch_exception": ctypes.pythonapi.PyErr_Fetch,
}
for _name, _target in _SYMBOLS.items():
    llvmlite.binding.add_symbol(f"simbridge_{_name}", ctypes.cast(_target, ctypes.c_void_p).value)


def ask_to_stop(asking: bool = True) -> None:
    """Makes any tick fail that goes on for more than `PATIENCE` seconds from now. False takes that back."""
    _state[_ASKED], _state[_STOP] = asking, bool(_state[_EXCEPTION])


def is_pending() -> bool:
    """Returns whether compiled code has been told to stop."""
    return bool(_state[_STOP])


def raise_pending() -> None:
    """Raises what a signal handler raised during a poll, if anything, and lets compiled code run again."""
    exception = _state[_EXCEPTION:].tolist()
    _state[_STOP] = _state[_EXCEPTION:] = 0
    if exception[0]:
        ctypes.pythonapi.PyErr_Restore(*map(ctypes.c_void_p, exception))


@intrinsic
def is_interrupted(_: Any) -> Any:
    """Polls, and returns whether a signal's handler has raised an exception."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        return builder.and_(poll(builder), _is_set(builder, _read(builder, _EXCEPTION)))

    return types.boolean(), emit


def note_progress(builder: Any) -> None:
    """Emits the start of a tick, which shows that the one before it was not endless."""
    with cgutils.if_unlikely(builder, _is_set(builder, _read(builder, _WAITING_SINCE))):
        _write(builder, _WAITING_SINCE, _WORD(0))


def poll(builder: Any) -> Any:
    """Emits a poll, and returns whether the code must stop."""
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(cgutils.bool_t, []), "simbridge_poll")
    if function.is_declaration:
        function.linkage = "internal"
        function.attributes.add("noinline")
        function.attributes.add("cold")
        _write_poll(ir.IRBuilder(function.append_basic_block()))
    return builder.call(function, [])


@contextmanager
def recursing(builder: Any) -> Iterator[Any]:
    """Surrounds a recursive call, and yields whether the thread's recursion has used up its share of the stack."""
    key = _address(builder, "recursion_start")
    here = builder.ptrtoint(cgutils.alloca_once(builder, _WORD), _WORD)
    outer = _call(builder, "get_local", _WORD, key)
    start = builder.select(_is_set(builder, outer), outer, here)
    _call(builder, "set_local", _C_INT, key, start)
    yield builder.icmp_signed(">", builder.sub(start, here), _WORD(_STACK_BUDGET))
    _call(builder, "set_local", _C_INT, key, outer)


def _write_poll(builder: Any) -> None:
    """Emits the body of the poll, which runs Python's signal handlers at most once a second in each thread."""
    now, key = _call(builder, "time", _WORD, _WORD(0)), _address(builder, "latest_poll")
    with builder.if_then(builder.icmp_signed("!=", now, _call(builder, "get_local", _WORD, key))):
        _call(builder, "set_local", _C_INT, key, now)
        gil = _call(builder, "take_gil", _C_INT)
        with builder.if_then(_is_set(builder, _call(builder, "run_handlers", _C_INT))):
            _call(builder, "fetch_exception", ir.VoidType(), *(_word(builder, _EXCEPTION + n) for n in range(3)))
            _write(builder, _STOP, _WORD(1))
        _call(builder, "release_gil", ir.VoidType(), gil)
        with builder.if_then(_is_set(builder, _read(builder, _ASKED))):
            noted = _read(builder, _WAITING_SINCE)
            since = builder.select(_is_set(builder, noted), noted, now)
            _write(builder, _WAITING_SINCE, since)
            with builder.if_then(builder.icmp_signed(">=", builder.sub(now, since), _WORD(PATIENCE))):
                _write(builder, _STOP, _WORD(1))
    builder.ret(_is_set(builder, _read(builder, _STOP)))


def _call(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"simbridge_{name}"), arguments)


def _address(builder: Any, name: str) -> Any:
    symbol = f"simbridge_{name}"
    return builder.module.globals.get(symbol) or ir.GlobalVariable(builder.module, _WORD, symbol)


def _word(builder: Any, index: int) -> Any:
    return builder.gep(_address(builder, "state"), [_WORD(index)])


def _read(builder: Any, index: int) -> Any:
    return builder.load_atomic(_word(builder, index), "monotonic", 8)


def _write(builder: Any, index: int, value: Any) -> None:
    builder.store_atomic(value, _word(builder, index), "monotonic", 8)


def _is_set(builder: Any, number: Any) -> Any:
    return builder.icmp_signed("!=", number, number.type(0))
