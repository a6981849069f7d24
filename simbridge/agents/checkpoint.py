"""One agent in one safetensors file: arrays, and a JSON header that says what they are. No pickle, no code."""

import os
from pathlib import Path
from typing import Any

import msgspec
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from simbridge.core.errors import RunError
from simbridge.core.specs import ActionSpec, ObservationSpec
from simbridge.networks.mlp import NetworkConfig

FORMAT_VERSION = 1


class Header(msgspec.Struct, kw_only=True):
    algorithm: str
    observation: ObservationSpec
    action: ActionSpec
    network: NetworkConfig
    counters: dict[str, int]


def write(path: Path, header: Header, arrays: dict[str, NDArray[Any]]) -> None:
    metadata = {"format_version": str(FORMAT_VERSION), "header": msgspec.json.encode(header).decode()}
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with partial.open("wb") as file:
        file.write(safetensors.numpy.save(arrays, metadata))
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def read(path: Path) -> tuple[Header, dict[str, NDArray[Any]]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            version = metadata.get("format_version")
            if version != str(FORMAT_VERSION):
                raise RunError(f"{path} has checkpoint format {version}, but this simbridge reads {FORMAT_VERSION}.")
            header = msgspec.json.decode(metadata.get("header", ""), type=Header)
            return header, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, safetensors.SafetensorError, msgspec.DecodeError) as error:
        raise RunError(f"Cannot read the checkpoint {path}: {error}") from None


def restore(path: Path, targets: dict[str, NDArray[Any]], stored: dict[str, NDArray[Any]]) -> None:
    """Copies the stored arrays into place: all of them or, if one does not fit, none."""
    for name, target in targets.items():
        if name not in stored or stored[name].shape != target.shape:
            raise RunError(f"The checkpoint {path} lacks an array {name!r} of shape {target.shape}.")
    for name, target in targets.items():
        target[...] = stored[name]


def require_same(path: Path, what: str, stored: object, current: object) -> None:
    if stored != current:
        raise RunError(f"{path} was trained with the {what} `{stored}`, which is now `{current}`.")
