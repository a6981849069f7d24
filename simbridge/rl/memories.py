"""A recurrent network's state, for each slot."""

import numpy as np

from simbridge.core.arrays import Floats, Indices
from simbridge.rl.slots import with_length


class Memories:
    def __init__(self, size: int) -> None:
        self.table: Floats = np.zeros((0, size), np.float32)

    def attach(self, observations: Floats, slots: Indices) -> Floats:
        """Rows as a recurrent network takes them, each a sequence of its own."""
        if len(slots) and slots.max() >= len(self.table):
            self.table = with_length(self.table, int(slots.max()) + 1)
        return np.hstack([observations, self.table[slots], np.ones((len(slots), 1), np.float32)])

    def forget(self, slots: Indices) -> None:
        self.table[slots[(slots >= 0) & (slots < len(self.table))]] = 0
