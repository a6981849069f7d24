"""Lowers the chance of a random action as training goes on, as a task of the tick."""

from typing import NamedTuple

from simbridge.core.arrays import Doubles, Indices
from simbridge.jit.tasks import TaskKernel


class EpsilonSchedule(NamedTuple):
    """A straight line from the `initial` chance of a random action to the `final` one, over so many steps."""

    initial: float
    final: float
    steps: float


class StepCounts(NamedTuple):
    """An agent's counters, as arrays that compiled code can read."""

    own: Indices
    """The steps that the agent has observed. It is a view of one item of `shared`."""
    shared: Indices
    """The steps that each of a run's agents has observed. Their sum is what moves the schedules on."""
    external: Indices
    """The steps in a buffer that someone else has filled. Schedules count those if they are more."""
    random_until: Indices
    """Every action is random until the agent has observed this many steps."""


def scheduled_steps(counts: StepCounts) -> int:
    """Returns the steps that schedules count."""
    total = 0
    for agent in range(len(counts.shared)):
        total += int(counts.shared[agent])
    return max(total, int(counts.external[0]))


def epsilon_at(schedule: EpsilonSchedule, steps: int) -> float:
    """Returns the chance of a random action after this many steps."""
    return schedule.initial + min(1.0, steps / schedule.steps) * (schedule.final - schedule.initial)


@TaskKernel
def set_epsilon(epsilon: Doubles, schedule: EpsilonSchedule, counts: StepCounts) -> int:
    """Writes the chance of a random action for the coming tick."""
    epsilon[0] = 1.0 if counts.own[0] < counts.random_until[0] else epsilon_at(schedule, scheduled_steps(counts))
    return 0
