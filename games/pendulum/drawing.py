"""Draws Pendulum with pygame."""

import math

import pygame

from simbridge import App, Episode, Render, draw_text

from ..palette import BLUE, DIM, GREEN, LINE, NIGHT, ORANGE, SLATE, WHITE
from .rules import TOP_TORQUE, Pendulum

SIZE, ARM = 600, 210
PIVOT = pygame.Vector2(SIZE / 2, SIZE / 2 - 10)


def draw_pendulum(screen: pygame.Surface, pendulum: Pendulum) -> None:
    """Draws the pendulum, whose bob turns green near the top."""
    screen.fill(NIGHT)
    pygame.draw.aacircle(screen, SLATE, PIVOT, ARM + 1, 3)
    pygame.draw.aacircle(screen, LINE, PIVOT - (0, ARM), 33, 3)
    bob = PIVOT + ARM * pygame.Vector2(math.sin(pendulum.angle), -math.cos(pendulum.angle))
    pygame.draw.aaline(screen, WHITE, PIVOT, bob, 8)
    pygame.draw.aacircle(screen, GREEN if abs(pendulum.angle) < 0.15 else ORANGE, bob, 26)
    pygame.draw.aacircle(screen, BLUE, PIVOT, 14)


def draw_gauges(screen: pygame.Surface, pendulum: Pendulum, episode: Episode) -> None:
    """Draws the torque and the clock."""
    pygame.draw.rect(screen, SLATE, (SIZE / 2 - 120, SIZE - 44, 240, 14), border_radius=7)
    push = 120 * pendulum.torque / TOP_TORQUE
    pygame.draw.rect(screen, BLUE, (SIZE / 2 + min(push, 0), SIZE - 44, abs(push), 14), border_radius=7)
    draw_text(screen, "torque", (SIZE / 2, SIZE - 16), 22, DIM)
    draw_text(screen, f"{episode.tick} / {episode.time_limit}", (18, 16), 30, DIM, "topleft")


def drawing(app: App) -> None:
    """Declares the window and the systems that draw in it."""
    app.window_size = SIZE, SIZE
    app.smoothing = 0.5
    app.add_systems(Render, draw_pendulum, draw_gauges)
