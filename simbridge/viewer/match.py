"""Worlds with their players, their clock and their picture: all that a window needs, and no window."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pygame

from simbridge.brains.worlds import World, Worlds
from simbridge.core.errors import UsageError
from simbridge.core.protocols import ActMode, BatchedEnv
from simbridge.training.driver import Driver
from simbridge.training.loop import AgentEnvLoop
from simbridge.training.replays import Recording
from simbridge.viewer.painter import Painter
from simbridge.viewer.person import Person
from simbridge.viewer.screen import blit_to_fit

_MOUSE_EVENTS = pygame.MOUSEMOTION, pygame.MOUSEBUTTONDOWN, pygame.MOUSEBUTTONUP


class TickClock:
    """Says how many ticks are due. After a stall it drops the backlog, so that the game does not race."""

    LONGEST_CATCH_UP = 0.25

    def __init__(self, tick_rate: float) -> None:
        self._tick_rate = tick_rate
        self.share = 0.0
        """Of the time to the next tick, that has passed."""

    def advance(self, seconds: float, speed: float = 1.0) -> int:
        due, self.share = divmod(self.share + min(seconds, self.LONGEST_CATCH_UP) * speed * self._tick_rate, 1)
        return int(due)


class Match:
    """`drivers` and scripts decide for every slot, and people's decisions then replace theirs."""

    def __init__(self, env: BatchedEnv, drivers: Sequence[Driver], labels: Sequence[str] = ()) -> None:
        self.env, self.drivers, self.painter = env, drivers, Painter(env, labels)
        self.size = self.painter.size
        self.loop, self.clock = AgentEnvLoop(env, drivers), TickClock(env.tick_rate)
        self.people: list[Person] = []
        self.recording: Recording | None = None
        self.ticks = 0
        self._has_restarted = False
        self._place = pygame.Rect((0, 0), self.size)

    @property
    def world(self) -> World:
        """The first, to read or change."""
        if not isinstance(self.env, Worlds):
            raise UsageError("An imported game has no entities to look at.")
        return self.env[0]

    @property
    def is_waiting(self) -> bool:
        """For a person's move, in a game of turns."""
        return any(person.is_thinking for person in self.people)

    def seat(self, people: Sequence[Person]) -> None:
        self.people = list(people)
        self.loop.seat([*self.drivers, *(Driver(p.port, np.array([p.seat]), p, ActMode.EXPLOIT) for p in people)])

    def handle(self, event: pygame.Event) -> bool:
        """Gives the people a key or the mouse. Returns whether it was a key that one of them uses."""
        if event.type in (pygame.KEYDOWN, pygame.KEYUP):
            users = [person for person in self.people if person.uses(event.key)]
            for person in users:
                (person.press if event.type == pygame.KEYDOWN else person.release)(event.key)
            return bool(users)
        if (
            event.type in _MOUSE_EVENTS
            and getattr(event, "button", 1) == 1
            and (point := self.to_world(0, event.pos)) is not None
        ):
            clicked = event.type == pygame.MOUSEBUTTONDOWN
            for person in self.people:
                person.point(point.x, point.y, clicked or bool(getattr(event, "buttons", [False])[0]), clicked)
        return False

    def act(self, actions: Mapping[str, Any]) -> None:
        """Sets the first person's action fields, by name, for the next decision."""
        if not self.people:
            raise UsageError("Nobody has taken a seat in this match.")
        self.people[0].given |= self.people[0].controls.encode(actions)

    def advance(self, seconds: float) -> None:
        """By the ticks that fall in that time."""
        for _ in range(self.clock.advance(seconds)):
            self.tick()

    def tick(self) -> bool:
        """Returns whether it did: it waits for a person's move."""
        if self.is_waiting:
            return False
        self.before_step()
        self.loop.tick()
        self.ticks += 1
        if self.recording:
            self.recording.add_tick(self._has_restarted, [(person.brain, person.seat) for person in self.people])
        self._has_restarted = False
        return True

    def before_step(self) -> None:
        if self.painter.drawing:
            self.painter.drawing.before_tick()

    def restart(self) -> None:
        """Breaks off the episodes. A second time before any tick, it does nothing."""
        if not self._has_restarted:
            if self.recording:
                self.recording.before_restart()
            self.loop.reset()
            self._has_restarted = True
            self.after_jump()

    def after_jump(self) -> None:
        if self.painter.drawing:
            self.painter.drawing.forget()

    def draw(self, surface: pygame.Surface, area: Any = None, *, seconds: float = math.inf) -> pygame.Rect:
        """As large as fits the area, by default the whole surface. Returns where it went."""
        return self.show(surface, self.painter.frame(share=self.clock.share, seconds=seconds), area)

    def show(self, surface: pygame.Surface, frame: pygame.Surface, area: Any = None) -> pygame.Rect:
        self._place = blit_to_fit(surface, frame, pygame.Rect(area or surface.get_rect()))
        return self._place

    def place_of(self, world: int) -> pygame.Rect:
        """On the surface that was last drawn on."""
        cell, scale = self.painter.place_of(world), self._place.width / self.size[0]
        return pygame.Rect(
            pygame.Vector2(cell.topleft) * scale + self._place.topleft, pygame.Vector2(cell.size) * scale
        )

    def to_screen(self, world: int, x: float, y: float) -> pygame.Vector2 | None:
        """None if the game does not say where its coordinates are drawn."""
        if not (to_pixel := isinstance(self.env, Worlds) and self.env.app.to_pixel):
            return None
        place = self.place_of(world)
        return pygame.Vector2(to_pixel(x, y)) * place.width / self.painter.world_size[0] + place.topleft

    def to_world(self, world: int, position: tuple[float, float]) -> pygame.Vector2 | None:
        origin, across, up = (self.to_screen(world, *point) for point in [(0, 0), (1, 0), (0, 1)])
        if origin is None or across is None or up is None or not (across - origin).cross(up - origin):
            return None
        point: Any = np.linalg.solve(np.array([across - origin, up - origin]).T, np.array(position - origin)).tolist()
        return pygame.Vector2(point)
