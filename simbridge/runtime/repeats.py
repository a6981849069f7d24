"""Finds out whether a player's episodes are only copies of a few, as they are between two greedy players."""

import functools
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from simbridge.core.arrays import Bools, Doubles, Indices
from simbridge.core.port import BrainPort

Checksums = NDArray[np.uint64]

_MANY = 32


class Courses:
    """Keeps a checksum of all that is seen and done in each world, until it is plain that the worlds differ.

    A seat counts only as the scored player's or a rival's, so the same game from the other side has the same checksum.
    """

    def __init__(self, own: Mapping[BrainPort, Bools], seatings: Indices, is_needed: bool) -> None:
        self._own, self._worlds = own, len(seatings)
        self.starts = seatings.astype(np.uint64)
        """Equal for the worlds that have the same seating and the same first player."""
        for port in own:
            self.starts = self._extended(self.starts, port, np.ones((len(port.actions), 1), np.float32), port.deciding)
        self.checksums: Checksums | None = np.zeros(self._worlds, np.uint64) if is_needed else None

    def add_tick(self, decided: Mapping[BrainPort, Bools], playing: Bools, ended: Bools) -> None:
        if (before := self.checksums) is None:
            return
        checksums = before
        for port, flags in decided.items():
            seeing = port.deciding & ~ended.repeat(port.per_world)  # a world that has ended shows its next episode
            for table, rows in (port.actions, flags), (port.observations, seeing), (port.rewards, port.closed):
                checksums = self._extended(checksums, port, table.reshape(len(rows), -1), rows)
        self.checksums = np.where(playing, checksums, before)
        if are_many(self.starts, self.checksums):
            self.checksums = None

    def _extended(self, checksums: Checksums, port: BrainPort, table: NDArray[np.float32], rows: Bools) -> Checksums:
        weights = _weights(table.shape[1] + 3)
        by_row = (table.view(np.uint32) @ weights[3:] + 1) * np.where(self._own[port], weights[1], weights[2]) * rows
        extended: Checksums = checksums * weights[0] + by_row.reshape(self._worlds, -1).sum(axis=1)
        return extended


def are_many(starts: Checksums, checksums: Checksums) -> bool:
    return len(set(checksums.tolist())) > max(len(set(starts.tolist())), min(_MANY, len(checksums) // 2))


def distinct_episodes(starts: Checksums, checksums: Checksums, returns: Doubles) -> Indices | None:
    """Returns one episode of each sort, or None if they were independent draws, which all count however alike."""
    episodes = list(zip(checksums.tolist(), returns.tolist(), strict=True))
    follow_from_the_start = len(set(zip(starts.tolist(), episodes, strict=True))) == len(set(starts.tolist()))
    if follow_from_the_start or (returns == returns[0]).all():
        return np.array(list({episode: number for number, episode in enumerate(episodes)}.values()))
    return None


@functools.cache
def _weights(count: int) -> Checksums:
    return np.random.default_rng(0).integers(2**63, size=count, dtype=np.uint64) * 2 + 1
