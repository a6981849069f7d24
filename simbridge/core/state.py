"""Helps to store an object's state: all that it needs to go on exactly where it was, as data.

An object's `state()` is a tree of dicts, whose leaves are plain values and views of its own arrays. Its `restore` sets
the values, which decide the arrays' lengths, and then calls `copy_arrays(self.state(), stored)`.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from simbridge.core.errors import RunError

State = dict[str, Any]


def leaves(state: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value in a tree of dicts, with its path, such as "optimizer/steps"."""
    for name, value in state.items():
        if isinstance(value, Mapping) and value:
            yield from leaves(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value


def tree(paths: Mapping[str, Any]) -> State:
    """Builds a tree of dicts from paths and values, which undoes `leaves`."""
    root: State = {}
    for path, value in paths.items():
        *branches, name = path.split("/")
        branch = root
        for key in branches:
            branch = branch.setdefault(key, {})
        branch[name] = value
    return root


def copy_arrays(targets: Mapping[str, Any], stored: Mapping[str, Any]) -> None:
    """Copies the stored arrays into place: all of them or, if one does not fit, none."""
    sources = dict(leaves(stored))
    arrays = {name: target for name, target in leaves(targets) if isinstance(target, np.ndarray)}
    for name, target in arrays.items():
        if getattr(sources.get(name), "shape", None) != target.shape:
            raise RunError(f"What was saved lacks an array {name!r} of shape {target.shape}.")
    for name, target in arrays.items():
        target[...] = sources[name]


def first_rows(table: Any, count: int) -> State:
    """Returns views of the first rows of each array in a named tuple, by the arrays' names."""
    return {name: array[:count] for name, array in table._asdict().items()}
