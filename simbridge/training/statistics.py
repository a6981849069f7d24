"""Adds up the returns, lengths and wins of finished episodes."""

import numpy as np

from simbridge.core.arrays import Doubles, Flags, Floats, Indices
from simbridge.core.port import BrainPort
from simbridge.jit.compile import Kernel

EPISODES, RETURN, LENGTH, WINS, _RETURN_SO_FAR, _LENGTH_SO_FAR = range(6)


class EpisodeTotals:
    """For some rows of a port. An agent's episode is one life: it ends with the world's, or when the agent dies."""

    def __init__(self, port: BrainPort, rows: Indices) -> None:
        self.rows = rows
        self.table: Doubles = np.zeros((len(rows), 6))
        """For each of the rows, the sums of EPISODES, RETURN, LENGTH (in decisions) and WINS."""
        self._arrays = self.table, rows, port.closed, port.rewards, port.terminated, port.truncated, port.won

    def add_tick(self) -> None:
        _add_tick.call(*self._arrays)

    def take_means(self) -> dict[str, float]:
        """Of the episodes that finished since the last call."""
        episodes, returns, lengths, wins = self.table[:, : WINS + 1].sum(axis=0).tolist()
        self.table[:, : WINS + 1] = 0
        if not episodes:
            return {"episodes": 0}
        means = {"mean_return": returns / episodes, "mean_length": lengths / episodes, "win_rate": wins / episodes}
        return {"episodes": int(episodes), **means}


@Kernel
def _add_tick(
    table: Doubles, rows: Indices, closed: Flags, rewards: Floats, terminated: Flags, truncated: Flags, won: Flags
) -> None:
    for i in range(len(rows)):
        row, totals = rows[i], table[i]
        totals[_RETURN_SO_FAR] += rewards[row]
        totals[_LENGTH_SO_FAR] += closed[row]
        if terminated[row] or truncated[row]:
            totals[EPISODES] += 1
            totals[RETURN] += totals[_RETURN_SO_FAR]
            totals[LENGTH] += totals[_LENGTH_SO_FAR]
            totals[WINS] += won[row]
            totals[_RETURN_SO_FAR] = totals[_LENGTH_SO_FAR] = 0
