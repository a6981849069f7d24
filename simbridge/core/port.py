"""Defines the arrays through which one brain's players meet a batch of worlds."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simbridge.core.arrays import Bools, Floats, Indices, aligned_zeros
from simbridge.core.encoder import ObservationEncoder
from simbridge.core.errors import UsageError
from simbridge.core.experience import Experiences
from simbridge.core.mappers import ActionMapper


class BrainPort:
    """Holds one brain's observations, actions and rewards, which the worlds overwrite in place at each step.

    Each array has a row for every slot. Row `world * per_world + seat` belongs to one agent.
    """

    def __init__(
        self,
        encoder: ObservationEncoder,
        action_mapper: ActionMapper,
        num_envs: int,
        *,
        sides: tuple[int, ...] = (0,),
        has_script: bool = False,
        masked: bool = False,
        steady: bool = True,
    ) -> None:
        self.encoder = encoder
        self.action_mapper = action_mapper
        self.sides = sides
        """The side of each seat, counting from 0."""
        self.side_count = max(sides) + 1
        self.per_world = len(sides)
        self.has_script = has_script
        self.has_winners = self.side_count > 1
        """Whether an agent can win, so that a win rate is reported even while it is 0."""
        self.steady = steady
        """Whether every slot decides, and is closed, at every tick."""
        slots, spec = num_envs * self.per_world, action_mapper.spec

        self.deciding: Bools = np.full(slots, steady)
        """The slots whose actions the next step reads."""
        self.observations: Floats = aligned_zeros((slots, encoder.size), np.float32)
        self.masks: Bools | None = np.ones((slots, spec.choices), np.bool_) if masked else None
        self.actions: Floats = aligned_zeros((slots, spec.width), np.float32)
        self.scripted: Bools = np.zeros(slots, np.bool_)
        """The slots for which the game's own script decides. The caller sets this, and the step writes `actions`."""

        self.closed: Bools = np.full(slots, steady)
        """The slots whose open decision the latest step closed. The arrays below hold what came of it, or of a life
        that ended before it could decide. Elsewhere they are zero.
        """
        self.rewards: Floats = aligned_zeros((slots,), np.float32)
        self.terminated: Bools = np.zeros(slots, np.bool_)
        self.truncated: Bools = np.zeros(slots, np.bool_)
        self.won: Bools = np.zeros(slots, np.bool_)
        self.final_observations: Floats = aligned_zeros((slots, encoder.size), np.float32)
        """Where an episode has just ended, its last observation. `observations` already starts the next one."""
        self.final_masks: Bools | None = None if self.masks is None else self.masks.copy()
        """Where an episode has just timed out, what its last observation would have allowed."""

    def take_actions(self, actions: ArrayLike) -> None:
        """Copies an action for every slot into `actions`."""
        rows = np.asarray(actions)
        if rows.size != self.actions.size or (rows.ndim > 1 and self.actions.shape[1] not in (1, rows.shape[-1])):
            raise UsageError(f"Expected actions of shape {self.actions.shape}, but got {rows.shape}.")
        self.actions[...] = rows.reshape(self.actions.shape)

    def experiences(self, rows: Indices | slice, slots: Indices) -> Experiences:
        """Returns what came of these rows' decisions, for an agent that knows them as `slots`."""
        terminated, truncated = self.terminated[rows], self.truncated[rows]
        ended = None if isinstance(rows, slice) else (terminated | truncated).nonzero()[0]

        def next_and_final(following: Any, final: Any) -> tuple[Any, Any]:
            if following is None or isinstance(rows, slice):
                return (None, None) if following is None else (following[rows], final[rows])
            chosen = following.take(rows, axis=0)
            chosen[ended] = final[rows[ended]]
            return chosen, chosen

        following, final = next_and_final(self.observations, self.final_observations)
        masks, final_masks = next_and_final(self.masks, self.final_masks)
        return Experiences(
            self.rewards[rows], following, terminated, truncated, slots=slots, final_observations=final,
            next_masks=masks, final_masks=final_masks,
        )  # fmt: skip

    def outputs(self) -> list[NDArray[Any]]:
        """Returns all the arrays that a step writes."""
        tables = self.observations, self.final_observations, self.masks, self.final_masks
        return [*self._flags_and_rewards(), *(table for table in tables if table is not None)]

    def clear(self) -> None:
        """Zeroes the flags and rewards, before a step that writes them only where something happens."""
        for array in self._flags_and_rewards():
            array.fill(0)

    def clear_outcomes(self, worlds: Indices) -> None:
        """Erases what the latest step reported for these worlds, which are being reset."""
        for array in self.rewards, self.terminated, self.truncated, self.won:
            array.reshape(-1, self.per_world)[worlds] = 0
        self.closed.reshape(-1, self.per_world)[worlds] = self.steady

    def _flags_and_rewards(self) -> list[NDArray[Any]]:
        return [self.deciding, self.closed, self.rewards, self.terminated, self.truncated, self.won]
