"""Keeps a recurrent network's memory for each slot."""

import numpy as np

from simbridge.core.arrays import Floats, Indices
from simbridge.rl.buffer import with_length


class Memories:
    """A table with a row of memory for each slot, which grows as new slots come."""

    def __init__(self, size: int) -> None:
        self.table: Floats = np.zeros((0, size), np.float32)

    def attach(self, observations: Floats, slots: Indices) -> Floats:
        """Returns rows as a recurrent network takes them: an observation, its memory, and a 1 to start a sequence."""
        if len(slots) and slots.max() >= len(self.table):
            self.table = with_length(self.table, int(slots.max()) + 1)
        return np.hstack([observations, self.table[slots], np.ones((len(slots), 1), np.float32)])

    def forget(self, slots: Indices) -> None:
        """Clears the slots' memories, as at the start of an episode."""
        self.table[slots[(slots >= 0) & (slots < len(self.table))]] = 0
