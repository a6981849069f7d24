"""States the order of a tick. Loops, training, evaluation, windows and adapters all run this one list of tasks."""

from collections.abc import Sequence

from simbridge.core.arrays import Bools
from simbridge.core.errors import GameError, NonFiniteError, UsageError
from simbridge.jit.tasks import Task, TaskList
from simbridge.runtime.driver import DrivenEnv, Driver

MOST_IDLE_TICKS = 100_000
"""A loop gives up after this many ticks in which none of its slots has decided."""


class Tick:
    """Has every driver act, steps the worlds, and has every driver observe what came of it.

    The tasks hold the players' arrays and modes as they are now. So make a new `Tick` after anything else has changed
    a player, such as `agent.load` or `agent.eval`. Making one takes microseconds.

    Args:
        driven: the worlds and their drivers.
        before_step: tasks that look at the actions before the worlds take them.
        after_step: tasks that look at what came of them, such as those that add up statistics.
        step: a task that stands in for the worlds' own step.
        running: flags for the worlds that `step` will advance, if it may leave some out. Nobody acts in the others.
    """

    def __init__(
        self,
        driven: DrivenEnv,
        *,
        before_step: Sequence[Task] = (),
        after_step: Sequence[Task] = (),
        step: Task | None = None,
        running: Bools | None = None,
    ) -> None:
        in_order: list[tuple[Driver | None, Task]] = [
            *((driver, task) for driver in driven.drivers for task in driver.act_tasks(running)),
            *((None, task) for task in before_step),
            (None, step or driven.env.step_task()),
            *((None, task) for task in after_step),
            *((driver, task) for driver in driven.drivers for task in driver.observe_tasks()),
        ]
        self._driven = driven
        self._owners, self.tasks = zip(*in_order, strict=True)
        self._list = TaskList(self.tasks)

    def run(self, most_ticks: int = 1) -> int:
        """Runs ticks, and returns how many. It stops early after one in which Python had a part, such as an update."""
        try:
            return self._list.run(most_ticks)
        except (NonFiniteError, UsageError) as error:
            if driver := self._owners[self._list.latest]:
                slot = getattr(error, "slot", None)
                world = "" if slot is None else f", world {driver.worlds[slot]}"
                error.args = (f"Brain {self._driven.brain_of(driver)!r}{world}: {error}",)
            raise


def nobody_decides(ticks: int) -> GameError:
    """Returns the error for a game that has gone so many ticks without asking a learning brain to decide."""
    return GameError(f"No learning brain has made a decision in {ticks:,} ticks. Is it ever asked for one?")
