"""Takes a batch of observations through a policy's network and head, as one task of a tick."""

import functools
from typing import Any, NamedTuple

import numpy as np

from simbridge import nn
from simbridge.core.arrays import APART, Bools, Doubles, Floats, Indices, aligned_zeros
from simbridge.core.errors import NonFiniteError, UsageError
from simbridge.core.selection import NO_MASKS, Requests, SlotRows
from simbridge.core.specs import ActionSpec, ObservationSpec
from simbridge.jit.compile import Kernel
from simbridge.jit.tasks import RETRY, Task, TaskKernel
from simbridge.jit.threads import Shared, share_of, workers_for
from simbridge.nn.normalizer import normalise_row
from simbridge.nn.workspace import TILE, for_thread
from simbridge.rl.buffer import (
    NONE_REFUSED,
    DecisionBuffer,
    Decisions,
    copy_row,
    empty_decisions,
    now_selected,
    set_open,
    with_length,
)
from simbridge.rl.distribution import ActionLayout
from simbridge.rl.heads import SAMPLE, VALUE, Head, Question
from simbridge.rl.memories import Memories
from simbridge.rl.normalizer import Normalizer, add_samples, new_normalizer

_WORK_FOR_A_THREAD = 400_000  # multiplications that outweigh handing them over

NOT_FINITE, NO_CHOICE, SLOT_REFUSED = range(1, 4)
"""These statuses say why nothing was decided. For a slot, the status is `SLOT_REFUSED + its position`."""


class PolicyArrays(NamedTuple):
    """All that compiled code needs of a policy, apart from its network."""

    layout: ActionLayout
    normalizer: Normalizer
    limit: float
    value_transform: Floats
    keys: Indices
    batches_sampled: Indices
    epsilon: Doubles
    samples_for_a_thread: int
    scratch: Floats
    """Working memory, as [thread, choice, 1]."""


class Keeping(NamedTuple):
    """Says whether the decisions are kept for learning, and where and how."""

    is_kept: bool
    open_decisions: Decisions
    is_open: Bools
    stores_normalised: bool
    feeds_normalizer: bool


class Decider:
    """Holds the arrays that a policy decides with, and binds them into tasks."""

    def __init__(
        self, network: nn.Network, head: Head, observation: ObservationSpec, action: ActionSpec, threads: int
    ) -> None:
        self._network, self._head, self._observation, self._action = network, head, observation, action
        self._threads, self._kernel, self.action_width = threads, _deciding_kernel(head.answer), action.width
        self.layout = ActionLayout.of(action)
        self.observation_normalizer, self.return_normalizer = new_normalizer(observation.size), new_normalizer(1)
        self.keys, self.batches_sampled, self.epsilon = np.zeros(2, np.int64), np.zeros(1, np.int64), np.zeros(1)
        self._arrays = PolicyArrays(
            self.layout, self.observation_normalizer, network.limit, self.return_normalizer.transform, self.keys,
            self.batches_sampled, self.epsilon, max(TILE, _WORK_FOR_A_THREAD // (len(network.parameters) + 2000)),
            aligned_zeros((threads, action.choices + APART // 4, 1), np.float32),
        )  # fmt: skip
        nowhere = empty_decisions(observation.size, action.width), np.zeros(0, np.bool_)
        self._not_kept = Keeping(False, *nowhere, False, False)
        self._workspaces: dict[tuple[bool, bool], nn.Workspace] = {}
        critic = head.value_output
        self.skips_critic = bool(critic and not network.shares_layers(head.action_outputs[0], critic))
        """Whether the critic has layers of its own, which acting then does not run."""

    def workspace(self, wanted: int, is_normalised: bool = False) -> nn.Workspace:
        """Returns a workspace that runs just the ops that are needed. It is made at its first use."""
        key = wanted == VALUE and self.skips_critic, is_normalised
        if key not in self._workspaces:
            critic = [self._head.value_output] if self._head.value_output else []
            outputs = critic if key[0] else [*self._head.action_outputs, *critic * (not self.skips_critic)]
            normalizer = new_normalizer(self._observation.size) if is_normalised else self.observation_normalizer
            self._workspaces[key] = self._network.workspace(
                normalizer.transform, threads=self._threads, outputs=outputs, learns=False
            )
        return self._workspaces[key]

    def task(
        self, wanted: int, requests: Requests, memories: Memories | None = None, buffer: DecisionBuffer | None = None,
        is_normalised: bool = False,
    ) -> Task:  # fmt: skip
        """Returns a task that writes what is wanted into the requests' actions.

        Args:
            wanted: SAMPLE, GREEDY or VALUE.
            requests: arrays whose shapes have been checked.
            memories: the slots' memories, if the network is recurrent and the rows do not hold them already.
            buffer: where to open each decision, if it is to be learnt from.
            is_normalised: whether the observations have been normalised already.
        """
        if memories and self._network.memory_size:
            return functools.partial(self._decide_with_memory, wanted, requests, memories, buffer)

        def arguments() -> tuple[Any, ...]:
            keeping = self._not_kept if buffer is None else self._keeping_in(buffer)
            threads = min(self._threads, len(requests.selection.slots) // self._arrays.samples_for_a_thread or 1)
            return self.workspace(wanted, is_normalised), self._arrays, keeping, workers_for(threads), wanted, requests

        on_status = functools.partial(self._on_status, requests, buffer)
        task = self._kernel.task(arguments, on_status, native=self._network.is_compiled)
        if self._network.is_compiled or buffer is None:
            return task
        return functools.partial(_opening_none_on_error, task, buffer)

    def not_finite(self, rows: Floats, slots: Indices) -> NonFiniteError:
        """Returns the error for the first number in these observations that is not finite."""
        row, column = np.argwhere(~np.isfinite(rows))[0]
        return NonFiniteError.in_observation(self._observation.name_of(column), int(slots[row]), rows[row, column])

    def _keeping_in(self, buffer: DecisionBuffer) -> Keeping:
        feeds_normalizer = buffer.stores_normalised and self._network.limit < np.inf
        return Keeping(True, buffer.open, buffer.is_open, buffer.stores_normalised, feeds_normalizer)

    def _on_status(self, requests: Requests, buffer: DecisionBuffer | None, status: int) -> object:
        slots, rows = now_selected(requests.selection)
        if status == NOT_FINITE:
            raise self.not_finite(requests.observations[rows], slots)
        if status == NO_CHOICE:
            any_allowed = np.logical_or.reduceat(requests.masks[rows], self.layout.edges[:-1], axis=1)
            branch = self._action.branches[any_allowed.all(axis=0).argmin()]
            raise UsageError(f"A mask allows no choice of {branch.name!r}.")
        assert buffer is not None
        buffer.admit_new_slots(slots, status - SLOT_REFUSED)
        return RETRY

    def _decide_with_memory(
        self, wanted: int, requests: Requests, memories: Memories, buffer: DecisionBuffer | None
    ) -> None:
        slots, rows = now_selected(requests.selection)
        seen, size = memories.attach(requests.observations[rows], slots), self._observation.size
        masks = requests.masks[rows] if requests.masks.shape[1] else NO_MASKS
        own = Requests(SlotRows.of_slots(slots), seen, masks, requests.actions[rows])
        self.task(wanted, own, buffer=buffer)()
        requests.actions[rows] = own.actions
        if wanted != VALUE:
            memories.table[slots] = self._network.memory[: len(slots)]
        if buffer is not None:
            buffer.open.observations[slots, size:] = seen[:, size:]


def _opening_none_on_error(task: Task, buffer: DecisionBuffer) -> None:
    """Runs a task whose torch network may raise after the slots were opened, and then closes those again."""
    was_open = buffer.is_open.copy()
    try:
        task()
    except BaseException:
        buffer.is_open[:] = with_length(was_open, len(buffer.is_open))
        raise


@functools.cache
def _deciding_kernel(answer: Kernel[Any, None]) -> TaskKernel:
    """Returns the task kernel for a head's `answer`."""

    @Shared
    def decide_part(
        part: int, parts: int, workspace: nn.Workspace, policy: PolicyArrays, observations: Floats, question: Question,
        stores_normalised: bool,
    ) -> int:  # fmt: skip
        network, (start, stop) = for_thread(workspace, part), share_of(len(question.rows), part, parts, TILE)
        for first in range(start, stop, network.most_samples):
            last = min(first + network.most_samples, stop)
            outputs = nn.infer(network, observations, question.rows[first:last])
            answer(question, outputs, first, last, policy.scratch[part])
            if len(question.slots):
                _keep_observations(policy, observations, question, first, last, stores_normalised)
        return 0

    def decide(
        workspace: nn.Workspace,
        policy: PolicyArrays,
        keeping: Keeping,
        workers: Indices,
        wanted: int,
        requests: Requests,
    ) -> int:
        slots, rows = now_selected(requests.selection)
        if not len(rows):
            return 0
        if refusal := _admit(policy, keeping, slots, rows, requests.observations, requests.masks):
            return refusal
        policy.batches_sampled[0] += wanted == SAMPLE
        question = Question(
            wanted, policy.layout, policy.keys, policy.batches_sampled[0], policy.epsilon[0], policy.value_transform,
            requests.masks, requests.actions, rows, keeping.open_decisions, slots if keeping.is_kept else slots[:0],
        )  # fmt: skip
        helping = workers[: max(0, len(rows) // policy.samples_for_a_thread - 1)]
        return decide_part(helping, (workspace, policy, requests.observations, question, keeping.stores_normalised))

    return TaskKernel(decide)


@Kernel
def _admit(
    policy: PolicyArrays, keeping: Keeping, slots: Indices, rows: Indices, observations: Floats, masks: Bools
) -> int:
    """Checks the rows and opens their slots. If it refuses them, it changes nothing and returns a status."""
    edges = policy.layout.edges
    for i in range(len(rows) if masks.shape[1] else 0):
        for branch in range(len(edges) - 1):
            any_allowed = False
            for k in range(edges[branch], edges[branch + 1]):
                any_allowed |= masks[rows[i], k]
            if not any_allowed:
                return NO_CHOICE
    to_open = slots if keeping.is_kept else slots[:0]
    refused = set_open(keeping.is_open, to_open, True)
    if refused != NONE_REFUSED:
        return SLOT_REFUSED + refused
    if not add_samples(policy.normalizer, observations, rows, keeping.feeds_normalizer):
        set_open(keeping.is_open, to_open, False)
        return NOT_FINITE
    return 0


@Kernel
def _keep_observations(
    policy: PolicyArrays, observations: Floats, question: Question, start: int, stop: int, normalised: bool
) -> None:
    kept, masks = question.open_decisions, question.masks
    for i in range(start, stop):
        row, slot = question.rows[i], question.slots[i]
        if normalised:
            normalise_row(observations[row], policy.normalizer.transform, policy.limit, kept.observations[slot])
        else:
            copy_row(kept.observations, slot, observations, row)
        for k in range(kept.masks.shape[1]):
            kept.masks[slot, k] = masks.shape[1] == 0 or masks[row, k]
