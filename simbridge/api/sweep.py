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
from simbridge.catalog.games import GameLike, find_game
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
    config: Path
    trials: int
    score: float
    starting_score: float
    """Of the settings that the sweep began with."""


def sweep(
    game: GameLike, *, seconds: float = 300.0, out: str | os.PathLike[str] = "best.toml",
    algo: AlgorithmLike | None = None,
    steps: int | None = None, seed: int = 0, threads: int | None = None, config: ConfigLike | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> SweepResult:  # fmt: skip
    """Trains one trial after another for `seconds`, and writes the best so far to `out` after each.

    A trial's score is the mean of five evaluations along it, so learning early counts too. Trials last `steps`: by
    default the game's own, or fewer if twenty would not fit. The keys in `overrides` are not searched.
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
        with tempfile.TemporaryDirectory() as folder:
            options: dict[str, Any] = {"seed": 1000 * (seed + 1) + number, "threads": threads, "progress": False}
            result = train(
                found, config=settings, seconds=max(limit, 1e-3), steps=settings["steps"], out=folder, **options
            )
            scores = [next(iter(row["eval"].values()))["mean_return"] for row in Run(folder).rows() if "eval" in row]
            return result.steps, result.steps_per_second, scores

    def over_the_start(layer: Mapping[str, Any]) -> dict[str, Any]:
        """In one file a brain's own key wins over the same for all, so the brains that have tables get these too."""
        for_all = {key: value for key, value in nested(layer).items() if key in (*BRAIN_KEYS, algorithm.name)}
        return merged([{"brains": dict.fromkeys(start["brains"], for_all)} if "brains" in start else {}, layer])

    def settings_with(chosen: Mapping[str, Any], length: int) -> dict[str, Any]:
        own = {
            key: list(map(int, value.split())) if key == "network.hidden" else value for key, value in chosen.items()
        }
        return merged([start, *map(over_the_start, (own, fixed)), {"steps": length}])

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
            write_atomically(file, tomli_w.dumps(settings).encode())
    if not scores:
        raise UsageError(
            f"No trial of {steps:,} steps finished in {seconds:g} s. Give more --seconds or fewer --steps."
        )
    return SweepResult(file, len(scores), max(scores), scores[0])


def _suggest(trial: Any, key: str, span: Any) -> Any:
    return (
        float(f"{trial.suggest_float(key, *span, log=True):.2g}")
        if isinstance(span, tuple)
        else trial.suggest_categorical(key, span)
    )
