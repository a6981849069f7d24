"""The compiled MLP. It works on a cache-sized tile of samples at a time, through forward, loss and backward.

`forward`, `backward` and `action_gradient` are all that an agent calls. Where Python calls them, they go to the
methods of a torch network, so one piece of code drives both kinds.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simbridge.core.arrays import Floats, aligned_zeros
from simbridge.nn import activations
from simbridge.nn.config import NetworkConfig
from simbridge.nn.normalizer import limit_for
from simbridge.nn.products import PANEL
from simbridge.nn.workspace import _PLANES, TILE, Workspace, _split

_LARGE_TILE, _LARGE = 3 * TILE, 150_000  # for weights too many for the cache, which each tile must fetch anew


class Layer(NamedTuple):
    """Where a dense layer lives: its rows in a tile, and its weights [outputs, inputs] and then biases."""

    input_row: int
    inputs: int
    output_row: int
    outputs: int
    offset: int
    activation: int


class Mlp:
    """Towers of dense layers on one input. Their outputs lie end to end, followed by any learnt constants.

    `towers` holds, for each, the initial gain of each of its outputs. With an empty `seed`, the weights are zeros.
    """

    is_compiled = True
    graph = None
    memory_size = 0
    memory = np.zeros((0, 0), np.float32)

    def __init__(
        self, inputs: int, towers: Sequence[Sequence[float]], constants: Sequence[float], config: NetworkConfig,
        seed: Sequence[int],
    ) -> None:  # fmt: skip
        self.inputs = inputs
        self.towers_of: dict[str, range] = {}
        self.outputs = sum(map(len, towers)) + len(constants)
        self.metrics: Mapping[str, float] = {}
        self.layers: list[Layer] = []
        self.limit = limit_for(config)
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

    def shares_layers(self, name: str, other: str) -> bool:
        return self.towers_of[name] == self.towers_of[other]

    def torch_module(self) -> Any:
        from simbridge.nn.torch_modules import MlpModule

        return MlpModule(self)

    def workspace(
        self, transform: Floats, *, threads: int = 1, outputs: Collection[str] | None = None, samples: int | None = None
    ) -> Workspace:
        towers = {tower for name in outputs or self.towers_of for tower in self.towers_of[name]}
        kept = [
            layer._replace(offset=layer.offset + self._start)
            for index, layer in enumerate(self.layers)
            if not layer.inputs or sum(index >= depth for depth in self.depths) in towers
        ]
        tile = max(TILE if self._size < _LARGE else _LARGE_TILE, -(-(samples or 0) // TILE) * TILE)
        memory = aligned_zeros((_PLANES * threads, max(self._rows, PANEL) * tile), np.float32)
        sizes = self.inputs, self.outputs, tile
        return Workspace(
            np.array(kept), self._storage, memory, *sizes, self.limit, transform, np.ones(tile, np.float32)
        )

    def _add_layer(self, input_row: int, inputs: int, output_row: int, outputs: int, activation: int) -> None:
        self.layers.append(Layer(input_row, inputs, output_row, outputs, self._size, activation))
        self._size += (inputs + 1) * outputs


def _orthogonal(rows: int, columns: int, random: np.random.Generator) -> Floats:
    basis, triangle = np.linalg.qr(random.standard_normal((max(rows, columns), min(rows, columns))))
    basis *= np.sign(np.diag(triangle))
    return np.asarray(basis if rows >= columns else basis.T, np.float32)
