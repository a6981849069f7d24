"""Names the array types that packages pass to each other, and makes and checks such arrays."""

import math
from typing import Any

import numpy as np
import psutil
from numpy.typing import DTypeLike, NDArray

from simbridge.core.errors import UsageError

Floats = NDArray[np.float32]
"""A NumPy array of float32, which observations, actions and weights are kept in."""
Doubles = NDArray[np.float64]
"""A NumPy array of float64, for sums and statistics."""
Indices = NDArray[np.int64]
"""A NumPy array of int64, such as the numbers of slots or rows."""
Bools = NDArray[np.bool_]
"""A NumPy array of flags."""

CACHE_LINE = 64
APART = 8 * CACHE_LINE
"""The bytes between numbers that different threads keep writing. Processors fetch neighbouring cache lines too."""

NO_ROWS: Indices = np.zeros(0, np.int64)
FIRST_ROW: Indices = np.zeros(1, np.int64)
NO_ACTIONS: Floats = np.zeros((0, 0), np.float32)
_NUMBERS = np.arange(4096)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Returns an array of zeros that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    require_memory(size, f"An array of shape {shape}")
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def shared_arange(count: int) -> Indices:
    """Returns `np.arange(count)` without allocating, if it is small. The caller must not write to it."""
    return _NUMBERS[:count] if count <= len(_NUMBERS) else np.arange(count)


def as_shape(numbers: Any, shape: tuple[int, ...], what: str) -> Floats:
    """Returns the numbers as float32 in this shape. Only axes of length 1 may be added or left out."""
    array = np.asarray(numbers, np.float32)
    if [length for length in array.shape if length != 1] != [length for length in shape if length != 1]:
        raise UsageError(f"Expected {what} of shape {shape}, but got {array.shape}.")
    return array.reshape(shape)


def require_memory(size: int, what: str) -> None:
    """Raises a `UsageError` if `size` bytes could never fit in this machine's memory.

    Zeros cost nothing until they are touched, so without this check the process would be killed much later.
    """
    if size > 2**28 and size > (total := psutil.virtual_memory().total):
        raise UsageError(
            f"{what} would need {size / 1e9:,.1f} GB of memory, and this machine has {total / 1e9:.1f} GB."
        )
