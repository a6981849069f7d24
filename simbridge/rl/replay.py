"""Keeps the latest transitions, for off-policy agents to draw from."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simbridge import nn
from simbridge.core import checkpoint
from simbridge.core.arrays import Bools, Doubles, Floats, Indices, as_shape, require_memory
from simbridge.core.errors import NonFiniteError, RunError, UsageError
from simbridge.core.experience import Experiences, TimeStep
from simbridge.core.limits import int_if_whole
from simbridge.core.seeds import seed_words
from simbridge.core.selection import SlotRows, selected
from simbridge.core.state import State, first_rows
from simbridge.jit import streams
from simbridge.jit.compile import Kernel
from simbridge.jit.tasks import RETRY, Task, TaskKernel
from simbridge.rl import priorities
from simbridge.rl.buffer import (
    NO_COUNTER,
    NONE_REFUSED,
    DecisionBuffer,
    Decisions,
    close_slots,
    copy_row,
    lengthened,
    row_size,
    with_masks,
)

_NO_ROOM, _REFUSED, _BAD_OBSERVATION = 1, 2, 2**32
_FIRST_BYTES = 2**24


class Transitions(NamedTuple):
    """A table of steps, each with its next observation. Observations are encoded, and not normalised."""

    observations: Floats
    actions: Floats
    rewards: Floats
    terminated: Bools
    next_observations: Floats
    masks: Bools
    """What the next observation allows."""
    next_rows: Indices
    """The same slot's next transition in that episode, or -1."""


class ReplaySample(NamedTuple):
    """Transitions that were drawn from a replay buffer, for one or more minibatches."""

    rows: Indices
    """The row of each in the buffer's `transitions`."""
    last_rows: Indices
    """Where the n steps from each row end. The TD target bootstraps from the next observation there."""
    returns: Floats
    """The discounted sum of the rewards in those steps."""
    discounts: Floats
    """The factor of the bootstrap, which is 0 if the episode terminated."""
    weights: Floats
    """The factors that make up for prioritised drawing. Without that they are 1."""
    errors: Floats
    """The loss writes the size of each TD error here, for the priorities."""
    edges: Indices
    """Minibatch `k` goes from `edges[k]` to `edges[k + 1]`."""


def empty_sample(batch_size: int, minibatches: int = 1) -> ReplaySample:
    """Returns the arrays for `sample_into` to fill."""
    size, dtypes = batch_size * minibatches, ("i8", "i8", "f4", "f4", "f4", "f4")
    return ReplaySample._make([*(np.zeros(size, dtype) for dtype in dtypes), np.arange(minibatches + 1) * batch_size])


class ReplayBuffer(DecisionBuffer):
    """Keeps the latest `capacity` transitions, and takes memory as it fills.

    It draws them uniformly or, with a `priority_exponent` above 0, by the size of each one's latest error. It holds
    single steps and links each to its slot's next, so it serves any discount and any n-step return.
    """

    keeps_next_masks = True

    def __init__(
        self, capacity: int, observation_size: int, action_width: int = 1, *, priority_exponent: float = 0.0,
        importance_exponent: float = 0.5, seed: int = 0,
    ) -> None:  # fmt: skip
        capacity = int_if_whole(capacity)
        if min(capacity, observation_size, action_width) < 1:
            raise UsageError("A ReplayBuffer's sizes must all be 1 or more.")
        if not (0 <= priority_exponent <= 1 and 0 <= importance_exponent <= 1):
            raise UsageError("A ReplayBuffer's exponents are from 0 to 1.")
        super().__init__(observation_size, action_width)
        seen, masks, actions, numbers, _ = self.open
        self.transitions = Transitions(seen, actions, numbers, self.is_open, seen, masks, self.last_rows)
        """Its arrays are replaced by longer ones until they have `capacity` rows."""
        try:
            require_memory(capacity * row_size(*self.transitions), f"A replay buffer of {capacity:,} transitions")
        except UsageError as error:
            raise UsageError(f"{error} Lower the algorithm's buffer_size, or leave it unset.") from None
        self.capacity = capacity
        self._grow(1 + _FIRST_BYTES // row_size(*self.transitions))
        self.added_counter = np.zeros(1, np.int64)
        """`added`, as an array that compiled code can read."""
        self.is_prioritised = priority_exponent > 0
        self._exponents = float(priority_exponent), float(importance_exponent)
        self._priorities = priorities.new_tree(capacity if self.is_prioritised else 0)
        self._keys = np.array(seed_words(seed, "replay", 2), np.int64)
        self._samples_drawn = 0
        self.name_of: Callable[[int], str] = "number {}".format
        """What errors call a number of an observation."""

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    @property
    def added(self) -> int:
        """The number of transitions that it has ever held. Number `n` is in row `n % capacity`."""
        return self.added_counter.item()

    def add(self, observations: object, actions: object, experiences: Experiences) -> None:
        """Adds one tick's decisions, and what came of them."""
        slots = experiences.slots
        seen = as_shape(observations, (len(slots), self.open.observations.shape[1]), "observations")
        chosen = as_shape(actions, (len(slots), self.open.actions.shape[1]), "actions")
        if not (np.isfinite(seen).all() and np.isfinite(chosen).all()):
            raise NonFiniteError("A replay buffer takes only finite observations and actions.")
        self.open_slots(slots)
        self.open.observations[slots], self.open.actions[slots] = seen, chosen
        try:
            self.close_task(SlotRows.of_slots(slots), experiences)()
        finally:
            self.is_open[slots] = False

    def extend(self, steps: Iterable[TimeStep]) -> None:
        """Adds the time steps that a loop collected, in order."""
        for step in steps:
            if step.is_first:
                self.leave(np.array([step.slot]))
            masks = None if step.next_mask is None else step.next_mask[None]
            following = np.reshape(step.next_observation, (1, -1))
            self.add(step.observation, step.action, Experiences.of_one(step, following, masks))

    def close_task(self, selection: SlotRows, batch: Experiences, counter: Indices = NO_COUNTER) -> Task:
        """Returns a task that appends the selected slots' open decisions, and adds their number to `counter`."""
        self._require_fit(batch)

        def arguments() -> tuple[Any, ...]:
            tables = self.open, self.transitions, self._priorities, self.is_open, self.last_rows
            return *tables, self.added_counter, self.capacity, counter, selection, batch.arrays()

        def on_status(status: int) -> object:
            if status == _NO_ROOM:
                self._grow(self.added + len(selection.slots))
                return RETRY
            if status < _BAD_OBSERVATION:
                raise self._refusal(selection, batch, status - _REFUSED)
            position, column = divmod(status - _BAD_OBSERVATION, batch.next_observations.shape[1])
            slot, row = int(selection.slots[position]), selection.rows[position]
            following = batch.final_observations if batch.truncated[row] else batch.next_observations
            raise NonFiniteError.in_observation(self.name_of(column), slot, following[row, column])

        return _close.task(arguments, on_status)

    def sample(self, size: int, gamma: float = 0.99, n_step: int = 1) -> ReplaySample:
        """Draws rows of `transitions`, and returns them with their n-step returns."""
        self.sample_into(sample := empty_sample(size), gamma, n_step)
        return sample

    def sample_into(self, sample: ReplaySample, gamma: float, n_step: int) -> None:
        """Draws as `sample` does, into arrays that exist already."""
        if not (size := min(self.added_counter.item(), self.capacity)):
            raise UsageError("The replay buffer is empty, so there is nothing to learn from.")
        self._samples_drawn += 1
        _draw.call(
            self.transitions, self._priorities, size, self._keys, self._samples_drawn,
            float(gamma), int(n_step), self._exponents[1], sample,
        )  # fmt: skip

    def update_priorities(self, rows: object, errors: object) -> None:
        """Sets the rows' priorities from their latest errors, if the buffer is prioritised."""
        if self.is_prioritised:
            places = np.ascontiguousarray(rows, np.int64).ravel()
            sizes = np.abs(as_shape(errors, places.shape, "errors"), dtype=np.float64)
            if len(places) and not (places.min() >= 0 and places.max() < len(self) and np.isfinite(sizes).all()):
                raise UsageError(f"Priorities need finite errors, for rows from 0 to {len(self) - 1}.")
            priorities.set_all.call(self._priorities, places, (sizes + 1e-6) ** self._exponents[0])

    def save(self, path: str | Path) -> list[Path]:
        """Writes the buffer to one safetensors file, and returns the path in a list."""
        checkpoint.write(Path(path), {"replay buffer": self.state()})
        return [Path(path)]

    def load(self, path: str | Path) -> None:
        """Reads what a buffer of the same sizes saved."""
        self.restore(checkpoint.part_of(Path(path), "replay buffer"))

    def state(self) -> State:
        """Returns all that a resumed run needs of the buffer."""
        return super().state() | {
            "capacity": self.capacity, "added": self.added, "transitions": first_rows(self.transitions, len(self)),
            "priorities": self._priorities, "keys": self._keys, "samples_drawn": self._samples_drawn,
        }  # fmt: skip

    def restore(self, state: State) -> None:
        """Puts back what `state` returned."""
        table = state["transitions"]
        stored = (
            state["capacity"],
            table["observations"].shape[1],
            table["actions"].shape[1],
            len(state["priorities"]) > 0,
        )
        own = self.capacity, self.open.observations.shape[1], self.open.actions.shape[1], self.is_prioritised
        if stored != own or 0 < self.open.masks.shape[1] != table["masks"].shape[1]:
            raise RunError(f"The saved buffer's capacity, sizes and priorities are {stored}, and this one's {own}.")
        self.added_counter[0], self._samples_drawn = state["added"], state["samples_drawn"]
        self._grow(self.added)
        super().restore(state)

    def _grow(self, rows: int) -> None:
        """Makes room for that many transitions, and for half as many again as there was, up to the capacity."""
        held = len(self.transitions.rewards)
        if held < min(rows, self.capacity):
            length = max(rows, held + held // 2)
            # The old arrays and the new exist together for a moment, so the last move is made while they are small.
            self.transitions = lengthened(self.transitions, length if 2 * length < self.capacity else self.capacity)

    def _add_masks(self, width: int) -> None:
        super()._add_masks(width)
        self.transitions = with_masks(self.transitions, width)


@TaskKernel
def _close(
    open_: Decisions, table: Transitions, tree: Doubles, is_open: Bools, last_rows: Indices, count: Indices,
    capacity: int, counter: Indices, selection: SlotRows, batch: tuple[Any, ...],
) -> int:  # fmt: skip
    """Appends the selected decisions. If one is refused, nothing changes, and its position is added to the status.

    `last_rows` holds numbers that never wrap, so that one which has been overwritten is known.
    """
    rewards, terminated, truncated, next_observations, final_observations, next_masks, final_masks = batch
    (held, size), (slots, port_rows), added = table.observations.shape, selected(selection), count[0]
    if held < min(added + len(slots), capacity):
        return _NO_ROOM
    for i in range(len(slots)):
        following = (final_observations if truncated[port_rows[i]] else next_observations)[port_rows[i]]
        for k in range(0 if terminated[port_rows[i]] else size):
            if not math.isfinite(following[k]):
                return int(_BAD_OBSERVATION + i * size + k)
    refused = close_slots(is_open, slots, port_rows, rewards)
    if refused != NONE_REFUSED:
        return _REFUSED + refused
    for i in range(len(slots)):
        slot, port_row, row, earlier = slots[i], port_rows[i], (added + i) % capacity, last_rows[slots[i]]
        has_ended, is_cut = terminated[port_row], truncated[port_row]
        copy_row(table.observations, row, open_.observations, slot)
        copy_row(table.actions, row, open_.actions, slot)
        copy_row(table.masks, row, final_masks if is_cut or has_ended else next_masks, port_row)
        if has_ended:  # it is never used, but a NaN would still spread
            copy_row(table.next_observations, row, open_.observations, slot)
        else:
            copy_row(table.next_observations, row, final_observations if is_cut else next_observations, port_row)
        table.rewards[row], table.terminated[row], table.next_rows[row] = rewards[port_row], has_ended, -1
        if earlier > max(-1, added + i - capacity):
            table.next_rows[earlier % capacity] = row
        last_rows[slot] = -1 if has_ended or is_cut else added + i
        if len(tree):
            priorities.set_one(tree, row, priorities.highest(tree))
    count[0] += len(slots)
    if len(counter):
        counter[0] += len(slots)
    return 0


@Kernel
def _draw(
    table: Transitions, tree: Doubles, size: int, keys: Indices, draw: int, gamma: float, n_step: int,
    importance_exponent: float, sample: ReplaySample,
) -> None:  # fmt: skip
    """Draws each row, and then follows its slot's links for up to `n_step` steps to add up the rewards."""
    key, heaviest = streams.bits(keys[1], draw >> 32, draw), 0.0
    for i in range(len(sample.rows)):
        bits = streams.bits(keys[0], key, i)
        row = priorities.find(tree, bits / 2**32) if len(tree) else (bits * size) >> 32
        weight = priorities.priority(tree, row) ** -importance_exponent if len(tree) else 1.0
        sample.rows[i], sample.weights[i], heaviest = row, weight, max(heaviest, weight)
        nn.prefetch(table.rewards, row)
        nn.prefetch(table.next_rows, row)
        nn.prefetch(table.terminated, row)
    for i in range(len(sample.rows)):
        row = sample.rows[i]
        total, discount = float(table.rewards[row]), gamma
        for _ in range(n_step - 1):
            if table.next_rows[row] < 0:
                break
            row = table.next_rows[row]
            total += discount * table.rewards[row]
            discount *= gamma
        sample.last_rows[i], sample.returns[i] = row, total
        sample.discounts[i] = 0.0 if table.terminated[row] else discount
        sample.weights[i] /= heaviest
