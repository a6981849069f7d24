"""Python's `sum`, for compiled code. Each function returns the total, and whether that overflowed."""

import math
import sys
from collections.abc import Iterable

_IS_COMPENSATED = sys.version_info >= (3, 12)


def add_ints(items: Iterable[int], total: int) -> tuple[int, bool]:
    """Adds up whole numbers, and reports an overflow as soon as the total comes near to 64 bits."""
    estimate = float(total)
    for item in items:
        estimate += item
        if abs(estimate) > 0.99 * 2.0**63:
            return 0, True
        total += item
    return total, False


def add_floats(items: Iterable[float], total: float) -> tuple[float, bool]:
    """Adds up floats as this Python's `sum` does, which since 3.12 corrects for rounding by Neumaier's method."""
    lost = 0.0
    for item in items:
        before, total = total, total + item
        lost += (before - total) + item if abs(before) >= abs(item) else (item - total) + before
    return total + lost if _IS_COMPENSATED and lost and math.isfinite(lost) else total, False
