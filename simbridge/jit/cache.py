"""Keeps compiled code between processes, one file for each hash."""

import functools
import hashlib
import logging
import os
import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import registry, serialize

from simbridge.jit.reach import source_hash

log = logging.getLogger("simbridge.compile")


def cache_folder() -> Path:
    return Path(os.environ.get("SIMBRIDGE_CACHE") or platformdirs.user_cache_dir("simbridge"))


def load(key: str) -> Any:
    """What `store` kept under this key, or None if it is absent or damaged."""
    try:
        stored = _file(key).read_bytes()
    except OSError:
        return None
    checksum, payload = stored[:32], stored[32:]
    return pickle.loads(payload) if hashlib.sha256(payload).digest() == checksum else None


def store(key: str, compiled: object) -> None:
    file, payload = _file(key), serialize.dumps(compiled)
    try:
        file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        # Renamed into place, so that a process starting at the same moment sees all of it or none.
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as temporary:
            temporary.write(hashlib.sha256(payload).digest() + payload)
        Path(temporary.name).replace(file)
    except OSError as error:
        log.warning("Cannot keep compiled code in %s (%s). Set SIMBRIDGE_CACHE.", file.parent, error.strerror)


def _file(key: str) -> Path:
    return cache_folder() / f"{hashlib.sha256((key + _toolchain()).encode()).hexdigest()[:32]}.code"


@functools.cache
def _toolchain() -> str:
    processor = registry.cpu_target.target_context.codegen().magic_tuple()
    own_source = source_hash(*sorted(Path(__file__).parent.glob("*.py")))
    return repr((sys.version, numba.__version__, numba.config.OPT, numba.config.BOUNDSCHECK, processor, own_source))
