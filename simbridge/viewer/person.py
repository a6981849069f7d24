"""Turns a person's keys and mouse into actions, so that they can drive a slot as any actor does."""

import itertools
from collections import deque
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from simbridge.core.arrays import Floats
from simbridge.core.protocols import ActMode, BatchedEnv
from simbridge.engine.brains.brain import Mouse
from simbridge.viewer.controls import Move, controls_for


@dataclass
class Press:
    """Stands for a key going down, or a click. People who take turns share it, and it goes to whoever is next."""

    key: int | None = None
    click: Mouse | None = None
    is_seen: bool = False
    """Whether anyone has considered it. If so, it is dropped after the tick."""
    is_used: bool = False
    """Whether it has made a move, which it does for one person at most."""


class Person:
    """An actor whose decisions come from the keyboard and the mouse.

    Presses wait in line, and each counts for one decision. Outside games of turns, a held key counts too. `number` is 0
    or 1 if two people play.
    """

    def __init__(self, env: BatchedEnv, brain: str, seat: int, number: int | None = None) -> None:
        self.brain, self.seat, self.number, self.port = brain, seat, number, env.brains[brain]
        self.controls = controls_for(env, brain, seat, number)
        self.given: list[Move] = []
        """The moves that a program has given for the next decision, through `Match.act`."""
        self._counts = [len(branch.labels) for branch in self.port.action_mapper.spec.branches]
        self._mask_starts = list(itertools.accumulate(self._counts, initial=0))
        self._action = np.zeros(self.port.action_mapper.spec.width, np.float32)
        self._presses: deque[Press] = deque()
        self._held: list[int] = []
        self._mouse: Mouse | None = None
        self._last_legal_place: Mouse | None = None
        self._keyed_columns: set[int] = set()
        """The columns that the pointer leaves alone until it moves again."""
        self._move: Move = {}
        """What has been chosen for the decision at hand."""

    def uses(self, key: int | None) -> bool:
        """Says whether a key is one of this person's controls."""
        return any(binding.key == key for binding in self.controls.bindings)

    def press(self, press: Press) -> None:
        """Queues a key press or a click for a later decision, unless it repeats a held key or the seat is empty."""
        is_a_repeat = press.key in self._held and not self.controls.in_turns
        if self.controls.is_in_play() and not is_a_repeat and (press.key or self.controls.follow_mouse):
            self._presses.append(press)

    def hold(self, key: int, is_down: bool) -> None:
        """Notes that a key went down or up. Of two held keys that clash, the later one wins."""
        self._held = [held for held in self._held if held != key] + [key] * is_down

    def point(self, x: float, y: float, held: bool, *, is_new_press: bool = False) -> None:
        """Notes where the mouse is, in the game's coordinates, and whether its button is held."""
        if self.controls.in_turns and not is_new_press:  # a button that has made its move must be pressed again
            held = held and self._mouse is not None and self._mouse.held
        self._mouse = Mouse(x, y, held)
        self._keyed_columns.clear()

    def after_tick(self, episode_is_over: bool) -> None:
        """Drops the presses that have been considered, or all of them if the life or the episode has ended."""
        self._presses = deque(press for press in self._presses if not press.is_seen)
        if episode_is_over or self.port.terminated[self.seat]:
            self.forget_presses()

    def forget_presses(self) -> None:
        """Drops what was meant for a life or an episode that is over."""
        self._presses.clear()
        self.given, self._move = [], {}

    @property
    def is_thinking(self) -> bool:
        """Whether it is this person's turn, and no legal move has been chosen yet."""
        if not (self.controls.in_turns and self.port.deciding[self.seat]):
            return False
        self._move = self._move or self._next_move()
        return not self._move

    def act_batch(
        self, observations: ArrayLike, mode: ActMode, *, slots: ArrayLike | None = None, masks: ArrayLike | None = None
    ) -> Floats:
        """Returns the person's move as one row. A branch with no legal move gets its first legal choice."""
        for column, number in (self.controls.resting() | (self._move or self._next_move())).items():
            self._action[column] = number
        self._move = {}
        for column, count in enumerate(self._counts):
            if not self._is_legal({column: self._action[column]}):  # the game needs some choice, and none was made
                self._action[column] = next(choice for choice in range(count) if self._is_legal({column: choice}))
        return self._action[None].copy()

    def _next_move(self) -> Move:
        """Builds the next move. A program wins over presses, presses over held keys, and keys over the pointer."""
        move = {column: number for given in filter(self._is_legal, self.given) for column, number in given.items()}
        self.given, has_clicked = [], False
        while self._presses and not (move and self.controls.in_turns):
            if (press := self._presses[0]).click and has_clicked:
                break
            wanted = {} if press.is_used else self._pointed(press.click) if press.click else self._keyed(press.key)
            if move and (not wanted or wanted.keys() & move.keys()):  # it is judged once the move before has been made
                break
            move |= wanted
            has_clicked |= bool(wanted and press.click)
            self._keyed_columns.update(wanted if press.key else ())
            press.is_seen, press.is_used = True, press.is_used or bool(wanted)
            self._presses.popleft()
        if self.controls.in_turns:
            move = move or self._hovered()
            if move and self._mouse:
                self._mouse = replace(self._mouse, held=False)
            return move
        waiting = {press.key for press in self._presses}
        for key in reversed(self._held):
            if key not in waiting:
                move = self._keyed(key) | move
        return move if has_clicked or None in waiting else self._hovered() | move

    def _keyed(self, key: int | None) -> Move:
        """Returns the move that a key makes, or an empty one if that is not legal."""
        move = {binding.column: binding.number() for binding in self.controls.bindings if binding.key == key}
        return move if self._is_legal(move) else {}

    def _pointed(self, mouse: Mouse | None, otherwise: Mouse | None = None) -> Move:
        """Returns the move for a state of the mouse or, if that is not legal, the move for `otherwise`."""
        if not (mouse and self.controls.follow_mouse):
            return {}
        if not self._is_legal(move := self.controls.follow_mouse(mouse)):
            return self._pointed(otherwise)
        self._last_legal_place = Mouse(mouse.x, mouse.y)
        return move

    def _hovered(self) -> Move:
        """Returns the move for where the pointer rests. Over something illegal, it counts as not having gone there."""
        move = self._pointed(self._mouse, None if self.controls.in_turns else self._last_legal_place)
        return {column: number for column, number in move.items() if column not in self._keyed_columns}

    def _is_legal(self, move: Move) -> bool:
        """Says whether the whole move is allowed. A part of a move is never made, since that would be another move."""
        masks = self.port.masks
        return not np.isnan(list(move.values())).any() and all(
            masks is None or column >= len(self._counts) or masks[self.seat, self._mask_starts[column] + int(number)]
            for column, number in move.items()
        )
