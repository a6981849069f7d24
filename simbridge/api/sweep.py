"""Searches a game's training settings, with Optuna."""

import itertools
import logging
import os
import statistics
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from simbridge.api.train import train
from simbridge.catalog.finding import find_game
from simbridge.catalog.games import GameLike
from simbridge.catalog.settings import ConfigLike, read_config, resolve
from simbridge.core.errors import NonFiniteError, UsageError, require_extra
from simbridge.core.files import refuse_overwriting, write_atomically
from simbridge.core.state import leaves
from simbridge.rl.registry import AlgorithmLike, find_algorithm
from simbridge.runs.config import BRAIN_KEYS
from simbridge.runs.folder import Run
from simbridge.runs.settings_dicts import merged, nested

_FEWEST_TRIALS, _EVALUATIONS = 20, 5
_HIDDEN = ["32 32", "64 64", "128 64", "128 128"]  # as text, since Optuna takes no lists as choices

log = logging.getLogger("simbridge.sweep")


@dataclass(frozen=True)
class SweepResult:
    """Holds the outcome of a sweep."""

    config: Path
    """The file with the best trial's settings, to give to `train` as its `config`."""
    trials: int
    """How many trials finished."""
    score: float
    """The best trial's score."""
    starting_score: float
    """The score of the settings that the sweep began with."""


def sweep(
    game: GameLike,
    *,
    seconds: float = 300.0,
    out: str | os.PathLike[str] = "best.toml",
    algo: AlgorithmLike | None = None,
    steps: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    config: ConfigLike | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> SweepResult:
    """Searches for better training settings, by training one short trial after another.

    It varies the hidden layers and the keys in the algorithm's `search_space`. A trial's score is the mean of five
    evaluations along it, so learning early counts too. It needs the `sweep` extra.

    Args:
        game: A game, as `train` takes it.
        seconds: The time for all the trials.
        out: A new TOML file, to which the best settings so far are written after each trial.
        algo: The algorithm, as `train` takes it.
        steps: The length of each trial: by default the game's own, or less if twenty trials would not fit.
        seed: The seed of the search and of the trials.
        threads: How many threads to use, by default one for each core.
        config: The settings to start from, as a TOML file or its contents.
        overrides: Settings by dotted key, which stay fixed and are not searched.

    Example:
        ```python
        best = simbridge.sweep("snake", seconds=600)
        simbridge.train("snake", config=best.config)
        ```
    """
    require_extra("optuna", "sweep")
    import optuna

    file, found, deadline = Path(out), find_game(game), time.perf_counter() + seconds
    if not seconds > 0:
        raise UsageError(f"A sweep needs seconds above 0, not {seconds}.")
    refuse_overwriting(file)
    fixed = nested({**(overrides or {}), **({"algo": algo} if algo else {})})
    resolved = resolve(found, config, [fixed])[1]
    algorithm, start = find_algorithm(resolved.algo), read_config(found, config, ignoring_algo="algo" in fixed)
    for settings in fixed, start:
        if "algo" in settings:
            settings["algo"] = algorithm.source
    for brain in start.get("brains", {}).values():
        brain.get(algorithm.name, {}).pop("schedule_steps", None)  # trials have a length of their own
    space = {f"{algorithm.name}.{key}": span for key, span in algorithm.agent_class.search_space.items()}
    space["network.hidden"] = _HIDDEN
    for path, _ in leaves(fixed):
        space.pop(path.replace("/", "."), None)

    def run_trial(settings: Mapping[str, Any], number: int, limit: float) -> tuple[int, float, list[float]]:
        """Trains for at most `limit` seconds, and returns the steps, their speed and the evaluations' scores."""
        with tempfile.TemporaryDirectory() as folder:
            options: dict[str, Any] = {"seed": 1000 * (seed + 1) + number, "threads": threads, "progress": False}
            result = train(
                found, config=settings, seconds=max(limit, 1e-3), steps=settings["steps"], out=folder, **options
            )
            scores = [next(iter(row["eval"].values()))["mean_return"] for row in Run(folder).rows() if "eval" in row]
            return result.steps, result.steps_per_second, scores

    def over_the_start(changes: Mapping[str, Any]) -> dict[str, Any]:
        """Repeats the keys for all brains under each brain that has a table, where they would otherwise lose."""
        for_all = {key: value for key, value in nested(changes).items() if key in (*BRAIN_KEYS, algorithm.name)}
        return merged([{"brains": dict.fromkeys(start["brains"], for_all)} if "brains" in start else {}, changes])

    def settings_with(chosen: Mapping[str, Any], length: int) -> dict[str, Any]:
        values = {
            key: list(map(int, value.split())) if key == "network.hidden" else value for key, value in chosen.items()
        }
        return merged([start, *map(over_the_start, (values, fixed)), {"steps": length}])

    if steps is None:
        share = seconds / _FEWEST_TRIALS
        _, speed, _ = run_trial(settings_with({"eval.episodes": 0}, resolved.steps), 0, min(share, 2.0))
        steps = max(_EVALUATIONS, min(resolved.steps or 2**62, int(speed * share)))
    evaluation = {"eval": {"every": -(-steps // _EVALUATIONS), "episodes": resolved.eval.episodes or 64}}
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=6)
    )
    scores: list[float] = []
    for number in itertools.takewhile(lambda _: time.perf_counter() < deadline, itertools.count()):
        trial = study.ask() if number else None
        settings = settings_with({key: _suggest(trial, key, span) for key, span in space.items() if trial}, steps)
        try:
            done, _, evaluations = run_trial(merged([settings, evaluation]), number, deadline - time.perf_counter())
        except NonFiniteError:
            if trial is None:
                raise
            study.tell(trial, min(scores))
            continue
        if done < steps:
            break  # the time ran out, and part of a trial says nothing
        scores.append(statistics.fmean(evaluations))
        log.warning("Trial %d scores %.4g, and the best so far %.4g.", number, scores[-1], max(scores))
        if trial:
            study.tell(trial, scores[-1])
        if scores.index(max(scores)) == len(scores) - 1:
            write_atomically(file, _as_toml(settings, file).encode())
    if not scores:
        raise UsageError(
            f"No trial of {steps:,} steps finished in {seconds:g} s. Give more --seconds or fewer --steps."
        )
    return SweepResult(file, len(scores), max(scores), scores[0])


def _suggest(trial: Any, key: str, span: Any) -> Any:
    """Draws a trial's value from a list of choices, or on a log scale from a (low, high) range."""
    if not isinstance(span, tuple):
        return trial.suggest_categorical(key, span)
    return float(f"{trial.suggest_float(key, *span, log=True):.2g}")


def _as_toml(settings: Mapping[str, Any], file: Path) -> str:
    """Returns the text for the file. An algorithm below its folder is named from there, so the two can move as one."""
    folder = f"{file.resolve().parent}{os.sep}"
    algo = {"algo": settings["algo"].removeprefix(folder)} if "algo" in settings else {}
    return tomli_w.dumps({**settings, **algo})
