"""A person at the keyboard, as an actor."""

import numpy as np
import pygame
from numpy.typing import ArrayLike

from simbridge.brains.slots import Slots
from simbridge.core.arrays import Floats
from simbridge.core.errors import GameError
from simbridge.core.protocols import ActMode


class Person:
    """A key counts while it is held, and for one decision if it was tapped since the last. In turns, only taps do."""

    def __init__(self, slots: Slots, seat: int) -> None:
        self.port, self.seat = slots.port, seat
        self._fields, self._brain = slots.actions, slots.brain
        self._meanings: dict[int, list[tuple[int, float]]] = {}
        self._resting: list[float | None] = []
        self._action = np.zeros(len(self._fields.names), np.float32)
        for column, name in enumerate(self._fields.names):
            keys = self._brain.keys.get(name, {})
            for key, value in keys.items():
                self._meanings.setdefault(_key_code(key), []).append((column, self._fields.encoded(name, value)))
            default = self._action[column] = self._fields.encoded(name, self._fields.defaults[name])
            # Where every choice needs a key, as with left or right, letting go changes nothing.
            has_key = self._fields.defaults[name] in keys.values()
            self._resting.append(None if has_key else default)
        self._held: list[int] = []
        self._tapped: list[int] = []

    def describe_keys(self) -> str:
        return "    ".join(
            f"{' '.join(key.upper() for key in keys)}: {name}" for name, keys in self._brain.keys.items()
        )

    def uses(self, key: int) -> bool:
        return key in self._meanings

    def press(self, key: int) -> None:
        if not self._brain.on_demand or self.port.deciding[self.seat]:
            self._held.append(key)
            self._tapped.append(key)

    def release(self, key: int) -> None:
        self._held = [held for held in self._held if held != key]

    def forget_taps(self) -> None:
        self._tapped.clear()

    @property
    def is_thinking(self) -> bool:
        """Whether it is this person's turn, and no legal move has been chosen yet."""
        if not (self._brain.on_demand and self.port.deciding[self.seat]):
            return False
        return not any(self._is_legal(*meaning) for key in self._tapped for meaning in self._meanings[key])

    def act_batch(
        self, observations: ArrayLike, mode: ActMode, *, slots: ArrayLike | None = None, masks: ArrayLike | None = None
    ) -> Floats:
        for column, resting in enumerate(self._resting):
            self._action[column] = self._action[column] if resting is None else resting
        for key in self._tapped if self._brain.on_demand else self._held + self._tapped:
            for column, number in self._meanings[key]:
                if self._is_legal(column, number):
                    self._action[column] = number
        self._tapped.clear()
        for column, choices in enumerate(self._fields.choices.values()):
            if not self._is_legal(column, self._action[column]):
                self._action[column] = next(index for index in range(len(choices)) if self._is_legal(column, index))
        return self._action[None].copy()

    def _is_legal(self, column: int, number: float) -> bool:
        start = self._fields.mask_starts.get(self._fields.names[column])
        return start is None or self.port.masks is None or bool(self.port.masks[self.seat, start + int(number)])


def _key_code(name: str) -> int:
    code = getattr(pygame, f"K_{name.lower() if len(name) == 1 else name.upper()}", None)
    if code is None:
        raise GameError(f"There is no key called {name!r}. Keys have pygame's names: 'a', '1', 'space', 'left'.")
    return int(code)
