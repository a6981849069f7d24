"""The schedules, and the order of the systems in one."""

import enum
import graphlib
import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from simbridge.core.errors import GameError, unknown

System = Callable[..., Any]
Label = str | System
"""What `before` and `after` can name: a set of systems, or one system."""


class Schedule(enum.Enum):
    """A time at which systems run. Games use the members by their short names, such as `Update`."""

    RESET = "Reset"
    UPDATE = "Update"
    RENDER = "Render"
    TITLE = "Title"
    GAME_OVER = "GameOver"


Reset = Schedule.RESET
"""The schedule that runs at the start of each episode, once the world has its starting values."""
Update = Schedule.UPDATE
"""The schedule that runs at each tick, once the brains' actions are in their fields. It holds a game's rules."""
Render = Schedule.RENDER
"""The schedule that draws each frame. Its systems are ordinary Python, and never run in training."""
Title = Schedule.TITLE
"""The schedule that draws over the first frame, until the player starts."""
GameOver = Schedule.GAME_OVER
"""The schedule that draws over the world as it ended, until the player goes on."""


@dataclass(frozen=True)
class AddedSystems:
    """The systems of one call to `add_systems`, with that call's options."""

    systems: tuple[System, ...]
    in_set: str | None
    before: tuple[Label, ...]
    after: tuple[Label, ...]
    run_if: tuple[System, ...]


def in_order(additions: list[AddedSystems]) -> list[tuple[System, AddedSystems]]:
    """Returns systems in running order: as they were added, but moved as far as `before` and `after` require."""
    entries = [(system, added) for added in additions for system in added.systems]
    graph: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter(dict.fromkeys(range(len(entries)), ()))
    unplaced = [index for index, (_, added) in enumerate(entries) if not added.before and not added.after]
    for earlier, later in itertools.pairwise(unplaced):
        graph.add(later, earlier)
    for index, (_, added) in enumerate(entries):
        if index and entries[index - 1][1] is added:
            graph.add(index, index - 1)
        for label in added.after:
            graph.add(index, *_labelled(label, entries, added))
        for label in added.before:
            for later in _labelled(label, entries, added):
                graph.add(later, index)
    try:
        graph.prepare()
    except graphlib.CycleError as error:
        circle = " → ".join(entries[index][0].__name__ for index in error.args[1])
        raise GameError(f"`before` and `after` ask for an order that is a circle: {circle}.") from None
    order: list[int] = []
    ready: list[int] = []
    while graph.is_active():
        for index in graph.get_ready():
            heapq.heappush(ready, index)
        order.append(heapq.heappop(ready))
        graph.done(order[-1])
    return [entries[index] for index in order]


def _labelled(label: Label, entries: list[tuple[System, AddedSystems]], asking: AddedSystems) -> list[int]:
    """Returns the positions of the systems that a label names, besides those that are asking."""
    found = [i for i, (system, added) in enumerate(entries) if label in (system, added.in_set) and added is not asking]
    if found:
        return found
    if isinstance(label, str):
        raise GameError(unknown("set", label, {added.in_set for _, added in entries if added.in_set}))
    raise GameError(f"`before` or `after` names {label.__name__}, which is not in this schedule.")
