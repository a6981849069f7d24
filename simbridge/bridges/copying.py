"""Lets an environment over compiled worlds be copied and pickled."""

from collections.abc import Callable
from typing import Any, ClassVar

from simbridge.core.state import State


class Copyable:
    """Machine code holds the addresses of the worlds' arrays, so a copy is built anew and then given their state."""

    rebuild: Callable[[], Any]
    """Makes another environment from the same arguments."""
    _REBUILT: ClassVar[tuple[str, ...]]
    """The attributes that reach into the worlds. All others are copied."""
    _simulation: Any
    """What has the `snapshot` and `restore` of all that those attributes reach."""

    def __reduce__(self) -> tuple[Any, ...]:
        attributes = {name: value for name, value in vars(self).items() if name not in (*self._REBUILT, "_simulation")}
        return self.rebuild, (), (attributes, self._simulation.snapshot())

    def __setstate__(self, state: tuple[dict[str, Any], State]) -> None:
        vars(self).update(state[0])
        self._simulation.restore(state[1])
