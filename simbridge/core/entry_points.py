"""Finds what installed packages offer to simbridge: games, algorithms and back ends."""

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


def installed(group: str) -> "dict[str, EntryPoint]":
    """Returns the entry points of a group, such as "simbridge.games", by name and in alphabetical order."""
    return {entry.name: entry for entry in sorted(_all_entry_points().select(group=group))}


@functools.cache
def _all_entry_points() -> Any:
    from importlib.metadata import entry_points  # slow to import, and `import simbridge` loads this module

    return entry_points()
