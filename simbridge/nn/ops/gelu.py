"""The Gaussian error linear unit (Hendrycks and Gimpel, 2016), as an activation."""

import math
from typing import Any

import numpy as np

from simbridge.nn.blocks import flat
from simbridge.nn.maths import clip, exp_within_range
from simbridge.nn.op import Op, OpTile

f32 = np.float32


class Gelu(Op, frozen=True):
    """Applies the Gaussian error linear unit to each number. It saves its slopes, which its results do not tell."""

    in_place = is_activation = True
    backward_reads_output = False

    def saved_rows(self, *sizes: int) -> int:
        return sizes[0]

    def forward(self, tile: OpTile) -> None:
        values, slopes = flat(tile.output), flat(tile.saved)
        for i in range(len(values)):
            values[i], slopes[i] = gelu(values[i])

    def backward(self, tile: OpTile) -> None:
        slopes, gradient = flat(tile.saved), flat(tile.output_gradient)
        for i in range(len(slopes)):
            gradient[i] *= slopes[i]

    def torch_forward(self, x: Any) -> Any:
        import torch

        return torch.nn.functional.gelu(x)


def gelu(x: Any) -> tuple[Any, Any]:
    """Returns x Φ(x) and its slope, where Φ is the standard normal distribution function."""
    bounded = clip(x, f32(8))
    bell = exp_within_range(f32(-0.5) * bounded * bounded)
    # The normal tail by formula 7.1.26 of Abramowitz and Stegun, which shares its exponential with the density.
    t = f32(1) / (f32(1) + f32(0.3275911 / math.sqrt(2)) * abs(bounded))
    series = f32(1.421413741) + t * (f32(-1.453152027) + t * f32(1.061405429))
    tail = f32(0.5) * t * (f32(0.254829592) + t * (f32(-0.284496736) + t * series)) * bell
    share = f32(1) - tail if x > 0 else tail
    return x * share, share + bounded * bell * f32(1 / math.sqrt(math.tau))
