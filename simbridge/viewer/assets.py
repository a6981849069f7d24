"""What a drawing system can ask for, besides the world and the screen."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pygame

from simbridge.core.errors import GameError

T = TypeVar("T")


class DrawingState:
    """Ordinary Python state, such as particles. Each world has one of each subclass, made with no arguments."""


@dataclass
class Frame:
    seconds: float = 0.0
    """The game's time since this world was last drawn."""
    verdict: str = ""
    """For a GameOver system: "You win", "You lose", or the score."""


class Assets:
    """Pictures, fonts and sounds, by their paths in the game's folder. Each is read once, when it is first drawn."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._loaded: dict[object, Any] = {}
        self.is_audible = False
        """Only a window that shows one world, on a machine with a sound device."""

    def picture(self, name: str) -> pygame.Surface:
        return self._load(name, name, pygame.image.load)

    def font(self, name: str, size: int) -> pygame.font.Font:
        return self._load((name, size), name, lambda file: pygame.font.Font(file, size))

    def play(self, name: str, volume: float = 1.0) -> None:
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
