"""Keeps compiled code between processes, one file for each hash."""

import functools
import hashlib
import logging
import os
import pickle
import re
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import registry, serialize

from simbridge.jit.reach import source_hash

log = logging.getLogger("simbridge.compile")

MAX_BYTES = 2**29
_OURS = re.compile(r"[0-9a-f]{32}\.code(\.\w+\.partial)?")
_SECONDS_BETWEEN_MARKS = 3600

_bytes_until_pruning = 0


def cache_folder() -> Path:
    """Returns the folder of the compile cache: `SIMBRIDGE_CACHE` if that is set, or else the user's cache folder."""
    return Path(os.environ.get("SIMBRIDGE_CACHE") or platformdirs.user_cache_dir("simbridge"))


def load(key: str) -> Any:
    """Returns what `store` kept under a key, or None if that is absent or damaged."""
    file = _file(key)
    try:
        stored = file.read_bytes()
    except OSError:
        return None
    with suppress(OSError):  # The time of the last change stands for the last use, which file systems may not record.
        if time.time() - file.stat().st_mtime > _SECONDS_BETWEEN_MARKS:
            os.utime(file)
    checksum, payload = stored[:32], stored[32:]
    return pickle.loads(payload) if hashlib.sha256(payload).digest() == checksum else None


def store(key: str, compiled: object) -> None:
    """Keeps compiled code under a key. If the folder cannot be written to, it logs a warning and goes on."""
    global _bytes_until_pruning
    file, payload = _file(key), serialize.dumps(compiled)
    try:
        file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        # Renamed into place, so that a process starting at the same moment sees all of it or none.
        with tempfile.NamedTemporaryFile(
            dir=file.parent, prefix=f"{file.name}.", suffix=".partial", delete=False
        ) as temporary:
            temporary.write(hashlib.sha256(payload).digest() + payload)
        Path(temporary.name).replace(file)
    except OSError as error:
        log.warning("Cannot keep compiled code in %s (%s). Set SIMBRIDGE_CACHE.", file.parent, error.strerror)
    # Listing the folder takes milliseconds, so a process does it at its first entry and then only now and then.
    _bytes_until_pruning -= len(payload)
    if _bytes_until_pruning < 0:
        _bytes_until_pruning = MAX_BYTES // 20
        _prune(file.parent)


def _prune(folder: Path) -> None:
    """Deletes the least recently used entries beyond `MAX_BYTES`. A process that needs one of them compiles it anew."""
    entries = []
    with suppress(OSError), os.scandir(folder) as listing:
        for entry in listing:
            with suppress(OSError):  # Another process may be pruning too.
                if _OURS.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MAX_BYTES:
            with suppress(OSError):
                Path(path).unlink()


def _file(key: str) -> Path:
    return cache_folder() / f"{hashlib.sha256((key + _toolchain()).encode()).hexdigest()[:32]}.code"


@functools.cache
def _toolchain() -> str:
    """Describes all that machine code depends on besides its own source: Python, numba, the processor and jit/."""
    processor = registry.cpu_target.target_context.codegen().magic_tuple()
    own_source = source_hash(*sorted(Path(__file__).parent.glob("*.py")))
    return repr((sys.version, numba.__version__, numba.config.OPT, numba.config.BOUNDSCHECK, processor, own_source))
