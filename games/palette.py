"""The colours that the bundled games share."""

NIGHT, SLATE, LINE = (20, 23, 33), (33, 38, 54), (66, 74, 100)
DIM, WHITE = (140, 148, 172), (238, 241, 248)
BLUE, ORANGE, GREEN, PINK, YELLOW, RED = (
    (86, 180, 250), (255, 159, 80), (104, 218, 150), (235, 125, 205), (250, 214, 96), (244, 96, 104),
)  # fmt: skip
