"""Adds up the returns, lengths and wins of finished episodes, and the game's own metrics."""

import math
from collections.abc import Callable

import numpy as np

from simbridge.core.arrays import Bools, Doubles, Floats, Indices
from simbridge.core.errors import UsageError
from simbridge.core.experience import Experiences
from simbridge.core.port import BrainPort
from simbridge.core.protocols import BatchedEnv
from simbridge.core.selection import SlotRows
from simbridge.core.state import State
from simbridge.jit.tasks import Task, TaskKernel
from simbridge.rl.buffer import MAX_SLOTS, with_length

EPISODES, RETURN, LENGTH, WINS, _RETURN_SO_FAR, _LENGTH_SO_FAR = range(6)

# Student's t at 97.5%, by degrees of freedom. Past these, a series in 1 / freedom is right to 0.3%.
_FIRST_T_VALUES = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571}


class EpisodeTotals:
    """Adds up each slot's episodes. Such an episode is one life: it ends with the world's, or when the agent dies."""

    def __init__(self, slots: int = 0, has_winners: bool = False) -> None:
        self.table: Doubles = np.zeros((slots, 6))
        """For each slot, the sums of EPISODES, RETURN, LENGTH (in decisions) and WINS."""
        self._has_winners = has_winners

    def task(self, port: BrainPort, rows: Indices) -> Task:
        """Returns the task that adds what the latest step brought to these rows of a port, one for each slot."""
        selection = SlotRows(np.arange(len(rows)), rows)
        outcome = port.closed, port.rewards, port.terminated, port.truncated, port.won
        return _add_outcomes.task(lambda: (self.table, selection, outcome))

    def add_experiences(self, batch: Experiences) -> None:
        """Adds experiences that come from a user's own loop, and makes room for any new slots."""
        if len(batch.slots) and not 0 <= batch.slots.min() <= batch.slots.max() < MAX_SLOTS:
            raise UsageError(f"A slot is a number from 0 to {MAX_SLOTS - 1}, not {batch.slots.tolist()}.")
        if len(batch.slots) and batch.slots.max() >= len(self.table):
            self.table = with_length(self.table, int(batch.slots.max()) + 1)
        closed = np.ones(len(batch.slots), np.bool_)
        outcome = closed, batch.rewards, batch.terminated, batch.truncated, ~closed
        _add_outcomes.call(self.table, SlotRows.of_slots(batch.slots), outcome)

    def decisions(self, slots: Indices) -> int:
        """Counts these slots' closed decisions, in finished episodes and in those under way."""
        return int((self.table[:, LENGTH] + self.table[:, _LENGTH_SO_FAR])[slots].sum())

    def drop_unfinished(self) -> None:
        """Forgets the episodes that are under way, which have been broken off."""
        self.table[:, _RETURN_SO_FAR:] = 0

    def count_unfinished(self) -> None:
        """Counts the episodes that are under way as finished."""
        self.table[:, EPISODES] += self.table[:, _LENGTH_SO_FAR] > 0
        self.table[:, RETURN : LENGTH + 1] += self.table[:, _RETURN_SO_FAR:]
        self.drop_unfinished()

    def take_means(self) -> dict[str, float]:
        """Returns the means of the episodes that have finished since the last call."""
        episodes, returns, lengths, wins = self.table[:, : WINS + 1].sum(axis=0).tolist()
        self.table[:, : WINS + 1] = 0
        if not episodes:
            return {"episodes": 0}
        self._has_winners |= wins > 0
        means = {"episodes": int(episodes), "mean_return": returns / episodes, "mean_length": lengths / episodes}
        return means | ({"win_rate": wins / episodes} if self._has_winners else {})

    def state(self) -> State:
        """Returns the sums, those of the episodes under way included."""
        return {"table": self.table, "has_winners": self._has_winners}

    def restore(self, state: State) -> None:
        """Takes up the sums that `state` returned."""
        self.table, self._has_winners = with_length(state["table"], len(self.table)), state["has_winners"]


class MetricTotals:
    """Adds up each of the game's metrics over the finished episodes in which it is a number."""

    def __init__(self) -> None:
        self._sums_and_counts: dict[str, Doubles] = {}
        self._all_episodes = np.zeros(2)
        """The sum and count of a metric that is always 0, which counts every episode."""

    @property
    def episodes(self) -> int:
        """The episodes that have finished since the last `take_means`."""
        return int(self._all_episodes[1])

    def tasks(self, env: BatchedEnv) -> list[Task]:
        """Returns the tasks that add the metrics of the episodes that the latest step ended."""

        def adding(totals: Doubles, values: Doubles) -> Task:
            return _add_metric.task(lambda: (totals, values, env.ended))

        def task_for(name: str, values: Doubles) -> Task:
            return adding(self._sums_and_counts.setdefault(name, np.zeros(2)), values)

        counting = [adding(self._all_episodes, np.zeros(env.num_envs))] if env.metrics else []
        return counting + metric_tasks(env, task_for)

    def take_means(self) -> dict[str, float]:
        """Returns each metric's mean over the episodes that have finished since the last call."""
        means = {name: float(total / count) for name, (total, count) in self._sums_and_counts.items() if count}
        for totals in self._all_episodes, *self._sums_and_counts.values():
            totals.fill(0)
        return means

    def state(self) -> State:
        """Returns the sums and counts."""
        sums = [(name, float(total)) for name, (total, _) in self._sums_and_counts.items()]
        counts = [(name, int(count)) for name, (_, count) in self._sums_and_counts.items()]
        return {"episodes": self.episodes, "sums": sums, "counts": counts}

    def restore(self, state: State) -> None:
        """Takes up the sums and counts that `state` returned."""
        self._all_episodes[1], counts = state["episodes"], dict(state.get("counts", ()))  # format 1 has none
        self._sums_and_counts = {
            name: np.array([total, counts.get(name, self.episodes)], np.float64) for name, total in state["sums"]
        }


def metric_tasks(env: BatchedEnv, task_for: Callable[[str, Doubles], Task]) -> list[Task]:
    """Returns a task for each of the game's metrics, which `task_for` makes from its name and its value in each world.

    An imported game may add a metric at any time. For that, one Python task makes and runs them when an episode ends.
    """

    def tasks() -> list[Task]:
        return [task_for(name, np.ascontiguousarray(values, np.float64)) for name, values in env.metrics.items()]

    def run_at_an_end() -> None:
        for task in tasks() if env.metrics and np.count_nonzero(env.ended) else ():
            task()

    return [run_at_an_end] if env.may_add_metrics else tasks()


def margin_factor(count: int) -> float:
    """Returns what turns the standard deviation of so many values into half the 95% interval of their mean."""
    freedom = max(count - 1, 1)
    return _FIRST_T_VALUES.get(freedom, 1.96 + 2.37 / freedom + 3.2 / freedom**2) / math.sqrt(max(count, 1))


@TaskKernel
def unflag_ended(flags: Bools, ended: Bools) -> int:
    """Clears the flag of each world whose episode has just ended. Its status is 1 when it clears the last one."""
    had_any = has_any = False
    for world in range(len(flags)):
        had_any |= flags[world]
        flags[world] &= not ended[world]
        has_any |= flags[world]
    return int(had_any and not has_any)


@TaskKernel
def _add_outcomes(table: Doubles, selection: SlotRows, outcome: tuple[Bools, Floats, Bools, Bools, Bools]) -> int:
    closed, rewards, terminated, truncated, won = outcome
    for i in range(len(selection.rows)):
        row, totals = selection.rows[i], table[selection.slots[i]]
        totals[_RETURN_SO_FAR] += rewards[row]
        totals[_LENGTH_SO_FAR] += closed[row]
        if terminated[row] or truncated[row]:
            totals[EPISODES] += 1
            totals[RETURN] += totals[_RETURN_SO_FAR]
            totals[LENGTH] += totals[_LENGTH_SO_FAR]
            totals[WINS] += won[row]
            totals[_RETURN_SO_FAR] = totals[_LENGTH_SO_FAR] = 0
    return 0


@TaskKernel
def _add_metric(sum_and_count: Doubles, values: Doubles, ended: Bools) -> int:
    total, count = 0.0, 0
    for world in range(len(ended)):
        counts = ended[world] & (not math.isnan(values[world]))
        total += values[world] if counts else 0.0
        count += counts
    sum_and_count[0] += total
    sum_and_count[1] += count
    return 0
