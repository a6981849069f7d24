"""Draws Breakout with pygame."""

import pygame

from simbridge import App, Query, Render, draw_text

from ..palette import BLUE, DIM, GREEN, NIGHT, ORANGE, PINK, RED, SLATE, WHITE, YELLOW
from .rules import BRICK_HEIGHT, COLUMNS, PADDLE_Y, REACH, ROWS, WALL_BOTTOM, Ball, Brick, Paddle

SCALE, TOP, BALL_RADIUS = 648, 46, 7
ROW_COLOURS = BLUE, GREEN, YELLOW, ORANGE, RED, PINK


def pixel(x: float, y: float) -> pygame.Vector2:
    """Returns the pixel at which a point of the game is drawn."""
    return pygame.Vector2(x * SCALE, TOP + (1 - y) * SCALE)


def draw_wall(screen: pygame.Surface, bricks: Query[Brick]) -> None:
    """Draws the background and the bricks that are left."""
    screen.fill(NIGHT)
    for brick in bricks:
        corner = pixel(brick.column / COLUMNS, WALL_BOTTOM + (brick.row + 1) * BRICK_HEIGHT)
        shape = pygame.Rect(corner, (SCALE / COLUMNS, BRICK_HEIGHT * SCALE)).inflate(-3, -3)
        pygame.draw.rect(screen, ROW_COLOURS[brick.row], shape, border_radius=4)


def draw_play(screen: pygame.Surface, paddle: Paddle, ball: Ball) -> None:
    """Draws the paddle, the ball, the score and the balls that are left."""
    shape = pygame.Rect(0, 0, 2 * REACH * SCALE, 12).move_to(midtop=pixel(paddle.x, PADDLE_Y) + (0, BALL_RADIUS))
    pygame.draw.rect(screen, WHITE, shape, border_radius=6)
    screen.fill(SLATE, (0, 0, SCALE, TOP - BALL_RADIUS))
    pygame.draw.aacircle(screen, WHITE, pixel(ball.x, ball.y), BALL_RADIUS)
    draw_text(screen, f"{paddle.broken} / {COLUMNS * ROWS}", (14, 21), 32, WHITE, "midleft")
    for spare in range(paddle.balls):
        pygame.draw.aacircle(screen, DIM, (SCALE - 22 - 24 * spare, 20), BALL_RADIUS)


def drawing(app: App) -> None:
    """Declares the window and the systems that draw in it."""
    app.window_size = SCALE, SCALE + TOP
    app.to_pixel, app.smoothing = pixel, 0.05
    app.add_systems(Render, draw_wall, draw_play)
