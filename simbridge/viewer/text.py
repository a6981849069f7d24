"""Text on a surface."""

import functools

import pygame

from simbridge.core.text import printable

Colour = tuple[int, int, int]


def draw_text(
    screen: pygame.Surface, text: str, position: tuple[float, float], size: int | pygame.Font, colour: Colour,
    anchor: str = "center",
) -> pygame.Rect:  # fmt: skip
    """`size` may be a font. `anchor` is the point of the text's `Rect` to put at `position`, such as "topleft"."""
    picture = rendered(text, size, tuple(colour))
    return screen.blit(picture, picture.get_rect(**{anchor: position}))


@functools.lru_cache(maxsize=1024)
def rendered(text: str, size: int | pygame.Font, colour: Colour) -> pygame.Surface:
    return (size if isinstance(size, pygame.Font) else _usual_font(size)).render(printable(text), True, colour)


@functools.cache
def _usual_font(size: int) -> pygame.Font:
    if not _usual_font.cache_info().currsize:
        pygame.register_quit(_usual_font.cache_clear)  # a font does not outlive pygame.quit
    pygame.font.init()
    return pygame.Font(None, size)
