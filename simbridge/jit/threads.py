"""A plain thread pool for kernels that release the GIL.

Not numba's `prange`, which swallows errors, resets torch's thread count and dies after a fork.
"""

import os
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

from simbridge.core.errors import UsageError

MAX_THREADS = 1024

Job = tuple[Callable[..., Any], tuple[Any, ...], "queue.SimpleQueue[BaseException | None]"]

_jobs: "queue.SimpleQueue[Job]" = queue.SimpleQueue()
_workers: list[threading.Thread] = []


def thread_count(requested: int | None) -> int:
    """The number of threads to use: by default one for each core that this process may run on."""
    if requested is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not 1 <= requested <= MAX_THREADS:
        raise UsageError(f"threads must be from 1 to {MAX_THREADS}, not {requested}.")
    return requested


def shares(count: int, parts: int, multiple: int = 1) -> list[tuple[int, int]]:
    """Splits `range(count)` into at most `parts` even (start, stop) pairs, each starting at a multiple."""
    blocks = -(-count // multiple)
    parts = max(1, min(parts, blocks))
    edges = [min(count, blocks * part // parts * multiple) for part in range(parts + 1)]
    return [(edges[part], edges[part + 1]) for part in range(parts)]


def run_together(function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> None:
    """Calls `function` with each tuple of arguments, the first on this thread, and waits for them all."""
    while len(_workers) < len(calls) - 1:
        _workers.append(threading.Thread(target=_work, args=(_jobs,), name="simbridge-worker", daemon=True))
        _workers[-1].start()
    # Bare queues: an executor's futures would double the cost of handing over a small job.
    done: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
    for arguments in calls[1:]:
        _jobs.put((function, arguments, done))
    try:
        function(*calls[0])
    finally:
        errors = [done.get() for _ in calls[1:]]
    for error in errors:
        if error is not None:
            raise error


def _work(jobs: "queue.SimpleQueue[Job]") -> None:
    while True:
        function, arguments, done = jobs.get()
        try:
            function(*arguments)
        except BaseException as error:
            done.put(error)
        else:
            done.put(None)


def _forget_workers() -> None:
    global _jobs
    _jobs = queue.SimpleQueue()
    _workers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
