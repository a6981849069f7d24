"""Writes what a game draws to a file, with no display."""

from collections.abc import Iterator
from pathlib import Path

import pygame
from PIL import Image

from simbridge.core.errors import UsageError
from simbridge.training.loop import AgentEnvLoop
from simbridge.viewer.painter import Painter
from simbridge.viewer.window import TickClock

GIF_FRAME_RATE = 25  # a GIF times its frames in hundredths of a second
MAX_SECONDS = 120


def check_request(file: Path, seconds: float) -> None:
    if file.suffix.lower() not in (".gif", ".png"):
        raise UsageError(f"Cannot write {file}: the file must be a .gif or a .png.")
    if not file.parent.is_dir():
        raise UsageError(f"Cannot write {file}: there is no folder {file.parent}.")
    if not 0 <= seconds <= MAX_SECONDS:
        raise UsageError(f"A recording lasts 0 to {MAX_SECONDS} seconds, not {seconds:g}.")


def record(file: Path, loop: AgentEnvLoop, painter: Painter, tick_rate: float, seconds: float) -> None:
    def picture() -> Image.Image:
        return Image.frombytes("RGB", painter.size, pygame.image.tobytes(painter.frame(), "RGB"))

    def later_frames() -> Iterator[Image.Image]:
        clock = TickClock(tick_rate)
        for _ in range(round(seconds * GIF_FRAME_RATE) - 1):
            for _ in range(clock.advance(1 / GIF_FRAME_RATE)):
                loop.tick()
            yield _with_palette(picture())

    if file.suffix.lower() == ".png":
        for _ in range(round(seconds * tick_rate)):
            loop.tick()
        picture().save(file)
    else:
        _with_palette(picture()).save(
            file, save_all=True, append_images=later_frames(), duration=1000 / GIF_FRAME_RATE, loop=0
        )


def _with_palette(picture: Image.Image) -> Image.Image:
    return picture.quantize(method=Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
