"""The passes through a network. They work on a cache-sized tile of samples at a time.

Compiled code calls them on a compiled network's workspace. Python may call them on any network's.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba.core import errors, types
from numba.extending import intrinsic

from simbridge.core.arrays import APART, NO_ACTIONS, NO_ROWS, Doubles, Floats, Indices, aligned_zeros
from simbridge.core.errors import UsageError
from simbridge.jit.compile import Kernel, Method, address_of
from simbridge.nn.blocks import LANES
from simbridge.nn.calls import call_compiled, run_calls
from simbridge.nn.normalizer import normalised
from simbridge.nn.plan import Plan
from simbridge.nn.products import gather

TILE = 64
"""The fewest samples that any workspace takes in one pass."""

_TABLE, _ROWS, _VECTOR = NO_ACTIONS, NO_ROWS, NO_ACTIONS.ravel()  # examples of the types that the passes take


class Tile(NamedTuple):
    """The few samples of a minibatch that a loss is to work on now, and where its results go."""

    start: int
    stop: int
    """The samples go from `start` to `stop`, counted as the minibatches' edges are."""
    weight: np.float32
    """One over the size of the minibatch. A loss multiplies each sample's gradient by it."""
    gradient: Floats
    """The gradient by all the parameters, to which `backward` adds."""
    metrics: Doubles
    """The loss adds each sample's metrics here, in the order of their names."""


class Workspace(NamedTuple):
    """The memory and the plan that the passes through a network need. `Network.workspace` makes one.

    Its arrays of outputs may have more columns than there were samples. The spare ones are to be left alone.
    """

    memory: Floats
    """A tile for each thread."""
    latest: Indices
    """For each thread, the number of samples in the pass that `backward` may follow, or -1 after `infer`."""
    parameters: Floats
    transform: Floats
    """The shift and the scale that normalise observations."""
    limit: float
    """Normalised observations are clipped to this many deviations."""
    most_samples: int
    """How many samples one pass can take."""
    lanes: int
    """How many samples fill a vector. As data, it keeps the kernels that call the passes the same for any width."""
    forward_code: int
    """The address of the compiled forward pass. The fields after it are those of the `Plan`."""
    calls: Indices
    to_weights: int
    to_actions: int
    input_count: int
    output_count: int

    def for_thread(self, thread: int) -> "Workspace":
        """Runs `nn.for_thread` for a caller in Python."""
        return self._replace(memory=self.memory[thread][None], latest=self.latest[thread][None])

    def infer(self, observations: Floats, rows: Indices, actions: Floats = NO_ACTIONS) -> Floats:
        """Runs `nn.infer` for a caller in Python."""
        outputs = self.forward(observations, rows, actions)[0]
        self.latest[0, 0] = -1
        return outputs

    def forward(self, observations: Floats, rows: Indices, actions: Floats = NO_ACTIONS) -> tuple[Floats, Floats]:
        """Runs `nn.forward` for a caller in Python."""
        table, taken = np.ascontiguousarray(observations, np.float32), np.ascontiguousarray(actions, np.float32)
        chosen = np.ascontiguousarray(rows, np.int64)
        if (table.ndim, chosen.ndim, taken.ndim) != (2, 1, 2):
            raise UsageError("A pass takes observations as [row, number], a list of rows, and [sample, action].")
        _forward.call(self, table, chosen, taken)
        return _outputs_and_gradient(self, len(chosen))

    def backward(self, tile: Tile) -> None:
        """Runs `nn.backward` for a caller in Python."""
        _backward(self, tile._replace(gradient=_writable(tile.gradient, 1)))

    def action_gradient(self, out: Floats) -> None:
        """Runs `nn.action_gradient` for a caller in Python."""
        _action_gradient.call(self, _writable(out, 2))


def new_workspace(
    plan: Plan, parameters: Floats, transform: Floats, limit: float, most_samples: int, threads: int
) -> Workspace:
    """Returns a workspace that runs a plan on the parameters, with a tile for each thread."""
    memory = aligned_zeros((threads, plan.rows * most_samples), np.float32)
    latest = aligned_zeros((threads, APART // 8), np.int64)
    return Workspace(
        memory, latest, parameters, transform, float(limit), most_samples, LANES, _forward_code(), *plan[:-1]
    )


@Method
def for_thread(workspace: Workspace, thread: int) -> Workspace:
    """Returns the part of a workspace that one of its threads works in."""
    return Workspace(workspace.memory[thread:], workspace.latest[thread:], *workspace[2:])


@Method
def infer(workspace: Workspace, observations: Floats, rows: Indices, actions: Floats = NO_ACTIONS) -> Floats:
    """Runs the network on `observations[rows]`, and returns its outputs as [output, sample].

    They are valid until the workspace's next pass. `actions` is [sample, action], for a network with action inputs.
    """
    outputs = forward(workspace, observations, rows, actions)[0]
    workspace.latest[0, 0] = -1
    return outputs


@Method
def forward(
    workspace: Workspace, observations: Floats, rows: Indices, actions: Floats = NO_ACTIONS
) -> tuple[Floats, Floats]:
    """Does as `infer` does, for a pass that `backward` or `action_gradient` follows.

    Returns the outputs, and an array of zeros of the same shape, into which the loss writes its gradient.
    """
    _require_types((observations, rows, actions), (_TABLE, _ROWS, _TABLE))
    call_compiled(workspace.forward_code, (workspace, observations, rows, actions))
    return _outputs_and_gradient(workspace, len(rows))


@Method
def backward(workspace: Workspace, tile: Tile) -> None:
    """Takes the outputs' gradient back through the latest `forward`, and adds the result to `tile.gradient`."""
    _require_types((tile.gradient,), (_VECTOR,))
    if not workspace.to_weights:
        raise UsageError("This workspace was made with learns=False, so it has no backward pass.")
    if len(tile.gradient) < len(workspace.parameters):
        raise UsageError("The gradient must be as long as the parameters, with any that they were joined to.")
    if workspace.latest[0, 0] != tile.stop - tile.start:
        raise UsageError(
            "backward must follow forward on the same network, with a row for each of the tile's samples and no infer "
            "in between. Check that the last of the edges is within the rows."
        )
    width = _width(workspace, tile.stop - tile.start)
    run_calls(workspace.calls, workspace.to_weights, workspace.memory[0], width, workspace.parameters, tile.gradient)


@Method
def action_gradient(workspace: Workspace, out: Floats) -> None:
    """Takes the outputs' gradient back to the actions of the latest `forward`, and writes it as [sample, action]."""
    (samples, actions), tile = out.shape, workspace.memory[0]
    if not workspace.to_actions or actions != workspace.input_count - workspace.transform.shape[1]:
        raise UsageError("action_gradient needs a workspace that learns, and a column for each of its action inputs.")
    width = _width(workspace, samples)
    gradient = _rows(tile, workspace.input_count + 2 * workspace.output_count, actions, width)
    gradient.fill(0)
    run_calls(workspace.calls, workspace.to_actions, tile, width, workspace.parameters, workspace.parameters)
    for k in range(actions):
        for sample in range(samples):
            out[sample, k] = gradient[k * width + sample]


_backward, _action_gradient = Kernel(backward.function), Kernel(action_gradient.function)


@Kernel
def _forward(workspace: Workspace, observations: Floats, rows: Indices, actions: Floats) -> None:
    """Loads the inputs into the tile and runs the ops. Other kernels call it by address, and so do not compile it."""
    samples, size, tile = len(rows), workspace.transform.shape[1], workspace.memory[0]
    width, action_count = _width(workspace, samples), workspace.input_count - size
    fits = observations.shape[1] >= size
    for row in rows:
        fits &= (row >= 0) & (row < len(observations))
    if not fits:
        raise UsageError("The observations lack one of the rows asked for, or have too few numbers in a row.")
    if actions.shape[1] != action_count or (action_count and len(actions) < samples):
        raise UsageError("The actions need a row for each sample, and a column for each action input.")

    workspace.latest[0, 0] = samples
    gather(tile, observations, rows, size, width)
    limit = np.float32(workspace.limit)
    for k in range(size):
        numbers, shift, scale = _rows(tile, k, 1, width), workspace.transform[0, k], workspace.transform[1, k]
        for sample in range(width):
            numbers[sample] = normalised(numbers[sample], shift, scale, limit)
    for k in range(action_count):
        numbers = _rows(tile, size + k, 1, width)
        for sample in range(width):
            numbers[sample] = actions[min(sample, samples - 1), k]
    # The spare lanes, and any output that the loss leaves alone, then add nothing to the gradient.
    _rows(tile, workspace.input_count + workspace.output_count, workspace.output_count, width).fill(0)
    if samples:
        run_calls(workspace.calls, 0, tile, width, workspace.parameters, workspace.parameters)


@functools.cache
def _forward_code() -> int:
    """Returns the address of `_forward`, compiled for the types that `forward` gives it."""
    workspace = Workspace(_TABLE, _ROWS[None], _VECTOR, _TABLE, 0.0, 0, 0, 0, _ROWS, 0, 0, 0, 0)
    _forward.call = _forward.compiled_for(workspace, _TABLE, _ROWS, _TABLE)
    return address_of(_forward.call)


def _outputs_and_gradient(workspace: Workspace, samples: int) -> tuple[Floats, Floats]:
    count, width = workspace.output_count, -(-samples // workspace.lanes) * workspace.lanes
    both = _rows(workspace.memory[0], workspace.input_count, 2 * count, width).reshape(2 * count, width)
    return both[:count], both[count:]


def _width(workspace: Workspace, samples: int) -> int:
    """Returns the length of a tile's rows for this many samples, which is a whole number of vectors."""
    if not 0 <= samples <= workspace.most_samples:
        raise UsageError("A pass takes at most workspace.most_samples samples. Make the workspace with samples=.")
    return -(-samples // workspace.lanes) * workspace.lanes


def _rows(tile: Floats, first: int, count: int, width: int) -> Floats:
    return tile[first * width : (first + count) * width]


def _writable(array: Floats, axes: int) -> Floats:
    if array.dtype != np.float32 or array.ndim != axes or not array.flags.carray:
        raise UsageError(f"A gradient is written to a contiguous float32 array with {axes} axes.")
    return array


def _same_types(_: Any, arrays: Any, examples: Any) -> Any:
    """Refuses to compile unless the arrays are like the examples, since a call by address converts nothing."""
    for array, example in zip(arrays, examples, strict=True):
        if not isinstance(array, types.Array) or array.copy(readonly=True) != example.copy(readonly=True):
            raise errors.TypingError(f"A pass through a network takes {example.copy(readonly=False)}, not {array}.")
    return types.void(arrays, examples), lambda *_: None


_require_types: Any = intrinsic(_same_types)
