"""Activations in branch-free float32, which LLVM vectorises. Each is accurate to a few units in the last place."""

import math
from typing import Any

import numpy as np

from simbridge.nn.blocks import flat
from simbridge.nn.op import Op, OpTile

f32 = np.float32


class Tanh(Op, frozen=True):
    """Applies the hyperbolic tangent to each number."""

    in_place = True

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


class Relu(Op, frozen=True):
    """Replaces each negative number with zero."""

    in_place = True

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


class Gelu(Op, frozen=True):
    """Applies the Gaussian error linear unit to each number. It saves its slopes, which its results do not tell."""

    in_place = True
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


def tanh(x: Any) -> Any:
    """Returns the hyperbolic tangent of a float32, in a form that compiled loops can vectorise."""
    # A minimax rational fit of tanh(x) / x on [0, 8.5], with a relative error of 2.5e-7.
    x = _within(x, f32(8.5))
    q = x * x
    above = f32(1) + q * (f32(0.128864744) + q * (f32(0.00290868819) + q * f32(1.09685798e-05)))
    below = f32(0.462196816) + q * (f32(0.0236429251) + q * (f32(0.000232666273) + q * f32(2.31226418e-07)))
    return x * above / (f32(1) + q * below)


def gelu(x: Any) -> tuple[Any, Any]:
    """Returns x Φ(x) and its slope, where Φ is the standard normal distribution function."""
    bounded = _within(x, f32(8))
    bell = _exp_of_negative(f32(-0.5) * bounded * bounded)
    # The normal tail by formula 7.1.26 of Abramowitz and Stegun, which shares its exponential with the density.
    t = f32(1) / (f32(1) + f32(0.3275911 / math.sqrt(2)) * abs(bounded))
    series = f32(1.421413741) + t * (f32(-1.453152027) + t * f32(1.061405429))
    tail = f32(0.5) * t * (f32(0.254829592) + t * (f32(-0.284496736) + t * series)) * bell
    share = f32(1) - tail if x > 0 else tail
    return x * share, share + bounded * bell * f32(1 / math.sqrt(math.tau))


def _exp_of_negative(x: Any) -> Any:
    doublings = np.rint(x * f32(1 / math.log(2)))
    r = x - doublings * f32(math.log(2))
    series = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))
    power = np.int32((np.int32(doublings) + 127) << 23).view(np.float32)
    return (f32(1) + r * (f32(1) + r * (f32(0.5) + r * series))) * power


def _within(x: Any, bound: Any) -> Any:
    x = bound if x > bound else x  # unlike `min`, this passes a NaN on
    return -bound if x < -bound else x
