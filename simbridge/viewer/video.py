"""Writes what a game draws to a file, a frame at a time and with no display."""

import fractions
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pygame
from PIL import GifImagePlugin, Image, ImageChops

from simbridge.core.errors import UsageError, require_extra
from simbridge.core.files import atomic_file, require_writable
from simbridge.viewer.match import Match
from simbridge.viewer.timeline import Timeline

GIF_FRAME_RATE, MP4_FRAME_RATE = 25, 60  # a GIF times its frames in hundredths of a second
MAX_SECONDS = 3600


def check_request(file: Path, seconds: float | None) -> None:
    """Raises a `UsageError` unless a recording of this length can be written to this file."""
    require_writable(file, ".gif", ".mp4", ".png")
    if seconds is not None and not 0 <= seconds <= MAX_SECONDS:
        raise UsageError(f"A recording lasts 0 to {MAX_SECONDS} seconds, not {seconds:g}.")
    if file.suffix.lower() == ".mp4":
        require_extra("av", "video")


def record(file: Path, match: Match, source: Match | Timeline, seconds: float, width: int | None = None) -> None:
    """Plays `source` for that many seconds, and writes the match's frames as a GIF or an MP4.

    A PNG gets only the last frame. A picture that is wider than `width` is shrunk to it.
    """
    with atomic_file(file) as out:
        if file.suffix.lower() == ".png":
            for _ in range(round(seconds * match.env.tick_rate)):
                source.tick()
            _image(match.painter.frame(), width).save(out, "png")
        elif file.suffix.lower() == ".gif":
            _write_gif(out, _frames(match, source, seconds, GIF_FRAME_RATE, width))
        else:
            _write_mp4(out, _frames(match, source, seconds, MP4_FRAME_RATE, width))


def _frames(
    match: Match, source: Match | Timeline, seconds: float, rate: int, width: int | None
) -> Iterator[Image.Image]:
    for _ in range(max(1, round(seconds * rate))):
        yield _image(match.painter.frame(share=match.clock.share), width)
        for _ in range(match.clock.advance(1 / rate)):
            source.tick()


def _image(surface: pygame.Surface, width: int | None) -> Image.Image:
    if width and width < surface.width:
        surface = pygame.transform.smoothscale_by(surface, width / surface.width)
    return Image.frombytes("RGB", surface.get_size(), pygame.image.tobytes(surface, "RGB"))


def _write_gif(out: IO[bytes], frames: Iterator[Image.Image]) -> None:
    """Writes each frame as it comes, cut to the part that changed. Pillow's own `save` holds all until the end."""
    earlier = None
    for frame in frames:
        box = (
            (0, 0, *frame.size) if earlier is None else ImageChops.difference(earlier, frame).getbbox() or (0, 0, 1, 1)
        )
        part = frame.crop(box).quantize(method=Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
        if earlier is None:
            out.writelines(GifImagePlugin.getheader(part.copy(), info={"loop": 0})[0])
        out.writelines(GifImagePlugin.getdata(part, box[:2], duration=1000 // GIF_FRAME_RATE, include_color_table=True))
        earlier = frame
    out.write(b";")


def _write_mp4(out: IO[bytes], frames: Iterator[Image.Image]) -> None:
    import av

    first = next(frames)
    width, height = first.width // 2 * 2, first.height // 2 * 2  # players need even sides
    with av.open(out, "w", format="mp4") as container:
        stream: Any = container.add_stream(
            "libx264", fractions.Fraction(MP4_FRAME_RATE), {"preset": "veryfast", "crf": "20"}
        )
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        for frame in itertools.chain([first], frames):
            container.mux(stream.encode(av.VideoFrame.from_numpy_buffer(np.asarray(frame)[:height, :width])))
        container.mux(stream.encode())
