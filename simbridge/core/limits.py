"""Checks the numbers in a table of settings."""

import math
from collections.abc import Mapping

import msgspec

from simbridge.core.errors import UsageError

Limits = Mapping[str, tuple[float, float]]

SHARE = 0, 1
NOT_NEGATIVE = 0, math.inf
COUNT = 0, 2**62


def require_within(settings: msgspec.Struct, table: str, limits: Limits) -> None:
    """A field whose default is a whole number takes only those."""
    fields = settings.__struct_fields__
    defaults = dict(zip(reversed(fields), reversed(settings.__struct_defaults__), strict=False))
    for name, (low, high) in limits.items():
        value, whole = getattr(settings, name), isinstance(defaults[name], int)
        if not isinstance(value, int if whole else int | float) or not low <= value <= high:
            upper = "up" if high >= COUNT[1] else f"to {high:,}"
            raise UsageError(f"{table}{name} takes a {'whole ' * whole}number from {low} {upper}, not {value!r}.")
