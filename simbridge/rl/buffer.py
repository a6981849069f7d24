"""The base of both buffers. It keeps what each slot saw and did, until the experience that closes it arrives."""

import math
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from simbridge.core.arrays import Bools, Floats, Indices
from simbridge.core.errors import NonFiniteError, UsageError
from simbridge.core.experience import Experiences
from simbridge.core.selection import SlotRows, selected
from simbridge.core.state import State, copy_arrays
from simbridge.jit.compile import Kernel

MAX_SLOTS = 2**24
NONE_REFUSED = -1
NO_COUNTER = np.zeros(0, np.int64)

Table = TypeVar("Table", bound=NamedTuple)


class Decisions(NamedTuple):
    """A table with one row for each decision."""

    observations: Floats
    masks: Bools
    """The choices that were allowed. It has no columns if there are no masks."""
    actions: Floats
    """The index of the choice in each branch, and then a number for each range."""
    log_probs: Floats
    """The log-probability with which the action was drawn, if the head has one."""
    values: Floats
    """The critic's estimate, in the units of the rewards. It is filled in by the time of `update`."""


def empty_decisions(observation_size: int, action_width: int) -> Decisions:
    """Returns a table with no rows."""
    rows = [np.zeros((0, width), np.float32) for width in (observation_size, action_width)]
    return Decisions(rows[0], np.zeros((0, 0), np.bool_), rows[1], np.zeros(0, np.float32), np.zeros(0, np.float32))


class DecisionBuffer:
    """Each slot's decision waits in `open`, and becomes the next row when it is closed."""

    stores_normalised = False
    """Whether observations are kept as the network saw them, and teach the normaliser as they come."""
    keeps_next_masks = False
    """Whether it keeps what each next observation allows, which a target that takes the best Q-value needs."""

    def __init__(self, observation_size: int, action_width: int) -> None:
        self.open = empty_decisions(observation_size, action_width)
        self.is_open: Bools = np.zeros(0, np.bool_)
        self.last_rows: Indices = np.zeros(0, np.int64)
        """Each slot's latest row while its episode runs on from there, otherwise -1."""

    def open_slots(self, slots: Indices) -> None:
        """Marks the slots as open, for the caller to fill in their rows of `open`."""
        while (refused := set_open.call(self.is_open, slots, True)) != NONE_REFUSED:
            self.admit_new_slots(slots, refused)

    def admit_new_slots(self, slots: Indices, refused: int) -> None:
        """Grows the tables if `slots[refused]` could not be opened only because it is new. Otherwise it raises."""
        slot = int(slots[refused])
        if not 0 <= slot < MAX_SLOTS:
            raise UsageError(f"A slot is a number from 0 to {MAX_SLOTS - 1}, not slot={slot}.")
        if slot < len(self.is_open):
            raise UsageError(
                f"slot={slot} acted again before observing what came of its last decision. "
                "Give each agent its own slot=, and call on_episode_start(slot) after leaving an episode early."
            )
        self._set_slot_count(min(int(slots.max()) + 1, MAX_SLOTS))

    def reserve(self, slots: int, mask_width: int) -> None:
        """Makes room for this many slots, and for masks of this width."""
        if slots > len(self.is_open):
            self._set_slot_count(slots)
        if mask_width > self.open.masks.shape[1]:
            self._add_masks(mask_width)

    def leave(self, slots: Indices) -> None:
        """Drops the slots' open decisions. Their episodes count as truncated."""
        known = slots[(slots >= 0) & (slots < len(self.is_open))]
        self.is_open[known], self.last_rows[known] = False, -1

    def state(self) -> State:
        """Returns all that a resumed run needs of the buffer."""
        return {"open": self.open._asdict(), "is_open": self.is_open, "last_rows": self.last_rows}

    def restore(self, state: State) -> None:
        """Puts back what `state` returned."""
        self._set_slot_count(len(state["is_open"]))
        self.reserve(0, state["open"]["masks"].shape[1])
        copy_arrays(self.state(), state)

    def _add_masks(self, width: int) -> None:
        self.open = with_masks(self.open, width)

    def _set_slot_count(self, slots: int) -> None:
        self.open, self.is_open = lengthened(self.open, slots), with_length(self.is_open, slots)
        self.last_rows = with_length(self.last_rows + 1, slots) - 1

    def _require_fit(self, batch: Experiences) -> None:
        """Checks the widths of a tick's experiences, and makes room for their masks if those are kept."""
        if batch.next_observations.shape[1] != (size := self.open.observations.shape[1]):
            raise UsageError(
                f"Expected next observations of shape (n, {size}), but got {batch.next_observations.shape}."
            )
        known, given = self.open.masks.shape[1], batch.next_masks.shape[1]
        if self.keeps_next_masks and known != given:
            if not known:
                self._add_masks(given)
            elif given or not batch.terminated.all():
                raise UsageError(
                    f"Decisions have masks of {known} choices, so each experience needs its next_mask= of as many, "
                    "unless it is terminated. The target must not count on a choice that is not allowed."
                )

    def _refusal(self, selection: SlotRows, batch: Experiences, position: int) -> Exception:
        """Returns the error for the experience that `close_slots` refused."""
        slot, reward = int(selection.slots[position]), batch.rewards[selection.rows[position]]
        if not math.isfinite(reward):
            return NonFiniteError(f"The reward of slot={slot} is {reward}.", slot)
        return UsageError(
            f"An experience came for slot={slot}, which has no open decision. "
            "Pass the same slot= to act(..., ActMode.EXPLORE) first. EXPLOIT opens none."
        )


def with_length(old: NDArray[Any], rows: int) -> NDArray[Any]:
    """Returns a copy of the array that is cut, or padded with zeros, to this many rows."""
    new = np.zeros((rows, *old.shape[1:]), old.dtype)
    new[: len(old)] = old[:rows]
    return new


def lengthened(table: Table, rows: int) -> Table:
    """Returns a copy of a table of arrays with this many rows."""
    return table._make(with_length(array, rows) for array in table)


def with_masks(table: Any, width: int) -> Any:
    """Returns the table with masks of this width, which allow everything in the rows that it has so far."""
    return table._replace(masks=np.ones((len(table.masks), width), np.bool_))


def row_size(*arrays: NDArray[Any]) -> int:
    """Returns the bytes that one row of all these arrays takes."""
    return sum(array.itemsize * math.prod(array.shape[1:]) for array in arrays)


def copy_row(target: NDArray[Any], target_row: int, source: NDArray[Any], source_row: int) -> None:
    """Copies one row in compiled code, where a plain loop is quicker than a slice."""
    for k in range(source.shape[1]):
        target[target_row, k] = source[source_row, k]


def now_selected(selection: SlotRows) -> tuple[Indices, Indices]:
    """Returns the selected slots and their rows, as quickly when Python calls it as when compiled code does."""
    count = _select(selection)
    return selection.slots[:count], selection.rows[:count]


@Kernel
def _select(selection: SlotRows) -> int:
    return len(selected(selection)[0])


def close_slots(is_open: Bools, slots: Indices, rows: Indices, rewards: Floats) -> int:
    """Closes all the slots. If one is not open or its reward is not finite, it closes none and returns its position."""
    for i in range(len(slots)):
        if not math.isfinite(rewards[rows[i]]):
            return i
    return set_open(is_open, slots, False)


@Kernel
def set_open(is_open: Bools, slots: Indices, to: bool) -> int:
    """Opens or closes all the slots. If one is unknown or is so already, it changes none and returns its position."""
    for i in range(len(slots)):
        if not 0 <= slots[i] < len(is_open) or is_open[slots[i]] == to:
            for earlier in range(i):
                is_open[slots[earlier]] = not to
            return i
        is_open[slots[i]] = to
    return NONE_REFUSED
