"""Defines what a drawing system can ask for, besides the world and the screen."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pygame

from simbridge.core.errors import GameError

T = TypeVar("T")


class DrawingState:
    """The base class for Python state that only drawing needs, such as particles.

    A drawing system asks for a subclass by a parameter. Each world has one of each subclass, made with no arguments,
    and made anew when the viewer jumps in time.

    Example:
        ```python
        class Trail(DrawingState):
            def __init__(self):
                self.points = collections.deque(maxlen=30)


        def draw_trail(screen: pygame.Surface, ball: Ball, trail: Trail) -> None:
            trail.points.append((ball.x, ball.y))
            for point in trail.points:
                pygame.draw.circle(screen, "grey", point, 2)
        ```
    """


@dataclass
class Frame:
    """Tells a drawing system about the frame that it is drawing."""

    seconds: float = 0.0
    """The game time that has passed since this world was last drawn."""
    verdict: str = ""
    """How the episode ended, for a GameOver system: "You win", "You lose", or the score."""


class Assets:
    """Gives a drawing system the game's pictures, fonts and sounds, by their paths in `app.folder`.

    Each file is read once, when it is first asked for.

    Example:
        ```python
        def draw_ship(screen: pygame.Surface, ship: Ship, assets: Assets) -> None:
            screen.blit(assets.picture("art/ship.png"), (ship.x, ship.y))
        ```
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._loaded: dict[object, Any] = {}
        self.is_audible = False
        """Whether sounds are played. They are only in a window with one world, on a machine with a sound device."""

    def picture(self, name: str) -> pygame.Surface:
        """Returns the picture in a file."""
        return self._load(name, name, pygame.image.load)

    def font(self, name: str, size: int) -> pygame.font.Font:
        """Returns the font in a file, at this size."""
        return self._load((name, size), name, lambda file: pygame.font.Font(file, size))

    def play(self, name: str, volume: float = 1.0) -> None:
        """Plays the sound in a file, at a volume from 0 to 1, if sounds are on."""
        self._load(("file", name), name, Path.stat)  # a missing one is an error with the sound off too
        if self.is_audible and (channel := self._load(name, name, pygame.mixer.Sound).play()):
            channel.set_volume(volume)

    def _load(self, key: object, name: str, read: Callable[[Path], T]) -> T:
        if key not in self._loaded:
            try:
                self._loaded[key] = read(self._folder / name)
            except (OSError, pygame.error) as error:
                raise GameError(f"Cannot load {self._folder / name}: {error}") from None
        loaded: T = self._loaded[key]
        return loaded
