"""The passes through a network. They work on a cache-sized tile of samples at a time.

Compiled code calls them on a compiled network's workspace. Python may call them on any network's.
"""

from typing import NamedTuple

import numpy as np

from simbridge.core.arrays import NO_ACTIONS, Floats, Indices
from simbridge.jit.compile import Kernel, Method, not_inlined
from simbridge.nn import activations
from simbridge.nn.blocks import LANES
from simbridge.nn.normalizer import normalised
from simbridge.nn.products import add_outer, gather, multiply

TILE = 64
_PLANES = 4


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
    transform: Floats
    ones: Floats

    def for_thread(self, thread: int) -> "Workspace":
        return self._replace(memory=self.memory[_PLANES * thread :])

    def infer(self, observations: Floats, rows: Indices, actions: Floats = NO_ACTIONS) -> Floats:
        return self.forward(observations, rows, actions)[0]

    def forward(self, observations: Floats, rows: Indices, actions: Floats = NO_ACTIONS) -> tuple[Floats, Floats]:
        _run_forward.call(self, observations, rows, actions)
        return _outputs_and_gradient(self, _width(len(rows)))

    def backward(self, samples: int, weight: np.float32, parameter_gradient: Floats) -> None:
        _pass_back.call(self, _width(samples), parameter_gradient)

    def action_gradient(self, out: Floats) -> None:
        _action_gradient.call(self, out)


@Method
def for_thread(tiles: Workspace, thread: int) -> Workspace:
    return Workspace(tiles.layers, tiles.parameters, tiles.memory[_PLANES * thread :], *tiles[3:])


@Method
def infer(tiles: Workspace, observations: Floats, rows: Indices, actions: Floats = NO_ACTIONS) -> Floats:
    """Runs some rows of `observations`, and returns the outputs as [output, sample]."""
    return forward(tiles, observations, rows, actions)[0]


@Method
def forward(
    tiles: Workspace, observations: Floats, rows: Indices, actions: Floats = NO_ACTIONS
) -> tuple[Floats, Floats]:
    """Does as `infer` does before a `backward`. Returns the outputs and a place for their gradient."""
    _run_forward(tiles, observations, rows, actions)
    return _outputs_and_gradient(tiles, _width(len(rows)))


def _outputs_and_gradient(tiles: Workspace, width: int) -> tuple[Floats, Floats]:
    first, count = tiles.input_count, tiles.output_count
    outputs, gradient = _rows(tiles.memory[0], first, count, width), _rows(tiles.memory[1], first, count, width)
    return outputs.reshape(count, width), gradient.reshape(count, width)


@Kernel
@not_inlined
def _run_forward(tiles: Workspace, observations: Floats, rows: Indices, actions: Floats) -> None:
    transform = tiles.transform
    samples = len(rows)
    width, size, limit = _width(samples), transform.shape[1], np.float32(tiles.limit)
    values, gradients, slopes = tiles.memory[0], tiles.memory[1], tiles.memory[2]
    seen = _rows(values, 0, tiles.input_count, width).reshape(tiles.input_count, width)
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


@Kernel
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
            add_outer(bias_gradient, tiles.ones[:width], gradient, width, panel)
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


_action_gradient = Kernel(action_gradient.function)
