"""The errors whose message alone tells a user what to change."""

import difflib
from collections.abc import Iterable


class SimbridgeError(Exception):
    """The command line prints these without a traceback."""


class UsageError(SimbridgeError, ValueError):
    """A bad argument, setting or call."""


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


class NonFiniteError(SimbridgeError):
    """A NaN or an infinity reached a learner."""

    def __init__(self, message: str, slot: int | None = None) -> None:
        super().__init__(message)
        self.slot = slot


class NoDisplayError(SimbridgeError):
    """A window was asked for where none can be opened."""


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not one of the known ones."""
    known = list(known)
    nearest = difflib.get_close_matches(name, known, n=1)
    advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known) or 'nothing'}."
    return f"Unknown {what} {name!r}. {advice}"
