"""Turns worlds into pictures, one or a grid of them. It needs no display."""

import contextlib
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pygame

from simbridge.core.errors import GameError
from simbridge.core.protocols import BatchedEnv
from simbridge.engine.worlds import Worlds
from simbridge.viewer import style
from simbridge.viewer.drawing import Drawing
from simbridge.viewer.screen import require_pygame_ce
from simbridge.viewer.text import draw_text

_GRID_SIZE = 1280, 800
_GAP, _LABEL_HEIGHT = 2, 30


class Painter:
    """Draws a batch of worlds into one frame: a single world at its own size, or several as a grid.

    With `labels`, the worlds stand in one row, each under its own label.
    """

    def __init__(self, env: BatchedEnv, labels: Sequence[str] = ()) -> None:
        require_pygame_ce()
        pygame.font.init()
        self._env, self._labels = env, labels
        self.drawing = Drawing(env) if isinstance(env, Worlds) else None
        self.world_size = width, height = (
            self.drawing.screen.get_size() if self.drawing else self._imported(0).get_size()
        )
        self._columns = env.num_envs if labels else math.ceil(math.sqrt(env.num_envs))
        rows, self._top = math.ceil(env.num_envs / self._columns), _LABEL_HEIGHT * bool(labels)
        scale = 1 if env.num_envs == 1 else min(1, _GRID_SIZE[0] / self._columns / width, _GRID_SIZE[1] / rows / height)
        self._cell = int(width * scale), int(height * scale)
        self.size = self._cell[0] * self._columns, self._cell[1] * rows + self._top
        self._grid: pygame.Surface | None = None
        self.cells_drawn = 0

    def frame(self, *, final: bool = False, share: float = 1.0, seconds: float = math.inf) -> pygame.Surface:
        """Returns a picture of all the worlds.

        Args:
            final: Whether to show a world as its episode ended, before its reset.
            share: How far through the latest tick to draw what moves, from 0 to 1.
            seconds: About how long a grid may take. It redraws its cells in turn, and the rest stay as they were.
        """
        with self.drawing.as_of(final=final, share=share) if self.drawing else contextlib.nullcontext():
            if self._env.num_envs == 1:
                return self._world(0)
            deadline = time.perf_counter() + (seconds if self._grid else math.inf)
            self._grid = self._grid or self._empty_grid()
            for _ in range(self._env.num_envs):
                place = self.place_of(index := self.cells_drawn % self._env.num_envs)
                self._grid.blit(_shrunk(self._world(index), place.size), place)
                self.cells_drawn += 1
                if time.perf_counter() > deadline:
                    break
            return self._grid

    def pixels(self, world: int, final: bool = False) -> Any:
        """Returns one world's picture as bytes of [row, column, colour]."""
        with self.drawing.as_of(final=final) if self.drawing else contextlib.nullcontext():
            data = pygame.image.tobytes(self._world(world), "RGB")
        return np.frombuffer(data, np.uint8).reshape(*self.world_size[::-1], 3).copy()

    def place_of(self, world: int) -> pygame.Rect:
        """Returns the rectangle that a world takes up in a frame."""
        (row, column), (width, height) = divmod(world, self._columns), self._cell
        place = pygame.Rect(column * width, self._top + row * height, width, height)
        return place if self._env.num_envs == 1 else place.inflate(-_GAP, -_GAP)

    def _world(self, index: int) -> pygame.Surface:
        return self.drawing.draw(index) if self.drawing else self._imported(index)

    def _imported(self, index: int) -> pygame.Surface:
        env: Any = self._env
        if hasattr(env, "paint"):
            env.paint(index, surface := pygame.Surface(env.window_size))
            return surface
        picture = None
        with contextlib.suppress(NotImplementedError):
            picture = env.picture(index) if hasattr(env, "picture") else None
        if not isinstance(picture, np.ndarray) or picture.ndim != 3:
            raise GameError(f"{env.title} gives no picture. It needs the render mode rgb_array.")
        return pygame.image.frombytes(picture[..., :3].astype(np.uint8).tobytes(), picture.shape[1::-1], "RGB")

    def _empty_grid(self) -> pygame.Surface:
        grid = pygame.Surface(self.size)
        grid.fill(style.LINE)
        grid.fill(style.BAR, (0, 0, self.size[0], self._top))
        for world, label in enumerate(self._labels):
            draw_text(grid, label, (self.place_of(world).centerx, self._top / 2 + 1), 24, style.BRIGHT)
        return grid


def _shrunk(surface: pygame.Surface, size: tuple[int, int]) -> pygame.Surface:
    if surface.width > 3 * size[0]:  # averaging two by two looks nearly as good as all, and takes far less time
        surface = pygame.transform.scale(surface, (2 * size[0], 2 * size[1]))
    return pygame.transform.smoothscale(surface, size)
