"""Runs many small kernels in a row, and round after round, without going back to Python between them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from simbridge.core.arrays import Indices
from simbridge.jit.addresses import MOST_WORDS, call_at, checked, code_of, on_stack, store_at
from simbridge.jit.compile import Kernel

Step = Callable[[], object]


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

        self.function, self._kernel = function, Kernel(run_or_keep, function.__name__)

    def call(self, *arguments: Any) -> int:
        return self._kernel.call(0, arguments)

    def bind(self, arguments: tuple[Any, ...], otherwise: Callable[[int], object]) -> "Task":
        """`otherwise` gets any status but 0. The task goes on using these very arrays."""
        return Task(self._kernel, arguments, otherwise)


class Task:
    """A kernel with its arguments."""

    def __init__(self, kernel: Kernel[Any, int], arguments: Any, otherwise: Callable[[int], object]) -> None:
        self._kernel, self._kept, self.otherwise = kernel, np.empty(MOST_WORDS, np.int64), otherwise
        self.rebind(arguments)

    def rebind(self, arguments: Any) -> None:
        """Replaces the arguments with others of the same types. Routines that hold the task use them from now on."""
        place = self._kept.ctypes.data
        self.addresses, self._arguments = (self._kernel.call(place, arguments), place), arguments

    def __call__(self) -> None:
        Routine([self]).run(1)


class Routine:
    """Calls its steps in order. From one `Task` to the next it stays in machine code."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self._tasks = np.array([step.addresses if isinstance(step, Task) else (0, 0) for step in steps], np.int64)
        self._status = np.zeros(1, np.int64)
        self.latest = 0
        """The last step that Python ran, for telling whose an error is."""

    def run(self, most_rounds: int) -> int:
        """Returns the number of rounds. One in which Python had a part is the last."""
        steps, count = self._steps, len(self._steps)
        place, end = 0, most_rounds * count
        while place < end:
            step = steps[place % count]
            if isinstance(step, Task):
                if (place := _run_tasks.call(self._tasks, place, end, self._status)) == end:
                    break
                step = steps[place % count]
            self.latest = place % count
            end, place = place - self.latest + count, place + 1
            if isinstance(step, Task):
                step.otherwise(self._status.item())
            else:
                step()
        return end // count


@Kernel
def _run_tasks(tasks: Indices, place: int, end: int, status: Indices) -> int:
    """Returns the place of the first step that needs Python."""
    step = place % len(tasks)
    while place < end and tasks[step, 0]:
        status[0] = checked(call_at(tasks[step, 0], tasks[step, 1], 0))
        if status[0]:
            break
        place, step = place + 1, step + 1 if step + 1 < len(tasks) else 0
    return place
