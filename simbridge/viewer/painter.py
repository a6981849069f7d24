"""Draws worlds with the game's Render systems. It needs no display."""

import math

import pygame

from simbridge.brains.worlds import Worlds
from simbridge.core.errors import GameError
from simbridge.ecs.binding import bind, conditional
from simbridge.ecs.schedule import Render, in_order

_GRID_SIZE = 1280, 800
_GAP = 2


class Painter:
    def __init__(self, worlds: Worlds) -> None:
        app = worlds.app
        if not app.schedules[Render]:
            raise GameError(f"{app.title} draws nothing. Add a Render system, which takes `screen: pygame.Surface`.")
        pygame.font.init()
        self._worlds = worlds
        self._screen = pygame.Surface(app.window_size)
        self._stages = [
            conditional(worlds.layout, bind(worlds.layout, system, given={pygame.Surface: self._screen}), group)
            for system, group in in_order(app.schedules[Render])
        ]
        self._columns = math.ceil(math.sqrt(worlds.num_envs))
        rows, (width, height) = math.ceil(worlds.num_envs / self._columns), app.window_size
        scale = (
            1 if worlds.num_envs == 1 else min(1, _GRID_SIZE[0] / self._columns / width, _GRID_SIZE[1] / rows / height)
        )
        self._cell = int(width * scale), int(height * scale)
        self.size = self._cell[0] * self._columns, self._cell[1] * rows

    def world(self, index: int) -> pygame.Surface:
        """The surface is drawn over by the next call."""
        self._screen.fill("black")
        for stage in self._stages:
            self._worlds.host.run(stage, index)
        return self._screen

    def frame(self) -> pygame.Surface:
        """All the worlds, in a grid."""
        if self._worlds.num_envs == 1:
            return self.world(0)
        frame, (width, height) = pygame.Surface(self.size), self._cell
        frame.fill((70, 74, 86))
        for index in range(self._worlds.num_envs):
            row, column = divmod(index, self._columns)
            small = pygame.transform.smoothscale(self.world(index), (width - _GAP, height - _GAP))
            frame.blit(small, (column * width + _GAP // 2, row * height + _GAP // 2))
        return frame
