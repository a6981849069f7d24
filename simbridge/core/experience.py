"""Defines the values that tell a learner what came of its decisions."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from simbridge.core.arrays import Bools, Floats
from simbridge.core.errors import UsageError


@dataclass(frozen=True, slots=True)
class Experience:
    """Tells an agent what came of one slot's open decision, and so closes it.

    It has no observation or action, since the agent remembers those from `act`.

    Example:
        ```python
        action = agent.act(observation, ActMode.EXPLORE)
        observation, reward, terminated, truncated, _ = env.step(action)
        agent.observe(Experience(reward, observation, terminated, truncated))
        ```
    """

    reward: float
    """All that was earned since the decision."""
    next_observation: Any
    """What the agent sees now. At an episode's end this is its final observation, not the first of the next one."""
    terminated: bool = False
    """Whether the game ended the episode, so that no more reward could have come."""
    truncated: bool = False
    """Whether the episode was broken off, as by a time limit, though more reward could have come."""
    slot: int = 0
    """The slot that was given to `act`."""
    next_mask: ArrayLike | None = None
    """The choices that `next_observation` allows. DQN needs it wherever there are masks."""


class TimeStep(NamedTuple):
    """Holds one decision and what came of it, as a loop collects them. Observations and actions are encoded."""

    observation: Floats
    """What the agent saw when it decided."""
    action: Floats
    """What it chose: an index for each branch, and then a number for each range."""
    reward: float
    """All that it earned until its next decision or its end."""
    next_observation: Floats
    """What it saw next. At an episode's end, this is the final observation."""
    terminated: bool
    """Whether the game ended the slot's episode."""
    truncated: bool
    """Whether the slot's episode was broken off, as by a time limit."""
    is_first: bool = False
    """Whether the slot's episode starts here."""
    slot: int = 0
    """The slot that decided."""
    mask: Bools | None = None
    """The choices that `observation` allowed, if there are masks."""
    next_mask: Bools | None = None
    """The choices that `next_observation` allows, if there are masks."""
    brain: str = ""
    """The name of the slot's brain."""


class Experiences:
    """Holds one tick's experiences as arrays. Row `i` closes the open decision of `slots[i]`.

    Arrays that have the right type already are not copied, so one object can serve every tick.

    Args:
        rewards: What each decision earned.
        next_observations: What each slot sees now, encoded.
        terminated: Whether the game ended each slot's episode.
        truncated: Whether each slot's episode was broken off, as by a time limit.
        slots: The slot of each row. By default, row `i` is slot `i`.
        final_observations: For an environment that resets by itself. In the rows that ended, it is read in place of
            `next_observations`.
        next_masks: The choices that each next observation allows, if there are masks.
        final_masks: In the rows that ended, it is read in place of `next_masks`.
    """

    __slots__ = (
        "final_masks", "final_observations", "next_masks", "next_observations", "rewards", "slots", "terminated",
        "truncated",
    )  # fmt: skip

    def __init__(
        self,
        rewards: ArrayLike,
        next_observations: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
        *,
        slots: ArrayLike | None = None,
        final_observations: ArrayLike | None = None,
        next_masks: ArrayLike | None = None,
        final_masks: ArrayLike | None = None,
    ) -> None:
        self.rewards = np.ascontiguousarray(rewards, np.float32)
        self.next_observations = np.ascontiguousarray(next_observations, np.float32)
        self.terminated = np.ascontiguousarray(terminated, np.bool_)
        self.truncated = np.ascontiguousarray(truncated, np.bool_)
        self.slots = np.ascontiguousarray(np.arange(len(self.rewards)) if slots is None else slots, np.int64)
        self.final_observations = (
            self.next_observations
            if final_observations is None
            else np.ascontiguousarray(final_observations, np.float32)
        )
        rows = self.next_observations.shape[:1]
        self.next_masks = (
            np.empty((*rows, 0), np.bool_) if next_masks is None else np.ascontiguousarray(next_masks, np.bool_)
        )
        self.final_masks = self.next_masks if final_masks is None else np.ascontiguousarray(final_masks, np.bool_)
        if not (
            self.next_observations.ndim == self.next_masks.ndim == 2
            and self.final_masks.shape == self.next_masks.shape == (*rows, self.next_masks.shape[1])
            and self.final_observations.shape == self.next_observations.shape
            and self.rewards.shape == self.terminated.shape == self.truncated.shape == self.slots.shape == rows
        ):
            shapes = ", ".join(f"{name} {getattr(self, name).shape}" for name in self.__slots__)
            raise UsageError(f"Experiences need one row for each slot in every array, but got {shapes}.")

    @classmethod
    def of_one(cls, one: Experience | TimeStep, next_observation: ArrayLike, masks: ArrayLike | None = None) -> Self:
        """Makes a batch of one experience, given its next observation and mask as encoded arrays of one row."""
        return cls(
            [one.reward], next_observation, [one.terminated], [one.truncated], slots=[one.slot], next_masks=masks
        )

    def arrays(self) -> tuple[Any, ...]:
        """Returns the arrays, but for `slots`, in the order in which kernels take them."""
        ends = self.rewards, self.terminated, self.truncated
        return *ends, self.next_observations, self.final_observations, self.next_masks, self.final_masks
