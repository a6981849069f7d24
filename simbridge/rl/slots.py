"""What every buffer keeps for each slot: at most one open decision."""

import math
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from simbridge.core.arrays import Bools, Floats, Indices
from simbridge.core.errors import NonFiniteError, UsageError
from simbridge.core.experience import Experiences
from simbridge.core.port import BrainPort
from simbridge.core.selection import SlotRows
from simbridge.core.state import State, copy_arrays
from simbridge.jit.compile import Kernel

MAX_SLOTS = 2**24
NONE_REFUSED = -1
NO_COUNTER = np.zeros(0, np.int64)

Table = TypeVar("Table", bound=NamedTuple)


class Decisions(NamedTuple):
    observations: Floats
    masks: Bools
    actions: Floats
    log_probs: Floats
    values: Floats


def empty_decisions(observation_size: int, action_width: int) -> Decisions:
    rows = [np.zeros((0, width), np.float32) for width in (observation_size, action_width)]
    return Decisions(rows[0], np.zeros((0, 0), np.bool_), rows[1], np.zeros(0, np.float32), np.zeros(0, np.float32))


class SlotBuffer:
    """Once closed, a slot's open decision becomes the buffer's next row."""

    def __init__(self, observation_size: int, action_width: int) -> None:
        self.open = empty_decisions(observation_size, action_width)
        self.is_open: Bools = np.zeros(0, np.bool_)
        self.last_rows: Indices = np.zeros(0, np.int64)
        """Each slot's latest row while its episode runs on from there, otherwise -1."""

    def begin(self, slots: Indices) -> None:
        """Marks the slots as open, for the caller to fill in their rows of `open`."""
        while (refused := flip.call(self.is_open, slots, True)) != NONE_REFUSED:
            self.make_room(slots, refused)

    def make_room(self, slots: Indices, refused: int) -> None:
        """For slots that `flip` would not open. It raises, unless they are only new."""
        slot = int(slots[refused])
        if not 0 <= slot < MAX_SLOTS:
            raise UsageError(f"A slot is a number from 0 to {MAX_SLOTS - 1}, not slot={slot}.")
        if slot < len(self.is_open):
            raise UsageError(
                f"slot={slot} acted again before observing what came of its last decision. "
                "Give each agent its own slot=, and call on_episode_start(slot) after leaving an episode early."
            )
        self._widen(min(int(slots.max()) + 1, MAX_SLOTS))

    def expect(self, port: BrainPort, slots: int) -> None:
        """Makes all the room that a port will need, so that no array has to move."""
        if slots > len(self.is_open):
            self._widen(slots)
        if port.masks is not None:
            self.hold_masks(port.masks.shape[1])

    def leave(self, slots: Indices) -> None:
        """Drops the slots' open decisions. Their episodes count as truncated."""
        known = slots[(slots >= 0) & (slots < len(self.is_open))]
        self.is_open[known], self.last_rows[known] = False, -1

    def hold_masks(self, width: int) -> None:
        """Makes room for masks, the first time that one comes."""
        self.open = with_masks(self.open, width)

    def state(self) -> State:
        return {"open": self.open._asdict(), "is_open": self.is_open, "last_rows": self.last_rows}

    def restore(self, state: State) -> None:
        self._widen(len(state["is_open"]))
        self.hold_masks(state["open"]["masks"].shape[1])
        copy_arrays(self.state(), state)

    def _widen(self, slots: int) -> None:
        self.open, self.is_open = lengthened(self.open, slots), with_length(self.is_open, slots)
        self.last_rows = with_length(self.last_rows + 1, slots) - 1

    def _rows_of(self, batch: Experiences) -> tuple[SlotRows, tuple[Any, ...]]:
        """As `_close` takes them."""
        if batch.next_observations.shape[1] != (size := self.open.observations.shape[1]):
            raise UsageError(
                f"Expected next observations of shape (n, {size}), but got {batch.next_observations.shape}."
            )
        return SlotRows.of_slots(batch.slots), batch.arrays()

    def _refusal(self, batch: Experiences, row: int) -> Exception:
        slot = int(batch.slots[row])
        if not math.isfinite(batch.rewards[row]):
            return NonFiniteError(f"The reward of slot={slot} is {batch.rewards[row]}.", slot)
        return UsageError(
            f"An experience came for slot={slot}, which has no open decision. "
            "Pass the same slot= to act(..., ActMode.EXPLORE) first. EXPLOIT opens none."
        )


def with_length(old: NDArray[Any], rows: int) -> NDArray[Any]:
    new = np.zeros((rows, *old.shape[1:]), old.dtype)
    new[: len(old)] = old[:rows]
    return new


def lengthened(table: Table, rows: int) -> Table:
    return table._make(with_length(array, rows) for array in table)


def with_masks(table: Any, width: int) -> Any:
    return (
        table if width <= table.masks.shape[1] else table._replace(masks=np.ones((len(table.masks), width), np.bool_))
    )


def row_size(*arrays: NDArray[Any]) -> int:
    return sum(array.itemsize * math.prod(array.shape[1:]) for array in arrays)


def copy_row(target: NDArray[Any], target_row: int, source: NDArray[Any], source_row: int) -> None:
    for k in range(source.shape[1]):
        target[target_row, k] = source[source_row, k]


def close_slots(is_open: Bools, slots: Indices, rows: Indices, rewards: Floats) -> int:
    """As `flip`, but it refuses a reward that is not finite too."""
    for i in range(len(slots)):
        if not math.isfinite(rewards[rows[i]]):
            return i
    return flip(is_open, slots, False)


@Kernel
def flip(is_open: Bools, slots: Indices, to: bool) -> int:
    """Opens or closes all the slots. If one is unknown or is so already, changes nothing and returns its position."""
    for i in range(len(slots)):
        if not 0 <= slots[i] < len(is_open) or is_open[slots[i]] == to:
            for earlier in range(i):
                is_open[slots[earlier]] = not to
            return i
        is_open[slots[i]] = to
    return NONE_REFUSED
