"""Shifts, scales and clips observations on their way into a network."""

import math
from typing import Any

import numpy as np

from simbridge.core.arrays import Floats
from simbridge.jit.compile import Kernel
from simbridge.nn.config import NetworkConfig


def limit_for(config: NetworkConfig) -> float:
    """Returns the number of deviations at which normalised observations are clipped."""
    return 10.0 if config.normalize else math.inf


def normalised(number: Any, shift: Any, scale: Any, limit: Any) -> Any:
    """Returns one number, shifted, scaled and clipped."""
    return min(max((number - shift) * scale, -limit), limit)


def normalise_row(row: Floats, transform: Floats, limit: float, out: Floats) -> None:
    """Writes one observation, normalised. The rows of `transform` are the shifts and the scales."""
    for k in range(transform.shape[1]):
        out[k] = normalised(row[k], transform[0, k], transform[1, k], np.float32(limit))


@Kernel
def normalise_rows(rows: Floats, transform: Floats, limit: float, out: Floats) -> None:
    """Writes many observations, normalised."""
    for i in range(len(rows)):
        normalise_row(rows[i], transform, limit, out[i])
