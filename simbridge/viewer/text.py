"""Text on a surface."""

import functools
from collections.abc import Sequence

import pygame

from simbridge.core.text import printable

Colour = pygame.Color | str | int | Sequence[int]


def draw_text(
    screen: pygame.Surface, text: object, position: tuple[float, float], size: float | pygame.font.Font, colour: Colour,
    anchor: str = "center",
) -> pygame.Rect:  # fmt: skip
    """Draws text in any colour that pygame takes, and returns where it went.

    `size` may be a font. `anchor` is the point of the text's `Rect` to put at `position`, such as "topleft".
    """
    picture = rendered(text, size, colour)
    return screen.blit(picture, picture.get_rect(**{anchor: position}))


def rendered(text: object, size: float | pygame.font.Font, colour: Colour) -> pygame.Surface:
    font = size if isinstance(size, pygame.font.Font) else _usual_font(round(size))
    return _rendered(str(text), font, tuple(pygame.Color(colour)))


@functools.lru_cache(maxsize=1024)
def _rendered(text: str, font: pygame.font.Font, colour: tuple[int, ...]) -> pygame.Surface:
    return font.render(printable(text), True, colour)


@functools.cache
def _usual_font(size: int) -> pygame.font.Font:
    if not _usual_font.cache_info().currsize:
        pygame.register_quit(_usual_font.cache_clear)  # a font does not outlive pygame.quit
    pygame.font.init()
    return pygame.font.Font(None, size)
