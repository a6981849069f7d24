"""Draws Connect Four with pygame."""

import pygame

from simbridge import App, Render, draw_text

from ..palette import BLUE, DIM, LINE, NIGHT, ORANGE, WHITE
from .rules import COLUMNS, ROWS, Board

CELL, MARGIN, TOP = 84, 26, 64
COLOURS = {1: BLUE, -1: ORANGE, 0: NIGHT}


def pixel(column: float, row: float) -> tuple[float, float]:
    """Returns the pixel at which a point of the game is drawn."""
    return MARGIN + (column + 0.5) * CELL, TOP + (ROWS - 0.5 - row) * CELL


def draw_board(screen: pygame.Surface, board: Board) -> None:
    """Draws the board and its discs, with a ring on the latest."""
    screen.fill(NIGHT)
    pygame.draw.rect(screen, LINE, pygame.Rect(MARGIN, TOP, COLUMNS * CELL, ROWS * CELL).inflate(16, 16), 0, 18)
    for column in range(COLUMNS):
        draw_text(screen, str(column + 1), (pixel(column, 0)[0], 32), 38, DIM)
        for row in range(ROWS):
            pygame.draw.aacircle(screen, COLOURS[board.discs[column, row]], pixel(column, row), 35)
    if board.latest >= 0:
        pygame.draw.aacircle(screen, WHITE, pixel(board.latest, board.heights[board.latest] - 1), 14, 4)


def drawing(app: App) -> None:
    """Declares the window and the systems that draw in it."""
    app.window_size = COLUMNS * CELL + 2 * MARGIN, ROWS * CELL + TOP + MARGIN
    app.to_pixel = pixel
    app.add_systems(Render, draw_board)
