"""Takes runs of optimiser steps on any loss, with a team of threads sharing each minibatch."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from simbridge.core.arrays import CACHE_LINE, Doubles, Floats, Indices, aligned_zeros
from simbridge.core.errors import UsageError
from simbridge.core.state import State, copy_arrays
from simbridge.jit import supersteps
from simbridge.jit.compile import Kernel
from simbridge.jit.reach import CompiledStandIn
from simbridge.jit.threads import workers_for
from simbridge.nn.adam import Adam, apply_gradients, follow, new_adam, sum_gradients
from simbridge.nn.blocks import LANES
from simbridge.nn.network import Network
from simbridge.nn.workspace import TILE, Workspace, for_thread

TileLoss = Callable[[tuple[Workspace, ...], Any, int, int, np.float32, Floats, Doubles], None]
"""Takes the networks, its own data, the start and stop of some samples, and the weight of each. It adds their gradient
to the next argument, and their metrics to the last.
"""

_GRADIENT, _SUM, _APPLY = _STAGES = range(3)
_STAGE_COUNT = len(_STAGES)
_LINE = CACHE_LINE // 8
_WORK_FOR_A_THREAD = 100_000  # samples times parameters, that outweigh handing them over
_NO_TARGETS = np.zeros(0, np.float32)


class OptimizerSettings(NamedTuple):
    learning_rate: float
    max_grad_norm: float
    target_share: float = 0.0
    """How far the target networks move towards the parameters..."""
    target_every: int = 1
    """...at every this many steps."""


class Optimizer:
    """Runs Adam on the loss that `steps` was made for, which adds up at most `metric_count` metrics.

    `targets` are the target networks' parameters, which trail the first of `parameters`.
    """

    def __init__(
        self, steps: Kernel[Any, None], networks: Sequence[Network], parameters: Floats, threads: int,
        targets: Floats = _NO_TARGETS, metric_count: int = 64, *, transform: Floats,
    ) -> None:  # fmt: skip
        self.steps = 0
        self.share_gradient: Callable[[Floats], None] | None = None
        """Replaces each step's gradient with its mean over all processes."""
        self._kernel, self._is_compiled = steps, networks[0].is_compiled
        self._threads = threads if self._is_compiled else 1
        self._tiles = tuple(network.workspace(transform, threads=self._threads) for network in networks)
        self.adam = new_adam(parameters, targets, self._threads)
        self._board = supersteps.new_progress(self._threads)
        self._metric_count = metric_count
        self._totals = aligned_zeros((self._threads, (metric_count // _LINE + 1) * _LINE), np.float64)
        """A row for each part: the sums of the loss's metrics and, in the last column, of the gradient's norm."""
        self._samples = self._minibatches = 0

    def take_steps(self, data: Any, edges: Indices, pace: OptimizerSettings) -> bool:
        """One for each minibatch, from one edge to the next. Returns whether every gradient was finite."""
        self._minibatches, self._samples = len(edges) - 1, int(edges[-1])
        work = self._samples * len(self.adam.parameters)
        parts = max(1, min(self._threads, self._samples // self._minibatches // TILE, work // _WORK_FOR_A_THREAD))
        self._totals.fill(0)
        if self.share_gradient is None:
            # Between calls, Python can hear Ctrl-C.
            count = max(1, 2**31 * self._minibatches // work)
            for first in range(0, self._minibatches, count):
                self._run(
                    parts, data, edges, pace, first * _STAGE_COUNT, min(first + count, self._minibatches) * _STAGE_COUNT
                )
        else:
            for phase in range(0, self._minibatches * _STAGE_COUNT, _STAGE_COUNT):
                self._run(parts, data, edges, pace, phase, phase + _SUM)
                total = self.adam.gradients[0]
                for other in self.adam.gradients[1:parts]:
                    total += other
                self.share_gradient(total)
                self._run(1, data, edges, pace, phase + _SUM, phase + _STAGE_COUNT)
        self.steps += self._minibatches
        return math.isfinite(self._totals.item(0, -1))

    def means(self, names: Sequence[str]) -> dict[str, float]:
        """Returns the means of the loss's metrics, and of the gradient's norm, over the latest steps."""
        if len(names) > self._metric_count:
            raise UsageError(f"This loss has {len(names)} metrics. Make its Optimizer with metric_count={len(names)}.")
        sums = dict(zip(names, self._totals.sum(axis=0).tolist(), strict=False))
        norm = self._totals.item(0, -1) / self._minibatches
        return {name: total / self._samples for name, total in sums.items()} | {"gradient_norm": norm}

    def state(self) -> State:
        return {"steps": self.steps, "moments": self.adam.moments}

    def restore(self, state: State) -> None:
        copy_arrays(self.state(), state)
        self.steps = state["steps"]

    def _run(
        self, parts: int, data: Any, edges: Indices, pace: OptimizerSettings, first_phase: int, last_phase: int
    ) -> None:
        run = self._kernel.runner(self._is_compiled)
        work = self._board, self._tiles, data, edges, pace, self.adam, self.steps, self._totals, first_phase, last_phase
        run(workers_for(parts), work)


def stepping_on(add_gradient: TileLoss) -> Kernel[Any, None]:
    """The kernel that an `Optimizer` needs for a loss. With torch networks, Python runs the same function."""

    @supersteps.shared
    def take_part(
        thread: int, parts: int, whole_board: Indices, networks: tuple[Workspace, ...], data: Any, edges: Indices,
        pace: OptimizerSettings, adam: Adam, steps_before: int, totals: Doubles, first_phase: int, last_phase: int,
    ) -> int:  # fmt: skip
        board, tile = whole_board[: parts + 1], networks[0].most_samples
        for k in range(len(networks)):
            tile = min(tile, networks[k].most_samples)
            networks = _replaced(networks, k, for_thread(networks[k], thread))
        for phase in range(first_phase, last_phase):
            minibatch, stage = divmod(phase, _STAGE_COUNT)
            start, stop, step = edges[minibatch], edges[minibatch + 1], steps_before + minibatch + 1
            share = -(-(stop - start) // (parts * LANES)) * LANES
            for turn in range(parts):
                part = supersteps.claim(board, phase - first_phase, (thread + turn) % parts)
                if part < 0:
                    continue
                if stage == _GRADIENT:
                    gradient, weight = adam.gradients[part], np.float32(1 / (stop - start))
                    gradient.fill(0)
                    end = min(stop, start + (part + 1) * share)
                    for first in range(start + part * share, end, tile):
                        add_gradient(networks, data, first, min(first + tile, end), weight, gradient, totals[part])
                elif stage == _SUM:
                    sum_gradients(adam, part, parts)
                else:
                    totals[part, -1] += apply_gradients(adam, part, parts, step, pace.learning_rate, pace.max_grad_norm)
                    if step % pace.target_every == 0:
                        follow(adam, part, parts, pace.target_share)
                supersteps.finish(board)
            if not supersteps.wait(board, phase - first_phase):
                break
        return 0

    def take_steps(crew: Indices, work: Any) -> None:
        work[0].fill(0)
        take_part(crew, work)

    return Kernel(take_steps)


class _Replaced(CompiledStandIn):
    function = staticmethod(lambda items, place, item: tuple_setitem(items, place, item))

    def __call__(self, items: tuple[Workspace, ...], place: int, item: Workspace) -> tuple[Workspace, ...]:
        return *items[:place], item, *items[place + 1 :]


_replaced = _Replaced()
