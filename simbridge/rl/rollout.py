"""The buffer that all of a brain's slots feed between two on-policy updates, and GAE over it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simbridge.core.arrays import Bools, Floats, Indices, as_shape, require_memory
from simbridge.core.errors import UsageError
from simbridge.core.experience import Experiences
from simbridge.core.selection import SlotRows, selected
from simbridge.core.state import State, first_rows
from simbridge.jit.compile import Kernel
from simbridge.jit.tasks import Task, TaskKernel
from simbridge.rl.buffer import (
    NO_COUNTER,
    NONE_REFUSED,
    DecisionBuffer,
    Decisions,
    close_slots,
    copy_row,
    lengthened,
    row_size,
    with_length,
    with_masks,
)

CONTINUES, TERMINATED, CUT = range(3)
"""How a row ends. A cut row is one that timed out or is its slot's last, and it bootstraps."""
_SIZE, _TICKS, _CUTS = range(3)
_NOW_FULL, _WAS_FULL, _REFUSED = range(1, 4)


class Gae(NamedTuple):
    """The settings of generalised advantage estimation (Schulman et al., 2016)."""

    values: Callable[[Any], Any]
    """The critic, from rows of observations to their values. It is asked only about those that follow a cut row."""
    gamma: float = 0.99
    gae_lambda: float = 0.95
    """How much an advantage, which says how well an action turned out, rests on actual rewards.

    At 0 it takes one reward, and the critic's estimate of the rest. At 1 it takes all the rewards, and is noisier.
    """


class RolloutOutcomes(NamedTuple):
    """What came of each decision in a rollout."""

    slots: Indices
    rewards: Floats
    endings: NDArray[np.int8]
    bootstraps: Floats
    advantages: Floats
    returns: Floats


class NextObservations(NamedTuple):
    """Observations that followed decisions, each with its mask if the buffer keeps those."""

    observations: Floats
    masks: Bools


class RolloutBuffer(DecisionBuffer):
    """Collects the steps of one rollout, from any number of slots.

    It is full after `n_steps` ticks (times the decision period), or once it has `n_steps` rows for each slot.
    """

    stores_normalised = True

    def __init__(
        self, *, n_steps: int, n_envs: int, observation_size: int, action_width: int = 1, period: int = 1
    ) -> None:
        if min(n_steps, n_envs, observation_size, action_width, period) < 1:
            raise UsageError("A RolloutBuffer's sizes must all be 1 or more.")
        super().__init__(observation_size, action_width)
        self.n_steps = n_steps
        self._counts = np.zeros(3, np.int64)
        self._ticks_to_fill = n_steps * period
        self.closed = self.open
        """The decisions, in the order in which they were closed. Only the first `len(buffer)` rows are in use."""
        self.outcomes = RolloutOutcomes(*(np.zeros(0, dtype) for dtype in ("i8", "f4", "i1", "f4", "f4", "f4")))
        self.cut_rows = self.outcomes.slots
        self.after_cuts = self._after_last_rows = NextObservations(self.open.observations, self.open.masks)
        self._set_slot_count(n_envs)

    def __len__(self) -> int:
        return self._counts.item(_SIZE)

    @property
    def ticks(self) -> int:
        """The ticks since the buffer was last emptied."""
        return self._counts.item(_TICKS)

    @property
    def is_full(self) -> bool:
        """Whether the rollout is complete."""
        return _is_full(self._counts.tolist(), (self.capacity, self._ticks_to_fill))

    def add(
        self, observations: ArrayLike, actions: ArrayLike, log_probs: ArrayLike, values: ArrayLike,
        experiences: Experiences, masks: ArrayLike | None = None,
    ) -> None:  # fmt: skip
        """Adds one tick's decisions, and what came of them. Tensors will do, if they are on the CPU and detached."""
        slots, count = experiences.slots, len(experiences.slots)
        self.reserve(0, 0 if masks is None else np.shape(masks)[-1])
        masks = np.ones((count, self.open.masks.shape[1])) if masks is None else masks
        given = zip(Decisions._fields, self.open, (observations, masks, actions, log_probs, values), strict=True)
        rows = [as_shape(new, (count, *old.shape[1:]), name) for name, old, new in given]
        self.open_slots(slots)
        for column, new in zip(self.open, rows, strict=True):
            column[slots] = new
        try:
            self.close_task(SlotRows.of_slots(slots), experiences)()
        finally:
            self.is_open[slots] = False

    def close_task(
        self, selection: SlotRows, batch: Experiences, ticks: int = 1, counter: Indices = NO_COUNTER,
        when_full: Task = lambda: None,
    ) -> Task:  # fmt: skip
        """Returns a task that appends the selected slots' open decisions, and adds their number to `counter`."""
        self._require_fit(batch)

        def arguments() -> tuple[Any, ...]:
            tables = self.open, self.closed, self.outcomes, self.cut_rows, self.after_cuts, self._after_last_rows
            progress = self._counts, (self.capacity, self._ticks_to_fill), counter, ticks
            return *tables, self.is_open, self.last_rows, *progress, selection, batch.arrays()

        def on_status(status: int) -> None:
            if status == _NOW_FULL:
                when_full()
            elif status == _WAS_FULL:
                raise UsageError(
                    "The rollout buffer is full. Call finalize_rollout, and begin_rollout after the updates."
                )
            else:
                raise self._refusal(selection, batch, status - _REFUSED)

        return _close.task(arguments, on_status)

    def leave(self, slots: Indices) -> None:
        """Drops the slots' open decisions. Their latest rows bootstrap, as if their episodes had timed out."""
        self._cut(np.intersect1d(slots, np.flatnonzero(self.last_rows >= 0)))
        super().leave(slots)

    def record_advantages(self, gae: Gae) -> None:
        """Fills in `outcomes.advantages` and `outcomes.returns`."""
        self._cut(np.flatnonzero(self.last_rows >= 0))
        if count := self._counts[_CUTS]:
            values = gae.values(self.after_cuts.observations[:count])
            self.outcomes.bootstraps[self.cut_rows[:count]] = as_shape(values, (count,), "the critic's values")
        carries = np.empty((len(self.is_open), 2))
        _scan_backwards.call(
            self.outcomes, self.closed.values, len(self), carries, float(gae.gamma), float(gae.gae_lambda)
        )

    def in_sequences(self, length: int) -> tuple[Indices, Bools]:
        """Returns the rows episode by episode, and flags where sequences of at most this length begin among them."""
        rows, places = np.argsort(self.outcomes.slots[: len(self)], kind="stable"), np.arange(len(self))
        is_first = np.roll(self.outcomes.endings[rows] != CONTINUES, 1)
        return rows, (places - np.maximum.accumulate(places * is_first)) % length == 0

    def clear(self) -> None:
        """Drops the rows. Open decisions carry over into the next rollout."""
        self._counts.fill(0)
        self.last_rows.fill(-1)

    def state(self) -> State:
        """Returns all that a resumed run needs of the buffer."""
        cuts = self._counts[_CUTS]
        masks = {"following_masks": self._after_last_rows.masks, "cut_masks": self.after_cuts.masks[:cuts]}
        # Until the rollout ends, these columns hold only what the one before left in them.
        not_yet_known = dict.fromkeys(("bootstraps", "advantages", "returns"), np.zeros(len(self), np.float32))
        return super().state() | {
            "size": len(self),
            "ticks": self.ticks,
            "following": self._after_last_rows.observations,
            "closed": first_rows(self.closed, len(self)),
            "outcomes": first_rows(self.outcomes, len(self)) | not_yet_known,
            "cuts": {"rows": self.cut_rows[:cuts], "next_observations": self.after_cuts.observations[:cuts]},
            **(masks if self.keeps_next_masks else {}),
        }

    def restore(self, state: State) -> None:
        """Puts back what `state` returned."""
        self._counts[:] = state["size"], state["ticks"], len(state["cuts"]["rows"])
        super().restore(state)

    def _cut(self, slots: Indices) -> None:
        """Makes the slots' latest rows bootstrap from the observations that followed them."""
        places = slice(self._counts[_CUTS], self._counts[_CUTS] + len(slots))
        self.cut_rows[places] = self.last_rows[slots]
        for after_cuts, after_last_rows in zip(self.after_cuts, self._after_last_rows, strict=True):
            after_cuts[places] = after_last_rows[slots]
        self.outcomes.endings[self.last_rows[slots]] = CUT
        self.last_rows[slots], self._counts[_CUTS] = -1, places.stop

    def _add_masks(self, width: int) -> None:
        super()._add_masks(width)
        self.closed = with_masks(self.closed, width)
        if self.keeps_next_masks:
            self.after_cuts = with_masks(self.after_cuts, width)
            self._after_last_rows = with_masks(self._after_last_rows, width)

    def _set_slot_count(self, slots: int) -> None:
        size = self.n_steps * slots * row_size(*self.closed, *self.outcomes)
        require_memory(size, f"A rollout of {self.n_steps:,} steps in {slots:,} slots")
        super()._set_slot_count(slots)
        self.capacity, self._after_last_rows = self.n_steps * slots, lengthened(self._after_last_rows, slots)
        if self.capacity + slots > len(self.outcomes.slots):
            # Doubling keeps it cheap to meet slots one at a time.
            rows = max(self.capacity + slots, 2 * len(self.outcomes.slots))
            self.closed, self.outcomes = lengthened(self.closed, rows), lengthened(self.outcomes, rows)
            self.cut_rows, self.after_cuts = with_length(self.cut_rows, rows), lengthened(self.after_cuts, rows)


@TaskKernel
def _close(
    open_: Decisions, closed: Decisions, outcomes: RolloutOutcomes, cut_rows: Indices, after_cuts: NextObservations,
    after_last_rows: NextObservations, is_open: Bools, last_rows: Indices, counts: Indices, limits: tuple[int, int],
    counter: Indices, ticks: int, selection: SlotRows, batch: tuple[Any, ...],
) -> int:  # fmt: skip
    """Appends the selected decisions. If one is refused, nothing changes, and its position is added to the status."""
    if _is_full(counts, limits):
        return _WAS_FULL
    rewards, terminated, truncated, next_observations, final_observations, next_masks, final_masks = batch
    slots, port_rows = selected(selection)
    refused = close_slots(is_open, slots, port_rows, rewards)
    if refused != NONE_REFUSED:
        return _REFUSED + refused
    keeps_masks = after_cuts.masks.shape[1] > 0
    for i in range(len(slots)):
        slot, port_row, row = slots[i], port_rows[i], counts[_SIZE] + i
        copy_row(closed.observations, row, open_.observations, slot)
        copy_row(closed.masks, row, open_.masks, slot)
        copy_row(closed.actions, row, open_.actions, slot)
        closed.log_probs[row], closed.values[row] = open_.log_probs[slot], open_.values[slot]
        outcomes.slots[row], outcomes.rewards[row] = slot, rewards[port_row]
        ending = outcomes.endings[row] = (
            TERMINATED if terminated[port_row] else CUT if truncated[port_row] else CONTINUES
        )
        last_rows[slot] = row if ending == CONTINUES else -1
        copy_row(after_last_rows.observations, slot, next_observations, port_row)
        if keeps_masks:
            copy_row(after_last_rows.masks, slot, next_masks, port_row)
        if ending == CUT:
            cut_rows[counts[_CUTS]] = row
            copy_row(after_cuts.observations, counts[_CUTS], final_observations, port_row)
            if keeps_masks:
                copy_row(after_cuts.masks, counts[_CUTS], final_masks, port_row)
            counts[_CUTS] += 1
    counts[_SIZE] += len(slots)
    counts[_TICKS] += ticks
    if len(counter):
        counter[0] += len(slots)
    return _NOW_FULL if _is_full(counts, limits) else 0


def _is_full(counts: Any, limits: tuple[int, int]) -> bool:
    return counts[_SIZE] >= limits[0] or counts[_TICKS] >= limits[1]  # type: ignore[no-any-return]


@Kernel
def _scan_backwards(
    outcomes: RolloutOutcomes, values: Floats, size: int, carries: NDArray[np.float64], gamma: float, gae_lambda: float
) -> None:
    """Computes GAE from the last row to the first. Each slot carries its next row's value and advantage."""
    for row in range(size - 1, -1, -1):
        slot = outcomes.slots[row]
        if outcomes.endings[row] == CONTINUES:
            next_value, next_advantage = carries[slot, 0], carries[slot, 1]
        else:
            next_value, next_advantage = outcomes.bootstraps[row] if outcomes.endings[row] == CUT else 0.0, 0.0
        advantage = outcomes.rewards[row] + gamma * (next_value + gae_lambda * next_advantage) - values[row]
        outcomes.advantages[row], outcomes.returns[row] = advantage, advantage + values[row]
        carries[slot, 0], carries[slot, 1] = values[row], advantage
