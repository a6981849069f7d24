"""Draws Racer with pygame."""

import itertools
import math

import pygame

from simbridge import App, Episode, Render, draw_text

from ..palette import DIM, LINE, NIGHT, ORANGE, RED, WHITE
from .rules import GATES, Car, Rules, Track, edge_at

WIDTH, HEIGHT, SCALE = 920, 660, 350


def pixel(x: float, y: float) -> pygame.Vector2:
    """Returns the pixel at which a point of the game is drawn."""
    return pygame.Vector2(WIDTH / 2 + x * SCALE, HEIGHT / 2 - y * SCALE)


def draw_track(screen: pygame.Surface, track: Track, rules: Rules) -> None:
    """Draws the road, its kerbs and the starting line."""
    screen.fill(NIGHT)
    sides = rules.half_width, -rules.half_width
    gates = [[pixel(*edge_at(track, gate, side)) for side in sides] for gate in range(GATES)]
    for number, (start, stop) in enumerate(itertools.pairwise([*gates, gates[0]])):
        pygame.draw.polygon(screen, LINE, [*start, *reversed(stop)])
        for side in 0, 1:
            pygame.draw.aaline(screen, RED if number % 2 else WHITE, start[side], stop[side], 3)
    pygame.draw.aaline(screen, WHITE, gates[0][0], gates[0][1], 5)


def draw_car(screen: pygame.Surface, car: Car, episode: Episode) -> None:
    """Draws the car, the clock and how much of the lap is done."""

    def part(corners: list[tuple[int, int]]) -> list[pygame.Vector2]:
        return [pixel(car.x, car.y) + pygame.Vector2(corner).rotate(-math.degrees(car.angle)) for corner in corners]

    pygame.draw.polygon(screen, ORANGE, part([(11, -3), (11, 3), (5, 6), (-10, 6), (-10, -6), (5, -6)]))
    pygame.draw.polygon(screen, NIGHT, part([(5, -3), (5, 3), (1, 4), (1, -4)]))
    draw_text(screen, f"{episode.tick / 60:.1f} s", (WIDTH / 2, HEIGHT / 2 - 16), 56, WHITE)
    draw_text(screen, f"{car.gate / GATES:.0%} of the lap", (WIDTH / 2, HEIGHT / 2 + 24), 28, DIM)


def drawing(app: App) -> None:
    """Declares the window and the systems that draw in it."""
    app.window_size = WIDTH, HEIGHT
    app.to_pixel, app.smoothing = pixel, 0.2
    app.add_systems(Render, draw_track, draw_car)
