"""The one buffer that all of a brain's slots feed, and GAE over it."""

import math
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from simbridge.core.arrays import Flags, Floats, Indices, require_memory
from simbridge.core.errors import NonFiniteError, UsageError
from simbridge.core.experience import Experiences
from simbridge.jit.compile import Kernel

MAX_SLOTS = 2**24

CONTINUES, TERMINATED, CUT = range(3)
"""How a row ends. A cut one (a time-out, or a slot's last row) bootstraps from its next observation."""

_NONE_REFUSED = -1


class Decisions(NamedTuple):
    observations: Floats
    """As they were normalised when acting."""
    masks: Flags
    actions: Floats
    log_probs: Floats
    values: Floats


class Slots(NamedTuple):
    is_open: Flags
    last_row: Indices
    """The slot's latest row while its episode runs on from there, otherwise -1."""
    next_observations: Floats
    """What followed that row, not normalised."""


class Outcomes(NamedTuple):
    slots: Indices
    rewards: Floats
    endings: NDArray[np.int8]
    bootstraps: Floats
    advantages: Floats
    returns: Floats


Table = TypeVar("Table", Decisions, Slots, Outcomes)


def empty_decisions(observation_size: int, action_width: int) -> Decisions:
    rows = [np.zeros((0, width), np.float32) for width in (observation_size, action_width)]
    return Decisions(rows[0], np.zeros((0, 0), np.bool_), rows[1], np.zeros(0, np.float32), np.zeros(0, np.float32))


class RolloutBuffer:
    """A slot holds at most one open decision. Once closed, that becomes the next row, tagged with its slot."""

    def __init__(self, observation_size: int, action_width: int, n_steps: int, slots: int) -> None:
        self.n_steps = n_steps
        self.size = 0
        self.open = self.closed = empty_decisions(observation_size, action_width)
        self.slots = Slots(np.zeros(0, np.bool_), np.zeros(0, np.int64), self.open.observations)
        self.outcomes = Outcomes(*(np.zeros(0, dtype) for dtype in ("i8", "f4", "i1", "f4", "f4", "f4")))
        self._widen(slots)

    def hold_masks(self, width: int) -> None:
        """Makes room for masks, the first time that one comes."""
        if width > self.open.masks.shape[1]:
            self.open = self.open._replace(masks=np.ones((len(self.open.masks), width), np.bool_))
            self.closed = self.closed._replace(masks=np.ones((len(self.closed.masks), width), np.bool_))

    def begin(self, slots: Indices) -> None:
        """Marks the slots as open, for the caller to fill in their rows of `open`."""
        refused = _flip.call(self.slots.is_open, slots, True)
        if refused == _NONE_REFUSED:
            return
        slot = int(slots[refused])
        if not 0 <= slot < MAX_SLOTS:
            raise UsageError(f"A slot is a number from 0 to {MAX_SLOTS - 1}, not slot={slot}.")
        if slot < len(self.slots.is_open):
            raise UsageError(
                f"slot={slot} acted again before observing what came of its last decision. "
                "Give each agent its own slot=, and call on_episode_start(slot) after leaving an episode early."
            )
        self._widen(min(int(slots.max()) + 1, MAX_SLOTS))
        self.begin(slots)

    def close(self, batch: Experiences) -> bool:
        """Appends the slots' open decisions. Returns whether any was truncated, and so needs `cut`."""
        assert self.size < self.capacity, "the spare rows hold only one more batch"
        result = _close.call(
            self.open, self.closed, self.slots, self.outcomes, self.size, batch.slots, batch.rewards,
            batch.terminated, batch.truncated, batch.next_observations, batch.final_observations,
        )  # fmt: skip
        if result >= 0:
            self.size += len(batch.slots)
            return result > 0
        row = -result - 1
        if not math.isfinite(batch.rewards[row]):
            raise NonFiniteError(
                f"The reward of slot={batch.slots[row]} is {batch.rewards[row]}.", int(batch.slots[row])
            )
        raise UsageError(
            f"An experience came for slot={batch.slots[row]}, which has no open decision. "
            "Pass the same slot= to act(..., ActMode.EXPLORE) first. EXPLOIT opens none."
        )

    def running(self) -> Indices:
        """The slots whose latest row is followed by more of its episode."""
        return np.flatnonzero(self.slots.last_row >= 0)

    def cut(self, slots: Indices, next_values: Floats) -> None:
        """Ends the slots' latest rows on the values of their `next_observations`."""
        rows = self.slots.last_row[slots]
        self.outcomes.endings[rows] = CUT
        self.outcomes.bootstraps[rows] = next_values
        self.slots.last_row[slots] = -1

    def record_advantages(self, gamma: float, gae_lambda: float) -> None:
        """Fills in `advantages` and `returns`. Every running slot must have been cut."""
        carries = np.empty((len(self.slots.is_open), 2))
        _scan_backwards.call(self.outcomes, self.closed.values, self.size, carries, float(gamma), float(gae_lambda))

    def clear(self) -> None:
        """Drops the rows. Open decisions carry over."""
        self.size = 0
        self.slots.last_row[:] = -1

    def _widen(self, slots: int) -> None:
        known = len(self.slots.is_open)
        row_size = sum(array.itemsize * math.prod(array.shape[1:]) for array in (*self.closed, *self.outcomes))
        require_memory(self.n_steps * slots * row_size, f"A rollout of {self.n_steps:,} steps in {slots:,} slots")
        self.capacity = self.n_steps * slots
        self.open, self.slots = _lengthened(self.open, slots), _lengthened(self.slots, slots)
        self.slots.last_row[known:] = -1
        if self.capacity + slots > len(self.outcomes.slots):
            # Doubling keeps it cheap to meet slots one at a time.
            rows = max(self.capacity + slots, 2 * len(self.outcomes.slots))
            self.closed, self.outcomes = _lengthened(self.closed, rows), _lengthened(self.outcomes, rows)


def _lengthened(table: Table, rows: int) -> Table:
    def lengthened(old: Any) -> Any:
        new = np.zeros((rows, *old.shape[1:]), old.dtype)
        new[: len(old)] = old
        return new

    return type(table)(*map(lengthened, table))


def copy_row(target: NDArray[Any], target_row: int, source: NDArray[Any], source_row: int) -> None:
    for k in range(source.shape[1]):
        target[target_row, k] = source[source_row, k]


def _flip_all(is_open: Flags, slots: Indices, to: bool) -> int:
    """Opens or closes all the slots. If one is unknown or is so already, changes nothing and returns its position."""
    for i in range(len(slots)):
        if not 0 <= slots[i] < len(is_open) or is_open[slots[i]] == to:
            for earlier in range(i):
                is_open[slots[earlier]] = not to
            return i
        is_open[slots[i]] = to
    return _NONE_REFUSED


_flip = Kernel(_flip_all)


@Kernel
def _close(
    open_: Decisions, closed: Decisions, state: Slots, outcomes: Outcomes, size: int, slots: Indices, rewards: Floats,
    terminated: Flags, truncated: Flags, next_observations: Floats, final_observations: Floats,
) -> int:  # fmt: skip
    """The number of rows truncated, or else -1 minus the position of a row that is refused."""
    for i in range(len(slots)):
        if not math.isfinite(rewards[i]):
            return -1 - i
    refused = _flip_all(state.is_open, slots, False)
    if refused != _NONE_REFUSED:
        return -1 - refused
    truncations = 0
    for i in range(len(slots)):
        slot, row = slots[i], size + i
        copy_row(closed.observations, row, open_.observations, slot)
        copy_row(closed.masks, row, open_.masks, slot)
        copy_row(closed.actions, row, open_.actions, slot)
        closed.log_probs[row], closed.values[row] = open_.log_probs[slot], open_.values[slot]
        outcomes.slots[row], outcomes.rewards[row] = slot, rewards[i]
        outcomes.endings[row] = TERMINATED if terminated[i] else CONTINUES
        state.last_row[slot] = -1 if terminated[i] else row
        copy_row(state.next_observations, slot, final_observations if truncated[i] else next_observations, i)
        truncations += truncated[i] and not terminated[i]
    return truncations


@Kernel
def _scan_backwards(
    outcomes: Outcomes, values: Floats, size: int, carries: NDArray[np.float64], gamma: float, gae_lambda: float
) -> None:
    for row in range(size - 1, -1, -1):
        slot = outcomes.slots[row]
        if outcomes.endings[row] == CONTINUES:
            next_value, next_advantage = carries[slot, 0], carries[slot, 1]
        else:
            next_value, next_advantage = outcomes.bootstraps[row] if outcomes.endings[row] == CUT else 0.0, 0.0
        advantage = outcomes.rewards[row] + gamma * (next_value + gae_lambda * next_advantage) - values[row]
        outcomes.advantages[row], outcomes.returns[row] = advantage, advantage + values[row]
        carries[slot, 0], carries[slot, 1] = values[row], advantage
