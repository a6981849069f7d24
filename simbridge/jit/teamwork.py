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

from simbridge.core.arrays import Indices
from simbridge.jit import atomics
from simbridge.jit.compile import Kernel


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
def wait(board: Indices, phase: int) -> None:
    atomics.wait_for(board[-1], (phase + 1) * (len(board) - 1))
