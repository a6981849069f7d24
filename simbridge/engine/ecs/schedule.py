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
"""A set's name, or a system."""


class Schedule(enum.Enum):
    RESET = "Reset"
    UPDATE = "Update"
    RENDER = "Render"
    TITLE = "Title"
    GAME_OVER = "GameOver"


Reset, Update, Render, Title, GameOver = Schedule


@dataclass(frozen=True)
class Group:
    """The systems of one call to `add_systems`."""

    systems: tuple[System, ...]
    in_set: str | None
    before: tuple[Label, ...]
    after: tuple[Label, ...]
    run_if: tuple[System, ...]


def in_order(groups: list[Group]) -> list[tuple[System, Group]]:
    """Systems run as listed, except that a group with `before` or `after` moves as far as it must."""
    entries = [(system, group) for group in groups for system in group.systems]
    graph: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter(dict.fromkeys(range(len(entries)), ()))
    unplaced = [index for index, (_, group) in enumerate(entries) if not group.before and not group.after]
    for earlier, later in itertools.pairwise(unplaced):
        graph.add(later, earlier)
    for index, (_, group) in enumerate(entries):
        if index and entries[index - 1][1] is group:
            graph.add(index, index - 1)
        for label in group.after:
            graph.add(index, *_labelled(label, entries, group))
        for label in group.before:
            for later in _labelled(label, entries, group):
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


def _labelled(label: Label, entries: list[tuple[System, Group]], asking: Group) -> list[int]:
    found = [i for i, (system, group) in enumerate(entries) if label in (system, group.in_set) and group is not asking]
    if found:
        return found
    if isinstance(label, str):
        raise GameError(unknown("set", label, {group.in_set for _, group in entries if group.in_set}))
    raise GameError(f"`before` or `after` names {label.__name__}, which is not in this schedule.")
