"""The fully connected layer."""

from typing import Any, Self

import numpy as np

from simbridge.core.arrays import Doubles, Floats
from simbridge.nn.blocks import flat
from simbridge.nn.op import Op, OpTile
from simbridge.nn.products import PANEL, add_outer, add_row_sums, multiply


class Dense(Op, frozen=True):
    """Computes `weight @ x + bias`, with `size` outputs. Its first weights are orthogonal."""

    size: int
    gain: float | None = None
    """The scale of the first weights. By default it is √2, or what the algorithm asks for if this gives an output."""
    initial_bias: float = 0.0

    backward_reads_output = False

    def output_size(self, *sizes: int) -> int:
        return self.size

    def weight_shapes(self, *sizes: int) -> dict[str, tuple[int, ...]]:
        return {"weight": (self.size, sizes[0]), "bias": (self.size,)}

    def initialize(self, weights: dict[str, Floats], random: np.random.Generator, gains: Doubles) -> None:
        rows, columns = weights["weight"].shape
        basis, triangle = np.linalg.qr(random.standard_normal((max(rows, columns), min(rows, columns))))
        basis *= np.sign(np.diag(triangle))
        orthogonal = np.asarray(basis if rows >= columns else basis.T, np.float32)
        weights["weight"][...] = orthogonal * (gains[:, None] if self.gain is None else self.gain)
        weights["bias"][:] = self.initial_bias

    def scratch_rows(self, *sizes: int) -> int:
        return PANEL

    def forward(self, tile: OpTile) -> None:
        (x,), (weight, bias) = tile.inputs, tile.weights
        multiply(flat(tile.output), flat(weight), (len(x), 1), bias, flat(x), x.shape[1])

    def backward(self, tile: OpTile) -> None:
        (dx,), (weight, bias), dy, first = tile.input_gradients, tile.weights, tile.output_gradient, tile.unread_rows
        multiply(flat(dx[first:]), flat(weight)[first:], (1, len(dx)), bias[:0], flat(dy), dy.shape[1])

    def backward_weights(self, tile: OpTile) -> None:
        (x,), (weight_gradient, bias_gradient), dy = tile.inputs, tile.weight_gradients, tile.output_gradient
        add_outer(flat(weight_gradient), flat(dy), flat(x), x.shape[1], flat(tile.scratch))
        add_row_sums(bias_gradient, dy, tile.scratch[0])

    def torch_forward(self, x: Any, weight: Any, bias: Any) -> Any:
        import torch

        return torch.nn.functional.linear(x, weight, bias)

    @classmethod
    def examples(cls) -> list[tuple[Self, tuple[int, ...]]]:
        """Returns sizes that reach every kind of block, and a product that is large enough to go in pieces."""
        return [(cls(1), (1,)), (cls(13), (6,)), (cls(37), (70,)), (cls(203), (171,))]
