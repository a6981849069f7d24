"""A program is groups of stages. A stage is a function, with each parameter tied to a place in the layout.

The compiler and the interpreter both run programs, and know nothing else of games or brains.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from simbridge.engine.ecs.columns import Column, Selection, Table, View
from simbridge.engine.ecs.schedule import System


@dataclass(frozen=True)
class One:
    """A resource, or one entity: the view's first row or, if `current`, the row that the stage is visiting."""

    view: View
    current: bool = False


@dataclass(frozen=True)
class Ring:
    """Events: the counters that one reader sees, and the rows that hold them."""

    counters: View
    events: View


@dataclass(frozen=True)
class IndexedSelection(Selection):
    """A query with working memory, in which `len` and `[i]` note what they find for the rest of the system's call."""

    index: View
    """It has the `count` of entities, which is -1 until known, and their `rows` once they are `listed`."""


@dataclass(frozen=True)
class Cells:
    """The visited row's cell of an array column."""

    column: Column


@dataclass(frozen=True)
class ByWorld:
    """A Python object that differs from world to world, for drawing."""

    get: Callable[[int], Any]


Parameter = One | Selection | Ring | Cells | ByWorld


@dataclass(frozen=True)
class Stage:
    function: System
    parameters: tuple[Parameter, ...]
    each: Table | None = None
    """Run once for each row of this table, not once a world."""
    when: tuple["Stage", ...] = ()
    """Conditions, asked in order for the same row."""
    into: tuple[Column, ...] = ()
    """Where the numbers that the function returns go."""
    owner: str = ""
    """What errors call it, if not by the function's name."""

    @property
    def name(self) -> str:
        return self.owner or self.function.__name__


@dataclass(frozen=True)
class PythonStage:
    """A system that takes `Batch` parameters, each of one table."""

    function: System
    tables: tuple[Table, ...]


@dataclass(frozen=True)
class StageGroup:
    stages: tuple[Stage, ...]
    where: Column | None = None
    """Run only in the worlds where some row has this flag set."""
    then: PythonStage | None = None


def in_groups(stages: list[Stage | PythonStage], where: Column | None = None) -> list[StageGroup]:
    """Each Python system ends a group."""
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
    """One of the engine's own stages: `function` gets each row as an object with these columns for attributes."""
    return Stage(function, (One(table.view(**columns), current=True), *others), table)
