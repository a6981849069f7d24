"""Builds a run's worlds and players from its settings, and trains them."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import msgspec

from simbridge.catalog.games import Game
from simbridge.core.errors import UsageError, require_extra, unknown
from simbridge.core.protocols import ActMode, BatchedEnv
from simbridge.core.seeds import seed_words
from simbridge.loops.loop import AgentEnvLoop
from simbridge.rl.registry import find_algorithm
from simbridge.runs.config import TrainConfig
from simbridge.runs.folder import Run
from simbridge.runs.players import frozen_actor
from simbridge.runs.recorders import Recorder, TensorBoardRecorder, TerminalRecorder
from simbridge.runtime.driver import Driver
from simbridge.runtime.evaluation import Evaluator, unseen_seed
from simbridge.runtime.interrupter import Interrupter
from simbridge.runtime.lineup import LEARN, PAST, lineups_in, rows_by_player
from simbridge.training.curriculum import Curriculum
from simbridge.training.periodic import worlds_to_evaluate_in
from simbridge.training.practice import Practice
from simbridge.training.self_play import OpponentPool
from simbridge.training.session import TrainingSession, TrainResult

if TYPE_CHECKING:
    from simbridge.training.ranks import Ranks


def join_ranks(holds_the_run: bool = False) -> "Ranks | None":
    """Joins the other processes, if torchrun started several. One that holds the run to resume becomes their leader."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        return None
    from simbridge.training.ranks import Ranks  # it loads torch

    return Ranks(holds_the_run)


class Trainer:
    """Everything that can be refused is refused here, before a folder is made. `closing` gets what must be closed."""

    def __init__(
        self, game: Game, config: TrainConfig, closing: ExitStack, ranks: "Ranks | None" = None, debug: bool = False
    ) -> None:
        self.config, self._ranks = config, ranks
        self.is_leader = not (ranks and ranks.rank)
        self._seed = config.seed if self.is_leader or not ranks else seed_words(config.seed, f"rank {ranks.rank}", 1)[0]
        self._algorithm = find_algorithm(config.algo)
        if ranks and not self._algorithm.agent_class.supports_ranks:
            raise UsageError(f"The algorithm {self._algorithm.name} cannot train on several ranks.")
        if config.tensorboard:
            require_extra("tensorboard")

        def open_worlds(count: int) -> BatchedEnv:
            return closing.enter_context(game.open(config.game, count, self._seed, threads=config.threads, debug=debug))

        self.env = open_worlds(config.num_envs)
        if set(self.env.brains) != set(config.brains):
            raise UsageError(
                f"The run has the brains {', '.join(config.brains)}, and the game now {', '.join(self.env.brains)}."
            )
        self._evaluator = None
        if config.eval.episodes and self.is_leader and not debug:
            count = config.eval.worlds or worlds_to_evaluate_in(self.env, config, game.is_compiled)
            worlds = open_worlds(count := min(count, config.eval.episodes, game.most_worlds))
            self.config = msgspec.structs.replace(config, eval=msgspec.structs.replace(config.eval, worlds=count))
            self._evaluator = Evaluator(worlds, config.eval.episodes, unseen_seed(config.seed, "periodic evaluation"))
        curriculum = self._curriculum()
        if not all(own.network.is_compiled_on(config.device) for own in config.brains.values()):
            import torch

            torch.set_num_threads(config.threads)  # before any network is made, since its first weights depend on it
        loop = AgentEnvLoop(self.env, self._seat_players())
        if ranks:
            from simbridge.training.ranks import SharedPractice

            self.practice: Practice = SharedPractice(loop, curriculum, ranks)
        else:
            self.practice = Practice(loop, curriculum)
        self._prepare_agents()

    def train(
        self, open_run: Callable[[], Run], *, prepare: Callable[[TrainingSession], None] | None = None,
        progress: bool = True, recorders: Sequence[Recorder] = (), interrupter: Interrupter | None = None,
        save_first: bool = False,
    ) -> TrainResult:  # fmt: skip
        """`open_run`, and then `prepare`, are called only on the rank that writes."""
        config, ranks, practice = self.config, self._ranks, self.practice
        if ranks and not self.is_leader:
            return practice.follow(self._seed)  # type: ignore[attr-defined, no-any-return]
        run = open_run()
        own: list[Recorder] = [TensorBoardRecorder(run.folder / "tensorboard")] if config.tensorboard else []
        own += [TerminalRecorder(self.env.title, config.steps, config.seconds)] if progress else []
        session = TrainingSession(practice.agents, run, evaluator=self._evaluator, recorders=[*recorders, *own])
        try:
            if prepare:
                prepare(session)
            if save_first:
                session.mark_start(practice)
        except BaseException:
            run.release()
            raise
        return session.train(practice, interrupter)

    def _curriculum(self) -> Curriculum | None:
        if not self.config.curriculum:
            return None
        measures = ["mean_return", "mean_length", "win_rate", *self.env.metrics]
        for lesson in self.config.curriculum:
            if lesson.measure not in measures:
                raise UsageError(unknown("curriculum measure", lesson.measure, measures))
        curriculum = Curriculum(self.env, self.config.curriculum)
        self.env.reset(self._seed)
        return curriculum

    def _seat_players(self) -> list[Driver]:
        config, drivers = self.config, []
        device = f"cuda:{os.environ['LOCAL_RANK']}" if self._ranks and config.device == "cuda" else config.device
        for name, port in self.env.brains.items():
            own = config.brains[name]
            seats = rows_by_player(name, port, lineups_in(own.control))
            seeds = iter(seed_words(self._seed, f"brain {name}", 1 + len(seats)))
            if LEARN in seats:
                agent = own.new_agent(
                    self._algorithm,
                    port,
                    device=device,
                    seed=next(seeds),
                    threads=config.threads,
                    slots=len(seats[LEARN]),
                )
                drivers.append(Driver(port, seats[LEARN], agent, ActMode.EXPLORE))
            for player, rows in seats.items():
                if player == PAST and LEARN in seats:
                    pool = OpponentPool(agent.policy, port, rows, seats[LEARN], own.self_play, next(seeds))
                    drivers.append(Driver(port, rows, pool, ActMode.EXPLORE))
                elif player != LEARN and (actor := frozen_actor(player, name, port, next(seeds), config.threads)):
                    drivers.append(Driver(port, rows, actor, ActMode.EXPLORE))
        if not any(driver.learner for driver in drivers):
            raise UsageError("No brain is set to learn. Give one with --control BRAIN=learn.")
        return drivers

    def _prepare_agents(self) -> None:
        agents = list(self.practice.agents.values())
        for agent in agents if len(agents) > 1 else ():
            agent.schedule_clock = lambda: sum(other.total_steps for other in agents)
        if all(agent.policy.network.is_compiled for agent in agents):
            for agent in agents:
                agent.compile_kernels()
