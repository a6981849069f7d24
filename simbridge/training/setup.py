"""Builds a run's worlds and players from its settings, and starts its training."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import msgspec

from simbridge.core.errors import UsageError, require_extra, unknown
from simbridge.core.protocols import ActMode, BatchedEnv
from simbridge.core.seeds import seed_words
from simbridge.nn.network import torch_threads
from simbridge.rl.agent import share_schedule_clock
from simbridge.rl.registry import Algorithm, find_algorithm
from simbridge.runs.config import TrainConfig
from simbridge.runs.folder import Run
from simbridge.runs.players import frozen_actor
from simbridge.runs.recorders import Recorder, TensorBoardRecorder, TerminalRecorder
from simbridge.runtime.driver import DrivenEnv, Driver
from simbridge.runtime.evaluation import Evaluator, unseen_seed
from simbridge.runtime.interrupter import Interrupter
from simbridge.runtime.lineup import LEARN, PAST, lineups_in, rows_by_player
from simbridge.training.curriculum import Curriculum
from simbridge.training.periodic import worlds_to_evaluate_in
from simbridge.training.self_play import OpponentPool
from simbridge.training.session import TrainingSession, TrainResult
from simbridge.training.trainer import Trainer

if TYPE_CHECKING:
    from simbridge.training.ranks import Ranks


class TrainableGame(Protocol):
    """Training needs only this much of a game."""

    is_compiled: bool
    most_worlds: int

    def open(
        self, settings: Mapping[str, Any], num_envs: int, seed: int, *, threads: int | None = None, debug: bool = False
    ) -> BatchedEnv:
        """Returns so many worlds of the game, at the start of their first episodes."""


class Setup(NamedTuple):
    """Holds what `set_up` has built. Its `config` also says in how many worlds the evaluator plays."""

    config: TrainConfig
    trainer: Trainer
    evaluator: Evaluator | None


def join_ranks(holds_the_run: bool = False) -> "Ranks | None":
    """Joins the other processes, if torchrun started several. One that holds the run to resume becomes their leader."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        return None
    from simbridge.training.ranks import Ranks  # it loads torch

    return Ranks(holds_the_run)


def set_up(
    game: TrainableGame, config: TrainConfig, closing: ExitStack, ranks: "Ranks | None" = None, debug: bool = False
) -> Setup:
    """Opens the worlds, which `closing` will close, and builds the players.

    It refuses all that can be refused, so that a bad setting never leaves a run folder behind.
    """
    algorithm = find_algorithm(config.algo)
    if ranks and not algorithm.agent_class.supports_ranks:
        raise UsageError(f"The algorithm {algorithm.name} cannot train on several ranks.")
    if config.tensorboard:
        require_extra("tensorboard")
    seed = _seed_of_rank(config, ranks)

    def open_worlds(count: int) -> BatchedEnv:
        return closing.enter_context(game.open(config.game, count, seed, threads=config.threads, debug=debug))

    env, evaluator = open_worlds(config.num_envs), None
    if set(env.brains) != set(config.brains):
        raise UsageError(
            f"The run has the brains {', '.join(config.brains)}, and the game now {', '.join(env.brains)}."
        )
    if config.eval.episodes and not (ranks and ranks.rank) and not debug:
        count = config.eval.worlds or worlds_to_evaluate_in(env, config, game.is_compiled)
        count = min(count, config.eval.episodes, game.most_worlds)
        config = msgspec.structs.replace(config, eval=msgspec.structs.replace(config.eval, worlds=count))
        evaluator = Evaluator(open_worlds(count), config.eval.episodes, unseen_seed(config.seed, "periodic evaluation"))
    curriculum = _start_curriculum(env, config, seed) if config.curriculum else None
    device = f"cuda:{os.environ['LOCAL_RANK']}" if ranks and config.device == "cuda" else config.device
    with torch_threads(config.threads):
        trainer = Trainer(DrivenEnv(env, _drivers(env, config, algorithm, seed, device)), curriculum, ranks)
    agents = list(trainer.agents.values())
    share_schedule_clock(agents)
    for agent in agents:
        agent.compile_kernels()
    return Setup(config, trainer, evaluator)


def train_in_run(
    setup: Setup,
    open_run: Callable[[], Run],
    *,
    prepare: Callable[[TrainingSession], None] | None = None,
    progress: bool = True,
    recorders: Sequence[Recorder] = (),
    interrupter: Interrupter | None = None,
    save_first: bool = False,
) -> TrainResult:
    """Trains to the end of the budget. Only rank 0 opens the run, and calls `prepare` with its session."""
    config, trainer, evaluator = setup
    if trainer.ranks and trainer.ranks.rank:
        result: TrainResult = trainer.follow(_seed_of_rank(config, trainer.ranks))
        return result
    run = open_run()
    own: list[Recorder] = [TensorBoardRecorder(run.folder / "tensorboard")] if config.tensorboard else []
    own += [TerminalRecorder(trainer.driven.env.title, config.steps, config.seconds)] if progress else []
    session = TrainingSession(trainer.agents, run, evaluator=evaluator, recorders=[*recorders, *own])
    try:
        if prepare:
            prepare(session)
        if save_first:
            session.mark_start(trainer)
    except BaseException:
        run.release()
        raise
    return session.train(trainer, interrupter)


def _seed_of_rank(config: TrainConfig, ranks: "Ranks | None") -> int:
    return seed_words(config.seed, f"rank {ranks.rank}", 1)[0] if ranks and ranks.rank else config.seed


def _start_curriculum(env: BatchedEnv, config: TrainConfig, seed: int) -> Curriculum:
    measures = ["mean_return", "mean_length", "win_rate", *env.metrics]
    for lesson in config.curriculum:
        if lesson.measure not in measures:
            raise UsageError(unknown("curriculum measure", lesson.measure, measures))
    curriculum = Curriculum(env, config.curriculum)
    env.reset(seed)  # so that the first episodes are in the first lesson
    return curriculum


def _drivers(env: BatchedEnv, config: TrainConfig, algorithm: Algorithm, seed: int, device: str) -> list[Driver]:
    """Builds the players that each brain's lineups name, the learner first, and gives each its slots."""
    drivers = []
    for name, port in env.brains.items():
        own = config.brains[name]
        rows_of = rows_by_player(name, port, lineups_in(own.control))
        seeds = iter(seed_words(seed, f"brain {name}", 1 + len(rows_of)))
        if LEARN in rows_of:
            slots = len(rows_of[LEARN])
            agent = own.new_agent(algorithm, port, device=device, seed=next(seeds), threads=config.threads, slots=slots)
            drivers.append(Driver(port, rows_of[LEARN], agent, ActMode.EXPLORE))
        for player, rows in rows_of.items():
            if player == PAST and LEARN in rows_of:
                pool = OpponentPool(agent.policy, port, (rows_of[LEARN], rows), env.ended, own.self_play, next(seeds))
                drivers.append(Driver(port, rows, pool, ActMode.EXPLORE))
            elif player != LEARN and (actor := frozen_actor(player, name, port, next(seeds), config.threads)):
                drivers.append(Driver(port, rows, actor, ActMode.EXPLORE))
    if not any(driver.learner for driver in drivers):
        raise UsageError("No brain is set to learn. Give one with --control BRAIN=learn.")
    return drivers
