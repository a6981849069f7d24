"""Holds worlds with their players, their clock and their picture: all that a window needs, and no window."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pygame

from simbridge.core.arrays import Doubles
from simbridge.core.errors import UsageError
from simbridge.core.protocols import ActMode, BatchedEnv
from simbridge.engine.brains.brain import Mouse
from simbridge.engine.world import World
from simbridge.engine.worlds import Worlds
from simbridge.runtime.driver import DrivenEnv, Driver
from simbridge.runtime.replays import Recording
from simbridge.runtime.tick import Tick
from simbridge.viewer.keyboard import Keyboard
from simbridge.viewer.painter import Painter
from simbridge.viewer.person import Person, Press
from simbridge.viewer.screen import blit_to_fit

_MOUSE_EVENTS = pygame.MOUSEMOTION, pygame.MOUSEBUTTONDOWN, pygame.MOUSEBUTTONUP
_FAR = 4096  # pixels, over which rounding to whole ones no longer matters


class TickClock:
    """Says how many ticks are due. After a stall it drops the backlog, so that the game does not race."""

    LONGEST_CATCH_UP = 0.25

    def __init__(self, tick_rate: float) -> None:
        self._tick_rate = tick_rate
        self.share = 0.0
        """The share of the time between two ticks that has passed since the latest."""

    def advance(self, seconds: float, speed: float = 1.0) -> int:
        """Lets so much time pass, and returns the number of ticks that fall in it."""
        due, self.share = divmod(self.share + min(seconds, self.LONGEST_CATCH_UP) * speed * self._tick_rate, 1)
        return int(due)


class Match:
    """Runs and draws a game inside a pygame loop of your own. `simbridge.open_match` makes one.

    Brains and scripts decide for every slot, and people's decisions then replace theirs.

    Example:
        ```python
        match = simbridge.open_match("pong")
        while True:
            for event in pygame.event.get():
                match.handle(event)
            match.advance(clock.tick(60) / 1000)
            match.draw(screen)
            pygame.display.flip()
        ```
    """

    def __init__(self, env: BatchedEnv, drivers: Sequence[Driver], labels: Sequence[str] = ()) -> None:
        self.env, self.drivers, self.painter = env, drivers, Painter(env, labels)
        self.size = self.painter.size
        self.driven, self.clock = DrivenEnv(env, drivers), TickClock(env.tick_rate)
        self.people: list[Person] = []
        self.keyboard = Keyboard([])
        self.recording: Recording | None = None
        self.ticks = 0
        self._has_restarted = False
        self._place = pygame.Rect((0, 0), self.size)

    @property
    def world(self) -> World:
        """The first world, whose entities and resources you can read or change."""
        if not isinstance(self.env, Worlds):
            raise UsageError("An imported game has no entities to look at.")
        return self.env[0]

    @property
    def is_waiting(self) -> bool:
        """Whether a game of turns is waiting for a person's move."""
        thinking = [person.is_thinking for person in self.people]  # each looks at what has been pressed
        return any(thinking)

    def set_people(self, people: Sequence[Person]) -> None:
        """Lets these people play their seats, in place of any who have played so far."""
        self.people = list(people)
        self.keyboard = Keyboard(keys for person in people for keys in person.controls.keys_by_action)
        their_drivers = [Driver(person.port, np.array([person.seat]), person, ActMode.EXPLOIT) for person in people]
        self.driven.set_drivers([*self.drivers, *their_drivers])

    def handle(self, event: pygame.event.Event, *, paused: bool = False) -> bool:
        """Gives the people a key or the mouse, and returns whether it was a key that one of them uses.

        While the game is `paused`, what is held is noted, and a press is no move.
        """
        if event.type in (pygame.KEYDOWN, pygame.KEYUP) and (key := self.keyboard.meant_by(event)):
            press, is_down = Press(key), event.type == pygame.KEYDOWN
            for person in (person for person in self.people if person.uses(key)):
                if is_down and not paused:
                    person.press(press)
                person.hold(key, is_down)
            return True
        if event.type in _MOUSE_EVENTS and getattr(event, "button", 1) == 1:
            (x, y), clicked = self.to_world(0, event.pos), event.type == pygame.MOUSEBUTTONDOWN and not paused
            press = Press(click=Mouse(x, y, held=True, clicked=True))
            for person in self.people:
                person.point(x, y, clicked or bool(getattr(event, "buttons", [False])[0]), is_new_press=clicked)
                if clicked:
                    person.press(press)
        return False

    def act(self, actions: Mapping[str, Any]) -> None:
        """Sets the first person's action fields, by name, for the next decision."""
        if not self.people:
            raise UsageError("Nobody has taken a seat in this match.")
        self.people[0].given.append(self.people[0].controls.encode(actions))

    def advance(self, seconds: float) -> None:
        """Advances the game by the ticks that fall in so many seconds."""
        for _ in range(self.clock.advance(seconds)):
            self.tick()

    def tick(self) -> bool:
        """Advances the game by one tick, unless it is waiting for a person's move. Returns whether it advanced."""
        if self.is_waiting:
            return False
        self.before_step()
        Tick(self.driven).run()
        self.ticks += 1
        for person in self.people:
            person.after_tick(self.env.ended[0])
        if self.recording:
            self.recording.add_tick(self._has_restarted, [(person.brain, person.seat) for person in self.people])
        self._has_restarted = False
        return True

    def before_step(self) -> None:
        """Lets the drawing note the state that a step is about to change."""
        if self.painter.drawing:
            self.painter.drawing.before_tick()

    def restart(self) -> None:
        """Breaks off the episodes. A second time before any tick, it does nothing."""
        if not self._has_restarted:
            if self.recording:
                self.recording.before_restart()
            self.driven.reset()
            for person in self.people:
                person.forget_presses()
            self._has_restarted = True
            self.after_jump()

    def after_jump(self) -> None:
        """Has the drawing forget the ticks before, since the worlds have jumped to another moment."""
        if self.painter.drawing:
            self.painter.drawing.forget()

    def draw(self, surface: pygame.Surface, area: Any = None, *, seconds: float = math.inf) -> pygame.Rect:
        """Draws the game as large as fits, and returns the rectangle that it took.

        Args:
            surface: what to draw on.
            area: a rectangle of the surface, by default all of it.
            seconds: the most time to spend on drawing the worlds.
        """
        return self.show(surface, self.painter.frame(share=self.clock.share, seconds=seconds), area)

    def show(self, surface: pygame.Surface, frame: pygame.Surface, area: Any = None) -> pygame.Rect:
        """Scales a finished frame to fit an area of the surface, and returns the rectangle that it took."""
        self._place = blit_to_fit(surface, frame, pygame.Rect(area or surface.get_rect()))
        return self._place

    def place_of(self, world: int) -> pygame.Rect:
        """Returns the rectangle that a world took on the surface that was last drawn on."""
        cell, scale = self.painter.place_of(world), self._place.width / self.size[0]
        return pygame.Rect(
            pygame.Vector2(cell.topleft) * scale + self._place.topleft, pygame.Vector2(cell.size) * scale
        )

    def to_screen(self, world: int, x: float, y: float) -> pygame.Vector2 | None:
        """Returns the pixel at which a point of a world is drawn, or None if the game has no `app.to_pixel`."""
        if not (to_pixel := isinstance(self.env, Worlds) and self.env.app.to_pixel):
            return None
        place = self.place_of(world)
        return pygame.Vector2(to_pixel(x, y)) * place.width / self.painter.world_size[0] + place.topleft

    def to_world(self, world: int, position: tuple[float, float]) -> pygame.Vector2:
        """Returns the game's coordinates of a point on the screen. Without `app.to_pixel`, those are its pixels."""
        place, (origin, axes) = self.place_of(world), self.axes()
        pixel = (np.array(position) - place.topleft) * self.painter.world_size[0] / max(1, place.width)
        # Rounding keeps a click on the very edge of a cell from falling into the one before.
        return pygame.Vector2(np.linalg.lstsq(axes.T, pixel - origin)[0].round(9).tolist())

    def axes(self) -> tuple[Doubles, Doubles]:
        """Returns the pixel at which the game draws its origin, and in two rows those that a step in x and y add."""
        if not (to_pixel := isinstance(self.env, Worlds) and self.env.app.to_pixel):
            return np.zeros(2), np.eye(2)
        origin = np.array(to_pixel(0, 0), float)

        def axis(x: int, y: int) -> Doubles:
            for length in 1, _FAR, _FAR**2:
                if np.abs(step := np.array(to_pixel(length * x, length * y)) - origin).max() >= _FAR:
                    return step / length  # type: ignore[no-any-return]
            return np.array(to_pixel(x, y)) - origin  # type: ignore[no-any-return]

        return origin, np.array([axis(1, 0), axis(0, 1)])
