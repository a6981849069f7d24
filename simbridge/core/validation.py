"""Checks the values that a hand-written environment returns, and says what came and what was expected."""

import math
import numbers
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from simbridge.core.errors import GameError, UsageError
from simbridge.core.metric_names import RESERVED_METRICS

TIME_LIMIT_KEY = "TimeLimit.truncated"
"""The key under which the older Gym's `info` says that an episode was timed out."""
_PLAIN, _FLAGS = (float, int), (int, np.bool_)  # a union would be built anew at each call


class EnvError(GameError):
    """Raised when an environment does not keep to its library's interface, or to its own spaces."""


class MismatchError(UsageError):
    """Raised when a value is not what its space or its role calls for.

    A caller that knows which method returned the value raises `from_method` in its place.
    """

    def __init__(self, what: str, came: str, expected: str) -> None:
        super().__init__(what, came, expected)

    def __str__(self) -> str:
        return "The {0} must be {2}, but got {1}.".format(*self.args)

    def from_method(self, method: str) -> EnvError:
        """Returns the same complaint as an `EnvError` that names the method which returned the value."""
        what, came, expected = self.args
        return EnvError(f"{method} returned {came} as the {what}. Expected {expected}.")


def describe(value: Any) -> str:
    """Says in a few words what a value is, for an error message."""
    if isinstance(value, np.ndarray) and value.ndim:
        return f"an array of shape {value.shape}" + f" and dtype {value.dtype}" * (value.dtype.kind not in "biuf")
    if isinstance(value, np.ndarray | np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        return f"a dict with the keys {reprlib.repr(list(value))}"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}: {' '.join(reprlib.repr(value).split())}"
    if value is None or isinstance(value, str | bytes | numbers.Number):
        return reprlib.repr(value)
    return f"an object of the class {type(value).__name__}"


def as_numbers(value: Any) -> Any:
    """Returns the value as an array, or None unless it holds only real numbers."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        return None
    if array.dtype == object and all(isinstance(item, numbers.Real) for item in array.flat):
        return array.astype(np.float64)
    return array if array.dtype.kind in "biuf" else None


def as_reward(value: Any) -> float:
    """Returns the value as a reward. It must be a finite number, alone or as the only element of an array."""
    reward = value if isinstance(value, _PLAIN) else _only_number(value)
    if reward is None or not math.isfinite(reward):
        raise MismatchError("reward", describe(value), "one finite number")
    return reward


def as_flag(value: Any, name: str) -> bool:
    """Returns the value as a bool. It may be the only element of an array, and None counts as False."""
    if value is None or isinstance(value, _FLAGS):
        return bool(value)
    if (number := _only_number(value)) not in (0, 1):
        raise MismatchError(f"flag `{name}`", describe(value), "True or False")
    return bool(number)


def as_info(value: Any) -> Mapping[Any, Any]:
    """Returns the value as an `info` dict. None counts as an empty one."""
    if value is not None and type(value) is not dict and not isinstance(value, Mapping):
        raise MismatchError("info", describe(value), "a dict")
    return value or {}


def metrics_in(info: Mapping[Any, Any]) -> dict[str, float]:
    """Picks the single finite numbers from an `info`, under names that evaluation's own figures don't use."""
    metrics = {}
    for key, value in info.items():
        is_single = isinstance(value, float | int | np.generic) or (isinstance(value, np.ndarray) and value.size == 1)
        if is_single and isinstance(key, str) and key and key != TIME_LIMIT_KEY:
            number = _only_number(value)
            if number is not None and math.isfinite(number):
                metrics[f"info_{key}" if key in RESERVED_METRICS else key] = number
    return metrics


def _only_number(value: Any) -> float | None:
    array = as_numbers(value)
    return float(array.item()) if array is not None and array.size == 1 else None
