"""Checks that the numbers in a table of settings lie within their limits."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec

from simbridge.core.errors import UsageError

SettingLimits = Mapping[str, tuple[float, float]]
"""The lowest and the highest value that each setting takes, by its name."""

FRACTION = 0, 1
NOT_NEGATIVE = 0, math.inf
COUNT = 0, 2**62


def int_if_whole(number: Any) -> Any:
    """Turns a float such as 1e6 into an int. Anything else comes back as it is, for the caller to check."""
    return int(number) if isinstance(number, float) and number.is_integer() else number


def require_within(settings: msgspec.Struct, table: str, limits: SettingLimits) -> None:
    """Raises a `UsageError` for the first setting that is outside its limits. `table` is the prefix of its key.

    A setting whose default is an int takes only whole numbers, and one that was given as a float is made an int.
    """
    fields = settings.__struct_fields__
    defaults = dict(zip(reversed(fields), reversed(settings.__struct_defaults__), strict=False))
    for name, (low, high) in limits.items():
        value, is_count = getattr(settings, name), isinstance(defaults[name], int)
        if is_count:
            msgspec.structs.force_setattr(settings, name, value := int_if_whole(value))
        if not isinstance(value, int if is_count else int | float) or not low <= value <= high:
            upper = "up" if high >= COUNT[1] else f"to {high:,}"
            raise UsageError(f"{table}{name} takes a {'whole ' * is_count}number from {low} {upper}, not {value!r}.")
