"""Combines the defaults, a game's tuned settings and the caller's into a run's."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from simbridge.api.games import Game, Outline
from simbridge.api.players import lineups_in
from simbridge.core.errors import GameError, UsageError, unknown
from simbridge.core.state import leaves
from simbridge.jit.threads import thread_count
from simbridge.networks.config import NetworkLike, factory_name, require_trusted
from simbridge.training import config as configs
from simbridge.training.config import ALGORITHMS, TrainConfig
from simbridge.training.layers import Layer, nested, read_file
from simbridge.training.runs import Run

ConfigLike = str | os.PathLike[str] | Mapping[str, Any]


def layer_of(config: ConfigLike | None) -> Layer:
    return config if isinstance(config, Mapping) else {} if config is None else read_file(Path(config))


def network_layer(network: NetworkLike | None) -> Layer:
    if network is None:
        return {}
    return {"network": {"factory": factory_name(network)} if callable(network) else msgspec.to_builtins(network)}


def resolve(game: Game, config: ConfigLike | None, chosen: Sequence[Layer]) -> tuple[Outline, TrainConfig]:
    """Settings may shape the game, and the game brings settings, so it is outlined twice."""
    layers = [nested(layer) for layer in (layer_of(config), *chosen)]
    tables = [layer["game"] for layer in layers if isinstance(layer.get("game"), dict)]
    outline = game.outline({key: value for table in tables for key, value in table.items()})
    if not outline.control:
        raise GameError(f"{outline.title} has no brain to train. Add one with app.add_plugins(brain(...)).")
    algorithm = next((layer["algo"] for layer in [*layers[::-1], outline.tuned] if "algo" in layer), "ppo")
    if algorithm not in ALGORITHMS:
        raise UsageError(unknown("algorithm", str(algorithm), ALGORITHMS))
    for layer in layers[1:]:  # a file may hold a table for each algorithm, but a key that was typed is meant to count
        for path, _ in leaves(layer):
            if (table := path.split("/")[-2:][0]) in ALGORITHMS and table != algorithm and not path.startswith("game/"):
                raise UsageError(
                    f"{path.replace('/', '.')} is for {table}, and this run uses {algorithm}. Add --algo {table}."
                )
    threads = max(1, thread_count(None) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    declared = {"threads": threads, "brains": {name: {"control": lineups} for name, lineups in outline.control.items()}}
    defaults = configs.DEFAULTS[algorithm], outline.defaults.get(algorithm, {}), declared
    resolved = configs.resolve([*defaults, configs.for_algorithm(outline.tuned, algorithm), *layers], outline.control)
    if isinstance(config, str | os.PathLike) and Run.is_at(Path(config).parent):  # a run's own, which is data
        typed = [value for layer in layers[1:] for _, value in leaves(layer)]
        for own in resolved.brains.values():
            if own.network.factory not in typed:
                require_trusted(own.network, config)
    return outline, msgspec.structs.replace(
        resolved, brains={name: _portable(own) for name, own in resolved.brains.items()}
    )


def _portable(own: configs.BrainConfig) -> configs.BrainConfig:
    """With its network and its opponents named so that the run resumes from any folder."""
    network = msgspec.structs.replace(own.network, factory=own.network.factory and factory_name(own.network.factory))
    lineups = [
        [str(Path(name).resolve()) if Run.is_at(name) else name for name in lineup]
        for lineup in lineups_in(own.control)
    ]
    return msgspec.structs.replace(own, network=network, control=tuple(map(",".join, lineups)))
