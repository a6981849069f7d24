"""Activations in branch-free float32, which LLVM vectorises. Each is accurate to a few units in the last place."""

import math
from typing import Any

import numpy as np

from simbridge.core.arrays import Floats

LINEAR, TANH, RELU, GELU = range(4)
BY_NAME = {"tanh": TANH, "relu": RELU, "gelu": GELU}

f32 = np.float32


def activate(kind: int, values: Floats, slopes: Floats) -> None:
    """Applies an activation in place. GELU's slope cannot be had from its result, so it is kept in `slopes`."""
    if kind == TANH:
        for i in range(len(values)):
            values[i] = tanh(values[i])
    elif kind == RELU:
        for i in range(len(values)):
            values[i] = f32(0.5) * (values[i] + abs(values[i]))  # `max` becomes a masked store, which is slow on AMD
    elif kind == GELU:
        for i in range(len(values)):
            values[i], slopes[i] = gelu(values[i])


def apply_slope(kind: int, values: Floats, slopes: Floats, gradient: Floats) -> None:
    """Turns the gradient of an activation's results into that of its inputs."""
    if kind == TANH:
        for i in range(len(values)):
            gradient[i] *= f32(1) - values[i] * values[i]
    elif kind == RELU:
        for i in range(len(values)):
            gradient[i] *= f32(values[i] > 0)
    elif kind == GELU:
        for i in range(len(values)):
            gradient[i] *= slopes[i]


def tanh(x: Any) -> Any:
    # A minimax rational fit of tanh(x) / x on [0, 8.5], with a relative error of 2.5e-7.
    x = _within(x, f32(8.5))
    q = x * x
    above = f32(1) + q * (f32(0.128864744) + q * (f32(0.00290868819) + q * f32(1.09685798e-05)))
    below = f32(0.462196816) + q * (f32(0.0236429251) + q * (f32(0.000232666273) + q * f32(2.31226418e-07)))
    return x * above / (f32(1) + q * below)


def gelu(x: Any) -> tuple[Any, Any]:
    """x Φ(x) and its slope."""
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
