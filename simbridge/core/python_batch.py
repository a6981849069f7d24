"""Provides the base of every batch of worlds that runs in ordinary Python."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from simbridge.core.arrays import Bools, Doubles
from simbridge.core.global_random import GlobalRandom
from simbridge.core.port import BrainPort
from simbridge.core.protocols import Actions, BatchedEnv
from simbridge.core.validation import EnvError, MismatchError

MAX_METRICS = 256  # an environment may make up a new key at every step


class PythonBatch(BatchedEnv):
    """Keeps the metrics and the global random streams of worlds that run in Python.

    The worlds may be split over several batches, and `first` is the number of this batch's first one. With a seed,
    world `n` starts from `seed + n`.
    """

    def __init__(self, brains: Mapping[str, BrainPort], num_envs: int, first: int = 0) -> None:
        self.brains, self.num_envs, self._first = brains, num_envs, first
        self.ended = np.zeros(num_envs, np.bool_)
        self.metrics: dict[str, Doubles] = {}
        self.closing = ExitStack()
        """What `close` lets go of."""
        self._random = GlobalRandom(num_envs, first)

    def step(self, actions: Actions | None = None) -> None:
        if actions is not None:
            self._take_actions(actions)
        self._step()

    def close(self) -> None:
        self.closing.close()

    @abstractmethod
    def _step(self) -> None:
        """Reads each port's actions, and writes the rest of it."""

    def _record(self, world: int, metrics: Mapping[str, float]) -> None:
        """Stores the metrics of an episode that has ended. Those that it lacks become NaN."""
        for name in metrics:
            if name not in self.metrics and len(self.metrics) < MAX_METRICS:
                self.metrics[name] = np.full(self.num_envs, np.nan)
        for name, values in self.metrics.items():
            values[world] = metrics.get(name, np.nan)


class LateMaskError(EnvError):
    """An action mask came for a brain whose port was built without masks."""

    def __init__(self, port: BrainPort) -> None:
        super().__init__(
            "The environment gave an action mask, though it gave none in its first steps. "
            "Give one with every observation, from the reset on."
        )
        self.port = port


def write_mask(port: BrainPort, masks: Bools | None, row: int, mask: Any) -> None:
    """Writes one row of the port's masks or final masks. Without a mask, every choice is allowed."""
    if masks is None:
        if mask is not None and port.action_mapper.spec.branches:
            raise LateMaskError(port)
    elif mask is None:
        masks[row] = True
    elif np.size(mask) != masks.shape[1]:
        raise MismatchError("action mask", f"{np.size(mask)} flags", f"{masks.shape[1]}, one for each choice")
    else:
        masks[row] = mask
