"""One environment with one agent, written in ordinary Python."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from simbridge.core.encoder import ObservationEncoder
from simbridge.core.mappers import ActionMapper


@dataclass(frozen=True, slots=True)
class Step:
    observation: Any
    """At an episode's end, its final one."""
    reward: float
    terminated: bool = False
    truncated: bool = False
    info: Mapping[str, Any] = field(default_factory=dict)
    record: Mapping[str, float] = field(default_factory=dict)
    """Metrics. Those of an episode's last step are averaged into a run's."""
    first_observation: Any = None
    """From `step_with_reset`, at an episode's end: the next one's first observation."""

    @property
    def is_done(self) -> bool:
        return self.terminated or self.truncated


class Env(ABC):
    """Write `reset` and `step`, and draw every random number from `self.random`."""

    encoder: ObservationEncoder
    action_mapper: ActionMapper

    def __init__(self, config: Any = None, seed: int = 0) -> None:
        self.config = config
        self.random = np.random.default_rng(seed)

    @classmethod
    def build(cls, config: Any = None, seed: int = 0) -> Self:
        return cls(config, seed)

    @abstractmethod
    def reset(self) -> Any:
        """Starts an episode, and returns its first observation."""

    @abstractmethod
    def step(self, action: Any) -> Step: ...

    def reset_with_index(self, index: int) -> Any:
        """The same start for the same index, whatever the seed and whatever came before."""
        self.random = np.random.default_rng([index, 1])
        return self.reset()

    def step_with_reset(self, action: Any) -> Step:
        step = self.step(action)
        if not step.is_done:
            return step
        final = copy.deepcopy(step.observation)  # a reset may write over it
        return replace(step, observation=final, first_observation=self.reset())

    def mask(self) -> ArrayLike | None:
        """The choices that are allowed now. None, at all times, if there are no masks."""
        return None
