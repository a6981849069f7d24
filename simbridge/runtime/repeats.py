"""Finds out whether a player's episodes are only copies of a few, as they are between two greedy players."""

import functools
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from simbridge.core.arrays import Bools, Doubles, Indices
from simbridge.core.port import BrainPort

Hashes = NDArray[np.uint64]

_MANY = 32


class EpisodeHashes:
    """Keeps a hash of all that is seen and done in each world, until it is plain that the worlds differ.

    A seat counts only as the scored player's or a rival's, so the same game from the other side has the same hash.
    """

    def __init__(self, own: Mapping[BrainPort, Bools], rotations: Indices, is_needed: bool) -> None:
        self._own, self._worlds = own, len(rotations)
        self.of_starts = rotations.astype(np.uint64)
        """These are equal for the worlds in which the players have the same sides and the same one moves first."""
        for port in own:
            self.of_starts = self._extended(
                self.of_starts, port, np.ones((len(port.actions), 1), np.float32), port.deciding
            )
        self.of_episodes: Hashes | None = np.zeros(self._worlds, np.uint64) if is_needed else None
        """Each world's hash so far, or None once there are too many sorts for them to be repeats."""

    def add_tick(self, decided: Mapping[BrainPort, Bools], playing: Bools, ended: Bools) -> None:
        """Extends the hashes of the worlds that were `playing` by a tick in which the flagged slots `decided`."""
        if (before := self.of_episodes) is None:
            return
        hashes = before
        for port, flags in decided.items():
            seeing = port.deciding & ~ended.repeat(port.per_world)  # a world that has ended shows its next episode
            for table, rows in (port.actions, flags), (port.observations, seeing), (port.rewards, port.closed):
                hashes = self._extended(hashes, port, table.reshape(len(rows), -1), rows)
        self.of_episodes = np.where(playing, hashes, before)
        if are_many(self.of_starts, self.of_episodes):
            self.of_episodes = None

    def _extended(self, hashes: Hashes, port: BrainPort, table: NDArray[np.float32], rows: Bools) -> Hashes:
        weights = _weights(table.shape[1] + 3)
        by_row = (table.view(np.uint32) @ weights[3:] + 1) * np.where(self._own[port], weights[1], weights[2]) * rows
        extended: Hashes = hashes * weights[0] + by_row.reshape(self._worlds, -1).sum(axis=1)
        return extended


def are_many(starts: Hashes, hashes: Hashes) -> bool:
    """Says whether the episodes are of too many sorts to be copies of a few."""
    return len(set(hashes.tolist())) > max(len(set(starts.tolist())), min(_MANY, len(hashes) // 2))


def distinct_episodes(starts: Hashes, hashes: Hashes, returns: Doubles) -> Indices | None:
    """Returns one episode of each sort, or None if they were independent draws, which all count however alike."""
    episodes = list(zip(hashes.tolist(), returns.tolist(), strict=True))
    follow_from_the_start = len(set(zip(starts.tolist(), episodes, strict=True))) == len(set(starts.tolist()))
    if follow_from_the_start or (returns == returns[0]).all():
        return np.array(list({episode: number for number, episode in enumerate(episodes)}.values()))
    return None


@functools.cache
def _weights(count: int) -> Hashes:
    return np.random.default_rng(0).integers(2**63, size=count, dtype=np.uint64) * 2 + 1
