"""Running means and deviations, for observations and for returns.

No constant here has a unit, so numbers that are all multiplied by some factor are normalised to the same results.
"""

import math
from typing import NamedTuple

import numpy as np

from simbridge.core.arrays import NO_ROWS, Doubles, Floats, Indices
from simbridge.jit.compile import Kernel

_COUNT, _MEAN, _VARIANCE, _SUM, _SQUARES = range(5)
_ROUNDING = 2.0**-21  # A deviation below this share of the mean is a few steps of float32, and so may be only noise.
_LARGEST_SCALE = 1e36  # float32 still holds it


class Normalizer(NamedTuple):
    """The statistics of some columns of numbers, and the transform that follows from them."""

    moments: Doubles
    """Its rows are the count, the mean, the variance, and two of working memory."""
    transform: Floats
    """Its rows are the shift and the scale. A number is normalised as `(x - shift) * scale`."""

    @property
    def has_data(self) -> bool:
        """Whether it has seen any number yet."""
        return bool(self.moments[_COUNT, 0])

    def normalised(self, numbers: Floats) -> Floats:
        """Returns the numbers, shifted and scaled."""
        return (numbers - self.transform[0]) * self.transform[1]  # type: ignore[no-any-return]


def new_normalizer(size: int) -> Normalizer:
    """Returns a normaliser that changes nothing until it has seen data."""
    return Normalizer(np.zeros((5, size)), np.array([[0.0] * size, [1.0] * size], np.float32))


@Kernel
def add_samples(normalizer: Normalizer, table: Floats, rows: Indices, learn: bool) -> bool:
    """Returns whether those rows, or with none all, are finite. If so, and `learn` is set, they join the statistics."""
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


def add_returns(normalizer: Normalizer, returns: Floats) -> None:
    """Adds returns to the statistics, from the first that is not zero on. Zeros say nothing of the rewards' unit."""
    if normalizer.has_data or returns.any():
        add_samples.call(normalizer, returns[:, None].copy(), NO_ROWS, True)
        keep_invertible(normalizer)


def keep_invertible(normalizer: Normalizer) -> None:
    """Sets a scale that is never zero, so that a critic's outputs can be turned back into returns."""
    if normalizer.has_data:
        deviation = math.hypot(math.sqrt(normalizer.moments[_VARIANCE, 0]), _ROUNDING * normalizer.moments[_MEAN, 0])
        normalizer.transform[1, 0] = 1 / max(deviation, 1 / _LARGEST_SCALE)


def set_moments(normalizer: Normalizer, moments: Doubles) -> None:
    """Replaces the count, mean and variance, and the transform with them."""
    normalizer.moments[: len(moments)] = moments
    _derive_transform(normalizer)


@Kernel
def _derive_transform(normalizer: Normalizer) -> None:
    """The scale is one over the deviation. It fades to zero for a number that varies by no more than its rounding."""
    for k in range(normalizer.transform.shape[1]):
        mean, variance = normalizer.moments[_MEAN, k], normalizer.moments[_VARIANCE, k]
        scale = math.sqrt(variance) / (variance + (_ROUNDING * mean) ** 2)
        normalizer.transform[0, k] = mean
        normalizer.transform[1, k] = min(scale, _LARGEST_SCALE) if variance > 0 else 0.0
