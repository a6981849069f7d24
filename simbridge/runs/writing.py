"""Locks a run's folder for one writer, and turns a failed write into a clear error."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from simbridge.core.errors import RunError

LOCK = ".lock"


def locked(folder: Path) -> Any:
    """Takes the folder's lock and returns it, or raises if another process holds it."""
    import filelock  # only writers need it

    lock = filelock.FileLock(folder / LOCK, blocking=False, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise RunError(f"Another process is writing {folder}.") from None
    return lock


@contextmanager
def writing(place: object) -> Iterator[None]:
    """Turns an `OSError` inside the block into a `RunError` that names the place."""
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {place}: {error.strerror}.") from None
