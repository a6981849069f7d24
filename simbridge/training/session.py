"""Runs a loop to its budget, and keeps the run folder's metrics and checkpoints."""

import itertools
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simbridge.agents.ppo import PpoAgent
from simbridge.core.errors import GameError
from simbridge.training.curriculum import Curriculum
from simbridge.training.loop import AgentEnvLoop
from simbridge.training.runs import Run
from simbridge.training.self_play import OpponentPool
from simbridge.training.statistics import EpisodeTotals

Recorder = Callable[[Mapping[str, Any]], None]

_REPORTS_A_RUN = 100
_SECONDS_BETWEEN_CHECKPOINTS = 30
_MOST_IDLE_TICKS = 100_000
_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


@dataclass(frozen=True)
class TrainResult:
    """Also serves as the path of the run's folder."""

    run: Path
    steps: int
    seconds: float
    steps_per_second: float

    def __fspath__(self) -> str:
        return str(self.run)


@dataclass
class Learner:
    agent: PpoAgent
    totals: EpisodeTotals
    has_winners: bool
    pool: OpponentPool | None = None


class TrainingSession:
    def __init__(
        self, run: Run, loop: AgentEnvLoop, learners: Mapping[str, Learner], curriculum: Curriculum,
        recorders: Sequence[Recorder] = (),
    ) -> None:  # fmt: skip
        self._run, self._loop, self._learners, self._curriculum = run, loop, learners, curriculum
        self._recorders = [run.record, *recorders]
        self._agents = {name: learner.agent for name, learner in learners.items()}
        self._metric_sums = dict.fromkeys(loop.env.metrics, 0.0)
        self._world_episodes = 0
        self._interrupted = False
        for agent in self._agents.values():
            agent.schedule_clock = self.steps

    def steps(self) -> int:
        """The decisions of all the learning brains."""
        return sum(agent.total_steps for agent in self._agents.values())

    def train(self) -> TrainResult:
        """Stops at the first update past the run's steps, or when its seconds are up. Ctrl-C saves, then raises."""
        config, began = self._run.config, time.perf_counter()
        deadline = began + config.seconds if config.seconds else math.inf
        planned_steps = config.steps or max(agent.config.schedule_steps for agent in self._agents.values())
        reported, saved_at = 0, began
        with self._noting_interrupts():
            try:
                while self._collect_and_update(deadline) and not 0 < config.steps <= self.steps():
                    if self.steps() - reported >= planned_steps / _REPORTS_A_RUN:
                        reported = self._report(time.perf_counter() - began)
                    if time.perf_counter() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
                        self._run.save_checkpoint(self.steps(), self._agents)
                        saved_at = time.perf_counter()
                seconds = time.perf_counter() - began
            finally:
                # After an error too: a step whose gradient is not finite is never applied, so the weights are sound.
                self._run.save_checkpoint(self.steps(), self._agents)
            self._report(seconds)
        if self._interrupted:
            raise KeyboardInterrupt(f"The run so far is saved in {self._run.folder}.")
        return TrainResult(self._run.folder, self.steps(), seconds, self.steps() / seconds)

    def _collect_and_update(self, deadline: float) -> bool:
        """Ticks until some agent has updated. Returns whether there is time to go on."""
        env, tick = self._loop.env, self._loop.tick
        before = [(learner, learner.agent.updates) for learner in self._learners.values()]
        has_lessons, updated, steps = bool(self._run.config.curriculum), False, self.steps()
        for ticks in itertools.count(1):
            if updated or self._interrupted or time.perf_counter() > deadline:
                break
            if ticks == _MOST_IDLE_TICKS and self.steps() == steps:
                raise GameError(f"No learning brain has made a decision in {ticks:,} ticks. Is it ever asked for one?")
            tick()
            if has_lessons:
                self._curriculum.after_tick()
            for learner, updates in before:
                learner.totals.add_tick()
                if learner.pool:
                    learner.pool.after_tick(env.ended)
                    learner.pool.after_update(learner.agent.updates)
                updated |= learner.agent.updates > updates
            if self._metric_sums and len(worlds := env.ended.nonzero()[0]):
                self._world_episodes += len(worlds)
                for name, values in env.metrics.items():
                    self._metric_sums[name] += float(values[worlds].sum())
        return updated

    def _report(self, seconds: float) -> int:
        brains = {}
        for name, learner in self._learners.items():
            means = learner.totals.take_means()
            learner.has_winners |= bool(means.get("win_rate"))
            if not learner.has_winners:
                means.pop("win_rate", None)
            brains[name] = (
                means | learner.agent.episode_extras() | ({"elo": learner.pool.rating} if learner.pool else {})
            )
        game = {name: total / self._world_episodes for name, total in self._metric_sums.items() if self._world_episodes}
        row = {"steps": self.steps(), "seconds": seconds, "game": game, "brains": brains}
        if self._run.config.curriculum:
            row["lesson"] = self._curriculum.lesson
        self._curriculum.consider(game | {"episodes": self._world_episodes}, next(iter(brains.values())))
        self._metric_sums, self._world_episodes = dict.fromkeys(self._metric_sums, 0.0), 0
        for recorder in self._recorders:
            recorder(row)
        return self.steps()

    @contextmanager
    def _noting_interrupts(self) -> Iterator[None]:
        """Ctrl-C and SIGTERM wait for the tick to finish, so that what is saved is whole. A second does not wait."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def restore() -> None:
            for number, handler in previous.items():
                signal.signal(number, handler)

        def note(*_: object) -> None:
            self._interrupted = True
            restore()

        previous = {number: signal.signal(number, note) for number in _STOP_SIGNALS}
        try:
            yield
        finally:
            restore()
