"""Small helpers that most games need."""

import math
from typing import TypeVar

N = TypeVar("N", int, float)


def clamp(value: N, low: N, high: N) -> N:
    return low if value < low else high if value > high else value


def wrap_angle(angle: float) -> float:
    """The same direction, from -π to π."""
    return (angle + math.pi) % math.tau - math.pi
