"""Takes gradient steps on any loss, with several threads sharing each minibatch."""

import functools
import itertools
import math
import reprlib
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from simbridge.core.arrays import APART, Doubles, Floats, Indices, aligned_zeros
from simbridge.core.errors import UsageError
from simbridge.core.state import State, copy_arrays
from simbridge.jit import supersteps
from simbridge.jit.addresses import CompiledCodeError
from simbridge.jit.compile import Kernel
from simbridge.jit.reach import WithPythonVersion
from simbridge.jit.sites import ENGINE
from simbridge.jit.threads import workers_for
from simbridge.nn.adam import Adam, apply_gradients, move_targets, new_adam, sum_gradients
from simbridge.nn.network import Network
from simbridge.nn.workspace import TILE, Tile, Workspace, for_thread

_GRADIENT, _SUM, _APPLY = range(3)
_SUPERSTEPS = 3  # of each gradient step
_WORK_FOR_A_THREAD = 100_000  # samples times parameters, that outweigh handing them over
_NUMBERS = {bool, int, float, np.float32, np.float64, np.int64}
_NO_TARGETS = np.zeros(0, np.float32)


GradientFunction = Callable[[tuple[Workspace, ...], Any, Tile], None]
"""`add_gradient(networks, data, tile)` runs a tile of samples forward, writes the loss's gradient, and runs it back."""


class OptimizerSettings(NamedTuple):
    """The settings of some gradient steps. Each must have just the type that it is declared with."""

    learning_rate: float
    max_grad_norm: float
    tau: float = 0.0
    """How far the target networks move towards the parameters, at every `target_every` steps."""
    target_every: int = 1


class Optimizer:
    """Runs Adam on a loss.

    With compiled networks, `add_gradient` is compiled together with the whole loop. With torch networks Python runs it,
    and only the functions that it calls and that are decorated with `rl.compiled` are machine code.

    Args:
        add_gradient: the loss, as a function of the networks' workspaces, its own data and a `Tile`.
        networks: the networks that the loss runs.
        transform: the shift and scale by which the networks normalise their observations.
        metrics: the names of the metrics that the loss adds up.
        parameters: the array to train, by default the first network's. `join` makes one for several networks.
        targets: the parameters of target networks, which follow the first of `parameters`.
        threads: how many may share a minibatch.
        in_python: if above 0, Python runs `add_gradient` on whole minibatches of at most this many samples.
    """

    def __init__(
        self,
        add_gradient: GradientFunction,
        networks: Sequence[Network],
        transform: Floats,
        *,
        metrics: Sequence[str] = (),
        parameters: Floats | None = None,
        targets: Floats = _NO_TARGETS,
        threads: int = 1,
        in_python: int = 0,
    ) -> None:
        self.steps = 0
        """The number of gradient steps so far."""
        self.share_gradient: Callable[[Floats], None] | None = None
        """If set, this replaces each step's gradient with its mean over all ranks."""
        self.is_compiled = networks[0].is_compiled and not in_python
        self._networks, self._metrics, self._threads = networks, metrics, threads if self.is_compiled else 1
        self._add_gradient, self._kernel = add_gradient, _stepping_kernel(add_gradient)
        self._take_steps: Callable[..., None] = self._kernel.function
        self._compiled_for: Any = None
        """The latest data, for whose types `_take_steps` is machine code."""
        self._workspaces = tuple(
            network.workspace(transform, threads=self._threads, samples=in_python or None) for network in networks
        )
        self.adam = new_adam(networks[0].parameters if parameters is None else parameters, targets, self._threads)
        self._progress = supersteps.new_progress(self._threads)
        self._totals = aligned_zeros((self._threads, len(metrics) + APART // 8), np.float64)
        """A row for each part: the sums of the loss's metrics and, in the last column, of the gradient's norm."""
        self._edges: Indices | None = None
        self._samples = self._minibatches = 0

    def take_steps(self, data: Any, edges: Indices, settings: OptimizerSettings) -> bool:
        """Takes a step for each minibatch, from one edge to the next. Returns whether every gradient was finite."""
        if edges is not self._edges:
            self._edges = edges = _checked_edges(edges)
        self._minibatches, self._samples = len(edges) - 1, edges.item(-1)
        work = self._samples * len(self.adam.parameters)
        parts = max(1, min(self._threads, self._samples // self._minibatches // TILE, work // _WORK_FOR_A_THREAD))
        self._totals.fill(0)
        if self.share_gradient is None:
            count, total = max(1, 2**31 * self._minibatches // work) * _SUPERSTEPS, self._minibatches * _SUPERSTEPS
            for first in range(0, total, count):  # between calls, Python can hear Ctrl-C
                self._run(parts, data, edges, settings, first, min(first + count, total))
        else:
            for first in range(0, self._minibatches * _SUPERSTEPS, _SUPERSTEPS):
                self._run(parts, data, edges, settings, first, first + _SUM)
                gradient = self.adam.gradients[0]
                for other in self.adam.gradients[1:parts]:
                    gradient += other
                self.share_gradient(gradient)
                self._run(1, data, edges, settings, first + _SUM, first + _SUPERSTEPS)
        self.steps += self._minibatches
        return math.isfinite(self._totals.item(0, -1))

    def means(self) -> dict[str, float]:
        """Returns the means of the loss's metrics and of the gradient's norm in the latest steps, and the networks'."""
        sums = zip(self._metrics, self._totals.sum(axis=0).tolist(), strict=False)
        means = {name: total / self._samples for name, total in sums}
        own = {name: value for network in self._networks[::-1] for name, value in network.metrics.items()}
        return means | {"gradient_norm": self._totals.item(0, -1) / self._minibatches} | own

    def state(self) -> State:
        """Returns Adam's moments and the number of steps."""
        return {"steps": self.steps, "moments": self.adam.moments}

    def restore(self, state: State) -> None:
        """Puts back what `state` returned."""
        copy_arrays(self.state(), state)
        self.steps = state["steps"]

    def _run(self, parts: int, data: Any, edges: Indices, settings: OptimizerSettings, first: int, last: int) -> None:
        totals = self._totals, len(self._metrics)
        job = self._progress, self._workspaces, data, edges, settings, self.adam, self.steps, *totals, first, last
        workers = workers_for(parts)
        if self.is_compiled and not _have_same_types(data, self._compiled_for):
            self._take_steps = self._kernel.checked_for(workers, job)
        self._compiled_for = data
        try:
            self._take_steps(workers, job)
        except (CompiledCodeError, IndexError) as error:
            raise (self._error_in_python(data, edges) if self.is_compiled else _located(error)) from None

    def _error_in_python(self, data: Any, edges: Indices) -> Exception:
        """Runs the loss again from Python, since an error in compiled code cannot say what or where it was."""
        size, gradient = min(workspace.most_samples for workspace in self._workspaces), self.adam.gradients[0]
        try:
            for start, stop in itertools.pairwise(edges.tolist()):
                for first in range(start, stop, size):
                    tile = Tile(first, min(first + size, stop), np.float32(1), gradient, np.zeros(len(self._metrics)))
                    self._add_gradient(self._workspaces, data, tile)
        except Exception as error:
            return _located(error)
        return UsageError("The loss raised an error in compiled code, and none when Python ran it.")


def _located(error: Exception) -> UsageError:
    """Returns an error that a loss raised, with the innermost line of the user's own that it came through."""
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ENGINE)]
    place = f'\n  File "{own[-1].filename}", line {own[-1].lineno}\n    {own[-1].line}' if own else ""
    cause = "An index is out of range." if isinstance(error, IndexError) else error
    return UsageError(f"The loss failed. {cause}{place}")


def _checked_edges(given: Any) -> Indices:
    edges = np.asarray(given)
    if not (edges.dtype.kind in "iu" and edges.ndim == 1 and len(edges) > 1 and edges[0] == 0) or (
        (edges[1:] <= edges[:-1]).any()
    ):
        raise UsageError(
            f"Minibatches' edges are rising whole numbers from 0, such as [0, 64, 128], not {reprlib.repr(given)}."
        )
    return np.ascontiguousarray(edges, np.int64)


def _have_same_types(new: Any, old: Any) -> bool:
    """Says whether two tuples are sure to have one numba type. Asking numba takes a third as long as a small update."""
    if type(new) is not type(old) or not isinstance(new, tuple) or len(new) != len(old):
        return False
    for k, own in enumerate(new):
        if own is not old[k] and not (type(own) in _NUMBERS and type(own) is type(old[k])):
            return False
    return True


@functools.cache
def _stepping_kernel(add_gradient: GradientFunction) -> Kernel[Any, None]:
    """Returns the kernel that runs some supersteps. A gradient step has three: the loss, the sum, and Adam."""

    @supersteps.shared
    def take_part(
        thread: int, parts: int, all_progress: Indices, networks: tuple[Workspace, ...], data: Any, edges: Indices,
        settings: OptimizerSettings, adam: Adam, steps_before: int, totals: Doubles, metric_count: int,
        first: int, last: int,
    ) -> int:  # fmt: skip
        progress, tile_size, lanes = all_progress[: parts + 1], networks[0].most_samples, networks[0].lanes
        for k in range(len(networks)):
            tile_size = min(tile_size, networks[k].most_samples)
            networks = _with_item(networks, k, for_thread(networks[k], thread))
        for superstep in range(first, last):
            minibatch, job = divmod(superstep, _SUPERSTEPS)
            start, stop, step = edges[minibatch], edges[minibatch + 1], steps_before + minibatch + 1
            share = -(-(stop - start) // (parts * lanes)) * lanes
            for turn in range(parts):
                part = supersteps.claim(progress, superstep - first, (thread + turn) % parts)
                if part < 0:
                    continue
                if job == _GRADIENT:
                    gradient, weight = adam.gradients[part], np.float32(1 / (stop - start))
                    gradient.fill(0)
                    end = min(stop, start + (part + 1) * share)
                    for sample in range(start + part * share, end, tile_size):
                        tile = Tile(sample, min(sample + tile_size, end), weight, gradient, totals[part][:metric_count])
                        add_gradient(networks, data, tile)
                elif job == _SUM:
                    sum_gradients(adam, part, parts)
                else:
                    rate, max_norm = settings.learning_rate, settings.max_grad_norm
                    totals[part, -1] += apply_gradients(adam, part, parts, step, rate, max_norm)
                    if step % settings.target_every == 0:
                        move_targets(adam, part, parts, settings.tau)
                supersteps.finish(progress)
            if not supersteps.wait(progress, superstep - first):
                break
        return 0

    def take_steps(workers: Indices, job: Any) -> None:
        job[0].fill(0)
        take_part(workers, job)

    return Kernel(take_steps)


_with_item = WithPythonVersion(
    lambda items, place, item: tuple_setitem(items, place, item),
    lambda items, place, item: (*items[:place], item, *items[place + 1 :]),
)
"""Returns a copy of a tuple with one item replaced."""
