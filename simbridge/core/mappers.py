"""Turns the row of numbers that a policy picks into the action that a game takes."""

import enum
import math
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from simbridge.core.arrays import Floats
from simbridge.core.errors import UsageError
from simbridge.core.specs import ActionSpec, Branch, Range

Choices = int | type[bool] | Iterable[Any]
Bounds = tuple[float, float]


class ActionMapper(Protocol):
    """Describes an agent's actions, and decodes them."""

    spec: ActionSpec
    """The action's branches and ranges."""

    def decode(self, action: Floats) -> Any:
        """Returns the game's action for an encoded one: an index for each branch, then a number for each range."""


class DiscreteActionMapper:
    """Describes actions that are picked from a list, and turns a picked index into its choice.

    Args:
        choices: A count, an enum, `bool` or any sequence. A mapping from names to those makes one branch for each, and
            its actions are dicts.

    Example:
        ```python
        assert DiscreteActionMapper(["left", "right"]).decode(1) == "right"
        assert DiscreteActionMapper({"turn": [-1, 0, 1], "fire": bool}).decode([0, 1]) == {"turn": -1, "fire": True}
        ```
    """

    def __init__(self, choices: Choices | Mapping[str, Choices]) -> None:
        self._named = isinstance(choices, Mapping)
        named = choices if isinstance(choices, Mapping) else {"action": choices}
        self.choices = {name: _listed(name, options) for name, options in named.items()}
        """Each branch's choices, by its name."""
        self.spec = ActionSpec(tuple(Branch(name, tuple(map(_label, row))) for name, row in self.choices.items()))

    def decode(self, action: Floats | int) -> Any:
        """Returns the choice at an index or, with named branches, a dict of the choice in each."""
        chosen = {}
        for (name, options), index in zip(self.choices.items(), _row(action, self.spec), strict=True):
            if not (0 <= index < len(options) and index == int(index)):
                raise UsageError(f"{name} has choices 0 to {len(options) - 1}, not {index:g}.")
            chosen[name] = options[int(index)]
        return chosen if self._named else chosen["action"]


class ContinuousActionMapper:
    """Describes actions that are numbers between two bounds, such as a steering angle.

    Args:
        bounds: The lowest and the highest number. A mapping from names to such pairs makes one range for each, and its
            actions are dicts.

    Example:
        ```python
        assert ContinuousActionMapper((-2, 2)).decode(3.5) == 2
        ```
    """

    def __init__(self, bounds: Bounds | Mapping[str, Bounds]) -> None:
        self._named = isinstance(bounds, Mapping)
        named = bounds if isinstance(bounds, Mapping) else {"action": bounds}
        for name, (low, high) in named.items():
            if not (math.isfinite(low) and math.isfinite(high) and low < high):
                raise UsageError(f"{name} needs finite bounds with the lower one first, not ({low}, {high}).")
        self.spec = ActionSpec(
            ranges=tuple(Range(name, float(low), float(high)) for name, (low, high) in named.items())
        )

    def decode(self, action: Floats | float) -> Any:
        """Returns the number, clipped to its bounds or, with named ranges, a dict of the number in each."""
        pairs = zip(self.spec.ranges, _row(action, self.spec), strict=True)
        numbers = {span.name: min(max(number, span.low), span.high) for span, number in pairs}
        return numbers if self._named else numbers["action"]


class EncodedActionMapper:
    """Passes actions on undecoded, for an environment that decodes them itself, as a compiled game does."""

    def __init__(self, spec: ActionSpec) -> None:
        self.spec = spec

    def decode(self, action: Floats) -> Any:
        """Returns an int for one branch, an array of ints for several, and the float32 row if it has a range."""
        if self.spec.ranges:
            return action
        return int(action[0]) if len(action) == 1 else action.astype(np.int64)


def _listed(name: str, choices: Choices) -> tuple[Any, ...]:
    if choices is bool:
        return False, True
    options = tuple(range(choices) if isinstance(choices, int | np.integer) else choices)
    if not options:
        raise UsageError(f"{name} needs at least one choice.")
    return options


def _label(choice: object) -> str:
    if isinstance(choice, enum.Enum):
        return choice.name
    # A function's own text holds its address, which another process would not match.
    return getattr(choice, "__name__", None) or str(choice).partition(" at 0x")[0]


def _row(action: Floats | float, spec: ActionSpec) -> list[float]:
    row: list[float] = np.ravel(action).tolist()
    if len(row) != spec.width:
        raise UsageError(f"Expected an action of {spec.width} numbers ({spec}), but got {len(row)}.")
    return row
