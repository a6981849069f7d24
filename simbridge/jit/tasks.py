"""Runs a list of small tasks over and over, without returning to Python between those that are machine code."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from simbridge.core.arrays import Indices
from simbridge.jit.addresses import MOST_WORDS, call_at, checked, code_of, on_stack, store_at
from simbridge.jit.compile import Kernel

Task = Callable[[], object]
"""A task is one piece of a tick: any function without arguments, or a `NativeTask`."""

RETRY = object()
"""A status handler returns this to have its task run again, as after it has replaced a buffer by a larger one."""


class TaskKernel:
    """Decorates a kernel that returns a status: 0 if all is well, and above that if Python has something to do."""

    def __init__(self, function: Callable[..., int]) -> None:
        def run(_: int, arguments: Any) -> int:
            return function(*arguments)

        def run_or_keep(place: int, arguments: Any) -> int:
            code = code_of(run, arguments)
            if not place:
                return checked(call_at(code, on_stack(arguments), 0))
            store_at(place, arguments)
            return code  # type: ignore[no-any-return]

        self.function, self.kernel = function, Kernel(run_or_keep, function.__name__)

    def call(self, *arguments: Any) -> int:
        """Runs the kernel once as machine code, and returns its status."""
        return self.kernel.call(0, arguments)

    def task(
        self, arguments: Callable[[], tuple[Any, ...]], on_status: Callable[[int], object] = lambda status: None,
        native: bool = True,
    ) -> Task:  # fmt: skip
        """Returns a task that runs the kernel on `arguments()`, and gives any status but 0 to `on_status`.

        With `native=False` Python runs the kernel's function, which it must when an argument is a torch network.
        """
        task = NativeTask(self, arguments, on_status)
        return task if native else lambda: task.run_with(self.function)


class NativeTask:
    """A kernel with its arguments, which a `TaskList` can run from machine code."""

    def __init__(
        self, kernel: TaskKernel, arguments: Callable[[], tuple[Any, ...]], on_status: Callable[[int], object]
    ) -> None:
        self._kernel, self._arguments, self.on_status = kernel, arguments, on_status

    def __call__(self) -> None:
        self.run_with(self._kernel.call)

    def run_with(self, run: Callable[..., int]) -> None:
        """Runs the task once from Python, through the compiled kernel or the uncompiled function."""
        while (status := run(*self._arguments())) and self.on_status(status) is RETRY:
            pass

    def store_arguments(self, place: Indices) -> tuple[int, Any]:
        """Writes the arguments to `place`. Returns the code's address, and the arguments, to be kept alive."""
        arguments = self._arguments()
        return self._kernel.kernel.call(place.ctypes.data, arguments), arguments


class TaskList:
    """Calls its tasks in order, and stays in machine code from one `NativeTask` to the next.

    It reads the native tasks' arguments when it is made, after a `RETRY`, and when `rebind` is called.
    """

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks
        self.latest = 0
        """The position of the last task in which Python had a part, which tells whose an error is."""
        self._is_native = [isinstance(task, NativeTask) for task in tasks]
        self._addresses = np.zeros((len(tasks), 2), np.int64)
        self._stored = np.empty((len(tasks), MOST_WORDS), np.int64)
        self._kept_alive: dict[int, Any] = {}
        self._status = np.zeros(1, np.int64)
        self.rebind()

    def rebind(self) -> None:
        """Reads every native task's arguments again. Call it when an array that one of them uses has been replaced."""
        for number, task in enumerate(self.tasks):
            if isinstance(task, NativeTask):
                code, self._kept_alive[number] = task.store_arguments(self._stored[number])
                self._addresses[number] = code, self._stored[number].ctypes.data

    def run(self, most_times: int) -> int:
        """Goes through the list up to so many times, and returns how many. It stops after a pass that needed Python."""
        tasks: Sequence[Any] = self.tasks
        count, is_native, addresses, status = len(tasks), self._is_native, self._addresses, self._status
        place, end = 0, most_times * count
        while place < end:
            if is_native[place % count] and (place := _run_tasks.call(addresses, place, end, status)) == end:
                break
            self.latest = latest = place % count
            end, task = place - latest + count, tasks[latest]
            if not is_native[latest]:
                task()
            elif task.on_status(status.item()) is RETRY:
                self.rebind()
                continue
            place += 1
        return end // count


@Kernel
def _run_tasks(addresses: Indices, place: int, end: int, status: Indices) -> int:
    """Runs native tasks from `place` on, and returns the place of the first task that needs Python."""
    task = place % len(addresses)
    while place < end and addresses[task, 0]:
        status[0] = checked(call_at(addresses[task, 0], addresses[task, 1], 0))
        if status[0]:
            break
        place, task = place + 1, task + 1 if task + 1 < len(addresses) else 0
    return place
