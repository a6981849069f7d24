"""What keys and the mouse mean to one seat."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pygame

from simbridge.brains.brain import Mouse
from simbridge.brains.worlds import Worlds
from simbridge.core.errors import GameError, unknown
from simbridge.core.protocols import BatchedEnv
from simbridge.core.specs import ActionSpec
from simbridge.ecs.binding import bind
from simbridge.viewer.style import Hints

_AXES = ("left", "right"), ("down", "up"), ("a", "d"), ("s", "w")
_DIGITS = "1234567890"
_KNOWN = {
    "LunarLander": {"left": 3, "up": 2, "right": 1},
    "FrozenLake": {"left": 0, "down": 1, "right": 2, "up": 3},
    "CliffWalking": {"up": 0, "right": 1, "down": 2, "left": 3},
}
_STEP_BY_STEP = "FrozenLake", "CliffWalking", "Taxi", "Blackjack"


class Binding(NamedTuple):
    key: int
    column: int
    number: Callable[[], float]


@dataclass(frozen=True)
class Controls:
    bindings: list[Binding]
    resting: list[float | None]
    """Each column's number while no key is down. None where every choice needs a key, so that the last one stays."""
    hints: Hints
    in_turns: bool
    """Whether the game waits for a move."""
    encode: Callable[[Mapping[str, Any]], dict[int, float]]
    """From values by the names of actions, to numbers by column."""
    follow_mouse: Callable[[Mouse], Mapping[str, Any] | None] | None = None


def controls_for(env: BatchedEnv, brain: str, seat: int, person: int | None = None) -> Controls:
    """A person who plays alone has every set of keys. Of two, each has one set, and the first has the mouse
    unless they take turns.
    """
    return _declared(env, brain, seat, person) if isinstance(env, Worlds) else _guessed(env, brain)


def _declared(worlds: Worlds, name: str, seat: int, person: int | None) -> Controls:
    slots = worlds.slots[name]
    brain, fields, table = slots.brain, slots.actions, worlds.layout.tables[slots.brain.kind]

    def number(field: str, value: Any) -> Callable[[], float]:
        return lambda: fields.encoded(field, value(worlds[0].seated(name, seat)) if callable(value) else value)

    def encode(values: Mapping[str, Any]) -> dict[int, float]:
        for field, value in values.items():
            if field not in fields.names:
                raise GameError(unknown("action", field, fields.names))
            if field in fields.choices and value not in fields.choices[field]:
                raise GameError(f"{value!r} is not one of the choices of {field}.")
        return {fields.names.index(field): fields.encoded(field, value) for field, value in values.items()}

    def follow_mouse(mouse: Mouse) -> Any:
        assert brain.mouse
        return worlds.host.run(bind(worlds.layout, brain.mouse, each=table, given={Mouse: mouse}), 0, seat)

    sets = brain.keys if person is None else brain.keys[min(person, len(brain.keys) - 1) :][:1]
    by_field = {
        field: {key: value for keys in sets for key, value in keys.get(field, {}).items()} for field in fields.names
    }
    bindings = [
        Binding(_key_code(key), column, number(field, value))
        for column, field in enumerate(fields.names)
        for key, value in by_field[field].items()
    ]
    resting = [
        None if fields.defaults[f] in keys.values() else fields.encoded(f, fields.defaults[f])
        for f, keys in by_field.items()
    ]
    has_mouse = brain.mouse is not None and (brain.on_demand or not person)
    hints = [(" ".join(keys).upper(), field.replace("_", " ")) for field, keys in by_field.items() if keys]
    hints += [("MOUSE", brain.mouse.__name__.replace("_", " "))] if brain.mouse and has_mouse else []
    return Controls(bindings, resting, hints, brain.on_demand, encode, follow_mouse if has_mouse else None)


def _guessed(env: Any, brain: str) -> Controls:
    """Arrows for a few choices and for ranges, and digits for more."""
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
        Binding(_key_code(key), column, float(value).__float__)
        for column, own in enumerate(keys)
        for key, value in own.items()
    ]
    hints = [(" ".join(own).upper(), name) for name, own in zip(names, keys, strict=True) if own]
    return Controls(
        bindings, resting, hints, in_turns, lambda values: {names.index(name): value for name, value in values.items()}
    )


def _key_code(name: str) -> int:
    code = getattr(pygame, f"K_{name.lower() if len(name) == 1 else name.upper()}", None)
    if code is None:
        raise GameError(f"There is no key called {name!r}. Keys have pygame's names: 'a', '1', 'space', 'left'.")
    return int(code)
