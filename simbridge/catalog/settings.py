"""Works out a run's settings from the defaults, a game's tuned settings, a config file and the caller's own."""

import difflib
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from simbridge.catalog.games import Game, GameSummary
from simbridge.catalog.trust import settings_that_remain
from simbridge.core.entry_points import installed
from simbridge.core.errors import GameError, UsageError
from simbridge.core.state import leaves
from simbridge.jit.threads import thread_count
from simbridge.nn.config import NetworkLike, factory_name, require_trusted
from simbridge.rl.registry import DEFAULT_ALGORITHM, GROUP, Algorithm, find_algorithm, stored_algorithm
from simbridge.runs.combining import combine
from simbridge.runs.config import BRAIN_KEYS, RUN_KEYS, BrainConfig, TrainConfig, as_table
from simbridge.runs.folder import Run
from simbridge.runs.settings_dicts import SettingsDict, merge_into, nested, read_file, with_algo_beside
from simbridge.runtime.lineup import KEYWORDS, lineups_in

ConfigLike = str | os.PathLike[str] | Mapping[str, Any]
"""The path of a TOML file of settings, or its contents."""

_EVALUATION_BUDGET = {"eval": {"share": 0.1}}
_SUITING_ONE_ALGORITHM = "steps", "num_envs", "network", "self_play", "curriculum"

log = logging.getLogger("simbridge.runs")


def resolve(game: Game, config: ConfigLike | None, typed: Sequence[SettingsDict]) -> tuple[GameSummary, TrainConfig]:
    """Returns a summary of the game, and the checked settings with which to train it.

    Later ones win: the algorithm's defaults, the game's tuned settings, `config`, and each dict in `typed`. A `config`
    from a run's folder is data that may have come from anyone, so the code that it names must be trusted already.
    """
    typed = [nested(settings) for settings in typed]
    has_typed_algo = any("algo" in settings for settings in typed)
    from_file = read_config(game, config, has_typed_algo)
    tables = [settings["game"] for settings in (from_file, *typed) if isinstance(settings.get("game"), dict)]
    summary = game.summary({key: value for table in tables for key, value in table.items()})
    if not summary.control:
        raise GameError(f"{summary.title} has no brain to train. Add one with app.add_plugins(brain(...)).")
    tuned = nested(summary.tuned)
    tuned_for = find_algorithm(tuned["algo"]).name if "algo" in tuned else DEFAULT_ALGORITHM
    algorithm = find_algorithm(
        next((one["algo"] for one in (*typed[::-1], from_file, tuned) if "algo" in one), DEFAULT_ALGORITHM)
    )
    _refuse_keys_of_other_algorithms(typed, algorithm)
    if tuned_for != algorithm.name:
        for table in _brain_tables(tuned):
            for key in _SUITING_ONE_ALGORITHM:
                table.pop(key, None)
    for settings in tuned, from_file:
        _drop_tables_of_other_algorithms(settings, algorithm.name, {tuned_for, *installed(GROUP)})
    chosen = [_lifting_the_evaluation_budget(settings) for settings in (tuned, from_file, *typed)]
    resolved = combine([*_defaults(summary, algorithm), *chosen], summary.control, algorithm)
    if _is_in_a_run(config):
        typed_values = [value for settings in typed for _, value in leaves(settings)]
        for brain in resolved.brains.values():
            if brain.network.factory not in typed_values:
                require_trusted(brain.network, config)
    brains = {name: _portable(brain) for name, brain in resolved.brains.items()}
    return summary, msgspec.structs.replace(resolved, brains=brains, game=game.all_settings(resolved.game))


def read_config(game: Game, config: ConfigLike | None, ignoring_algo: bool = False) -> dict[str, Any]:
    """Returns a config's settings, with the files that it names as they are found from here.

    An algorithm that a run's folder names is refused unless it is trusted. `ignoring_algo` leaves it out unseen.
    """
    if config is None or isinstance(config, Mapping):
        return nested(config or {})
    file = Path(config)
    run = Run(file.parent) if _is_in_a_run(file) and file.name == "config.toml" else None
    if run:
        settings = as_table(run.config) | {"game": settings_that_remain(game, run.config.game, config)}
    else:
        settings = with_algo_beside(nested(read_file(file)), file)
    if ignoring_algo:
        settings.pop("algo", None)
    elif "algo" in settings and _is_in_a_run(file):
        settings["algo"] = (run.algorithm() if run else stored_algorithm(config, str(settings["algo"]))).source
    return settings


def network_settings(network: NetworkLike | None) -> SettingsDict:
    """Returns the settings that the argument `network` stands for."""
    if network is None:
        return {}
    return {"network": {"factory": factory_name(network)} if callable(network) else msgspec.to_builtins(network)}


def _is_in_a_run(config: ConfigLike | None) -> bool:
    return isinstance(config, str | os.PathLike) and Run.is_at(Path(config).parent)


def _defaults(summary: GameSummary, algorithm: Algorithm) -> list[SettingsDict]:
    """Lists the dicts of settings that come before the game's tuned ones."""
    threads = max(1, thread_count(None) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    control = {name: {"control": lineups} for name, lineups in summary.control.items()}
    defaults = [nested(algorithm.agent_class.defaults), nested(summary.defaults_for(algorithm))]
    # A subclass with a name of its own inherits defaults that were written under its base's name.
    inherited = {getattr(base, "algorithm", "") for base in algorithm.config_class.__mro__} - {algorithm.name}
    for settings in defaults:
        for name in inherited & settings.keys():
            settings[algorithm.name] = merge_into(settings.pop(name), settings.get(algorithm.name, {}))
    return [*defaults, {"threads": threads, "brains": control}, _EVALUATION_BUDGET]


def _brain_tables(settings: dict[str, Any]) -> list[dict[str, Any]]:
    """Lists the tables that may hold a brain's settings: the whole, which is for all brains, and each brain's own."""
    brains = settings.get("brains")
    own = brains.values() if isinstance(brains, dict) else ()
    return [settings, *(table for table in own if isinstance(table, dict))]


def _refuse_keys_of_other_algorithms(typed: Sequence[SettingsDict], algorithm: Algorithm) -> None:
    """Raises for a typed key of an algorithm that the run does not use, since whoever typed it meant it to count."""
    others = installed(GROUP).keys() - {algorithm.name, algorithm.source}
    for path in (path for settings in typed for path, _ in leaves(settings) if not path.startswith("game/")):
        if (table := path.split("/")[-2:][0]) in others:
            raise UsageError(
                f"{path.replace('/', '.')} is for {table}, and this run uses {algorithm.name}. Add --algo {table}."
            )


def _drop_tables_of_other_algorithms(settings: dict[str, Any], name: str, known: Collection[str]) -> None:
    """Leaves out a file's tables for other algorithms. What looks like a misspelt key stays, to be refused later."""
    keys = (*RUN_KEYS, *BRAIN_KEYS)
    for table in _brain_tables(settings):
        for key in [key for key, value in table.items() if isinstance(value, dict) and key != name]:
            if key in known:
                del table[key]
            elif not difflib.get_close_matches(key, keys, cutoff=0.75):
                log.warning("The table %r is taken for another algorithm's and left out: this run uses %s.", key, name)
                del table[key]


def _lifting_the_evaluation_budget(settings: SettingsDict) -> SettingsDict:
    """Lifts the budget of evaluation for someone who says how often or how long to evaluate."""
    asked = settings.get("eval")
    is_asked = isinstance(asked, dict) and asked.keys() & {"every", "episodes"}
    return {**settings, "eval": {"share": 0.0, "worlds": 0, **settings["eval"]}} if is_asked else settings


def _portable(brain: BrainConfig) -> BrainConfig:
    """Names the network and the opponents so that the run resumes from any working folder."""
    lineups = [
        [name if name in KEYWORDS or not Run.is_at(name) else str(Path(name).resolve()) for name in lineup]
        for lineup in lineups_in(brain.control)
    ]
    return brain.with_names(brain.network.factory and factory_name(brain.network.factory), lineups)
