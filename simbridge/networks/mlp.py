"""The compiled MLP. It works on a cache-sized tile of samples at a time, through forward, loss and backward."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from simbridge.core.arrays import Floats, Indices, aligned_zeros
from simbridge.core.errors import UsageError, unknown
from simbridge.networks import activations
from simbridge.networks.blocks import LANES
from simbridge.networks.products import PANEL, add_outer, multiply

TILE = 64
MAX_LAYER = 8192

_ONES = np.ones(TILE, np.float32)


class NetworkConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    hidden: tuple[int, ...] = (64, 64)
    activation: str = "tanh"
    shared: bool = False
    """Whether the actor and the critic share their hidden layers."""
    initial_deviation: float = 0.5
    """How widely continuous actions are sampled at first, as a share of half their range."""

    def __post_init__(self) -> None:
        if not all(1 <= size <= MAX_LAYER for size in self.hidden):
            raise UsageError(f"network.hidden takes sizes from 1 to {MAX_LAYER}, not {list(self.hidden)}.")
        if not 0 < self.initial_deviation <= 10:
            raise UsageError(f"network.initial_deviation is above 0 and at most 10, not {self.initial_deviation}.")
        if self.activation not in activations.BY_NAME:
            raise UsageError(unknown("network.activation", self.activation, activations.BY_NAME))


class Layer(NamedTuple):
    """Where a dense layer lives: its rows in a tile, and its weights [outputs, inputs] and then biases."""

    input_row: int
    inputs: int
    output_row: int
    outputs: int
    offset: int
    activation: int


class Tiles(NamedTuple):
    """What a kernel needs to run a network on one thread."""

    layers: Indices
    parameters: Floats
    memory: Floats
    """Three planes of [row, sample]: values, their gradients, and activation slopes."""
    panel: Floats
    input_count: int
    output_count: int


class Mlp:
    """Towers of dense layers on one input. Their outputs lie end to end, followed by any learnt constants.

    `heads` holds, for each tower, the initial gain of each of its outputs.
    """

    def __init__(
        self, inputs: int, heads: Sequence[Sequence[float]], constants: int, config: NetworkConfig, seed: Sequence[int]
    ) -> None:
        self.inputs = inputs
        self.outputs = sum(map(len, heads)) + constants
        self.layers: list[Layer] = []
        self._rows = inputs + self.outputs  # a tile holds the inputs, the outputs, then the hidden units
        self._size = 0
        gains: list[Sequence[float]] = []
        if constants:
            self._add_layer(0, 0, self._rows - constants, constants, activations.LINEAR)
            gains.append([0.0] * constants)
        self.depths: list[int] = []
        """How many layers to run for the outputs up to each tower's."""
        output_row = inputs
        for head in heads:
            row, size = 0, inputs
            for hidden in config.hidden:
                self._add_layer(row, size, self._rows, hidden, activations.BY_NAME[config.activation])
                gains.append([math.sqrt(2)] * hidden)
                row, size = self._rows, hidden
                self._rows += hidden
            self._add_layer(row, size, output_row, len(head), activations.LINEAR)
            gains.append(head)
            output_row += len(head)
            self.depths.append(len(self.layers))

        self.parameters: Floats = aligned_zeros((self._size,), np.float32)
        random = np.random.default_rng(seed)
        for layer, gain in zip(self.layers, gains, strict=True):
            weights, _ = self.weights_and_bias(layer)
            weights[...] = _orthogonal(layer.outputs, layer.inputs, random) * np.array(gain)[:, None]

    def weights_and_bias(self, layer: Layer, flat: Floats | None = None) -> tuple[Floats, Floats]:
        """Views of one layer's part of the parameters, or of a gradient."""
        weights, bias = _split(self.parameters if flat is None else flat, layer.offset, layer.inputs, layer.outputs)
        return weights.reshape(layer.outputs, layer.inputs), bias

    def tiles(self) -> Tiles:
        """Fresh working memory for one thread."""
        layers = np.array(self.layers, np.int64)
        memory = aligned_zeros((3, self._rows * TILE), np.float32)
        return Tiles(
            layers, self.parameters, memory, aligned_zeros((TILE * PANEL,), np.float32), self.inputs, self.outputs
        )

    def _add_layer(self, input_row: int, inputs: int, output_row: int, outputs: int, activation: int) -> None:
        self.layers.append(Layer(input_row, inputs, output_row, outputs, self._size, activation))
        self._size += (inputs + 1) * outputs


def open_tile(tiles: Tiles, samples: int) -> tuple[Floats, Floats, Floats]:
    """The inputs, outputs and output gradients of a tile, each [row, sample]. Spare lanes get a zero gradient."""
    width = -(-samples // LANES) * LANES
    values, gradients = tiles.memory[0], tiles.memory[1]
    inputs = _rows(values, 0, tiles.input_count, width).reshape(tiles.input_count, width)
    outputs = _rows(values, tiles.input_count, tiles.output_count, width).reshape(tiles.output_count, width)
    gradient = _rows(gradients, tiles.input_count, tiles.output_count, width).reshape(tiles.output_count, width)
    for sample in range(samples, width):
        for row in range(tiles.input_count):
            inputs[row, sample] = 0
        for row in range(tiles.output_count):
            gradient[row, sample] = 0
    return inputs, outputs, gradient


def forward(tiles: Tiles, width: int) -> None:
    values, slopes = tiles.memory[0], tiles.memory[2]
    for index in range(len(tiles.layers)):
        input_row, inputs, output_row, outputs, offset, activation = _layer(tiles, index)
        weights, bias = _split(tiles.parameters, offset, inputs, outputs)
        results = _rows(values, output_row, outputs, width)
        multiply(results, weights, (inputs, 1), bias, _rows(values, input_row, inputs, width), width)
        activations.activate(activation, results, _rows(slopes, output_row, outputs, width))


def backward(tiles: Tiles, width: int, parameter_gradient: Floats) -> None:
    """Adds to `parameter_gradient` what follows from the tile's output gradients."""
    values, gradients, slopes = tiles.memory[0], tiles.memory[1], tiles.memory[2]
    for index in range(len(tiles.layers) - 1, -1, -1):
        input_row, inputs, output_row, outputs, offset, activation = _layer(tiles, index)
        gradient = _rows(gradients, output_row, outputs, width)
        results = _rows(values, output_row, outputs, width)
        activations.apply_slope(activation, results, _rows(slopes, output_row, outputs, width), gradient)
        weight_gradient, bias_gradient = _split(parameter_gradient, offset, inputs, outputs)
        add_outer(weight_gradient, gradient, _rows(values, input_row, inputs, width), width, tiles.panel)
        add_outer(bias_gradient, _ONES[:width], gradient, width, tiles.panel)
        if input_row > 0:
            weights, bias = _split(tiles.parameters, offset, inputs, outputs)
            multiply(_rows(gradients, input_row, inputs, width), weights, (1, inputs), bias[:0], gradient, width)


def _layer(tiles: Tiles, index: int) -> tuple[int, int, int, int, int, int]:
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
