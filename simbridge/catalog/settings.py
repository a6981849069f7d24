"""Combines the defaults, a game's tuned settings and the caller's into a run's."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from simbridge.catalog.games import Game, Outline
from simbridge.catalog.trust import settings_that_remain
from simbridge.core.errors import GameError, UsageError, unknown
from simbridge.core.state import leaves
from simbridge.jit.threads import thread_count
from simbridge.nn.config import NetworkLike, factory_name, require_trusted
from simbridge.runs import config as configs
from simbridge.runs.config import ALGORITHMS, TrainConfig
from simbridge.runs.folder import Run
from simbridge.runs.settings_dicts import SettingsDict, nested, read_file
from simbridge.runtime.lineup import KEYWORDS, lineups_in

ConfigLike = str | os.PathLike[str] | Mapping[str, Any]

_EVALUATION_BUDGET = {"eval": {"share": 0.1}}


def layer_of(config: ConfigLike | None) -> SettingsDict:
    return config if isinstance(config, Mapping) else {} if config is None else read_file(Path(config))


def network_layer(network: NetworkLike | None) -> SettingsDict:
    if network is None:
        return {}
    return {"network": {"factory": factory_name(network)} if callable(network) else msgspec.to_builtins(network)}


def resolve(game: Game, config: ConfigLike | None, chosen: Sequence[SettingsDict]) -> tuple[Outline, TrainConfig]:
    """Settings may shape the game, and the game brings settings, so it is outlined twice."""
    layers = [nested(layer) for layer in (layer_of(config), *chosen)]
    is_of_a_run = isinstance(config, str | os.PathLike) and Run.is_at(Path(config).parent)
    if is_of_a_run and Path(str(config)).name == "config.toml":
        layers[0] = configs.as_table(stored := Run(Path(str(config)).parent).config)
        layers[0]["game"] = settings_that_remain(game, stored.game, config)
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
    defaults = configs.DEFAULTS[algorithm], outline.defaults.get(algorithm, {}), declared, _EVALUATION_BUDGET
    wishes = map(_evaluating_as_asked, [configs.for_algorithm(outline.tuned, algorithm), *layers])
    resolved = configs.resolve([*defaults, *wishes], outline.control)
    if is_of_a_run:  # and so is data, which may have come from anyone
        typed = [value for layer in layers[1:] for _, value in leaves(layer)]
        for own in resolved.brains.values():
            if own.network.factory not in typed:
                require_trusted(own.network, config)
    brains = {name: _portable(own) for name, own in resolved.brains.items()}
    return outline, msgspec.structs.replace(resolved, brains=brains, game=game.all_settings(resolved.game))


def _evaluating_as_asked(layer: SettingsDict) -> SettingsDict:
    """Lifts the budget of evaluation for someone who says how often or how long to evaluate."""
    asked = layer.get("eval")
    is_asked = isinstance(asked, dict) and asked.keys() & {"every", "episodes"}
    return {**layer, "eval": {"share": 0.0, "worlds": 0, **layer["eval"]}} if is_asked else layer


def _portable(own: configs.BrainConfig) -> configs.BrainConfig:
    """Names the network and the opponents so that the run resumes from any working folder."""
    lineups = [
        [name if name in KEYWORDS or not Run.is_at(name) else str(Path(name).resolve()) for name in lineup]
        for lineup in lineups_in(own.control)
    ]
    return own.naming(own.network.factory and factory_name(own.network.factory), lineups)
