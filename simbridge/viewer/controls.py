"""Works out which actions the keys and the mouse stand for, for the person in one seat."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simbridge.core.errors import GameError, unknown
from simbridge.core.protocols import BatchedEnv
from simbridge.core.specs import ActionSpec
from simbridge.engine.brains.brain import Mouse
from simbridge.engine.ecs.binding import bind
from simbridge.engine.worlds import Worlds
from simbridge.viewer.keyboard import key_codes

_AXES = ("left", "right"), ("down", "up"), ("a", "d"), ("s", "w")
_DIGITS = "1234567890"
_KNOWN = {
    "LunarLander": {"left": 3, "up": 2, "right": 1},
    "FrozenLake": {"left": 0, "down": 1, "right": 2, "up": 3},
    "CliffWalking": {"up": 0, "right": 1, "down": 2, "left": 3},
}
_STEP_BY_STEP = "FrozenLake", "CliffWalking", "Taxi", "Blackjack"

Move = dict[int, float]
"""Numbers for some columns of an encoded action. NaN stands for a value that is not one of the choices."""


class Binding(NamedTuple):
    """Ties a key to one column of an encoded action. `number` gives the value that the key sets there."""

    key: int
    column: int
    number: Callable[[], float]


@dataclass(frozen=True)
class Controls:
    """Holds what one person's keys and mouse do, and how to tell them so."""

    bindings: list[Binding]
    resting: Callable[[], Move]
    """Gives the move for when nothing is pressed. A column that it leaves out keeps its last number."""
    hints: list[tuple[Sequence[int], str]]
    """The keys to show on the screen, with what they do. The mouse's hint has no keys."""
    in_turns: bool
    """Whether the game waits for a move."""
    encode: Callable[[Mapping[str, Any]], Move]
    """Turns a dict of values, keyed by the actions' names, into a move."""
    follow_mouse: Callable[[Mouse], Move] | None = None
    """Gives the move for a state of the mouse, if this person has the mouse."""
    is_in_play: Callable[[], bool] = lambda: True
    """Says whether the seat has an entity now."""

    @property
    def keys_by_action(self) -> list[list[int]]:
        """The keys of each column of the action that has any."""
        columns = {binding.column for binding in self.bindings}
        return [[binding.key for binding in self.bindings if binding.column == column] for column in columns]


def controls_for(env: BatchedEnv, brain: str, seat: int, person: int | None = None) -> Controls:
    """Returns a seat's controls: those that a compiled game declares, or a guess for an imported one.

    `person` is 0 or 1 if two people play. Each then has one set of keys, and the first has the mouse unless they take
    turns. A person who plays alone has every set.
    """
    return _declared(env, brain, seat, person) if isinstance(env, Worlds) else _guessed(env, brain)


def _declared(worlds: Worlds, name: str, seat: int, person: int | None) -> Controls:
    """Returns the controls that a brain's `keys` and `mouse` declare."""
    slots = worlds.slots[name]
    brain, fields, table = slots.brain, slots.actions, worlds.layout.tables[slots.brain.kind]

    def entity() -> Any:
        return worlds[0].seated(name, seat)

    def encoded(field: str, value: Any) -> float:
        if field not in fields.names:
            raise GameError(unknown("action", field, fields.names))
        return (
            math.nan if field in fields.choices and value not in fields.choices[field] else fields.encoded(field, value)
        )

    def number(field: str, value: Any) -> Callable[[], float]:
        return lambda: encoded(field, value(entity()) if callable(value) else value)

    def encode(values: Mapping[str, Any]) -> Move:
        numbers = {field: encoded(field, value) for field, value in values.items()}
        return {fields.names.index(field): number for field, number in numbers.items()}

    def encode_choices(values: Mapping[str, Any]) -> Move:
        for field, value in values.items():
            if math.isnan(encoded(field, value)):
                raise GameError(f"{value!r} is not one of the choices of {field}.")
        return encode(values)

    def follow_mouse(mouse: Mouse) -> Move:
        assert brain.mouse
        values = worlds.host.run(bind(worlds.layout, brain.mouse, each=table, given={Mouse: mouse}), 0, seat)
        if not isinstance(values, Mapping | None):
            raise GameError(f"The mouse function of {name} must return None or a dict by action field, not {values!r}.")
        return encode(values or {})

    def resting() -> Move:
        """Returns each field's default. If that has a key of its own, as a snake's directions do, the field stays."""
        kept = encode({f: getattr(entity(), f) for f, keys in by_field.items() if fields.defaults[f] in keys.values()})
        usual = {
            column: fields.encoded(field, fields.defaults[field])
            for column, field in enumerate(fields.names)
            if column not in kept
        }
        return usual | {column: number for column, number in kept.items() if not math.isnan(number)}

    sets = brain.keys if person is None else brain.keys[min(person, len(brain.keys) - 1) :][:1]
    by_field = {
        field: {key: value for keys in sets for key, value in keys.get(field, {}).items()} for field in fields.names
    }
    bindings = [
        Binding(code, column, number(field, value))
        for column, field in enumerate(fields.names)
        for key, value in by_field[field].items()
        for code in key_codes(key)
    ]
    has_mouse = brain.mouse is not None and (brain.on_demand or not person)
    hints = [_hint(keys, field.replace("_", " ")) for field, keys in by_field.items() if keys]
    hints += [((), brain.mouse.__name__.replace("_", " "))] if brain.mouse and has_mouse else []
    return Controls(
        bindings, resting, hints, brain.on_demand, encode_choices, follow_mouse if has_mouse else None,
        lambda: entity() is not None,
    )  # fmt: skip


def _guessed(env: Any, brain: str) -> Controls:
    """Guesses an imported game's controls: arrows for a few choices and for ranges, and digits for more choices."""
    spec: ActionSpec = env.brains[brain].action_mapper.spec
    family, axes, names = (
        env.title.partition("-")[0],
        iter(_AXES),
        [branch.name for branch in spec.branches] + [span.name for span in spec.ranges],
    )
    in_turns = getattr(env, "takes_turns", False) or family in _STEP_BY_STEP
    keys: list[Mapping[str, float]] = []
    resting: list[float | None] = []
    for branch in spec.branches:
        count = len(branch.labels)
        if family in _KNOWN or (count <= 3 and not in_turns):
            keys.append(_KNOWN.get(family) or dict(zip(next(axes, ()), (0, count - 1), strict=False)))
        else:
            keys.append({} if any(map(len, keys)) else dict(zip(_DIGITS, range(not in_turns, count), strict=False)))
        resting.append(next((choice for choice in range(count) if choice not in keys[-1].values()), None))
    for span in spec.ranges:
        low, high = np.clip([span.low, span.high], *np.nan_to_num([span.low, span.high], neginf=-1, posinf=1)).tolist()
        keys.append(dict(zip(next(axes, ()), (low, high), strict=False)))
        resting.append(min(max(0.0, low), high))
    bindings = [
        Binding(key_codes(key)[0], column, float(value).__float__)
        for column, own in enumerate(keys)
        for key, value in own.items()
    ]
    hints = [_hint(own, name) for name, own in zip(names, keys, strict=True) if own]
    at_rest = {column: number for column, number in enumerate(resting) if number is not None}
    return Controls(
        bindings, at_rest.copy, hints, in_turns, lambda values: {names.index(name): v for name, v in values.items()}
    )


def _hint(keys: Mapping[Any, Any], meaning: str) -> tuple[Sequence[int], str]:
    return [key_codes(key)[0] for key in keys], meaning
