"""Reads settings as plain dicts, from a file or from `--set`, and merges them."""

import functools
import json
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from simbridge.core.errors import UsageError

SettingsDict = Mapping[str, Any]


def read_file(path: str | Path) -> dict[str, Any]:
    """Reads a TOML file, whichever Unicode encoding and line ends it was saved with."""
    try:
        return tomllib.loads(Path(path).read_text(json.detect_encoding(Path(path).read_bytes()), "replace"))
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read the config file {path}: {error}") from None


def with_algo_beside(settings: SettingsDict, file: str | os.PathLike[str]) -> dict[str, Any]:
    """Returns a copy of a file's settings, in which a relative `algo = "FILE.py"` starts at that file's folder."""
    algo = settings.get("algo")
    if isinstance(algo, str) and (algo.endswith(".py") or algo.rpartition(":")[0].endswith(".py")):
        return {**settings, "algo": str(Path(file).parent / algo)}
    return dict(settings)


def require_table(value: Any, key: str) -> dict[str, Any]:
    """Returns the value of a key that must hold a table, and raises if it holds anything else."""
    if not isinstance(value, dict):
        raise UsageError(f"{key} is a table of settings, not {value!r}.")
    return value


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parses texts of the form KEY=VALUE, in which the value is TOML and a bare word is a string."""
    settings = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            raise UsageError(f"--set takes KEY=VALUE, not {assignment!r}.")
        try:
            settings[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            if text == "None":
                raise UsageError(f"Settings have no None. Leave {key} out to get its default.") from None
            settings[key] = {"True": True, "False": False}.get(text, text)
    return settings


def nested(settings: SettingsDict) -> dict[str, Any]:
    """Returns a copy of the settings, in which dotted keys have become tables."""
    result: dict[str, Any] = {}
    for key, value in settings.items():
        first, dot, rest = key.partition(".")
        value = {rest: value} if dot else value
        merge_into(result, {first: nested(value) if isinstance(value, Mapping) else value})
    return result


def merged(dicts: Iterable[SettingsDict]) -> dict[str, Any]:
    """Merges dicts of settings into a new one, in which the later ones win."""
    return functools.reduce(merge_into, map(nested, dicts), {})


def merge_into(target: dict[str, Any], source: SettingsDict) -> dict[str, Any]:
    """Copies the source's values into the target, table by table, and returns the target."""
    for key, value in source.items():
        if isinstance(value, Mapping):
            target[key] = merge_into(target[key] if isinstance(target.get(key), dict) else {}, value)
        else:
            target[key] = value
    return target
