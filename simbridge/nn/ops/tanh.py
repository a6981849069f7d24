"""The hyperbolic tangent, as an activation."""

from typing import Any

import numpy as np

from simbridge.nn.blocks import flat
from simbridge.nn.maths import tanh
from simbridge.nn.op import Op, OpTile

f32 = np.float32


class Tanh(Op, frozen=True):
    """Applies the hyperbolic tangent to each number."""

    in_place = is_activation = True

    def forward(self, tile: OpTile) -> None:
        values = flat(tile.output)
        for i in range(len(values)):
            values[i] = tanh(values[i])

    def backward(self, tile: OpTile) -> None:
        values, gradient = flat(tile.output), flat(tile.output_gradient)
        for i in range(len(values)):
            gradient[i] *= f32(1) - values[i] * values[i]

    def torch_forward(self, x: Any) -> Any:
        return x.tanh()
