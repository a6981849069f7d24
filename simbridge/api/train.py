"""Trains a game's brains headless."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from simbridge.agents.ppo import PpoAgent, compile_kernels
from simbridge.api.games import Game, GameLike, find_game, remember
from simbridge.api.players import Control, frozen_actor, lineups_in
from simbridge.brains.brain import brains_of
from simbridge.brains.worlds import Worlds
from simbridge.core.errors import GameError, UsageError, unknown
from simbridge.core.protocols import ActMode
from simbridge.ecs.app import App
from simbridge.jit.streams import seed_words
from simbridge.jit.threads import thread_count
from simbridge.training import config as configs
from simbridge.training.config import TrainConfig
from simbridge.training.curriculum import Curriculum
from simbridge.training.lineup import LEARN, PAST, rows_by_player
from simbridge.training.loop import AgentEnvLoop, Driver
from simbridge.training.runs import Run, refuse_used
from simbridge.training.self_play import OpponentPool
from simbridge.training.session import Learner, Recorder, TrainingSession, TrainResult
from simbridge.training.statistics import EpisodeTotals


def train(
    game: GameLike,
    *,
    algo: str | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    num_envs: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str | None = None,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
    control: Control | None = None,
    out: str | os.PathLike[str] | None = None,
    debug: bool = False,
    progress: bool = True,
    recorders: Sequence[Recorder] = (),
) -> TrainResult:
    """Trains from scratch into a new run folder.

    The game's tuned settings come first, then `config` (a TOML file or its contents), then `overrides` (dotted keys,
    as for `--set`), then the other arguments. Each recorder is called with every row of the run's metrics.
    """
    found = find_game(game)
    if out is not None:
        refuse_used(Path(out))
    named = {"algo": algo, "steps": steps, "seconds": seconds, "num_envs": num_envs, "seed": seed, "threads": threads}
    arguments: dict[str, Any] = {key: value for key, value in {**named, "device": device}.items() if value is not None}
    arguments |= {f"brains.{brain}.control": lineups for brain, lineups in (control or {}).items()}
    app, resolved = _resolve(found, [_layer(config), overrides or {}, arguments])

    worlds = Worlds(app, resolved.num_envs, resolved.seed, threads=resolved.threads, debug=debug)
    curriculum = _curriculum(worlds, resolved)
    drivers, learners = _seat_players(worlds, resolved)
    compile_kernels()
    remember(found)
    run = Run.create(out, app.title.lower(), found.source, resolved)
    with ExitStack() as stack:
        if progress:
            from simbridge.training.progress import showing_progress  # rich takes a while to load

            recorders = [*recorders, stack.enter_context(showing_progress(app.title, resolved))]
        return TrainingSession(run, AgentEnvLoop(worlds, drivers), learners, curriculum, recorders).train()


def _layer(config: str | os.PathLike[str] | Mapping[str, Any] | None) -> configs.Layer:
    return config if isinstance(config, Mapping) else {} if config is None else configs.read_file(Path(config))


def _resolve(game: Game, chosen: list[configs.Layer]) -> tuple[App, TrainConfig]:
    """Settings may shape the game, and the game brings settings, so it is declared twice."""
    settings = [configs.nested(layer).get("game", {}) for layer in chosen]
    app = game.app({key: value for table in settings if isinstance(table, dict) for key, value in table.items()})
    brains = brains_of(app)
    if not brains:
        raise GameError(f"{app.title} has no brain to train. Add one with app.add_plugins(brain(...)).")
    declared = {"threads": thread_count(None), "brains": {name: {"control": b.control} for name, b in brains.items()}}
    resolved = configs.resolve([configs.DEFAULTS, declared, _layer(app.training), *chosen], brains)
    return game.app(resolved.game), resolved


def _curriculum(worlds: Worlds, config: TrainConfig) -> Curriculum:
    measures = ["mean_return", "mean_length", "win_rate", *worlds.metrics]
    for lesson in config.curriculum:
        if lesson.measure not in measures:
            raise UsageError(unknown("curriculum measure", lesson.measure, measures))
    curriculum = Curriculum(worlds, config.curriculum, worlds.app.settings)
    if config.curriculum:
        worlds.reset(config.seed)
    return curriculum


def _seat_players(worlds: Worlds, config: TrainConfig) -> tuple[list[Driver], dict[str, Learner]]:
    drivers: list[Driver] = []
    learners: dict[str, Learner] = {}
    for name, port in worlds.brains.items():
        own = config.brains[name]
        seats = rows_by_player(name, port, lineups_in(own.control))
        seeds = iter(seed_words(config.seed, f"brain {name}", 1 + len(seats)))
        if LEARN in seats:
            agent = PpoAgent(
                port.encoder, port.action_mapper, own.ppo, config.device, next(seeds), network=own.network,
                threads=config.threads, slots=len(seats[LEARN]),
            )  # fmt: skip
            learners[name] = Learner(agent, EpisodeTotals(port, seats[LEARN]), has_winners=port.side_count > 1)
            drivers.append(Driver(port, seats[LEARN], agent, ActMode.EXPLORE))
        for player, rows in seats.items():
            if player == PAST and LEARN in seats:
                pool = OpponentPool(agent.policy, port, rows, seats[LEARN], own.self_play, next(seeds))
                learners[name].pool = pool
                drivers.append(Driver(port, rows, pool, ActMode.EXPLORE))
            elif player != LEARN and (actor := frozen_actor(player, name, port, next(seeds), config.threads)):
                drivers.append(Driver(port, rows, actor, ActMode.EXPLORE))
    if not learners:
        raise UsageError("No brain is set to learn. Give one with --control BRAIN=learn.")
    return drivers, learners
