"""Defines stages, which are what a back end runs.

A stage is a function with each of its parameters tied to a place in the layout. The game's systems become stages, and
so does the engine's own bookkeeping, so that a back end needs to know nothing else of games or brains.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from simbridge.engine.ecs.columns import Column, Selection, Table, View
from simbridge.engine.ecs.schedule import System


@dataclass(frozen=True)
class One:
    """A parameter that is a single row: a resource, or one entity.

    It is the view's first row or, if `current` is set, the row that the stage is visiting.
    """

    view: View
    current: bool = False


@dataclass(frozen=True)
class EventRing:
    """A parameter for events: the counters that one reader sees, and the ring buffer of rows that holds the events."""

    counters: View
    events: View


@dataclass(frozen=True)
class IndexedSelection(Selection):
    """A query with working memory, in which `len` and `[i]` note what they find for the rest of the system's call."""

    index: View
    """That memory: the `count` of entities, which is -1 until known, and their `rows` once they are `listed`."""


@dataclass(frozen=True)
class Cells:
    """A parameter that is an `Array`: the elements of an array column in the row that the stage is visiting."""

    column: Column


@dataclass(frozen=True)
class ByWorld:
    """A parameter that is a Python object, which differs from world to world. Only drawing systems have these."""

    get: Callable[[int], Any]


Parameter = One | Selection | EventRing | Cells | ByWorld


@dataclass(frozen=True)
class Stage:
    """A function to run in every world, and the memory that each of its parameters stands for."""

    function: System
    parameters: tuple[Parameter, ...]
    each: Table | None = None
    """If there is a table here, the function runs for each of its rows, and not just once in each world."""
    when: tuple["Stage", ...] = ()
    """Conditions, which are asked in order for the same row. The function runs only if all of them return true."""
    into: tuple[Column, ...] = ()
    """The columns that receive the numbers which the function returns."""
    owner: str = ""
    """The name that errors use, if that is not the function's own."""

    @property
    def name(self) -> str:
        """The name by which errors refer to the stage."""
        return self.owner or self.function.__name__


@dataclass(frozen=True)
class PythonStage:
    """A system that takes `Batch` parameters, each of one table."""

    function: System
    tables: tuple[Table, ...]


@dataclass(frozen=True)
class StageGroup:
    """Stages that run one after another in the same worlds. A program is a list of these."""

    stages: tuple[Stage, ...]
    where: Column | None = None
    """If there is a column here, the group runs only in the worlds where some row of it is set."""
    then: PythonStage | None = None
    """A Python system, which the engine runs once the back end has run the stages."""


def in_groups(stages: list[Stage | PythonStage], where: Column | None = None) -> list[StageGroup]:
    """Splits a list of stages into groups that share a `where`. Each Python system ends a group."""
    groups: list[StageGroup] = []
    compiled: list[Stage] = []
    for stage in stages:
        if isinstance(stage, Stage):
            compiled.append(stage)
        else:
            groups.append(StageGroup(tuple(compiled), where, stage))
            compiled = []
    return [*groups, StageGroup(tuple(compiled), where)]


def all_stages(groups: Sequence[StageGroup]) -> list[Stage]:
    """Lists every stage of the groups in the order in which they run, each after the conditions that guard it."""

    def with_conditions(stage: Stage) -> list[Stage]:
        return [inner for condition in stage.when for inner in with_conditions(condition)] + [stage]

    return [inner for group in groups for stage in group.stages for inner in with_conditions(stage)]


def for_each(table: Table, function: System, *others: Parameter, **columns: Column) -> Stage:
    """Returns a stage that calls `function` for each row of a table, as an object with `columns` for attributes."""
    return Stage(function, (One(table.view(**columns), current=True), *others), table)
