"""A brain's action fields: their spec, and the engine's systems that move actions in and out of them."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from simbridge.core.errors import GameError, UsageError, unknown
from simbridge.core.mappers import ContinuousActionMapper, DiscreteActionMapper
from simbridge.core.specs import ActionSpec
from simbridge.engine.brains.brain import Between, BrainDeclaration
from simbridge.engine.ecs.columns import Table
from simbridge.engine.ecs.components import field_owners
from simbridge.engine.ecs.fields import as_stored
from simbridge.engine.ecs.settings import fits


class ActionFields:
    """Checks a brain's actions against its kind's fields, and holds their choices, bounds and spec."""

    def __init__(self, brain: BrainDeclaration, table: Table) -> None:
        discrete = {name: given for name, given in brain.actions.items() if not isinstance(given, Between)}
        bounds = {name: (given.low, given.high) for name, given in brain.actions.items() if isinstance(given, Between)}
        try:
            branches, ranges = DiscreteActionMapper(discrete), ContinuousActionMapper(bounds)
        except (UsageError, TypeError) as error:
            raise GameError(f"The actions of the brain {brain.name!r} are wrong: {error}") from None
        self.choices = branches.choices
        self.bounds = bounds
        self.spec = ActionSpec(branches.spec.branches, ranges.spec.ranges, brain.period)
        self.names = [*discrete, *bounds]
        """The action fields, in the order in which an encoded action holds them."""
        self.mask_starts = dict(
            zip(discrete, itertools.accumulate(map(len, self.choices.values()), initial=0), strict=False)
        )

        for name in self.names:
            if name not in field_owners(brain.kind):
                raise GameError(unknown(f"field of {brain.kind.__name__}", name, field_owners(brain.kind)))
            field = table.columns[name].field
            values = self.choices.get(name, [0.5])
            if field.shape or field.is_reference or not all(fits(field.type, value) for value in values):
                raise GameError(f"{brain.kind.__name__}.{name} cannot hold its action, {brain.actions[name]!r}.")
            if field.type is float and name in self.choices:
                _keep_exact(table, name, values)
        self.defaults = {name: table.columns[name].default for name in self.names}
        for name in brain.masks.keys() - discrete.keys():
            raise GameError(unknown("discrete action to mask", name, discrete))
        for name, keys in (item for own in brain.keys for item in own.items()):
            if name not in self.names:
                raise GameError(unknown("action for keys", name, self.names))
            for key, value in keys.items():
                if name in discrete and not callable(value) and value not in self.choices[name]:
                    raise GameError(f"The key {key!r} gives {name} the value {value!r}, which is not a choice of it.")

    def encoded(self, name: str, value: Any) -> float:
        """Returns the number that stands for a field's value in an action, which is 0 if it is not a choice."""
        if name in self.bounds:
            return float(value)
        return self.choices[name].index(value) if value in self.choices[name] else 0


def _keep_exact(table: Table, name: str, choices: Any) -> None:
    """Has a float field read as exactly the choice that was stored in it, so that `car.turn == 0.1` can hold."""
    if len(set(map(as_stored, choices))) < len(set(choices)):
        raise GameError(f"Some choices of {table.cls.__name__}.{name} are too close for its 32 bits to tell apart.")
    column = table.columns[name]
    inexact = tuple(float(choice) for choice in choices if as_stored(choice) != float(choice))
    table.columns[name] = replace(column, field=replace(column.field, choices=inexact))


def decoder(values: tuple[Any, ...], value_type: Any, masked: bool) -> Callable[[Any], None]:
    """Returns a system that checks the number of a discrete choice, and writes that choice's value to its field."""
    count, table = len(values), _table(values, value_type)
    first, step = table[0].item(), (table[-1] - table[0]).item() // max(1, count - 1)
    evenly_spaced = value_type is not float and np.array_equal(table, first + step * np.arange(count))
    problem = f"an action must be a choice from 0 to {count - 1}"

    def decode(action: Any) -> None:
        if action.deciding:
            # 32 bits, and arithmetic in place of a look-up, so that this runs on several worlds at once.
            index = np.int32(min(max(0.0, action.number), count - 1.0))
            if index != action.number:
                raise ValueError(problem)
            if masked and not action.allowed[index]:
                raise ValueError("the action is one that its mask forbids")
            action.value = first + step * index if evenly_spaced else table[index]

    return decode


def encoder(values: tuple[Any, ...], value_type: Any) -> Callable[[Any], None]:
    """Returns a system that turns the value which a script has put in a field into the number of that choice."""
    table = _table(values, value_type)

    def encode(action: Any) -> None:
        for index in range(len(table)):
            if table[index] == action.value:
                action.number = index
                return
        raise ValueError("the script set it to a value that is not one of its choices")

    return encode


def range_decoder(low: float, high: float) -> Callable[[Any], None]:
    """Returns a system that writes a continuous action to its field, clipped to its range."""

    def decode(action: Any) -> None:
        if action.deciding:
            if action.number != action.number:
                raise ValueError("the action is NaN")
            action.value = min(max(action.number, low), high)

    return decode


def encode_range(action: Any) -> None:
    """Copies the value that a script has put in a continuous action's field into the action."""
    action.number = action.value


def _table(values: tuple[Any, ...], value_type: Any) -> Any:
    return np.array(values, np.float64 if value_type is float else np.int64)
