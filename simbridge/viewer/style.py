"""Draws what surrounds a game's own picture in the windows: hints, panels, banners and curves."""

from collections.abc import Sequence

import numpy as np
import pygame

from simbridge.viewer.text import Colour, draw_text, rendered

BAR, PANEL, LINE = (12, 13, 18), (22, 25, 35), (62, 68, 88)
DIM, BRIGHT, ACCENT, WARM = (150, 156, 172), (240, 242, 248), (86, 180, 250), (250, 214, 96)

Hints = Sequence[tuple[str, str]]
"""Keys, each with what it does."""


def draw_hints(screen: pygame.Surface, hints: Hints, row: pygame.Rect, colour: Colour = DIM) -> None:
    """Draws a row of key caps with their meanings, in smaller letters if they would not fit."""
    for size in 19, 17, 15, 13:
        pictures = [(rendered(keys, size, BRIGHT), rendered(meaning, size, colour)) for keys, meaning in hints]
        if sum(keys.width + meaning.width + size + 10 for keys, meaning in pictures) <= row.width:
            break
    x = row.left
    for keys, meaning in pictures:
        cap = pygame.Rect(x, 0, (keys.width + 8) * bool(keys.width), size).move_to(centery=row.centery)
        pygame.draw.rect(screen, LINE, cap, border_radius=4)
        screen.blit(keys, keys.get_rect(center=(cap.centerx, cap.centery + 1)))
        x = screen.blit(meaning, meaning.get_rect(midleft=(cap.right + 5, row.centery + 1))).right + size - 3


def draw_panel(screen: pygame.Surface, place: pygame.Rect) -> None:
    """Draws an empty box with rounded corners."""
    pygame.draw.rect(screen, PANEL, place, border_radius=10)
    pygame.draw.rect(screen, LINE, place, 1, border_radius=10)


def draw_banner(screen: pygame.Surface, area: pygame.Rect, heading: str, advice: str) -> None:
    """Dims the area, and draws a box over it with a heading and a line of advice."""
    screen.fill((150, 150, 150), area, pygame.BLEND_RGB_MULT)
    width = max(320, rendered(heading, 54, BRIGHT).width + 48)
    draw_panel(
        screen, panel := pygame.Rect(0, 0, width, 104).move_to(center=(area.centerx, area.top + 0.3 * area.height))
    )
    draw_text(screen, heading, (panel.centerx, panel.top + 40), 54, BRIGHT)
    draw_text(screen, advice, (panel.centerx, panel.top + 80), 24, DIM)


def draw_curve(screen: pygame.Surface, place: pygame.Rect, values: Sequence[float], capacity: int = 0) -> None:
    """Plots the values, with the highest and the lowest on the right. There is room for at least `capacity` of them."""
    pygame.draw.rect(screen, BAR, place, border_radius=6)
    if len(values) < 2:
        return
    low, high, area = (
        min(values),
        max(values),
        pygame.Rect(place.left + 6, place.top + 8, place.width - 56, place.height - 16),
    )
    # A value that hardly moves is drawn flat, and not as a storm.
    heights = 0.5 + (np.array(values) - (low + high) / 2) / max(high - low, 0.05 * abs(high), 1e-9)
    xs = area.left + np.arange(len(values)) * area.width / (max(capacity, len(values)) - 1)
    points = np.column_stack([xs, area.bottom - heights * area.height]).tolist()
    pygame.draw.aalines(screen, ACCENT, False, points)
    pygame.draw.aacircle(screen, BRIGHT, points[-1], 3)
    draw_text(screen, f"{high:.3g}", (place.right - 5, area.top + 3), 16, DIM, "midright")
    draw_text(screen, f"{low:.3g}", (place.right - 5, area.bottom - 2), 16, DIM, "midright")
