"""How each algorithm's network outputs become actions."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from simbridge import nn
from simbridge.core.arrays import Bools, Doubles, Floats, Indices
from simbridge.core.errors import UsageError
from simbridge.core.selection import SlotRows, selected
from simbridge.core.specs import ActionSpec, ObservationSpec
from simbridge.jit import streams
from simbridge.jit.compile import Kernel
from simbridge.jit.reach import CompiledStandIn
from simbridge.jit.tasks import TaskKernel
from simbridge.jit.threads import Shared, share_of
from simbridge.nn.config import NetworkConfig
from simbridge.nn.network import NetworkSpec, Output
from simbridge.nn.normalizer import Normalizer, absorb, normalise_row
from simbridge.nn.workspace import TILE, Workspace
from simbridge.rl import distribution, squashed
from simbridge.rl.distribution import Head
from simbridge.rl.slots import NONE_REFUSED, Decisions, copy_row, flip

SAMPLE, GREEDY, VALUE = range(3)
NOT_FINITE, NO_CHOICE, SLOT_REFUSED = range(1, 4)
"""Why nothing was decided. The position of a slot that is refused is added."""


class Mind(NamedTuple):
    """A policy, apart from its network."""

    head: Head
    normalizer: Normalizer
    value_transform: Floats
    keys: Indices
    batches_sampled: Indices
    epsilon: Doubles
    samples_for_a_thread: int


class Record(NamedTuple):
    """Where sampled decisions go, each at its slot."""

    is_kept: bool
    decisions: Decisions
    is_open: Bools
    feeds_normalizer: bool


class Request(NamedTuple):
    task: int
    keys: Indices
    batch: int
    """With the keys, it picks the random numbers."""
    epsilon: float
    """The chance of a uniformly random action, off policy."""
    value_transform: Floats
    masks: Bools
    """A row for each observation, or one empty row."""
    results: Floats
    rows: Indices
    """Of the observations, masks and results, one for each sample."""
    record: Decisions
    slots: Indices
    """Where each decision goes in `record`. With none, nothing is recorded."""


class Chooser(NamedTuple):
    blueprint: Callable[[ObservationSpec, ActionSpec, NetworkConfig], NetworkSpec]
    decide: TaskKernel
    default_network: NetworkConfig


def _ppo_blueprint(observation: ObservationSpec, action: ActionSpec, config: NetworkConfig) -> NetworkSpec:
    outputs = {"policy": Output(action.choices + len(action.ranges), 0.01), "value": Output(1, 1.0, is_critic=True)}
    deviations = [math.log(config.initial_deviation)] * len(action.ranges)
    return NetworkSpec(observation, outputs, apart=not config.shared, constants=deviations)


def _dqn_blueprint(observation: ObservationSpec, action: ActionSpec, config: NetworkConfig) -> NetworkSpec:
    if action.ranges:
        raise UsageError(f"DQN picks among choices, but {action.ranges[0].name!r} is continuous. Use sac or ppo.")
    return NetworkSpec(observation, {"q": Output(action.choices, 0.1)})


def _sac_blueprint(observation: ObservationSpec, action: ActionSpec, config: NetworkConfig) -> NetworkSpec:
    if action.branches:
        raise UsageError(f"SAC needs continuous actions, but {action.branches[0].name!r} is a choice. Use dqn or ppo.")
    for span in action.ranges:
        if not 0 < span.high - span.low < math.inf:
            raise UsageError(
                f"SAC needs finite bounds, but {span.name!r} goes from {span.low} to {span.high}. Use ppo."
            )
    each = Output(len(action.ranges), 0.01)
    return NetworkSpec(observation, {"mean": each, "log_deviation": each})


@Kernel
def _choose_ppo(head: Head, outputs: Floats, scratch: Floats, start: int, stop: int, request: Request) -> None:
    record = request.record
    for i in range(start, stop):
        action, mask, sample = request.results[request.rows[i]], _mask(request, i), i - start
        value = _in_rewards(request, outputs[distribution.value_row(head), sample])
        if request.task == VALUE:
            action[0] = value
            continue
        if request.task == GREEDY:
            distribution.choose_best(head, outputs, sample, mask, action)
        else:
            log_prob = distribution.choose(head, outputs, scratch, sample, mask, _noise(request, i), action)
            if len(request.slots):
                slot = request.slots[i]
                for k in range(record.masks.shape[1]):
                    record.masks[slot, k] = len(mask) == 0 or mask[k]
                copy_row(record.actions, slot, request.results, request.rows[i])
                record.log_probs[slot], record.values[slot] = log_prob, value
        distribution.to_bounds(head, action)


@Kernel
def _choose_dqn(head: Head, outputs: Floats, scratch: Floats, start: int, stop: int, request: Request) -> None:
    for i in range(start, stop):
        action, mask, sample = request.results[request.rows[i]], _mask(request, i), i - start
        if _is_random(request, i):
            for row in range(len(outputs)):
                outputs[row, sample] = 0
            distribution.choose(head, outputs, scratch, sample, mask, _noise(request, i), action)
        else:
            distribution.choose_best(head, outputs, sample, mask, action)
        if request.task == VALUE:
            action[0] = _in_rewards(request, distribution.mean_of_chosen(head, outputs, sample, action))
        elif len(request.slots):
            copy_row(request.record.actions, request.slots[i], request.results, request.rows[i])


@Kernel
def _choose_sac(head: Head, outputs: Floats, scratch: Floats, start: int, stop: int, request: Request) -> None:
    for i in range(start, stop):
        action, (key, second_key, counter) = request.results[request.rows[i]], _noise(request, i)
        for k in range(len(action)):
            if _is_random(request, i):
                action[k] = 2 * streams.unit(key, second_key, counter + k) - 1
            else:
                offset = squashed.offset(key, second_key, counter + 2 * k) if request.task == SAMPLE else np.float32(0)
                action[k], _ = squashed.draw(outputs, i - start, k, offset)
        distribution.to_bounds(head, action)
        if len(request.slots):
            copy_row(request.record.actions, request.slots[i], request.results, request.rows[i])


class _Scratch(CompiledStandIn):
    function = staticmethod(lambda tiles, outputs: tiles.memory[1][: outputs.size].reshape(outputs.shape))

    def __call__(self, tiles: Workspace, outputs: Floats) -> Floats:
        return np.zeros_like(outputs)


_scratch = _Scratch()


def _mask(request: Request, i: int) -> Bools:
    return request.masks[min(request.rows[i], len(request.masks) - 1)]  # type: ignore[no-any-return]


def _noise(request: Request, i: int) -> tuple[int, int, int]:
    """The last of each row's draws is its coin."""
    second_key = streams.bits(request.keys[1], request.batch >> 32, request.batch)
    return request.keys[0], second_key, (2 * request.results.shape[1] + 1) * i


def _is_random(request: Request, i: int) -> bool:
    key, second_key, counter = _noise(request, i + 1)
    return request.task == SAMPLE and streams.unit(key, second_key, counter - 1) < request.epsilon


def _in_rewards(request: Request, value: np.float32) -> Any:
    return value / request.value_transform[1, 0] + request.value_transform[0, 0]


def _deciding(choose: Kernel[Any, None], records_normalised: bool) -> TaskKernel:
    @Shared
    def decide_part(
        part: int,
        parts: int,
        all_tiles: Workspace,
        head: Head,
        transform: Floats,
        observations: Floats,
        request: Request,
    ) -> int:
        tiles, (start, stop) = nn.for_thread(all_tiles, part), share_of(len(request.rows), part, parts, TILE)
        for first in range(start, stop, tiles.most_samples):
            last = min(first + tiles.most_samples, stop)
            outputs = nn.infer(tiles, observations, request.rows[first:last])
            scratch = _scratch(tiles, outputs)
            choose(head, outputs, scratch, first, last, request)
            if len(request.slots):
                _record_rows(observations, first, last, request, transform, tiles.limit, records_normalised)
        return 0

    def decide(
        tiles: Workspace, mind: Mind, record: Record, crew: Indices, task: int, transform: Floats, selection: SlotRows,
        observations: Floats, masks: Bools, results: Floats,
    ) -> int:  # fmt: skip
        slots, rows = selected(selection)
        refusal = _admit(mind, record, slots, rows, observations, masks) if len(rows) else 0
        if refusal or not len(rows):
            return refusal
        mind.batches_sampled[0] += task == SAMPLE
        request = Request(
            task, mind.keys, mind.batches_sampled[0], mind.epsilon[0], mind.value_transform, masks, results, rows,
            record.decisions, slots if record.is_kept else slots[:0],
        )  # fmt: skip
        helpers = crew[: max(0, len(rows) // mind.samples_for_a_thread - 1)]
        return decide_part(helpers, (tiles, mind.head, transform, observations, request))

    return TaskKernel(decide)


@Kernel
def _admit(mind: Mind, record: Record, slots: Indices, rows: Indices, observations: Floats, masks: Bools) -> int:
    """Checks the rows, and opens their slots. If it refuses, nothing changes."""
    edges = mind.head.edges
    for i in range(len(rows) if masks.shape[1] else 0):
        for branch in range(len(edges) - 1):
            any_allowed = False
            for k in range(edges[branch], edges[branch + 1]):
                any_allowed |= masks[rows[i], k]
            if not any_allowed:
                return NO_CHOICE
    to_open = slots if record.is_kept else slots[:0]
    refused = flip(record.is_open, to_open, True)
    if refused != NONE_REFUSED:
        return SLOT_REFUSED + refused
    if not absorb(mind.normalizer, observations, rows, record.feeds_normalizer):
        flip(record.is_open, to_open, False)
        return NOT_FINITE
    return 0


@Kernel
def _record_rows(
    observations: Floats, start: int, stop: int, request: Request, transform: Floats, limit: float, normalised: bool
) -> None:
    for i in range(start, stop):
        row, slot = request.rows[i], request.slots[i]
        if normalised:
            normalise_row(observations[row], transform, limit, request.record.observations[slot])
        else:
            copy_row(request.record.observations, slot, observations, row)


CHOOSERS = {
    "ppo": Chooser(_ppo_blueprint, _deciding(_choose_ppo, True), NetworkConfig()),
    "dqn": Chooser(_dqn_blueprint, _deciding(_choose_dqn, False), NetworkConfig(activation="relu")),
    "sac": Chooser(_sac_blueprint, _deciding(_choose_sac, False), NetworkConfig(activation="relu")),
}
