"""Writes a file so that it is whole or absent, whatever happens."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from simbridge.core.errors import RunError, UsageError


def require_writable(file: Path, *suffixes: str) -> None:
    """For before any long work."""
    if suffixes and file.suffix.lower() not in suffixes:
        raise UsageError(f"Cannot write {file}: its name must end in {' or '.join(suffixes)}.")
    if not file.parent.is_dir():
        raise UsageError(f"Cannot write {file}: there is no folder {file.parent}.")


def refuse_overwriting(file: Path) -> None:
    require_writable(file)
    if file.exists():
        raise RunError(f"Cannot write {file}: it exists already.")


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the path's place once it is whole and on the disk."""
    with atomic_path(path) as partial, partial.open("wb") as file:
        yield file


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """The same, for a library that writes to a path itself."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            partial.unlink()
