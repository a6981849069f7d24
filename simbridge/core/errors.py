"""Defines the errors whose message alone tells a user what to change."""

import difflib
import importlib.util
from collections.abc import Collection, Iterable


class SimbridgeError(Exception):
    """The base class of every error that is meant for a user. The command line prints it without a traceback."""


class UsageError(SimbridgeError, ValueError):
    """Raised for a bad argument, setting or call."""


class PhaseError(UsageError):
    """Raised when a `RolloutTraining` gets a call that belongs to another of its phases."""


class GameError(SimbridgeError):
    """Raised for a game that is declared wrongly, does not compile, or breaks its library's interface."""


class TickError(SimbridgeError):
    """Raised when a system fails in one world, after all the other worlds have finished their tick."""

    def __init__(self, message: str, system: str, world: int) -> None:
        super().__init__(message)
        self.system = system
        """The name of the system that failed."""
        self.world = world
        """The number of the world in which it failed."""


class RunError(SimbridgeError):
    """Raised when a run folder, a checkpoint or another file cannot be read or written."""


class RankError(SimbridgeError):
    """Raised when the processes of a distributed run lose touch with each other."""


class NonFiniteError(SimbridgeError):
    """Raised when a NaN or an infinity reaches a learner."""

    def __init__(self, message: str, slot: int | None = None) -> None:
        super().__init__(message)
        self.slot = slot
        """The slot that the number came from, if that is known."""

    @classmethod
    def in_observation(cls, name: str, slot: int, number: float) -> "NonFiniteError":
        """Makes the error for one named number of a slot's observation."""
        return cls(f"The observation {name} of slot={slot} is {number}.", slot)


class NoDisplayError(SimbridgeError):
    """Raised when a window is asked for and none can be opened."""


def require_extra(module: str, extra: str = "") -> None:
    """Raises a `UsageError` that says which extra to install, unless the module can be imported."""
    if importlib.util.find_spec(module) is None:
        raise UsageError(
            f"This needs the package {module}. Install it with: pip install 'simbridge[{extra or module}]'"
        )


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Returns the error message for a name that is not among the known ones, with the nearest as a suggestion."""
    known = list(known)
    nearest = difflib.get_close_matches(name, known, n=1)
    advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known) or 'nothing'}."
    return f"Unknown {what} {name!r}. {advice}"


def named_brain(name: str | None, brains: Collection[str]) -> str:
    """Returns the name after checking that it is one of `brains`. None stands for the only brain."""
    if name is None and len(brains) == 1:
        return next(iter(brains))
    if name is None or name not in brains:
        raise UsageError(unknown("brain", str(name), brains))
    return name
