"""Stores a `State` in one safetensors file: its arrays, its other values as JSON, and a checksum, but never code."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from simbridge.core.errors import RunError
from simbridge.core.files import atomic_path
from simbridge.core.state import State, leaves, tree

FORMAT_VERSION = 2
"""Runs, checkpoints and replays share one version. Every earlier one is read too."""


def write(path: Path, state: Mapping[str, Any]) -> None:
    """Writes a state to a file, which is then whole or absent whatever happens."""
    everything = dict(leaves(state))
    arrays = {name: np.asarray(leaf, order="C") for name, leaf in everything.items() if isinstance(leaf, np.ndarray)}
    values = json.dumps(
        {name: leaf for name, leaf in everything.items() if name not in arrays}, default=_as_plain_value
    )
    metadata = {"format_version": str(FORMAT_VERSION), "values": values, "checksum": _checksum(values, arrays)}
    with atomic_path(path) as partial:  # a copy in memory might take gigabytes
        partial.touch()
        usual_mode = partial.stat().st_mode
        try:
            safetensors.numpy.save_file(arrays, partial, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from None
        partial.chmod(usual_mode)  # it leaves the file for its owner alone


def read(path: Path, what: str = "checkpoint") -> State:
    """Reads a state, and raises a `RunError` that calls the file a `what` if it is damaged or of a later format."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise RunError(f"Cannot read the {what} {path}: {error}") from None
    require_readable(path, what, metadata.get("format_version"))
    if metadata.get("checksum") != _checksum(values := metadata.get("values", ""), arrays):
        raise RunError(f"Cannot read the {what} {path}: it is damaged, as its checksum shows.")
    return tree(json.loads(values) | arrays)


def require_readable(path: Path, what: str, version: object) -> None:
    """Raises unless this simbridge reads that version of the format."""
    if str(version) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise RunError(f"{path} has {what} format {version}, but this simbridge reads up to {FORMAT_VERSION}.")


def format_of(path: Path) -> int:
    """Returns the format version of a file that `read` accepts."""
    with safetensors.safe_open(path, "numpy") as file:
        return int(file.metadata()["format_version"])


def part_of(path: Path, name: str) -> State:
    """Reads a file that holds one thing under its name, and returns that thing's state."""
    part: State | None = read(path, name).get(name)
    if part is None:
        raise RunError(f"{path} is not a {name} file.")
    return part


def require_same(path: object, what: str, stored: object, current: object) -> None:
    """Raises if something that a checkpoint was trained with, such as its observation, has changed since."""
    if stored != current:
        raise RunError(f"{path} was trained with the {what} `{stored}`, which is now `{current}`.")


def _as_plain_value(value: object) -> object:
    if not isinstance(value, np.generic):
        raise RunError(f"A checkpoint holds arrays, numbers, text, lists and dicts, and not a {type(value).__name__}.")
    return value.item()


def _checksum(values: str, arrays: Mapping[str, Any]) -> str:
    total = zlib.crc32(values.encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(array.ravel(), zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), total))
    return f"{total:08x}"
