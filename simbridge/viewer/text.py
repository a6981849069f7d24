"""Text on a surface."""

import functools

import pygame

Colour = tuple[int, int, int]


def draw_text(
    screen: pygame.Surface, text: str, position: tuple[float, float], size: int, colour: Colour, anchor: str = "center"
) -> pygame.Rect:
    """`anchor` names the point of the text's `pygame.Rect` that goes at `position`, such as "topleft"."""
    picture = _rendered(text, size, colour)
    return screen.blit(picture, picture.get_rect(**{anchor: position}))


@functools.lru_cache(maxsize=256)
def _rendered(text: str, size: int, colour: Colour) -> pygame.Surface:
    pygame.font.init()
    return pygame.font.Font(None, size).render(text, True, colour)
