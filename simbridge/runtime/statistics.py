"""Adds up the returns, lengths and wins of finished episodes, and the game's own metrics."""

import math
from typing import Any

import numpy as np

from simbridge.core.arrays import Bools, Doubles, Floats, Indices
from simbridge.core.errors import UsageError
from simbridge.core.experience import Experiences
from simbridge.core.port import BrainPort
from simbridge.core.protocols import BatchedEnv
from simbridge.core.state import State
from simbridge.jit.tasks import Task, TaskKernel
from simbridge.rl.slots import MAX_SLOTS, with_length

EPISODES, RETURN, LENGTH, WINS, _RETURN_SO_FAR, _LENGTH_SO_FAR = range(6)

# Student's t at 97.5%, by degrees of freedom. Past these, a series in 1 / freedom is right to 0.3%.
_FIRST_T_VALUES = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571}


class EpisodeTotals:
    """An agent's episode is one life: it ends with the world's, or when the agent dies."""

    def __init__(self, slots: int = 0, has_winners: bool = False) -> None:
        self.table: Doubles = np.zeros((slots, 6))
        """For each slot, the sums of EPISODES, RETURN, LENGTH (in decisions) and WINS."""
        self._has_winners = has_winners
        self._slots = np.arange(slots)

    def add_tick(self, port: BrainPort, rows: Indices) -> None:
        """`rows` has a row of the port for each slot."""
        _add.call(*self._arguments(port, rows))

    def adding_ticks(self, port: BrainPort, rows: Indices) -> Task:
        """`add_tick`, as a task."""
        return _add.task(lambda: self._arguments(port, rows))

    def add_experiences(self, batch: Experiences) -> None:
        if len(batch.slots) and not 0 <= batch.slots.min() <= batch.slots.max() < MAX_SLOTS:
            raise UsageError(f"A slot is a number from 0 to {MAX_SLOTS - 1}, not {batch.slots.tolist()}.")
        if len(batch.slots) and batch.slots.max() >= len(self.table):
            self.table = with_length(self.table, int(batch.slots.max()) + 1)
        closed = np.ones(len(batch.slots), np.bool_)
        _add.call(
            self.table,
            batch.slots,
            np.arange(len(closed)),
            closed,
            batch.rewards,
            batch.terminated,
            batch.truncated,
            ~closed,
        )

    def decisions(self, slots: Indices) -> int:
        """Counts these slots' closed decisions, in finished episodes and in those under way."""
        return int((self.table[:, LENGTH] + self.table[:, _LENGTH_SO_FAR])[slots].sum())

    def leave(self) -> None:
        """Episodes that were broken off don't count."""
        self.table[:, _RETURN_SO_FAR:] = 0

    def end_lives(self) -> None:
        """Counts the episodes that are under way as finished."""
        self.table[:, EPISODES] += self.table[:, _LENGTH_SO_FAR] > 0
        self.table[:, RETURN : LENGTH + 1] += self.table[:, _RETURN_SO_FAR:]
        self.leave()

    def take_means(self) -> dict[str, float]:
        """Of the episodes that finished since the last call."""
        episodes, returns, lengths, wins = self.table[:, : WINS + 1].sum(axis=0).tolist()
        self.table[:, : WINS + 1] = 0
        if not episodes:
            return {"episodes": 0}
        self._has_winners |= wins > 0
        means = {"episodes": int(episodes), "mean_return": returns / episodes, "mean_length": lengths / episodes}
        return means | ({"win_rate": wins / episodes} if self._has_winners else {})

    def state(self) -> State:
        return {"table": self.table, "has_winners": self._has_winners}

    def restore(self, state: State) -> None:
        self.table, self._has_winners = with_length(state["table"], len(self.table)), state["has_winners"]

    def _arguments(self, port: BrainPort, rows: Indices) -> tuple[Any, ...]:
        return self.table, self._slots, rows, port.closed, port.rewards, port.terminated, port.truncated, port.won


class MetricTotals:
    """Adds up each of the game's metrics over the finished episodes in which it is a number."""

    def __init__(self) -> None:
        self.episodes = 0
        self.sums: dict[str, float] = {}
        self.counts: dict[str, int] = {}

    def add_tick(self, env: BatchedEnv) -> None:
        if len(worlds := env.ended.nonzero()[0]):
            self.episodes += len(worlds)
            for name, values in env.metrics.items():
                if math.isnan(total := float((known := values[worlds]).sum())):
                    total = float((known := known[~np.isnan(known)]).sum())
                self.sums[name] = self.sums.get(name, 0.0) + total
                self.counts[name] = self.counts.get(name, 0) + len(known)

    def take_means(self) -> dict[str, float]:
        means = {name: total / self.counts[name] for name, total in self.sums.items() if self.counts[name]}
        self.episodes, self.sums, self.counts = 0, {}, {}
        return means

    def state(self) -> State:
        return {"episodes": self.episodes, "sums": list(self.sums.items()), "counts": list(self.counts.items())}

    def restore(self, state: State) -> None:
        self.episodes, self.sums = state["episodes"], dict(state["sums"])
        self.counts = dict(state.get("counts", [(name, self.episodes) for name in self.sums]))  # format 1 has none


def margin_factor(count: int) -> float:
    """Returns what turns the standard deviation of so many values into half the 95% interval of their mean."""
    freedom = max(count - 1, 1)
    return _FIRST_T_VALUES.get(freedom, 1.96 + 2.37 / freedom + 3.2 / freedom**2) / math.sqrt(max(count, 1))


@TaskKernel
def _add(
    table: Doubles, slots: Indices, rows: Indices, closed: Bools, rewards: Floats, terminated: Bools, truncated: Bools,
    won: Bools,
) -> int:  # fmt: skip
    for i in range(len(rows)):
        row, totals = rows[i], table[slots[i]]
        totals[_RETURN_SO_FAR] += rewards[row]
        totals[_LENGTH_SO_FAR] += closed[row]
        if terminated[row] or truncated[row]:
            totals[EPISODES] += 1
            totals[RETURN] += totals[_RETURN_SO_FAR]
            totals[LENGTH] += totals[_LENGTH_SO_FAR]
            totals[WINS] += won[row]
            totals[_RETURN_SO_FAR] = totals[_LENGTH_SO_FAR] = 0
    return 0
