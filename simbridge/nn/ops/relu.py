"""The rectified linear unit, as an activation."""

from typing import Any

import numpy as np

from simbridge.nn.blocks import flat
from simbridge.nn.op import Op, OpTile

f32 = np.float32


class Relu(Op, frozen=True):
    """Replaces each negative number with zero."""

    in_place = is_activation = True

    def forward(self, tile: OpTile) -> None:
        values = flat(tile.output)
        for i in range(len(values)):
            values[i] = f32(0.5) * (values[i] + abs(values[i]))  # `max` becomes a masked store, which is slow on AMD

    def backward(self, tile: OpTile) -> None:
        values, gradient = flat(tile.output), flat(tile.output_gradient)
        for i in range(len(values)):
            gradient[i] *= f32(values[i] > 0)

    def torch_forward(self, x: Any) -> Any:
        return x.relu()
