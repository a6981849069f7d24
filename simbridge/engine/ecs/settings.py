"""Checks the values that users give to a game's settings."""

import enum
import math
from typing import Any

from simbridge.core.errors import UsageError, unknown
from simbridge.engine.ecs.fields import LARGEST_INT, SMALLEST_INT

FLOAT32_MAX = 3.4028234e38


def bounds_of(name: str, setting_type: Any, given: Any) -> tuple[Any, Any]:
    """Checks what a user gave for a setting, and returns its lowest and highest value.

    The two are equal unless `given` is a [low, high] range, from which each episode draws a value.
    """
    ends = list(given) if isinstance(given, list | tuple) else [given, given]
    if len(ends) != 2:
        raise UsageError(f"game.{name} takes one value or a [low, high] range, not {given!r}.")
    low, high = (_checked(name, setting_type, end) for end in ends)
    if low > high:
        raise UsageError(f"The range of game.{name} must have its lower end first, not {given!r}.")
    if issubclass(setting_type, enum.IntEnum) and not set(range(low, high)) <= set(setting_type):
        raise UsageError(f"The range of game.{name} passes over numbers that are not in {setting_type.__name__}.")
    return low, high


def _checked(name: str, setting_type: Any, value: Any) -> Any:
    if issubclass(setting_type, enum.IntEnum):
        for member in setting_type:
            if value == member or str(value).upper() == member.name.upper():
                return member
        raise UsageError(unknown(f"value of game.{name}", str(value), setting_type.__members__))
    if fits(setting_type, value) and isinstance(value, bool) == (setting_type is bool):
        return setting_type(value)
    expected = {float: "a number", int: "a whole number of 32 bits", bool: "true or false"}[setting_type]
    raise UsageError(f"game.{name} takes {expected}, not {value!r}.")


def fits(number_type: Any, value: Any) -> bool:
    """Returns whether a field of this type can hold the value, up to float32 rounding."""
    if isinstance(value, str) or not hasattr(value, "__float__") or not math.isfinite(value):
        return False
    if number_type is float:
        return bool(abs(value) <= FLOAT32_MAX)
    return bool(value == int(value) and SMALLEST_INT <= value <= LARGEST_INT)
