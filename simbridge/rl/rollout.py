"""The one buffer that all of a brain's slots feed between two on-policy updates, and GAE over it."""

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
from simbridge.rl.slots import (
    NO_COUNTER,
    NONE_REFUSED,
    Decisions,
    SlotBuffer,
    close_slots,
    copy_row,
    lengthened,
    row_size,
    with_length,
    with_masks,
)

CONTINUES, TERMINATED, CUT = range(3)
"""How a row ends. A cut one (a time-out, or a slot's last row) bootstraps from its next observation."""
_SIZE, _TICKS, _CUTS = range(3)
_NOW_FULL, _WAS_FULL, _REFUSED = range(1, 4)


class Gae(NamedTuple):
    values: Callable[[Any], Any]
    """The critic, from rows of observations to their values. It is asked only about those that follow a cut row."""
    gamma: float = 0.99
    gae_lambda: float = 0.95


class Outcomes(NamedTuple):
    slots: Indices
    rewards: Floats
    endings: NDArray[np.int8]
    bootstraps: Floats
    advantages: Floats
    returns: Floats


class Cuts(NamedTuple):
    rows: Indices
    next_observations: Floats


class RolloutBuffer(SlotBuffer):
    """It is full after `n_steps` ticks (times the decision period), or with `n_steps` rows for each slot."""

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
        self.outcomes = Outcomes(*(np.zeros(0, dtype) for dtype in ("i8", "f4", "i1", "f4", "f4", "f4")))
        self.cuts = Cuts(self.outcomes.slots, self.open.observations)
        self._following = self.open.observations
        """What followed each slot's latest row."""
        self._widen(n_envs)

    def __len__(self) -> int:
        return self.size

    @property
    def size(self) -> int:
        return self._counts.item(_SIZE)

    @property
    def ticks(self) -> int:
        return self._counts.item(_TICKS)

    @property
    def is_full(self) -> bool:
        return _is_full(self._counts.tolist(), (self.capacity, self._ticks_to_fill))

    def add(
        self, observations: ArrayLike, actions: ArrayLike, log_probs: ArrayLike, values: ArrayLike,
        experiences: Experiences, masks: ArrayLike | None = None,
    ) -> None:  # fmt: skip
        """One tick's decisions, and what came of them. Tensors will do, if they are on the CPU and need no gradient."""
        slots, count = experiences.slots, len(experiences.slots)
        if masks is not None:
            self.hold_masks(np.shape(masks)[-1])
        given = (
            observations,
            np.ones((count, self.open.masks.shape[1])) if masks is None else masks,
            actions,
            log_probs,
            values,
        )
        rows = [
            as_shape(new, (count, *old.shape[1:]), name)
            for name, old, new in zip(Decisions._fields, self.open, given, strict=True)
        ]
        self.begin(slots)
        for column, new in zip(self.open, rows, strict=True):
            column[slots] = new
        try:
            self.close(experiences)
        finally:
            self.is_open[slots] = False

    def close(self, batch: Experiences, ticks: int = 1, counter: Indices = NO_COUNTER) -> bool:
        """Appends the slots' open decisions, and adds their number to `counter`. Returns whether it is now full."""
        status = _close.call(*self._tables(), counter, ticks, *self._rows_of(batch))
        if status == _WAS_FULL:
            raise UsageError("The rollout buffer is full. Call finalize_rollout, and begin_rollout after the updates.")
        if status >= _REFUSED:
            raise self._refusal(batch, status - _REFUSED)
        return status == _NOW_FULL

    def closing(
        self, selection: SlotRows, batch: Experiences, counter: Indices, when_full: Task, refused: Task
    ) -> Task:
        """`close`, as a task."""
        arguments = *self._tables(), counter, 1, selection, batch.arrays()
        return _close.task(lambda: arguments, lambda status: when_full() if status == _NOW_FULL else refused())

    def leave(self, slots: Indices) -> None:
        self._cut(np.intersect1d(slots, np.flatnonzero(self.last_rows >= 0)))
        super().leave(slots)

    def hold_masks(self, width: int) -> None:
        super().hold_masks(width)
        self.closed = with_masks(self.closed, width)

    def record_advantages(self, gae: Gae) -> None:
        """Fills in `outcomes.advantages` and `outcomes.returns`."""
        self._cut(np.flatnonzero(self.last_rows >= 0))
        if count := self._counts[_CUTS]:
            values = gae.values(self.cuts.next_observations[:count])
            self.outcomes.bootstraps[self.cuts.rows[:count]] = as_shape(values, (count,), "the critic's values")
        carries = np.empty((len(self.is_open), 2))
        _scan_backwards.call(
            self.outcomes, self.closed.values, self.size, carries, float(gae.gamma), float(gae.gae_lambda)
        )

    def in_sequences(self, length: int) -> tuple[Indices, Bools]:
        """After GAE: the rows episode by episode, and where sequences of at most this length begin among them."""
        rows, places = np.argsort(self.outcomes.slots[: self.size], kind="stable"), np.arange(self.size)
        is_first = np.roll(self.outcomes.endings[rows] != CONTINUES, 1)
        return rows, (places - np.maximum.accumulate(places * is_first)) % length == 0

    def clear(self) -> None:
        """Drops the rows. Open decisions carry over."""
        self._counts.fill(0)
        self.last_rows.fill(-1)

    def state(self) -> State:
        return super().state() | {
            "size": self.size, "ticks": self.ticks, "following": self._following,
            "closed": first_rows(self.closed, self.size), "outcomes": first_rows(self.outcomes, self.size),
            "cuts": first_rows(self.cuts, self._counts[_CUTS]),
        }  # fmt: skip

    def restore(self, state: State) -> None:
        self._counts[:] = state["size"], state["ticks"], len(state["cuts"]["rows"])
        super().restore(state)

    def _tables(self) -> tuple[Any, ...]:
        slots, limits = (self.is_open, self.last_rows, self._following), (self.capacity, self._ticks_to_fill)
        return self.open, self.closed, self.outcomes, self.cuts, *slots, self._counts, limits

    def _cut(self, slots: Indices) -> None:
        places = slice(self._counts[_CUTS], self._counts[_CUTS] + len(slots))
        self.cuts.rows[places], self.cuts.next_observations[places] = self.last_rows[slots], self._following[slots]
        self.outcomes.endings[self.last_rows[slots]] = CUT
        self.last_rows[slots], self._counts[_CUTS] = -1, places.stop

    def _widen(self, slots: int) -> None:
        size = self.n_steps * slots * row_size(*self.closed, *self.outcomes)
        require_memory(size, f"A rollout of {self.n_steps:,} steps in {slots:,} slots")
        super()._widen(slots)
        self.capacity, self._following = self.n_steps * slots, with_length(self._following, slots)
        if self.capacity + slots > len(self.outcomes.slots):
            # Doubling keeps it cheap to meet slots one at a time.
            rows = max(self.capacity + slots, 2 * len(self.outcomes.slots))
            self.closed, self.outcomes = lengthened(self.closed, rows), lengthened(self.outcomes, rows)
            self.cuts = lengthened(self.cuts, rows)


@TaskKernel
def _close(
    open_: Decisions, closed: Decisions, outcomes: Outcomes, cuts: Cuts, is_open: Bools, last_rows: Indices,
    following: Floats, counts: Indices, limits: tuple[int, int], counter: Indices, ticks: int, selection: SlotRows,
    batch: tuple[Any, ...],
) -> int:  # fmt: skip
    """If a row is refused, nothing changes, and its position is added to the status."""
    if _is_full(counts, limits):
        return _WAS_FULL
    rewards, terminated, truncated, next_observations, final_observations, _, _ = batch
    slots, sources = selected(selection)
    refused = close_slots(is_open, slots, sources, rewards)
    if refused != NONE_REFUSED:
        return _REFUSED + refused
    for i in range(len(slots)):
        slot, source, row = slots[i], sources[i], counts[_SIZE] + i
        copy_row(closed.observations, row, open_.observations, slot)
        copy_row(closed.masks, row, open_.masks, slot)
        copy_row(closed.actions, row, open_.actions, slot)
        closed.log_probs[row], closed.values[row] = open_.log_probs[slot], open_.values[slot]
        outcomes.slots[row], outcomes.rewards[row] = slot, rewards[source]
        ending = outcomes.endings[row] = TERMINATED if terminated[source] else CUT if truncated[source] else CONTINUES
        last_rows[slot] = row if ending == CONTINUES else -1
        copy_row(following, slot, next_observations, source)
        if ending == CUT:
            cuts.rows[counts[_CUTS]] = row
            copy_row(cuts.next_observations, counts[_CUTS], final_observations, source)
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
