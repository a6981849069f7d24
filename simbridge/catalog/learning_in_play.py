"""Starts the training that goes on behind the window of `play --learn`, and keeps its curve up to date."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simbridge.catalog.finding import find_game
from simbridge.catalog.game_with_run import GameWithRun
from simbridge.catalog.games import Game
from simbridge.catalog.settings import resolve
from simbridge.core import code
from simbridge.core.errors import UsageError
from simbridge.core.protocols import BatchedEnv
from simbridge.jit.threads import thread_count
from simbridge.nn.config import require_trusted
from simbridge.rl.registry import AlgorithmLike, find_algorithm
from simbridge.runs.config import TrainConfig, as_table
from simbridge.runs.folder import Run, new_folder, refuse_used
from simbridge.runs.players import policy_of
from simbridge.runtime.lineup import LEARN, lineups_in
from simbridge.training.background import BackgroundTraining, Plan
from simbridge.viewer.play_window import LearningCurve

_POINTS = 33
_MOST_WORLDS, _FEWEST_STEPS = 2048, 20


def start_learning(
    found: GameWithRun, env: BatchedEnv, seed: int, out: str | os.PathLike[str] | None, algo: AlgorithmLike | None
) -> tuple[BackgroundTraining, LearningCurve]:
    """Starts to train the game in another process, from the run that was named or else from scratch."""
    if not found.game.source:
        raise UsageError("Another process does the learning, so the game must be one that can be imported by name.")
    start = found.run if found.run_was_named else None
    config, policies = _config(found, start, seed, algo), {}
    if code.is_unnamed(config.algo):
        raise UsageError("Another process does the learning, so the algorithm must be a class that it can import.")
    algorithm = find_algorithm(config.algo)
    for name, brain in config.brains.items():
        if any(LEARN in lineup for lineup in lineups_in(brain.control)):
            policies[name] = brain.new_agent(algorithm, env.brains[name], threads=1, slots=1).policy
            if start and name in start.trained_brains():
                policies[name].take_weights(policy_of(start, name))
            policies[name].acting = found.acting or policies[name].acting
    opponent = "the script" if all(port.has_script for port in env.brains.values()) else "rivals"
    has_opponents = [port.side_count for port in env.brains.values()] != [1]
    curve = LearningCurve(
        measure=f"{next(iter(policies))}'s return" + f" against {opponent}" * has_opponents, capacity=_POINTS
    )

    def show(record: Mapping[str, Any] | None) -> None:
        curve.caption = f"Learning in {config.num_envs:,} worlds" if record else "Training is over"
        if record:
            curve.progress = f"{record['steps']:,} steps in {record['seconds']:.0f} s"
            curve.scores += [next(iter(record["eval"].values()))["mean_return"]] if "eval" in record else []

    folder = new_folder(env.title.lower()) if out is None else Path(out)
    refuse_used(folder)
    source, start_path = found.game.source, start.path if start else None
    plan = Plan(functools.partial(_load_game, source, start_path), source, config, start_path, folder)
    return BackgroundTraining(plan, policies, found.acting, show), curve


def _load_game(source: str, start: Path | None) -> Game:
    game = find_game(source)
    return game.as_trained_in(Run(start)) if start else game


def _config(found: GameWithRun, start: Run | None, seed: int, algo: AlgorithmLike | None) -> TrainConfig:
    """Returns the usual settings, changed to leave a core for the window and to give the curve enough points."""
    if start:
        algo = start.algorithm(algo).source
        for brain in start.config.brains.values():
            require_trusted(brain.network, start.folder)
    for_play = {"seed": seed, "threads": max(1, thread_count(None) - 1), "game": dict(found.settings)}
    _, config = resolve(
        found.game, start.folder / "config.toml" if start else None, [for_play | ({"algo": algo} if algo else {})]
    )
    changes: dict[str, Any] = {
        "steps": config.planned_steps,
        "seconds": 0.0,  # the window stays open for as long as the person likes
        "eval.every": max(1, config.planned_steps // _POINTS),
        "eval.episodes": config.eval.episodes or 16,
    }
    if found.game.is_compiled and all("n_steps" in brain.hyperparameters for brain in config.brains.values()):
        # On one core many worlds step more cheaply than few. The rollouts keep their size.
        n_steps = {name: brain.hyperparameters["n_steps"] for name, brain in config.brains.items()}
        factor = max(1.0, min(_MOST_WORLDS / config.num_envs, min(n_steps.values()) / _FEWEST_STEPS))
        changes |= {
            f"brains.{name}.{brain.algorithm}.n_steps": round(n_steps[name] / factor)
            for name, brain in config.brains.items()
        }
        changes["num_envs"] = round(config.num_envs * factor)
    return resolve(found.game, as_table(config), [changes])[1]
