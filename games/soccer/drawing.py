"""Draws Soccer with pygame."""

import pygame

from simbridge import App, Episode, Query, Render, draw_text

from ..palette import BLUE, DIM, NIGHT, ORANGE, WHITE
from .rules import HALF_GOAL, HALF_LENGTH, HALF_WIDTH, Ball, Player, outline

WIDTH, HEIGHT, SCALE = 900, 560, 390
GRASS, CHALK = (34, 84, 62), (120, 166, 142)


def pixel(x: float, y: float) -> pygame.Vector2:
    """Returns the pixel at which a point of the game is drawn."""
    return pygame.Vector2(WIDTH / 2 + x * SCALE, HEIGHT / 2 + 24 - y * SCALE)


def draw_pitch(screen: pygame.Surface) -> None:
    """Draws the grass, the lines and the goals."""
    screen.fill(NIGHT)
    edge = [pixel(x, y) for x, y in outline()]
    pygame.draw.polygon(screen, GRASS, edge)
    pygame.draw.lines(screen, CHALK, True, edge, 3)
    pygame.draw.line(screen, CHALK, pixel(0, -HALF_WIDTH), pixel(0, HALF_WIDTH), 2)
    pygame.draw.aacircle(screen, CHALK, pixel(0, 0), 0.17 * SCALE, 2)
    for x, colour in (-HALF_LENGTH, BLUE), (HALF_LENGTH, ORANGE):
        pygame.draw.line(screen, colour, pixel(x, -HALF_GOAL), pixel(x, HALF_GOAL), 3)


def draw_match(screen: pygame.Surface, players: Query[Player], ball: Ball, episode: Episode) -> None:
    """Draws the players, the ball, the score and the clock."""
    for number, player in enumerate(players):
        place, radius = pixel(player.x, player.y), player.radius * SCALE
        pygame.draw.aacircle(screen, WHITE if player.recovering > 7 else NIGHT, place, radius + 2)
        pygame.draw.aacircle(screen, BLUE if player.facing > 0 else ORANGE, place, radius)
        draw_text(screen, str(number + 1), (place.x, place.y + 1), 26, NIGHT)
    pygame.draw.aacircle(screen, NIGHT, pixel(ball.x, ball.y), ball.radius * SCALE + 2)
    pygame.draw.aacircle(screen, WHITE, pixel(ball.x, ball.y), ball.radius * SCALE)
    draw_text(screen, str(players[0].goals), (WIDTH / 2 - 80, 38), 64, BLUE)
    draw_text(screen, str(players[-1].goals), (WIDTH / 2 + 80, 38), 64, ORANGE)
    draw_text(screen, f"{(episode.time_limit - episode.tick) // 60} s", (WIDTH / 2, 38), 32, DIM)


def drawing(app: App) -> None:
    """Declares the window and the systems that draw in it."""
    app.window_size = WIDTH, HEIGHT
    app.to_pixel, app.smoothing = pixel, 0.08
    app.add_systems(Render, draw_pitch, draw_match)
