"""Atomic operations and locks, with which threads in compiled code signal to each other.

A `line` is an array that fills one cache line, so that no two counters contend. Operations use its first number.
"""

import ctypes
import sys
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from simbridge.core.arrays import CACHE_LINE, Indices, aligned_zeros

SPINS_BEFORE_YIELDING = 20_000

if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
# Python's own locks are portable, and need no GIL.
_python = ctypes.pythonapi
_FUNCTIONS = {"yield": _yield, "acquire": _python.PyThread_acquire_lock, "release": _python.PyThread_release_lock}
for _name, _function in _FUNCTIONS.items():
    llvmlite.binding.add_symbol(f"simbridge_{_name}", ctypes.cast(_function, ctypes.c_void_p).value)


def new_lines(count: int) -> Indices:
    """Returns `count` cache lines of zeros, one in each row."""
    return aligned_zeros((count, CACHE_LINE // 8), np.int64)


def new_held_lock() -> int:
    """Returns the address of a new lock that is already held, so that the next `acquire` of it sleeps."""
    lock: int = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", _python))()
    _python.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
    return lock


def wait_for(line: Indices, least: int) -> None:
    """Spins until a line's number is at least `least`."""
    spins = 0
    while read(line) < least:
        spins += 1
        if spins > SPINS_BEFORE_YIELDING:
            let_others_run()


@intrinsic
def read(_: Any, line: Any) -> Any:
    """Returns a line's number. Whatever the thread that wrote it had written before is then visible too."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_first(context, builder, signature, arguments), "acquire", 8)

    return types.int64(line), emit


@intrinsic
def increment(_: Any, line: Any) -> Any:
    """Adds one to a line's number, and returns what it was."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", _first(context, builder, signature, arguments), ir.IntType(64)(1), "acq_rel")

    return types.int64(line), emit


@intrinsic
def swap(_: Any, line: Any, expected: Any, new: Any) -> Any:
    """Compares and swaps: sets a line's number to `new` if it is `expected`, and returns whether it was."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _first(context, builder, signature, arguments)
        return builder.extract_value(builder.cmpxchg(pointer, *arguments[1:], "acq_rel", "acquire"), 1)

    return types.boolean(line, types.int64, types.int64), emit


@intrinsic
def let_others_run(_: Any) -> Any:
    """Yields this core to any thread that is waiting for one."""
    return types.void(), lambda context, builder, *_: _call(context, builder, "yield")


@intrinsic
def acquire(_: Any, lock: Any) -> Any:
    """Sleeps until a lock is free, and takes it."""
    wait = cgutils.int32_t(1)
    return types.void(types.int64), lambda context, builder, _, given: _call(context, builder, "acquire", *given, wait)


@intrinsic
def release(_: Any, lock: Any) -> Any:
    """Frees a lock, which wakes a thread that sleeps on it."""
    return types.void(types.int64), lambda context, builder, _, given: _call(context, builder, "release", *given)


def _first(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return context.make_array(signature.args[0])(context, builder, arguments[0]).data


def _call(context: Any, builder: Any, name: str, *arguments: Any) -> Any:
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(cgutils.get_or_insert_function(builder.module, signature, f"simbridge_{name}"), arguments)
    return context.get_dummy_value()
