"""Draws text on a surface, and caches the fonts and the rendered text."""

import functools
from collections.abc import Sequence

import pygame

from simbridge.core.text import printable

Colour = pygame.Color | str | int | Sequence[int]


def draw_text(
    screen: pygame.Surface, text: object, position: tuple[float, float], size: float | pygame.font.Font, colour: Colour,
    anchor: str = "center",
) -> pygame.Rect:  # fmt: skip
    """Draws text on a surface, and returns the rectangle that it covers.

    Args:
        screen: The surface to draw on.
        text: The text, or anything that `str` turns into it.
        position: Where its anchor goes, in pixels.
        size: The size of pygame's default font, or a font of your own.
        colour: Any colour that pygame takes.
        anchor: The point of the text's `Rect` to put at `position`, such as "topleft".

    Example:
        ```python
        draw_text(screen, f"Score {score.points}", (10, 10), 24, "white", "topleft")
        ```
    """
    picture = rendered(text, size, colour)
    return screen.blit(picture, picture.get_rect(**{anchor: position}))


def rendered(text: object, size: float | pygame.font.Font, colour: Colour) -> pygame.Surface:
    """Returns the text as a surface, which is cached and must not be drawn on."""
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
