"""Lets threads share many short phases of work inside one kernel, without going to sleep between them.

Each phase has the same fixed parts, so results never depend on timing. A thread does its own part and then any that
nobody has started, so one that is late or descheduled holds nobody up:

    for turn in range(parts):
        part = claim(board, phase, (thread + turn) % parts)
        if part >= 0:
            ...
            finish(board)
    wait(board, phase)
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
from simbridge.jit.compile import Kernel

_SPINS_FOR_THE_GIL, _SPINS_BEFORE_YIELDING, _SPINS_BEFORE_SLEEPING = 10_000, 20_000, 3_000_000

if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
llvmlite.binding.add_symbol("simbridge_yield", ctypes.cast(_yield, ctypes.c_void_p).value)


def new_board(parts: int) -> Indices:
    """A cache line for each part, holding the phases claimed, and a last one that counts the parts finished."""
    return aligned_zeros((parts + 1, CACHE_LINE // 8), np.int64)


@Kernel
def claim(board: Indices, phase: int, part: int) -> int:
    """`part` if it is now this thread's to do, otherwise -1."""
    return part if _read(board[part]) == phase and _advance_from(board[part], phase) else -1


@Kernel
def finish(board: Indices) -> None:
    _increment(board[-1])


@Kernel
def wait(board: Indices, phase: int) -> None:
    spins = 0
    while _read(board[-1]) < (phase + 1) * (len(board) - 1):
        spins += 1
        if spins > _SPINS_BEFORE_YIELDING:
            _let_others_run()


@Kernel
def linger(counter: Indices, target: int) -> None:
    """Spins without the GIL until the counter reaches the target, but for no more than a few milliseconds."""
    for spins in range(1, _SPINS_BEFORE_SLEEPING):
        if _read(counter) >= target:
            break
        if spins % _SPINS_BEFORE_YIELDING == 0:
            _let_others_run()
    for _ in range(_SPINS_FOR_THE_GIL):  # whoever moved the counter still holds it, and asking now would mean sleeping
        _read(counter)


def _first(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return context.make_array(signature.args[0])(context, builder, arguments[0]).data


@intrinsic
def _read(_: Any, line: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_first(context, builder, signature, arguments), "acquire", 8)

    return types.int64(line), emit


@intrinsic
def _increment(_: Any, line: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", _first(context, builder, signature, arguments), ir.IntType(64)(1), "acq_rel")

    return types.int64(line), emit


@intrinsic
def _advance_from(_: Any, line: Any, expected: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        following = builder.add(arguments[1], arguments[1].type(1))
        pointer = _first(context, builder, signature, arguments)
        return builder.extract_value(builder.cmpxchg(pointer, arguments[1], following, "acq_rel", "acquire"), 1)

    return types.boolean(line, types.int64), emit


@intrinsic
def _let_others_run(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        signature = ir.FunctionType(cgutils.int32_t, [])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, "simbridge_yield"), [])

    return types.int32(), emit
