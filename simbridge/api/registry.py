"""The installed games. It imports little, since it runs whenever Gymnasium loads beside simbridge."""

import functools
import importlib.metadata
from typing import Any


@functools.cache
def installed_games() -> dict[str, importlib.metadata.EntryPoint]:
    return {entry.name: entry for entry in sorted(importlib.metadata.entry_points(group="simbridge.games"))}


def register_with(gymnasium: Any) -> None:
    for name in installed_games():
        if name.replace("-", "_").isidentifier():  # an id that Gymnasium cannot parse would spoil its import
            makers = {
                "entry_point": "simbridge.api.adapters:gym_env",
                "vector_entry_point": "simbridge.api.adapters:vector_env",
            }
            gymnasium.register(f"simbridge/{name}-v0", **makers, kwargs={"game": name})
