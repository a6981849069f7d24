"""Draws Pong with pygame."""

import pygame

from simbridge import App, Query, Render, draw_text

from ..palette import BLUE, LINE, NIGHT, ORANGE, SLATE, WHITE
from .rules import REACH, WALL, Ball, Paddle

WIDTH, HEIGHT, SCALE, BALL_RADIUS = 840, 540, 410, 8


def pixel(x: float, y: float) -> pygame.Vector2:
    """Returns the pixel at which a point of the game is drawn."""
    return pygame.Vector2(WIDTH / 2 + x * SCALE, HEIGHT / 2 - y * SCALE)


def draw_court(screen: pygame.Surface) -> None:
    """Draws the background, the walls and the net."""
    screen.fill(SLATE)
    top = pixel(0, WALL).y - BALL_RADIUS
    screen.fill(NIGHT, (0, top, WIDTH, HEIGHT - 2 * top))
    for y in range(int(top) + 8, int(HEIGHT - top), 30):
        pygame.draw.rect(screen, LINE, (WIDTH / 2 - 2, y, 4, 15), border_radius=2)


def draw_paddles(screen: pygame.Surface, paddles: Query[Paddle]) -> None:
    """Draws each paddle and its points."""
    for paddle in paddles:
        colour = BLUE if paddle.facing > 0 else ORANGE
        draw_text(screen, str(paddle.points), (WIDTH / 2 - 70 * paddle.facing, 70), 96, colour)
        middle = pixel(paddle.x, paddle.y) - (paddle.facing * (BALL_RADIUS + 6), 0)
        shape = pygame.Rect(0, 0, 12, 2 * (REACH * SCALE - BALL_RADIUS / 2)).move_to(center=middle)
        pygame.draw.rect(screen, colour, shape, border_radius=6)


def draw_ball(screen: pygame.Surface, ball: Ball) -> None:
    """Draws the ball with a fading trail."""
    for age in (3, 2, 1) if ball.pause == 0 else ():
        ghost = pixel(ball.x - 0.6 * age * ball.vx, ball.y - 0.6 * age * ball.vy)
        pygame.draw.aacircle(screen, pygame.Color(LINE).lerp(NIGHT, age / 4), ghost, BALL_RADIUS - age)
    pygame.draw.aacircle(screen, WHITE, pixel(ball.x, ball.y), BALL_RADIUS)


def drawing(app: App) -> None:
    """Declares the window and the systems that draw in it."""
    app.window_size = WIDTH, HEIGHT
    app.to_pixel, app.smoothing = pixel, 0.1
    app.add_systems(Render, draw_court, draw_paddles, draw_ball)
