"""The `sin` and `cos` that systems get in place of the C library's.

They have no branches, so LLVM runs them on several worlds at once, and they give the same bits on every machine.
They are right to float32 for angles up to 1e9, and refuse larger ones.
"""

import math

# π/2 in three parts. The first two have 23 bits, so their products with any count of quarter turns are exact.
_QUARTER_HIGH = 1.570796251296997
_QUARTER_MIDDLE = 7.549789415861596e-08
_QUARTER_LOW = 5.390302858158119e-15
_ROUNDER = 1.5 * 2.0**52  # Adding this leaves a float no bits for a fraction.


def in_place_of(value: object) -> object:
    """Returns this module's function for `math.sin` or `math.cos`, and any other value unchanged."""
    return sin if value is math.sin else cos if value is math.cos else value


def sin(angle: float) -> float:
    """Returns the sine of an angle in radians."""
    quadrant, sine, cosine = _nearest_quadrant(angle)
    value = cosine if abs(quadrant) == 1.0 else sine
    return -value if (quadrant < 0.0) | (quadrant == 2.0) else value


def cos(angle: float) -> float:
    """Returns the cosine of an angle in radians."""
    quadrant, sine, cosine = _nearest_quadrant(angle)
    value = sine if abs(quadrant) == 1.0 else cosine
    return -value if (quadrant > 0.0) | (quadrant == -2.0) else value


def _nearest_quadrant(angle: float) -> tuple[float, float, float]:
    """Returns the nearest quarter turn, from -2 to 2, and the rest's sine and cosine by Taylor's series."""
    if abs(angle) > 1e9:
        raise ValueError("sin and cos take angles up to 1e9. Bring this one into range with wrap_angle")
    turns = _round(angle * (2 / math.pi))
    x = angle - turns * _QUARTER_HIGH - turns * _QUARTER_MIDDLE - turns * _QUARTER_LOW
    q = x * x
    qq = q * q  # terms go in pairs, which the processor can work on side by side
    sine = x + x * q * ((-1 / 6 + q * (1 / 120)) + qq * (-1 / 5040 + q * (1 / 362880)))
    cosine = (1.0 - 0.5 * q) + qq * ((1 / 24 - q * (1 / 720)) + qq * (1 / 40320 - q * (1 / 3628800)))
    return turns - 4.0 * _round(turns * 0.25), sine, cosine


def _round(value: float) -> float:
    return (value + _ROUNDER) - _ROUNDER
