"""Functions of a float32 that have no branches or library calls, so that LLVM can vectorise a loop over them."""

import math
from typing import Any

import numpy as np

f32 = np.float32


def tanh(x: Any) -> Any:
    """Returns the hyperbolic tangent of a float32, in a form that compiled loops can vectorise."""
    # A minimax rational fit of tanh(x) / x on [0, 8.5], with a relative error of 2.5e-7.
    x = clip(x, f32(8.5))
    q = x * x
    above = f32(1) + q * (f32(0.128864744) + q * (f32(0.00290868819) + q * f32(1.09685798e-05)))
    below = f32(0.462196816) + q * (f32(0.0236429251) + q * (f32(0.000232666273) + q * f32(2.31226418e-07)))
    return x * above / (f32(1) + q * below)


def exp(x: Any) -> Any:
    """Returns e to the power of a float32, in a form that compiled loops can vectorise. It clips `x` to ±87."""
    return exp_within_range(clip(x, f32(87)))


def exp_within_range(x: Any) -> Any:
    """Returns e to the power of a float32 that is known to lie from -87 to 87."""
    doublings = np.rint(x * f32(1 / math.log(2)))
    r = x - doublings * f32(math.log(2))
    series = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))
    power = np.int32((np.int32(doublings) + 127) << 23).view(np.float32)
    return (f32(1) + r * (f32(1) + r * (f32(0.5) + r * series))) * power


def clip(x: Any, bound: Any) -> Any:
    """Returns the number nearest to `x` from `-bound` to `bound`."""
    x = bound if x > bound else x  # unlike `min`, this passes a NaN on
    return -bound if x < -bound else x
