"""Running means and deviations, for observations and for returns."""

import math
from typing import Any, NamedTuple

import numpy as np

from simbridge.core.arrays import Doubles, Floats, Indices
from simbridge.jit.compile import Kernel
from simbridge.networks.config import NetworkConfig

_COUNT, _MEAN, _VARIANCE, _SUM, _SQUARES = range(5)


class Normalizer(NamedTuple):
    moments: Doubles
    """Rows: count, mean, variance, and two of working memory."""
    transform: Floats
    """Rows: shift and scale. A number is normalised as `(x - shift) * scale`."""


def new_normalizer(size: int) -> Normalizer:
    """One that changes nothing until it has seen data."""
    return Normalizer(np.zeros((5, size)), np.array([[0.0] * size, [1.0] * size], np.float32))


def limit_for(config: NetworkConfig) -> float:
    """Normalised observations are clipped to this many deviations."""
    return 10.0 if config.normalize else math.inf


def normalised(number: Any, shift: Any, scale: Any, limit: Any) -> Any:
    return min(max((number - shift) * scale, -limit), limit)


def normalise_row(row: Floats, transform: Floats, limit: float, out: Floats) -> None:
    for k in range(transform.shape[1]):
        out[k] = normalised(row[k], transform[0, k], transform[1, k], np.float32(limit))


@Kernel
def normalise_rows(rows: Floats, transform: Floats, limit: float, out: Floats) -> None:
    for i in range(len(rows)):
        normalise_row(rows[i], transform, limit, out[i])


@Kernel
def absorb(normalizer: Normalizer, table: Floats, rows: Indices, learn: bool) -> bool:
    """Whether those rows, or with none all, are finite. If so, and `learn` is set, they join the statistics."""
    added = len(rows) or len(table)
    moments = normalizer.moments
    count, mean, variance = moments[_COUNT], moments[_MEAN], moments[_VARIANCE]
    sums, squares = moments[_SUM], moments[_SQUARES]
    for k in range(len(mean)):
        sums[k] = squares[k] = 0.0
    for i in range(added):
        row = table[rows[i] if len(rows) else i]
        for k in range(len(mean)):
            deviation = row[k] - mean[k]
            sums[k] += deviation
            squares[k] += deviation * deviation
    for k in range(len(mean)):
        if not math.isfinite(squares[k]):
            return False
    if learn and added:
        for k in range(len(mean)):
            total = count[k] + added
            shift = sums[k] / total
            variance[k] = max(0.0, (variance[k] * count[k] + squares[k]) / total - shift * shift)
            mean[k] += shift
            count[k] = total
        _derive_transform(normalizer)
    return True


def set_moments(normalizer: Normalizer, moments: Doubles) -> None:
    normalizer.moments[: len(moments)] = moments
    _derive_transform(normalizer)


@Kernel
def _derive_transform(normalizer: Normalizer) -> None:
    for k in range(normalizer.transform.shape[1]):
        normalizer.transform[0, k] = normalizer.moments[_MEAN, k]
        normalizer.transform[1, k] = 1.0 / math.sqrt(normalizer.moments[_VARIANCE, k] + 1e-8)
