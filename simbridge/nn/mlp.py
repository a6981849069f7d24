"""The compiled MLP. It works on a cache-sized tile of samples at a time, through forward, loss and backward.

`forward`, `backward` and `action_gradient` are all that an agent calls. Where Python calls them, they go to the
methods of a torch network, so one piece of code drives both kinds.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simbridge.core.arrays import Floats, Indices, aligned_zeros
from simbridge.jit.compile import Method, not_inlined
from simbridge.nn import activations
from simbridge.nn.blocks import LANES
from simbridge.nn.config import NetworkConfig
from simbridge.nn.normalizer import limit_for, normalised
from simbridge.nn.products import PANEL, add_outer, gather, multiply

TILE = 64
_LARGE_TILE, _LARGE = 3 * TILE, 150_000  # for weights too many for the cache, which each tile must fetch anew
_PLANES = 4

_ONES = np.ones(_LARGE_TILE, np.float32)


class Layer(NamedTuple):
    """Where a dense layer lives: its rows in a tile, and its weights [outputs, inputs] and then biases."""

    input_row: int
    inputs: int
    output_row: int
    outputs: int
    offset: int
    activation: int


class Workspace(NamedTuple):
    """What a kernel needs to run a network."""

    layers: Indices
    parameters: Floats
    memory: Floats
    """Planes of [row, sample]: values, their gradients, and activation slopes. A fourth is for products to work in.

    Each thread has four.
    """
    input_count: int
    output_count: int
    most_samples: int
    limit: float


class Mlp:
    """Towers of dense layers on one input. Their outputs lie end to end, followed by any learnt constants.

    `towers` holds, for each, the initial gain of each of its outputs. With an empty `seed`, the weights are zeros.
    """

    is_compiled = True
    memory_size = 0
    memory = np.zeros((0, 0), np.float32)

    def __init__(
        self, inputs: int, towers: Sequence[Sequence[float]], constants: Sequence[float], config: NetworkConfig,
        seed: Sequence[int],
    ) -> None:  # fmt: skip
        self.inputs = inputs
        self.outputs = sum(map(len, towers)) + len(constants)
        self.metrics: Mapping[str, float] = {}
        self.layers: list[Layer] = []
        self._limit = limit_for(config)
        self._rows = inputs + self.outputs  # a tile holds the inputs, the outputs, then the hidden units
        self._size = self._start = 0
        gains: list[Sequence[float]] = []
        if constants:
            self._add_layer(0, 0, self._rows - len(constants), len(constants), activations.LINEAR)
            gains.append([0.0] * len(constants))
        self.depths: list[int] = []
        """How many layers to run for the outputs up to each tower's."""
        output_row = inputs
        for tower in towers:
            row, size = 0, inputs
            for hidden in config.hidden:
                self._add_layer(row, size, self._rows, hidden, activations.BY_NAME[config.activation])
                gains.append([math.sqrt(2)] * hidden)
                row, size = self._rows, hidden
                self._rows += hidden
            self._add_layer(row, size, output_row, len(tower), activations.LINEAR)
            gains.append(tower)
            output_row += len(tower)
            self.depths.append(len(self.layers))

        self.output_prefixes = tuple(f"layers.{depth - 1}." for depth in self.depths)
        self.parameters: Floats = aligned_zeros((self._size,), np.float32)
        self._storage = self.parameters
        self.parameters[: len(constants)] = constants
        random = np.random.default_rng(seed)
        for layer, gain in zip(self.layers, gains, strict=True) if seed else ():
            weights, bias = self.weights_and_bias(layer)
            if layer.activation == activations.RELU:
                bias[:] = 0.01  # or an observation that never varies would leave every unit off for good
            weights[...] = _orthogonal(layer.outputs, layer.inputs, random) * np.array(gain)[:, None]

    def weights_and_bias(self, layer: Layer) -> tuple[Floats, Floats]:
        weights, bias = _split(self.parameters, layer.offset, layer.inputs, layer.outputs)
        return weights.reshape(layer.outputs, layer.inputs), bias

    def arrays(self) -> dict[str, NDArray[Any]]:
        arrays: dict[str, NDArray[Any]] = {}
        for index, layer in enumerate(self.layers):
            arrays[f"layers.{index}.weight"], arrays[f"layers.{index}.bias"] = self.weights_and_bias(layer)
        return arrays

    def output_layers(self) -> list[NDArray[Any]]:
        return [array for name, array in self.arrays().items() if name.startswith(self.output_prefixes)]

    def own_statistics(self) -> list[NDArray[Any]]:
        return []

    def move_to(self, storage: Floats, start: int) -> None:
        storage[start : start + self._size] = self.parameters
        self._storage, self._start, self.parameters = storage, start, storage[start : start + self._size]

    def tiles(self, threads: int = 1) -> Workspace:
        layers = np.array([layer._replace(offset=layer.offset + self._start) for layer in self.layers], np.int64)
        tile = TILE if self._size < _LARGE else _LARGE_TILE
        memory = aligned_zeros((_PLANES * threads, max(self._rows, PANEL) * tile), np.float32)
        return Workspace(layers, self._storage, memory, self.inputs, self.outputs, tile, self._limit)

    def _add_layer(self, input_row: int, inputs: int, output_row: int, outputs: int, activation: int) -> None:
        self.layers.append(Layer(input_row, inputs, output_row, outputs, self._size, activation))
        self._size += (inputs + 1) * outputs


@Method
def for_thread(tiles: Workspace, thread: int) -> Workspace:
    return Workspace(tiles.layers, tiles.parameters, tiles.memory[_PLANES * thread :], *tiles[3:])


@Method
@not_inlined
def forward(
    tiles: Workspace, observations: Floats, rows: Indices, transform: Floats, actions: Floats, learning: bool
) -> tuple[Floats, Floats]:
    """Runs some rows of `observations`. `actions` has a row for each sample, or is empty.

    Returns the outputs and a place for their gradient, each [output, sample]. A pass back needs `learning`.
    """
    samples = len(rows)
    width, size, limit = _width(samples), transform.shape[1], np.float32(tiles.limit)
    values, gradients, slopes = tiles.memory[0], tiles.memory[1], tiles.memory[2]
    seen = _rows(values, 0, tiles.input_count, width).reshape(tiles.input_count, width)
    outputs = _rows(values, tiles.input_count, tiles.output_count, width).reshape(tiles.output_count, width)
    gradient = _rows(gradients, tiles.input_count, tiles.output_count, width).reshape(tiles.output_count, width)
    gather(values, observations, rows, size, width)
    for k in range(size, tiles.input_count):
        for sample in range(width):
            seen[k, sample] = actions[min(sample, samples - 1), k - size]
    for sample in range(samples, width):
        for k in range(tiles.output_count):
            gradient[k, sample] = 0
    for k in range(size):
        numbers, shift, scale = seen[k], transform[0, k], transform[1, k]
        for sample in range(width):
            numbers[sample] = normalised(numbers[sample], shift, scale, limit)

    for index in range(len(tiles.layers)):
        input_row, inputs, output_row, count, offset, activation = _layer(tiles, index)
        weights, bias = _split(tiles.parameters, offset, inputs, count)
        results = _rows(values, output_row, count, width)
        multiply(results, weights, (inputs, 1), bias, _rows(values, input_row, inputs, width), width)
        activations.activate(activation, results, _rows(slopes, output_row, count, width))
    return outputs, gradient


@Method
def backward(tiles: Workspace, samples: int, weight: np.float32, parameter_gradient: Floats) -> None:
    """Adds to `parameter_gradient` what follows from the outputs' gradient.

    `weight` is each sample's share of its minibatch. Only a torch module's own loss needs it.
    """
    _pass_back(tiles, _width(samples), parameter_gradient)


@Method
def action_gradient(tiles: Workspace, out: Floats) -> None:
    """Writes, as [sample, action], what follows for the action inputs from the outputs' gradient."""
    (samples, actions), width = out.shape, _width(len(out))
    _pass_back(tiles, width, tiles.parameters[:0])
    out.fill(0)
    towers_share = _rows(tiles.memory[1], 0, actions, width)
    for index in range(len(tiles.layers)):
        input_row, inputs, output_row, outputs, offset, _ = _layer(tiles, index)
        if input_row == 0 and inputs:
            weights, gradient = tiles.parameters[offset:], _rows(tiles.memory[1], output_row, outputs, width)
            multiply(towers_share, weights[inputs - actions :], (1, inputs), weights[:0], gradient, width)
            for k in range(actions):
                for sample in range(samples):
                    out[sample, k] += towers_share[k * width + sample]


@not_inlined
def _pass_back(tiles: Workspace, width: int, parameter_gradient: Floats) -> None:
    values, gradients, slopes, panel = tiles.memory[0], tiles.memory[1], tiles.memory[2], tiles.memory[3]
    for index in range(len(tiles.layers) - 1, -1, -1):
        input_row, inputs, output_row, outputs, offset, activation = _layer(tiles, index)
        gradient = _rows(gradients, output_row, outputs, width)
        results = _rows(values, output_row, outputs, width)
        activations.apply_slope(activation, results, _rows(slopes, output_row, outputs, width), gradient)
        if len(parameter_gradient):
            weight_gradient, bias_gradient = _split(parameter_gradient, offset, inputs, outputs)
            add_outer(weight_gradient, gradient, _rows(values, input_row, inputs, width), width, panel)
            add_outer(bias_gradient, _ONES[:width], gradient, width, panel)
        if input_row > 0:
            weights, bias = _split(tiles.parameters, offset, inputs, outputs)
            multiply(_rows(gradients, input_row, inputs, width), weights, (1, inputs), bias[:0], gradient, width)


def _width(samples: int) -> int:
    """The spare lanes get a zero gradient."""
    return -(-samples // LANES) * LANES


def _layer(tiles: Workspace, index: int) -> tuple[int, int, int, int, int, int]:
    row = tiles.layers[index]
    return row[0], row[1], row[2], row[3], row[4], row[5]


def _rows(plane: Floats, first: int, count: int, width: int) -> Floats:
    return plane[first * width : (first + count) * width]


def _split(flat: Floats, offset: int, inputs: int, outputs: int) -> tuple[Floats, Floats]:
    middle = offset + inputs * outputs
    return flat[offset:middle], flat[middle : middle + outputs]


def _orthogonal(rows: int, columns: int, random: np.random.Generator) -> Floats:
    basis, triangle = np.linalg.qr(random.standard_normal((max(rows, columns), min(rows, columns))))
    basis *= np.sign(np.diag(triangle))
    return np.asarray(basis if rows >= columns else basis.T, np.float32)
