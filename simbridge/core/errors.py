"""The errors whose message alone tells a user what to change."""

import difflib
import importlib.util
from collections.abc import Collection, Iterable


class SimbridgeError(Exception):
    """The command line prints these without a traceback."""


class UsageError(SimbridgeError, ValueError):
    """A bad argument, setting or call."""


class PhaseError(UsageError):
    """A call that belongs to another phase of training."""


class GameError(SimbridgeError):
    """A game that is declared wrongly or does not compile."""


class TickError(SimbridgeError):
    """A system raised an exception in one world. All the others finished their tick."""

    def __init__(self, message: str, system: str, world: int) -> None:
        super().__init__(message)
        self.system = system
        self.world = world


class RunError(SimbridgeError):
    """A run folder or checkpoint that cannot be read or written."""


class RankError(SimbridgeError):
    """The processes of a distributed run lost touch."""


class NonFiniteError(SimbridgeError):
    """A NaN or an infinity reached a learner."""

    def __init__(self, message: str, slot: int | None = None) -> None:
        super().__init__(message)
        self.slot = slot

    @classmethod
    def in_observation(cls, name: str, slot: int, number: float) -> "NonFiniteError":
        return cls(f"The observation {name} of slot={slot} is {number}.", slot)


class NoDisplayError(SimbridgeError):
    """A window was asked for where none can be opened."""


def require_extra(module: str, extra: str = "") -> None:
    if importlib.util.find_spec(module) is None:
        raise UsageError(
            f"This needs the package {module}. Install it with: pip install 'simbridge[{extra or module}]'"
        )


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not one of the known ones."""
    known = list(known)
    nearest = difflib.get_close_matches(name, known, n=1)
    advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known) or 'nothing'}."
    return f"Unknown {what} {name!r}. {advice}"


def named_brain(name: str | None, brains: Collection[str]) -> str:
    """The name can be left out where there is only one."""
    if name is None and len(brains) == 1:
        return next(iter(brains))
    if name is None or name not in brains:
        raise UsageError(unknown("brain", str(name), brains))
    return name
