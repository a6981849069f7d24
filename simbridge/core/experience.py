"""What came of a decision."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from simbridge.core.arrays import Bools, Floats
from simbridge.core.errors import UsageError


@dataclass(frozen=True, slots=True)
class Experience:
    """Closes the open decision of one slot. The agent remembers the observation and the action."""

    reward: float
    next_observation: Any
    """At an episode's end this is its final observation, not the first of the next one."""
    terminated: bool = False
    truncated: bool = False
    slot: int = 0
    next_mask: ArrayLike | None = None
    """What `next_observation` allows. DQN needs it wherever there are masks."""


class TimeStep(NamedTuple):
    """A decision and what came of it, encoded, as a loop collects it."""

    observation: Floats
    action: Floats
    reward: float
    next_observation: Floats
    terminated: bool
    truncated: bool
    is_first: bool = False
    """Whether the slot's episode starts here."""
    slot: int = 0
    mask: Bools | None = None
    next_mask: Bools | None = None
    brain: str = ""


class Experiences:
    """One tick's experiences, encoded. Row `i` closes the open decision of `slots[i]`.

    An environment that resets by itself passes `final_observations`, which is read in place of `next_observations`
    in the rows that ended, and `final_masks` likewise. Arrays of the right type are not copied,
    so one object can serve every tick.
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
    def of_one(cls, one: Experience | TimeStep, following: ArrayLike, masks: ArrayLike | None = None) -> Self:
        """`following` and `masks` are its next observation and mask, encoded, as one row each."""
        return cls([one.reward], following, [one.terminated], [one.truncated], slots=[one.slot], next_masks=masks)

    def arrays(self) -> tuple[Any, ...]:
        """In the order that kernels take them."""
        ends = self.rewards, self.terminated, self.truncated
        return *ends, self.next_observations, self.final_observations, self.next_masks, self.final_masks
