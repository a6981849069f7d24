"""Lets threads share a long job inside one kernel, as a row of short supersteps with a barrier after each.

Every superstep has the same fixed parts, so results never depend on timing. A thread does its own part and then any
that nobody has started, so a thread that is late or descheduled holds nobody up. In each superstep, a thread does this:

    for turn in range(parts):
        part = claim(progress, superstep, (thread + turn) % parts)
        if part >= 0:
            ...
            finish(progress)
    if not wait(progress, superstep):
        return
"""

from collections.abc import Callable
from typing import Any

from simbridge.core.arrays import Indices
from simbridge.jit import atomics
from simbridge.jit.compile import Kernel
from simbridge.jit.threads import Shared

_ABORTED = 2**62  # as the count of finished parts, it ends every wait


def shared(work: Callable[..., int]) -> Shared:
    """Decorates `work(thread, parts, progress, *arguments)` as `Shared` does. An error ends every thread's wait."""
    return Shared(work, on_error=_abort)


def new_progress(parts: int) -> Indices:
    """Returns zeroed counters: for each part the supersteps claimed, and at the end the total of parts finished."""
    return atomics.new_lines(parts + 1)


@Kernel
def claim(progress: Indices, superstep: int, part: int) -> int:
    """Claims a part of a superstep for this thread. Returns `part`, or -1 if another thread has taken it."""
    return (
        part
        if atomics.read(progress[part]) == superstep and atomics.swap(progress[part], superstep, superstep + 1)
        else -1
    )


@Kernel
def finish(progress: Indices) -> None:
    """Counts one claimed part as finished."""
    atomics.increment(progress[-1])


@Kernel
def wait(progress: Indices, superstep: int) -> bool:
    """Waits until all parts of the superstep are finished. Returns false if a thread has raised an error instead."""
    atomics.wait_for(progress[-1], (superstep + 1) * (len(progress) - 1))
    return bool(atomics.read(progress[-1]) < _ABORTED)


def _abort(parts: int, arguments: Any) -> None:
    finished = arguments[0][parts]
    while not atomics.swap(finished, atomics.read(finished), _ABORTED):
        pass
