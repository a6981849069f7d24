"""Lets threads share many short phases of work inside one kernel, without going to sleep between them.

Each phase has the same fixed parts, so results never depend on timing. A thread does its own part and then any that
nobody has started, so one that is late or descheduled holds nobody up:

    for turn in range(parts):
        part = claim(board, phase, (thread + turn) % parts)
        if part >= 0:
            ...
            finish(board)
    if not wait(board, phase):
        return
"""

from collections.abc import Callable
from typing import Any

from simbridge.core.arrays import Indices
from simbridge.jit import atomics
from simbridge.jit.compile import Kernel
from simbridge.jit.threads import Shared

_ABANDONED = 2**62  # as the count of finished parts, it ends every wait


def shared_in_phases(work: Callable[..., int]) -> Shared:
    """Decorates `work(thread, parts, board, *arguments)` as `Shared` does, so that an error ends all threads' waits."""
    return Shared(work, on_error=_abandon)


def new_board(parts: int) -> Indices:
    """A cache line for each part, holding the phases claimed, and a last one that counts the parts finished."""
    return atomics.new_lines(parts + 1)


@Kernel
def claim(board: Indices, phase: int, part: int) -> int:
    """`part` if it is now this thread's to do, otherwise -1."""
    return part if atomics.read(board[part]) == phase and atomics.swap(board[part], phase, phase + 1) else -1


@Kernel
def finish(board: Indices) -> None:
    atomics.increment(board[-1])


@Kernel
def wait(board: Indices, phase: int) -> bool:
    """Waits until all parts of the phase are finished. Returns false if a thread has raised an error instead."""
    atomics.wait_for(board[-1], (phase + 1) * (len(board) - 1))
    return bool(atomics.read(board[-1]) < _ABANDONED)


def _abandon(parts: int, arguments: Any) -> None:
    finished = arguments[0][parts]
    while not atomics.swap(finished, atomics.read(finished), _ABANDONED):
        pass
