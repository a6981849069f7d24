"""Small helpers that most games need."""

import math
from typing import TypeVar

N = TypeVar("N", int, float)


def clamp(value: N, low: N, high: N) -> N:
    """Returns `value` if it lies between `low` and `high`, and otherwise the nearer of those two."""
    return low if value < low else high if value > high else value


def wrap_angle(angle: float) -> float:
    """Returns the angle from -π to π that points the same way as `angle`, in radians."""
    return (angle + math.pi) % math.tau - math.pi
