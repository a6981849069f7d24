"""A plain thread pool for kernels that release the GIL.

Not numba's `prange`, which swallows errors, resets torch's thread count and dies after a fork.
"""

import itertools
import os
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from simbridge.core.errors import UsageError
from simbridge.jit.teamwork import linger, new_board

MAX_THREADS = 1024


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
    workers = [_Worker.take() for _ in calls[1:]]
    for worker, arguments in zip(workers, calls[1:], strict=True):
        worker.start(function, arguments)
    try:
        function(*calls[0])
    finally:
        errors = [worker.finish() for worker in workers]
    for error in errors:
        if error is not None:
            raise error


class _Worker:
    """A thread that stays awake for a while after each job. Waking one costs as much as a small job does."""

    idle: ClassVar[list["_Worker"]] = []

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[..., Any], tuple[Any, ...]]] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        self._started, self._finished = new_board(1)
        self._count = 0
        linger.call(self._finished, 0)  # compiles it here, and not on the new thread
        threading.Thread(target=self._work, name="simbridge-worker", daemon=True).start()

    @classmethod
    def take(cls) -> "_Worker":
        try:
            return cls.idle.pop()
        except IndexError:
            return cls()

    def start(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._jobs.put((function, arguments))
        self._started[0] = self._count = self._count + 1

    def finish(self) -> BaseException | None:
        if self._results.empty():
            linger.call(self._finished, self._count)
        error = self._results.get()
        self.idle.append(self)
        return error

    def _work(self) -> None:
        for count in itertools.count(1):
            self._results.put(_error_of(*self._jobs.get()))
            self._finished[0] = count
            linger.call(self._started, count + 1)


def _error_of(function: Callable[..., Any], arguments: tuple[Any, ...]) -> BaseException | None:
    try:
        function(*arguments)
    except BaseException as error:
        return error
    return None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Worker.idle.clear)
