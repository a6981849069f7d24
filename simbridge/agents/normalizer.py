"""Running means and deviations, for observations and for returns."""

import math
from typing import NamedTuple

import numpy as np

from simbridge.core.arrays import Doubles, Floats
from simbridge.jit.compile import Kernel

_COUNT, _MEAN, _VARIANCE, _SUM, _SQUARES = range(5)


class Normalizer(NamedTuple):
    moments: Doubles
    """Rows: count, mean, variance, and two of working memory."""
    transform: Floats
    """Rows: shift and scale. A number is normalised as `(x - shift) * scale`."""


def new_normalizer(size: int) -> Normalizer:
    """One that changes nothing until it has seen data."""
    return Normalizer(np.zeros((5, size)), np.array([[0.0] * size, [1.0] * size], np.float32))


def absorb_rows(normalizer: Normalizer, rows: Floats, learn: bool) -> bool:
    """Whether all the rows are finite. If so, and `learn` is set, they join the statistics."""
    moments = normalizer.moments
    count, mean, variance = moments[_COUNT], moments[_MEAN], moments[_VARIANCE]
    sums, squares = moments[_SUM], moments[_SQUARES]
    for k in range(len(mean)):
        sums[k] = squares[k] = 0.0
    for i in range(len(rows)):
        for k in range(len(mean)):
            deviation = rows[i, k] - mean[k]
            sums[k] += deviation
            squares[k] += deviation * deviation
    for k in range(len(mean)):
        if not math.isfinite(squares[k]):
            return False
    if learn and len(rows):
        for k in range(len(mean)):
            total = count[k] + len(rows)
            shift = sums[k] / total
            variance[k] = max(0.0, (variance[k] * count[k] + squares[k]) / total - shift * shift)
            mean[k] += shift
            count[k] = total
            normalizer.transform[0, k] = mean[k]
            normalizer.transform[1, k] = 1.0 / math.sqrt(variance[k] + 1e-8)
    return True


absorb = Kernel(absorb_rows)
