"""Defines `Env`, an environment for one agent that is written in ordinary Python, and what its steps return."""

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
    """Holds what came of one action in an `Env`."""

    observation: Any
    """What the agent sees now. At an episode's end, this is the episode's final observation."""
    reward: float
    """What the action earned."""
    terminated: bool = False
    """Whether the game ended the episode, as by a win or a death."""
    truncated: bool = False
    """Whether the episode was broken off from outside, as by a time limit."""
    info: Mapping[str, Any] = field(default_factory=dict)
    """Anything else for the caller. Training ignores it."""
    record: Mapping[str, float] = field(default_factory=dict)
    """Metrics by name. Those of each episode's last step are averaged into a run's metrics."""
    first_observation: Any = None
    """The next episode's first observation. `step_with_reset` fills it in when an episode ends."""

    @property
    def is_done(self) -> bool:
        """Whether the episode has ended, in either way."""
        return self.terminated or self.truncated


class Env(ABC):
    """The base class for an environment with one agent, written in ordinary Python.

    Set `encoder` and `action_mapper`, write `reset` and `step`, and draw every random number from `self.random`.

    Args:
        config: Any settings of your own. They are kept as `self.config`.
        seed: The seed of `self.random`.

    Example:
        ```python
        class Guess(Env):
            encoder, action_mapper = ObservationEncoder(1), DiscreteActionMapper(2)

            def reset(self):
                self.coin = int(self.random.integers(2))
                return [self.coin]

            def step(self, action):
                return Step([self.coin], reward=float(action == self.coin), terminated=True)
        ```
    """

    encoder: ObservationEncoder
    """Turns this environment's observations into numbers."""
    action_mapper: ActionMapper
    """Turns a network's numbers into the actions that `step` takes."""

    def __init__(self, config: Any = None, seed: int = 0) -> None:
        self.config = config
        self.random = np.random.default_rng(seed)
        """The NumPy generator to draw from, so that a seed repeats an episode."""

    @classmethod
    def build(cls, config: Any = None, seed: int = 0) -> Self:
        """Makes an environment from its settings and a seed."""
        return cls(config, seed)

    @abstractmethod
    def reset(self) -> Any:
        """Starts an episode, and returns its first observation."""

    @abstractmethod
    def step(self, action: Any) -> Step:
        """Applies one action, and returns what came of it."""

    def reset_with_index(self, index: int) -> Any:
        """Starts an episode that depends only on the index, whatever the seed and whatever came before."""
        self.random = np.random.default_rng([index, 1])
        return self.reset()

    def step_with_reset(self, action: Any) -> Step:
        """Steps and, if that ends the episode, resets and puts the new observation in `first_observation`."""
        step = self.step(action)
        if not step.is_done:
            return step
        final = copy.deepcopy(step.observation)  # a reset may write over it
        return replace(step, observation=final, first_observation=self.reset())

    def mask(self) -> ArrayLike | None:
        """Returns a flag for each choice, true if it is allowed now. Without masks, it must always return None."""
        return None
