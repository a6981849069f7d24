"""Layer normalisation (Ba, Kiros and Hinton, 2016)."""

from typing import Any, Self

import numpy as np

from simbridge.core.arrays import Doubles, Floats
from simbridge.nn.op import Op, OpTile

f32 = np.float32
_EPSILON = 1e-5


class LayerNorm(Op, frozen=True):
    """Gives each sample's features a mean of 0 and a variance of 1, and then a learnt gain and bias."""

    backward_reads_output = False

    def weight_shapes(self, *sizes: int) -> dict[str, tuple[int, ...]]:
        return {"weight": sizes, "bias": sizes}

    def initialize(self, weights: dict[str, Floats], random: np.random.Generator, gains: Doubles) -> None:
        weights["weight"][:] = 1

    def saved_rows(self, *sizes: int) -> int:
        return 2

    def scratch_rows(self, *sizes: int) -> int:
        return 2

    def forward(self, tile: OpTile) -> None:
        (x,), (gain, bias), mean, scale = tile.inputs, tile.weights, tile.saved[0], tile.saved[1]
        (rows, samples), share = x.shape, f32(1 / len(x))
        tile.saved.fill(0)
        for row in range(rows):
            for k in range(samples):
                mean[k] += x[row, k] * share
        for row in range(rows):
            for k in range(samples):
                scale[k] += (x[row, k] - mean[k]) ** 2
        for k in range(samples):
            scale[k] = f32(1) / np.sqrt(scale[k] * share + f32(_EPSILON))
        for row in range(rows):
            for k in range(samples):
                tile.output[row, k] = (x[row, k] - mean[k]) * scale[k] * gain[row] + bias[row]

    def backward(self, tile: OpTile) -> None:
        (x,), (gain, _), mean, scale = tile.inputs, tile.weights, tile.saved[0], tile.saved[1]
        (dx,), dy, (rows, samples), share = tile.input_gradients, tile.output_gradient, x.shape, f32(1 / len(x))
        # Normalising removes the parts of the gradient that would shift all the features, or stretch them all.
        shift, stretch = tile.scratch[0], tile.scratch[1]
        tile.scratch.fill(0)
        for row in range(rows):
            for k in range(samples):
                part = dy[row, k] * gain[row] * share
                shift[k] += part
                stretch[k] += part * (x[row, k] - mean[k]) * scale[k] ** 2
        for row in range(rows):
            for k in range(samples):
                dx[row, k] = (dy[row, k] * gain[row] - shift[k] - stretch[k] * (x[row, k] - mean[k])) * scale[k]

    def backward_weights(self, tile: OpTile) -> None:
        (x,), dy, mean, scale = tile.inputs, tile.output_gradient, tile.saved[0], tile.saved[1]
        gain_gradient, bias_gradient = tile.weight_gradients
        for row in range(len(x)):
            by_gain = by_bias = f32(0)
            for k in range(len(mean)):
                by_gain += dy[row, k] * (x[row, k] - mean[k]) * scale[k]
                by_bias += dy[row, k]
            gain_gradient[row] += by_gain
            bias_gradient[row] += by_bias

    def torch_forward(self, x: Any, weight: Any, bias: Any) -> Any:
        import torch

        return torch.nn.functional.layer_norm(x, weight.shape, weight, bias, _EPSILON)

    @classmethod
    def examples(cls) -> list[tuple[Self, tuple[int, ...]]]:
        return [(cls(), (5,)), (cls(), (67,))]
