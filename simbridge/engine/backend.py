"""The seam between the engine, which says what a tick does, and the back ends, which carry it out.

The engine imports no back end. A package offers one by naming its class in the entry-point group
`simbridge.backends`, as simbridge itself does for `cpu` and `debug`.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib.metadata import EntryPoint, distribution

from simbridge.core.entry_points import installed
from simbridge.core.errors import TickError, UsageError, unknown
from simbridge.engine.ecs.memory import Memory
from simbridge.engine.program import Program

_GROUP = "simbridge.backends"


class Backend(ABC):
    """Runs a program's stage groups on the worlds' memory.

    A back end needs to know nothing of games, brains or episodes, since all of those are stages by now. Within a
    world it must keep the stages in order. Worlds share nothing, so it may take them in any order, or all at once.

    Args:
        program: The stages to run.
        memory: The arrays that the stages' columns refer to. The engine reads and writes them between runs.
        threads: The most threads that the back end may keep busy.
    """

    def __init__(self, program: Program, memory: Memory, threads: int) -> None:
        self.program, self.memory, self.threads = program, memory, threads

    @abstractmethod
    def run(self, start: int, stop: int) -> bool:
        """Runs `program.groups[start:stop]`, and returns whether any world has failed since the last `take_error`.

        A stage that raises stops nothing: the back end notes each world's first failure, and carries on. The engine
        itself runs a group's Python system, after a run that stops at that group.
        """

    @abstractmethod
    def take_error(self) -> TickError:
        """Returns the error of the first world that has failed, and forgets all failures. See `failures.tick_error`."""

    def step_task(self, step: Callable[[], None]) -> Callable[[], object]:
        """Returns a task that runs the whole program once, and raises any error.

        `step` is such a task, in Python. A back end that machine code can call returns a `NativeTask` instead, so
        that training need not come back to Python at every tick.
        """
        return step


def find_backend(backend: str | type[Backend]) -> type[Backend]:
    """Returns the class of the installed back end that has this name. Given a class, it returns that."""
    if isinstance(backend, str):
        entries = _own_backends() if backend in _own_backends() else installed(_GROUP)
        if backend not in entries:
            raise UsageError(unknown("back end", backend, entries))
        backend = entries[backend].load()
    if not (isinstance(backend, type) and issubclass(backend, Backend)):
        raise UsageError(f"A back end is a name, or a subclass of {Backend.__module__}.Backend, not {backend!r}.")
    return backend


@functools.cache
def _own_backends() -> dict[str, EntryPoint]:
    """Returns simbridge's own entry points, which spares most programs a scan of every installed package."""
    return {entry.name: entry for entry in distribution("simbridge").entry_points.select(group=_GROUP)}
