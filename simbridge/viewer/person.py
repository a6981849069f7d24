"""A person at the keyboard and mouse, as an actor."""

import dataclasses
import itertools

import numpy as np
from numpy.typing import ArrayLike

from simbridge.brains.brain import Mouse
from simbridge.core.arrays import Floats
from simbridge.core.protocols import ActMode, BatchedEnv
from simbridge.viewer.controls import controls_for


class Person:
    """A key counts while it is held, and for one decision if it was tapped since the last. In turns, only taps do."""

    def __init__(self, env: BatchedEnv, brain: str, seat: int, number: int | None = None) -> None:
        self.brain, self.seat, self.number, self.port = brain, seat, number, env.brains[brain]
        self.controls = controls_for(env, brain, seat, number)
        self.given: dict[int, float] = {}
        """Numbers by column, from a program, for the next decision."""
        self._counts = [len(branch.labels) for branch in self.port.action_mapper.spec.branches]
        self._mask_starts = list(itertools.accumulate(self._counts, initial=0))
        self._action = np.array([resting or 0 for resting in self.controls.resting], np.float32)
        self._held: list[int] = []
        self._tapped: list[int] = []
        self._mouse = Mouse(0, 0)
        self._keyed_columns = set(range(len(self._action)))
        """Those that the mouse leaves alone until it moves again."""

    def uses(self, key: int) -> bool:
        return any(binding.key == key for binding in self.controls.bindings)

    def press(self, key: int) -> None:
        if self._is_listening:
            self._held.append(key)
            self._tapped.append(key)
            self._keyed_columns |= {binding.column for binding in self.controls.bindings if binding.key == key}

    def release(self, key: int) -> None:
        self._held = [held for held in self._held if held != key]

    def point(self, x: float, y: float, held: bool, clicked: bool) -> None:
        self._mouse = Mouse(x, y, held, self._is_listening and (clicked or self._mouse.clicked))
        self._keyed_columns.clear()

    def forget_taps(self) -> None:
        self._tapped.clear()
        self._mouse, self.given = dataclasses.replace(self._mouse, clicked=False), {}

    @property
    def is_thinking(self) -> bool:
        """Whether it is this person's turn, and no legal move has been chosen yet."""
        if not (self.controls.in_turns and self.port.deciding[self.seat]) or self._wishes():
            return False
        self.forget_taps()
        return True

    def act_batch(
        self, observations: ArrayLike, mode: ActMode, *, slots: ArrayLike | None = None, masks: ArrayLike | None = None
    ) -> Floats:
        resting = {column: number for column, number in enumerate(self.controls.resting) if number is not None}
        for column, number in (resting | self._wishes()).items():
            self._action[column] = number
        self.forget_taps()
        for column, count in enumerate(self._counts):
            if not self._is_legal(column, self._action[column]):
                self._action[column] = next(choice for choice in range(count) if self._is_legal(column, choice))
        return self._action[None].copy()

    @property
    def _is_listening(self) -> bool:
        return not self.controls.in_turns or bool(self.port.deciding[self.seat])

    def _wishes(self) -> dict[int, float]:
        """The legal ones, by column. Keys win over the mouse, and later keys over earlier."""
        controls = self.controls
        pointed = controls.encode((controls.follow_mouse and controls.follow_mouse(self._mouse)) or {})
        wishes = [wish for wish in pointed.items() if wish[0] not in self._keyed_columns]
        keys = self._tapped if controls.in_turns else self._held + self._tapped
        wishes += [
            (binding.column, binding.number()) for key in keys for binding in controls.bindings if binding.key == key
        ]
        return {column: number for column, number in [*wishes, *self.given.items()] if self._is_legal(column, number)}

    def _is_legal(self, column: int, number: float) -> bool:
        masks = self.port.masks
        return (
            masks is None
            or column >= len(self._counts)
            or bool(masks[self.seat, self._mask_starts[column] + int(number)])
        )
