"""Writes files atomically: whatever happens, a file is either whole or as it was before."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from simbridge.core.errors import RunError, UsageError


def require_writable(file: Path, *suffixes: str) -> None:
    """Checks that the file's folder exists and that it has one of the suffixes. Call it before any long work."""
    if suffixes and file.suffix.lower() not in suffixes:
        raise UsageError(f"Cannot write {file}: its name must end in {' or '.join(suffixes)}.")
    if not file.parent.is_dir():
        raise UsageError(f"Cannot write {file}: there is no folder {file.parent}.")


def refuse_overwriting(file: Path) -> None:
    """Checks that the file can be written, and that it does not exist yet."""
    require_writable(file)
    if file.exists():
        raise RunError(f"Cannot write {file}: it exists already.")


def write_atomically(path: Path, content: bytes) -> None:
    """Writes the bytes to a temporary file, and then renames that to `path`."""
    with atomic_file(path) as file:
        file.write(content)


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """Yields an open temporary file, which replaces `path` once it is whole and on the disk."""
    with atomic_path(path) as partial, partial.open("wb") as file:
        yield file


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yields a temporary path for a library to write to. That file replaces `path` once it is on the disk."""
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
