"""Draws CartPole with pygame."""

import math

import pygame

from simbridge import App, Episode, Render, draw_text

from ..palette import BLUE, DIM, LINE, NIGHT, ORANGE, RED, SLATE, WHITE
from .rules import HALF_POLE, TRACK_END, Cart

WIDTH, HEIGHT, SCALE, GROUND = 840, 420, 155, 330


def draw_track(screen: pygame.Surface, episode: Episode) -> None:
    """Draws the ground, the ends of the track and the clock."""
    screen.fill(NIGHT)
    screen.fill(SLATE, (0, GROUND, WIDTH, HEIGHT))
    screen.fill(LINE, (0, GROUND, WIDTH, 3))
    for end in -TRACK_END, TRACK_END:
        screen.fill(RED, (WIDTH / 2 + end * SCALE - 2, GROUND, 4, 22))
    draw_text(screen, f"{episode.tick} / {episode.time_limit}", (WIDTH / 2, 44), 44, DIM)


def draw_cart(screen: pygame.Surface, cart: Cart) -> None:
    """Draws the cart and its pole."""
    hinge = pygame.Vector2(WIDTH / 2 + cart.x * SCALE, GROUND - 44)
    pygame.draw.rect(screen, BLUE, (hinge.x - 42, hinge.y, 84, 32), border_radius=7)
    for side in -25, 25:
        pygame.draw.aacircle(screen, WHITE, (hinge.x + side, GROUND - 10), 10)
        pygame.draw.aacircle(screen, SLATE, (hinge.x + side, GROUND - 10), 4)
    tip = hinge + 2 * HALF_POLE * SCALE * pygame.Vector2(math.sin(cart.angle), -math.cos(cart.angle))
    pygame.draw.aaline(screen, ORANGE, hinge, tip, 9)
    pygame.draw.aacircle(screen, ORANGE, tip, 8)
    pygame.draw.aacircle(screen, WHITE, hinge, 7)


def drawing(app: App) -> None:
    """Declares the window and the systems that draw in it."""
    app.window_size = WIDTH, HEIGHT
    app.smoothing = 0.1
    app.add_systems(Render, draw_track, draw_cart)
