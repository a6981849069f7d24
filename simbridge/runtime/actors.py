"""Actors that do not learn and have no network."""

import math

import numpy as np
from numpy.typing import ArrayLike

from simbridge.core.arrays import Floats
from simbridge.core.protocols import ActMode
from simbridge.core.seeds import seed_words
from simbridge.core.specs import ActionSpec
from simbridge.core.state import State


class RandomActor:
    """Uniform over the legal choices of each branch, and over each range. Normal over an endless one."""

    def __init__(self, spec: ActionSpec, seed: int = 0) -> None:
        self._spec = spec
        self.reseed(seed)

    def reseed(self, seed: int) -> None:
        self._random = np.random.default_rng(seed_words(seed, "random actor", 4))

    def act_batch(
        self, observations: ArrayLike, mode: ActMode, *, slots: ArrayLike | None = None, masks: ArrayLike | None = None
    ) -> Floats:
        count = len(np.asarray(observations))
        actions = np.empty((count, self._spec.width), np.float32)
        start = 0
        for column, branch in enumerate(self._spec.branches):
            stop = start + len(branch.labels)
            if masks is None:
                actions[:, column] = self._random.integers(stop - start, size=count)
            else:
                lots = np.asarray(masks)[:, start:stop] + self._random.random((count, stop - start))
                actions[:, column] = lots.argmax(axis=1)
            start = stop
        for column, span in enumerate(self._spec.ranges, len(self._spec.branches)):
            if math.isfinite(span.high - span.low):
                actions[:, column] = self._random.uniform(span.low, span.high, count)
            else:
                actions[:, column] = self._random.normal(size=count).clip(span.low, span.high)
        return actions

    def state(self) -> State:
        return dict(self._random.bit_generator.state)

    def restore(self, state: State) -> None:
        self._random.bit_generator.state = state
