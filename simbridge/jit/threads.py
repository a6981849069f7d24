"""A pool of worker threads that compiled code hands work to, in well under a microsecond. They never hold the GIL.

numba's `prange` is not used, since it swallows errors, resets torch's thread count and dies after a fork.
"""

import functools
import math
import os
import threading
from collections.abc import Callable
from typing import Any

from simbridge.core.arrays import Indices
from simbridge.core.errors import UsageError
from simbridge.jit import atomics
from simbridge.jit.addresses import FAULT, call_at, checked, code_of, on_stack
from simbridge.jit.compile import Kernel, not_inlined
from simbridge.jit.quota import cpu_quota
from simbridge.jit.reach import CompiledStandIn

MAX_THREADS = 1024

# A worker's mailbox is one cache line, with these numbers in it and one of these states.
_STATE, _CODE, _ARGUMENTS, _PART, _RESULT, _LOCK = range(6)
_AWAKE, _ASLEEP, _RESERVED, _POSTED, _BUSY, _DONE = range(6)
_SPINS_BEFORE_SLEEPING = 3_000_000  # a few milliseconds: waking a thread costs as much as a small job does

_mailboxes = atomics.new_lines(MAX_THREADS)
_starting_workers = threading.Lock()


def thread_count(requested: int | None) -> int:
    """Returns the number of threads to use: by default one for each core that this process may keep busy."""
    if requested is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return math.ceil(min(cores, cpu_quota(), MAX_THREADS))
    if not 1 <= requested <= MAX_THREADS:
        raise UsageError(f"threads must be from 1 to {MAX_THREADS}, not {requested}.")
    return requested


def share_of(count: int, part: int, parts: int, multiple: int = 1) -> tuple[int, int]:
    """Splits `range(count)` into even parts that each start at a `multiple`, and returns one's start and stop."""
    blocks = -(-count // multiple)
    return min(count, blocks * part // parts * multiple), min(count, blocks * (part + 1) // parts * multiple)


@functools.cache
def workers_for(parts: int) -> Indices:
    """Returns the mailboxes of the `parts - 1` workers that help a caller, and starts any that are not running."""
    with _starting_workers:
        for mailbox in _mailboxes[: parts - 1]:
            if not mailbox[_LOCK]:
                # Compiling comes first, so that Ctrl-C during it leaves no mailbox that seems to have a thread.
                serve = _serve.compiled_for(mailbox)
                mailbox[_LOCK] = atomics.new_held_lock()
                threading.Thread(target=serve, args=(mailbox,), name="simbridge-worker", daemon=True).start()
    return _mailboxes[: parts - 1]


class Shared(CompiledStandIn):
    """Decorates `work(part, parts, *arguments)`, so that compiled code can call it as `work(workers, arguments)`.

    The caller then runs the first part, and each worker runs another. The result is the bitwise OR of the parts'
    results. Called from Python, the work has one part. Parts that wait for each other need
    `on_error(parts, arguments)`, which a thread calls if its part raises, to release the others.
    """

    def __init__(self, work: Callable[..., int], on_error: Any = None) -> None:
        def do_part(part: int, given: Any) -> int:
            return work(part, given[0], *given[1])

        def do_part_or_release(part: int, given: Any) -> int:
            result: int = call_at(code_of(do_part, given), on_stack(given), part)
            if result == FAULT:
                on_error(given[0], given[1])
            return result

        entry = do_part if on_error is None else do_part_or_release

        def share(workers: Indices, arguments: Any) -> int:
            given = len(workers) + 1, arguments
            return checked(_run_parts(workers, code_of(entry, given), on_stack(given)))

        self._work, self.function = work, share

    def __call__(self, workers: Indices, arguments: tuple[Any, ...]) -> int:
        return self._work(0, 1, *arguments)


@not_inlined
def _run_parts(workers: Indices, code: int, arguments: int) -> int:
    """Posts a part to each worker, runs the first part, and returns the OR of all the results.

    The caller also runs the part of any worker that is late or has other work, so results never depend on timing.
    """
    for worker in range(len(workers)):
        mailbox = workers[worker]
        is_awake = atomics.swap(mailbox, _AWAKE, _RESERVED)
        if is_awake or atomics.swap(mailbox, _ASLEEP, _RESERVED):
            mailbox[_CODE], mailbox[_ARGUMENTS], mailbox[_PART] = code, arguments, worker + 1
            atomics.swap(mailbox, _RESERVED, _POSTED)
            if not is_awake:
                atomics.release(mailbox[_LOCK])
    result: int = call_at(code, arguments, 0)
    for worker in range(len(workers)):
        mailbox = workers[worker]
        is_ours = mailbox[_ARGUMENTS] == arguments
        if is_ours and not atomics.swap(mailbox, _POSTED, _RESERVED):
            atomics.wait_for(mailbox, _DONE)
            result |= mailbox[_RESULT]
        else:
            result |= call_at(code, arguments, worker + 1)
        if is_ours:
            mailbox[_ARGUMENTS] = 0
            atomics.swap(mailbox, mailbox[_STATE], _AWAKE)
    return result


@Kernel
def _serve(mailbox: Indices) -> None:
    """Runs the jobs that are posted to a worker's mailbox. It spins for a while between jobs, and then sleeps."""
    spins = 0
    while mailbox[_LOCK]:
        spins += 1
        if atomics.read(mailbox) == _POSTED and atomics.swap(mailbox, _POSTED, _BUSY):
            mailbox[_RESULT], spins = call_at(mailbox[_CODE], mailbox[_ARGUMENTS], mailbox[_PART]), 0
            atomics.swap(mailbox, _BUSY, _DONE)
        elif spins > _SPINS_BEFORE_SLEEPING and atomics.swap(mailbox, _AWAKE, _ASLEEP):
            atomics.acquire(mailbox[_LOCK])
            spins = 0
        elif spins % atomics.SPINS_BEFORE_YIELDING == 0:
            atomics.let_others_run()


def _forget_workers() -> None:
    """Empties the pool in a forked process, which has none of its parent's threads."""
    global _starting_workers
    _starting_workers = threading.Lock()
    _mailboxes.fill(0)
    workers_for.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
