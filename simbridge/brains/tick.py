"""One tick, in order. The engine owns episode ends, so no game can get them wrong."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from simbridge.brains.slots import Slots
from simbridge.ecs.binding import stages_of
from simbridge.ecs.columns import Column
from simbridge.ecs.layout import Layout
from simbridge.ecs.schedule import Reset, Update
from simbridge.ecs.stages import Phase, Stage, in_phases
from simbridge.ecs.upkeep import Upkeep


class Program(NamedTuple):
    phases: list[Phase]
    first_reset_phase: int


def tick_program(layout: Layout, upkeep: Upkeep, brains: Sequence[Slots], running: Column | None) -> Program:
    """With `running`, only the worlds that have that flag set take part."""

    def all_brains(stages: Callable[[Slots], list[Stage]]) -> list[Stage]:
        return [stage for brain in brains for stage in stages(brain)]

    measure, report = upkeep.measure()
    scripts = [replace(phase, where=running or phase.where) for brain in brains for phase in brain.script_phase()]
    tick = [
        *upkeep.begin_tick(),
        *all_brains(Slots.apply_actions),
        *stages_of(layout, Update),
        *upkeep.advance_clock(),
        *all_brains(Slots.close_the_dying),
        *upkeep.apply_commands(),
        *measure,
        *all_brains(Slots.close_and_observe),
    ]
    ending = [*all_brains(Slots.keep_final_observations), *report]
    starting = [
        *stages_of(layout, Reset),
        *upkeep.apply_commands(),
        *all_brains(lambda brain: brain.close_and_observe(starting=True)),
    ]
    phases = [*scripts, *in_phases(tick, running), Phase(tuple(ending), upkeep.ended)]
    return Program(phases + in_phases([*upkeep.restart(), *starting], upkeep.ended), len(phases))
