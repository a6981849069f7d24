"""Puts the stages of one tick in order. The engine itself ends and resets episodes, so no game can get that wrong."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from simbridge.engine.brains.slots import Slots
from simbridge.engine.ecs.binding import stages_of
from simbridge.engine.ecs.bookkeeping import Bookkeeping
from simbridge.engine.ecs.columns import Column
from simbridge.engine.ecs.fields import Field
from simbridge.engine.ecs.layout import Layout
from simbridge.engine.ecs.schedule import Reset, Update
from simbridge.engine.ecs.stages import Stage, StageGroup, in_groups


class Program(NamedTuple):
    """Everything that one tick of a game does, in order. This is what a back end runs."""

    groups: list[StageGroup]
    first_reset_group: int
    """The groups from this one on start new episodes in the worlds that have ended."""
    errors: Column
    """A 64-bit word for each world, in which a back end may note that world's failure. It is 0 between ticks."""


def tick_program(layout: Layout, bookkeeping: Bookkeeping, brains: Sequence[Slots], running: Column | None) -> Program:
    """Returns the program of a game's tick, and adds the storage that its stages need to the layout.

    With `running`, only the worlds that have that flag set take part.
    """

    def all_brains(stages: Callable[[Slots], list[Stage]]) -> list[Stage]:
        return [stage for brain in brains for stage in stages(brain)]

    measure, report = bookkeeping.measure()
    scripts = [replace(group, where=running or group.where) for brain in brains for group in brain.script_groups()]
    tick = [
        *bookkeeping.begin_tick(),
        *all_brains(Slots.apply_actions),
        *stages_of(layout, Update),
        *bookkeeping.advance_clock(),
        *all_brains(Slots.close_the_dying),
        *bookkeeping.apply_commands(),
        *measure,
        *all_brains(Slots.close_and_observe),
    ]
    ending = [*all_brains(Slots.keep_final_observations), *report]
    starting = [
        *stages_of(layout, Reset),
        *bookkeeping.apply_commands(),
        *all_brains(lambda brain: brain.close_and_observe(starting=True)),
    ]
    groups = [*scripts, *in_groups(tick, running), StageGroup(tuple(ending), bookkeeping.ended)]
    resets = in_groups([*bookkeeping.restart(), *starting], bookkeeping.ended)
    return Program(groups + resets, len(groups), layout.store_outside(1, Field(int, stored_as="int64")))
