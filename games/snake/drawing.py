"""Draws Snake with pygame."""

import numpy as np
import pygame

from simbridge import App, Episode, Query, Render, draw_text

from ..palette import BLUE, DIM, GREEN, LINE, NIGHT, ORANGE, PINK, RED, SLATE, WHITE
from .rules import SIDE, STEP_X, STEP_Y, Board, Food, Snake

CELL, TOP = 28, 44
COLOURS = BLUE, ORANGE, GREEN, PINK


def pixel(x: float, y: float) -> pygame.Vector2:
    """Returns the pixel at which a point of the game is drawn."""
    return pygame.Vector2((x + 0.5) * CELL, TOP + (SIDE - 0.5 - y) * CELL)


def draw_ground(screen: pygame.Surface, foods: Query[Food]) -> None:
    """Draws the background and the food."""
    screen.fill(NIGHT)
    for x, y in np.ndindex(SIDE, SIDE):
        screen.fill(SLATE, (pixel(x, y) - (1, 1), (3, 3)))
    for food in foods:
        pygame.draw.aacircle(screen, RED, pixel(food.x, food.y), 9)
        pygame.draw.aacircle(screen, GREEN, pixel(food.x, food.y) + (3, -9), 3)


def draw_snakes(screen: pygame.Surface, snakes: Query[Snake], board: Board) -> None:
    """Draws each snake from its tail to its head."""
    onward = np.asarray(board.onward)
    for snake in snakes:
        x, y, piece = snake.tail_x, snake.tail_y, pygame.Rect(0, 0, CELL - 8, CELL - 8)
        for _ in range(snake.length - snake.growing - 1):
            behind = piece.move_to(center=pixel(x, y))
            x, y = x + STEP_X[onward[x, y]], y + STEP_Y[onward[x, y]]
            pygame.draw.rect(screen, COLOURS[snake.colour], behind.union(piece.move_to(center=pixel(x, y))), 0, 10)
        head, ahead = pixel(snake.x, snake.y), pygame.Vector2(STEP_X[snake.way], -STEP_Y[snake.way])
        pygame.draw.aacircle(screen, COLOURS[snake.colour], head, 13)
        for side in -55, 55:
            pygame.draw.aacircle(screen, WHITE, head + 7 * ahead.rotate(side), 4)
            pygame.draw.aacircle(screen, NIGHT, head + 7 * ahead.rotate(side) + ahead, 2)


def draw_scores(screen: pygame.Surface, snakes: Query[Snake], episode: Episode) -> None:
    """Draws the snakes' lengths and the ticks that are left."""
    screen.fill(SLATE, (0, 0, SIDE * CELL, TOP))
    lengths = {snake.colour: str(snake.length) for snake in snakes}
    for number, colour in enumerate(COLOURS):
        draw_text(screen, lengths.get(number, "out"), (40 + 70 * number, 24), 34, colour if number in lengths else LINE)
    draw_text(screen, str(episode.time_limit - episode.tick), (SIDE * CELL - 16, 24), 30, DIM, "midright")


def drawing(app: App) -> None:
    """Declares the window and the systems that draw in it."""
    app.window_size = SIDE * CELL, SIDE * CELL + TOP
    app.to_pixel = pixel
    app.add_systems(Render, draw_ground, draw_snakes, draw_scores)
