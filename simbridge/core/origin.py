"""Finds the files that a run or a replay names, after the project that holds them all has been copied or moved."""

import logging
import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec

from simbridge.core import code

log = logging.getLogger("simbridge.runs")


class Origin(msgspec.Struct, frozen=True):
    """Says where the code and the other runs that are named lay, as seen from the folder that stores this."""

    paths: tuple[tuple[str, str], ...] = ()
    """Each absolute path, or `FILE.py:name`, with the relative one."""
    token: str = ""
    """A random word. It is remembered with the code's relative paths, so their author's copies stay trusted."""

    @classmethod
    def of(cls, folder: Path, names: Iterable[str]) -> Self:
        """Notes the names that are absolute paths. Copies of the trusted code among them will be trusted too."""
        paths, token = {}, secrets.token_hex(16)
        for name in names:
            path, function = _parts(name)
            with suppress(ValueError):  # another drive has no relative path
                if path.is_absolute():
                    paths[name] = Path(os.path.relpath(path, folder.resolve())).as_posix() + function
                    if function and code.is_remembered(name):
                        code.remember(f"{token} {paths[name]}")
        return cls(tuple(paths.items()), token)

    def follow(self, folder: Path, name: str, option: str = "--game") -> str:
        """Returns what now lies where `name` once lay as seen from the folder, or `name` if nothing does.

        Code in a copy of this user's own project becomes trusted. When code is taken from its old place, a
        notice names the command-line `option` that picks another copy.
        """
        (original, function), nearby = _parts(name), dict(self.paths).get(name)
        if nearby and (path := (folder.resolve() / _parts(nearby)[0]).resolve()).exists():
            if function and path != original and code.is_remembered(f"{self.token} {nearby}"):
                code.remember(f"{path}{function}")
            return f"{path}{function}"
        if function and original.is_absolute() and original.exists():
            namesakes = (place / original.name for place in (Path.cwd(), *folder.resolve().parents[:2]))
            if nearby or next(filter(Path.exists, namesakes), original).resolve() != original:
                log.warning("Using %s, which %s names. For another copy, add %s.", original, folder, option)
        return name


def _parts(name: str) -> tuple[Path, str]:
    """Splits `FILE.py:name` before its colon. Any other name is all path."""
    file, _, function = name.rpartition(":")
    return (Path(file), f":{function}") if file.endswith(".py") and function.isidentifier() else (Path(name), "")
