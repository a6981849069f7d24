"""Learnt numbers that depend on no input."""

from typing import Any, Self

import numpy as np

from simbridge.core.arrays import Doubles, Floats
from simbridge.nn.op import Op, OpTile
from simbridge.nn.products import add_row_sums


class Constant(Op, frozen=True):
    """Gives every sample the same learnt numbers, which begin as `values`."""

    values: tuple[float, ...]

    input_count = 0
    backward_reads_output = False

    def output_size(self, *sizes: int) -> int:
        return len(self.values)

    def weight_shapes(self, *sizes: int) -> dict[str, tuple[int, ...]]:
        return {"weight": (len(self.values), 0), "bias": (len(self.values),)}  # stored as a dense layer with no inputs

    def initialize(self, weights: dict[str, Floats], random: np.random.Generator, gains: Doubles) -> None:
        weights["bias"][:] = self.values

    def scratch_rows(self, *sizes: int) -> int:
        return 1

    def forward(self, tile: OpTile) -> None:
        _, bias = tile.weights
        for row in range(len(bias)):
            tile.output[row].fill(bias[row])

    def backward_weights(self, tile: OpTile) -> None:
        add_row_sums(tile.weight_gradients[1], tile.output_gradient, tile.scratch[0])

    def torch_forward(self, weight: Any, bias: Any) -> Any:
        return bias

    @classmethod
    def examples(cls) -> list[tuple[Self, tuple[int, ...]]]:
        return [(cls((0.5,)), ()), (cls((1, 2, 3, 4, 5, 6)), ())]
