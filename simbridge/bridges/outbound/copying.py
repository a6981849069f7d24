"""Lets an environment over compiled worlds be copied and pickled."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from simbridge.core.state import State
from simbridge.engine.worlds import Worlds


class Copyable:
    """The base class that makes an environment over compiled worlds work with `copy` and `pickle`.

    Machine code holds the addresses of the worlds' arrays, so a copy is built anew and then given their state.
    """

    worlds: Worlds
    rebuild: Callable[[], Any]
    """Makes another environment from the same arguments."""
    _REBUILT: ClassVar[tuple[str, ...]]
    """The attributes that reach into the worlds. All others are copied."""
    _simulation: Any
    """The object whose `snapshot` and `restore` cover all that those attributes reach."""

    def __reduce__(self) -> tuple[Any, ...]:
        attributes = {name: value for name, value in vars(self).items() if name not in (*self._REBUILT, "_simulation")}
        # A snapshot leaves the settings out, and changing them is the way to learn what they are.
        settings = self.worlds.configure(self.worlds.app.settings)
        self.worlds.configure(settings)
        return self.rebuild, (), (attributes, settings, self._simulation.snapshot())

    def __setstate__(self, state: tuple[dict[str, Any], Mapping[str, Any], State]) -> None:
        attributes, settings, snapshot = state
        vars(self).update(attributes)
        self.worlds.configure(settings)
        self._simulation.restore(snapshot)
