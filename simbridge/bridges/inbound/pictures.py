"""Gets a picture from an imported environment's `render`, or an error that says why there is none."""

import contextlib
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from simbridge.core.errors import GameError
from simbridge.core.global_random import private_random
from simbridge.core.validation import as_numbers, describe

RGB_ARRAY = "rgb_array"
_ADVICE = "To be watched, it must return an array of [row, column, colour] in the render mode rgb_array."
_drawings = itertools.count()


class NoPictureError(GameError):
    """Raised when a game offers no picture, as opposed to failing while it draws one."""


@contextlib.contextmanager
def drawing_with(method: str) -> Iterator[None]:
    """Keeps drawing code off the worlds' random numbers, and turns whatever it raises into a `GameError`."""
    try:
        with private_random(f"drawing {next(_drawings)}"):
            yield
    except NotImplementedError:
        raise NoPictureError(f"{method} is not implemented, so there is no picture. {_ADVICE}") from None
    except (Exception, SystemExit) as error:
        raise GameError(f"{method} raised {type(error).__name__}: {error}") from error


def rendered(env: Any) -> Any:
    """Returns an environment's picture. A `render` of the older kind gets the mode as an argument."""
    inner = getattr(env, "unwrapped", env)
    with drawing_with(method := f"{type(inner).__name__}.render"):
        if not hasattr(inner, "render"):
            raise NotImplementedError
        frame = inner.render(mode=RGB_ARRAY) if "mode" in inspect.signature(inner.render).parameters else env.render()
    return as_picture(frame, method)


def as_picture(frame: Any, method: str) -> Any:
    """Returns a frame as bytes of [row, column, colour]. It may be grey, floats up to 1, or a pygame surface."""
    if frame is None or isinstance(frame, str):
        raise NoPictureError(f"{method} returned {describe(frame)}, so there is no picture. {_ADVICE}")
    is_surface = hasattr(frame, "get_view") and frame.get_bytesize() >= 3
    picture = np.asarray(frame.get_view("3")).swapaxes(0, 1) if is_surface else as_numbers(frame)
    if picture is not None and picture.ndim == 2:
        picture = picture[..., None]
    if picture is None or picture.ndim != 3 or picture.shape[2] not in (1, 3, 4) or not picture.size:
        raise GameError(f"{method} returned {describe(frame)}, which is no picture. {_ADVICE}")
    picture = np.broadcast_to(picture[..., :3], (*picture.shape[:2], 3))
    if picture.dtype == np.uint8:
        return picture
    shades = np.nan_to_num(picture.astype(np.float32), posinf=0, neginf=0)
    is_fraction = picture.dtype.kind in "bf" and shades.max() < 2  # sums of colours overshoot 1 a little
    return (shades * (255 if is_fraction else 1)).round().clip(0, 255).astype(np.uint8)
