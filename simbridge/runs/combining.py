"""Combines several dicts of settings, such as the defaults, a game's and the command line's, into a run's config."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from simbridge.core.errors import UsageError, unknown
from simbridge.rl.registry import Algorithm
from simbridge.runs.config import BRAIN_KEYS, RUN_KEYS, TrainConfig, from_table, require_free_name
from simbridge.runs.settings_dicts import SettingsDict, merge_into, nested, require_table


def combine(dicts: Sequence[SettingsDict], brains: Iterable[str], algorithm: Algorithm) -> TrainConfig:
    """Merges and checks the dicts. Later ones win, and within one a key under `brains.NAME` wins over one for all."""
    require_free_name(name := algorithm.name)
    brain_keys, has_n_envs = (*BRAIN_KEYS, name), "n_envs" in algorithm.config_class.__struct_fields__
    result: dict[str, Any] = {"brains": {brain: {name: {}} for brain in brains}}
    scheduled_steps: float = TrainConfig().steps
    for settings in map(nested, dicts):
        _refuse_others("setting", settings, (*RUN_KEYS, *brain_keys))
        for key in settings.keys() & {"steps", "seconds"}:  # read below, and they may have been typed as text
            settings[key] = getattr(from_table({key: settings[key]}), key)
        for_all = {key: settings.pop(key) for key in brain_keys if key in settings}
        for_some = require_table(settings.pop("brains", {}), "brains")
        _refuse_others("brain", for_some, result["brains"])
        for brain, table in result["brains"].items():
            merge_into(merge_into(table, for_all), require_table(for_some.get(brain, {}), f"brains.{brain}"))
            _refuse_others("setting", table, brain_keys)
            hyperparameters = require_table(table[name], name)
            if for_some and "steps" in settings and hyperparameters.get("schedule_steps") == settings["steps"]:
                del hyperparameters["schedule_steps"]  # as in a run's config.toml: it spans the run, however long
            if has_n_envs and "n_envs" in hyperparameters:
                settings.setdefault("num_envs", hyperparameters.pop("n_envs"))
        if settings.get("seconds") and "steps" not in settings:
            settings["steps"] = 0
        scheduled_steps = settings.get("steps") or scheduled_steps
        merge_into(result, settings)
    for table in result["brains"].values():
        table[name]["schedule_steps"] = table[name].get("schedule_steps") or scheduled_steps
        if has_n_envs:
            table[name]["n_envs"] = result.get("num_envs", 1)
        if isinstance(table.get("control"), str):
            table["control"] = [table["control"]]
    config = from_table(result | {"algo": algorithm.source}).with_algorithm(algorithm)
    require_budget(config.steps, config.seconds)
    return config


def require_budget(steps: float | None, seconds: float | None) -> None:
    """Raises if neither limit would ever stop a run."""
    if not (steps or seconds):
        raise UsageError("A run needs steps or seconds above 0.")


def _refuse_others(what: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise UsageError(unknown(what, name, known))
