"""Ties agents to a run folder: their statistics, periodic evaluation, checkpoints and the best of them."""

import logging
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from simbridge.core.errors import RunError, UsageError, named_brain
from simbridge.core.experience import Experience, Experiences
from simbridge.core.protocols import LearningAgent
from simbridge.core.python_worlds import AGENT, AnyEnv, batched
from simbridge.core.state import State
from simbridge.core.text import quoted
from simbridge.rl.agent import Agent
from simbridge.runs.config import config_of_agents
from simbridge.runs.folder import EARLY, MIDDLE, Run
from simbridge.runs.recorders import JsonLinesRecorder, Recorder
from simbridge.runtime.driver import DrivenEnv
from simbridge.runtime.evaluation import Evaluator
from simbridge.runtime.interrupter import Interrupter
from simbridge.runtime.statistics import EpisodeTotals
from simbridge.training.periodic import PeriodicEvaluation
from simbridge.training.signals import noting_signals
from simbridge.training.trainer import Trainer, is_at_an_update, without_experience

_RECORDS_A_RUN, _EVALUATIONS_A_RUN = 100, 10
_MOST_SECONDS_FOR_THE_LAST_EVALUATION, _MOST_SECONDS_FOR_START_UP = 0.1, 0.5  # as shares of those that are left
_TRAINER_STATE = "practice"  # its key in checkpoints

log = logging.getLogger("simbridge.runs")


@dataclass(frozen=True)
class TrainResult:
    """Says how a training went. It also serves as the path of the run's folder, as in `simbridge.evaluate(result)`."""

    run: Path
    """The run's folder."""
    steps: int
    """The steps of all the learning brains, since the run first began."""
    seconds: float
    """The time that the run has spent on training and evaluation, before any resume too."""
    steps_per_second: float
    """The steps divided by the seconds."""

    def __fspath__(self) -> str:
        return str(self.run)


class TrainingSession:
    """Gives agents a run folder, with statistics, evaluations on fixed seeds, checkpoints and a copy of their best.

    Call `train`, or else run your own loop inside a `with` block and send each experience to `observe`.

    Args:
        agents: one agent, or several by the name of their brain.
        run: a new folder, by default under runs/.
        steps: a budget of steps, which counts from now. Training ends at the first update past it.
        seconds: a budget of time, which counts from now.
        evaluator: scores the agents now and then. The best of them go to RUN/best.
        eval_every: the steps between two evaluations, by default a tenth of the run.
        recorders: functions that get every record, as the run's metrics.jsonl does.

    Example:
        ```python
        env = simbridge.make_env("cartpole", 16)
        agent = simbridge.PpoAgent(env.port().encoder, env.port().action_mapper, slots=16)
        result = simbridge.TrainingSession(agent, "runs/mine", steps=100_000).train(env)
        ```
    """

    def __init__(
        self,
        agents: LearningAgent | Mapping[str, LearningAgent],
        run: Run | str | os.PathLike[str] | None = None,
        *,
        steps: int = 0,
        seconds: float = 0.0,
        evaluator: Evaluator | None = None,
        eval_every: int = 0,
        recorders: Sequence[Recorder] = (),
    ) -> None:
        self.agents: dict[str, Any] = dict(agents) if isinstance(agents, Mapping) else {AGENT: agents}
        if evaluator and not isinstance(agents, Mapping) and len(evaluator.env.brains) == 1:
            self.agents = dict.fromkeys(evaluator.env.brains, agents)
        if not isinstance(run, Run):
            run = Run.create(run, "agent", "", config_of_agents(self.agents, steps, seconds, eval_every))
        self.run = run
        self._evaluation = PeriodicEvaluation(evaluator, run, self.agents) if evaluator else None
        self._earlier_steps = sum(agent.total_steps for agent in self.agents.values())
        """The steps that the agents had taken before this run."""
        self._recorders: list[Recorder] = [JsonLinesRecorder(run.metrics_file), *recorders]
        self._totals = {name: EpisodeTotals() for name in self.agents}
        self._trainer: Trainer | None = None
        self._interrupter = Interrupter()
        self._record_every = max(1, run.config.planned_steps // _RECORDS_A_RUN)
        self._eval_every = run.config.eval.every or max(1, run.config.planned_steps // _EVALUATIONS_A_RUN)
        self._recorded_at = self._evaluated_at = self.steps
        self._saved_at_steps = -1
        self._records = self._saves = 0
        self._milestones = {EARLY: 0.03, MIDDLE: 0.3}
        """The share of the budget at which each of these copies is saved. Most learning is early."""
        self._began = self._saved_at = time.perf_counter()
        self._deadline = self._began + (run.config.seconds or math.inf)
        self._most_for_the_last_evaluation = _MOST_SECONDS_FOR_THE_LAST_EVALUATION * run.config.seconds
        self._longest_evaluation = 0.0
        self._is_closed = False
        self._earlier_extras: dict[str, dict[str, float]] = {}
        """Each agent's latest metrics from before a resume, for a record that falls ahead of its next update."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, *_: object) -> None:
        if error is None:
            self.finish()
        else:
            self._abandon(error)

    @property
    def steps(self) -> int:
        """The decisions that all the agents have made in this run."""
        return sum(agent.total_steps for agent in self.agents.values()) - self._earlier_steps

    @property
    def best_scores(self) -> dict[str, float]:
        """The mean return of each brain in RUN/best."""
        scores = self._evaluation.best.scores if self._evaluation else {}
        return {name: float(score["returns"].mean()) for name, score in scores.items()}

    @property
    def seconds(self) -> float:
        """The time that this run has taken so far."""
        return time.perf_counter() - self._began

    @property
    def is_done(self) -> bool:
        """Whether the budget is spent, so that a loop of your own should stop."""
        has_all_its_steps = 0 < self.run.config.steps <= self.steps and is_at_an_update(self.agents)
        return has_all_its_steps or time.perf_counter() >= self._end_of_training()

    def observe(self, experience: Experience, brain: str | None = None) -> None:
        """Passes an experience to a brain's agent, and makes any record, evaluation or checkpoint that is due."""
        self.agents[brain := self._brain(brain)].observe(experience)
        self._totals[brain].add_experiences(Experiences.of_one(experience, [[]]))
        self._do_what_is_due()

    def observe_batch(self, experiences: Experiences, brain: str | None = None) -> None:
        """Passes one tick's experiences to a brain's agent, and then does whatever is due, as `observe` does."""
        self.agents[brain := self._brain(brain)].observe_batch(experiences)
        self._totals[brain].add_experiences(experiences)
        self._do_what_is_due()

    def train(self, env: AnyEnv | Trainer, interrupter: Interrupter | None = None) -> TrainResult:
        """Trains the agents in an environment until the budget is spent, and finishes the session.

        If the interrupter stops it, it saves and returns. Ctrl-C saves, and then raises `KeyboardInterrupt`.

        Args:
            env: what `simbridge.make_env` returns, one `Env`, or a list of them.
            interrupter: lets another thread end the training early.
        """
        config = self.run.config
        self._interrupter = stop = interrupter or self._interrupter
        with noting_signals(stop.stop) as signals, self:
            if not (config.steps or config.seconds or interrupter):
                raise UsageError("Training needs steps, seconds or an interrupter to stop it.")
            players = next(iter(self.agents.values())) if list(self.agents) == [AGENT] else self.agents
            self._trainer = trainer = env if isinstance(env, Trainer) else Trainer(DrivenEnv(batched(env), players))
            while not (self.is_done or stop.should_stop):
                until = min(self._next_due(), config.steps or math.inf)
                trainer.advance(until + self._earlier_steps, min(self._save_due(), self._end_of_training()), stop)
                self._do_what_is_due()
            self._record_the_end()
            seconds = self.seconds
            for name, agent in () if stop.should_stop else self.agents.items():
                if getattr(agent, "updates", None) == 0:
                    log.warning("The run ended before %s learnt anything. Give it more steps or seconds.", name)
                elif isinstance(agent, Agent) and not agent.optimizer.adam.moments.any():
                    log.warning("The weights of %s never changed, since its algorithm gave them no gradient.", name)
        result = TrainResult(self.run.folder, self.steps, seconds, self.steps / seconds)
        trainer.stop_followers(result)
        if signals:
            raise KeyboardInterrupt(f"Go on with: simbridge train --resume {quoted(str(self.run.folder))}")
        return result

    def count_start_up(self, began: float) -> None:
        """Takes the time since the command began out of the run's seconds, but leaves at least half for training."""
        if left := self.run.config.seconds and max(0.0, self.run.config.seconds - self.seconds):
            now = time.perf_counter()
            self._deadline = now + left - min(now - began, _MOST_SECONDS_FOR_START_UP * left)
            self._most_for_the_last_evaluation = _MOST_SECONDS_FOR_THE_LAST_EVALUATION * left

    def resume(self, trainer: Trainer, is_another_game: bool = False) -> None:
        """Takes up the run's latest whole checkpoint or, if it stopped before its first, starts it again."""
        place, agents, progress = self.run.to_resume(list(self.agents))
        for name, state in agents.items():
            self.agents[name].require_fit(state, place)
        stored = progress.get(_TRAINER_STATE, {})
        if self._evaluation and place:
            has_new_scores = self._evaluation.take_up_best(int(place.name))
            is_another_game |= has_new_scores and bool(stored.get("worlds"))  # only such worlds are known to repeat
        if is_another_game:
            log.warning("The game's rules have changed, so the experience that was stored under the old is left out.")
            stored = without_experience(stored)
        if place and not trainer.restore(stored, agents, self.run.config.seed):
            log.warning("The weights go on from %s. The episodes that were under way start again.", place)
        rows = progress.get("records") if place else 0
        self.run.rewind_to(place, rows)
        self._records = len(self.run.rows()) if rows is None else rows
        self._earlier_steps = progress.get("earlier_steps", 0)
        self._recorded_at, self._evaluated_at = progress.get("marks", [self.steps] * 2)
        self._earlier_extras = {name: dict(items) for name, items in progress.get("extras", ())}
        if self._evaluation and progress.get("evaluation"):
            self._evaluation.restore(progress["evaluation"])
        self._began = time.perf_counter() - progress.get("seconds", 0.0)
        self._deadline = self._began + (self.run.config.seconds or math.inf)
        self._saved_at_steps = self.steps if place else -1
        self._trainer = trainer
        self._do_what_is_due()

    def mark_start(self, trainer: Trainer) -> None:
        """Saves and evaluates before any step, for agents that have learnt something already."""
        self._trainer = trainer
        self._record(evaluating=True)
        self._save()

    def finish(self) -> None:
        """Makes a last record, evaluation and checkpoint, and lets go of the folder."""
        if self._is_closed:
            return
        try:
            self._record_the_end()
            self._save()
        finally:
            self._close()

    def _record_the_end(self) -> None:
        is_owed = self.steps > self._recorded_at or not self._records
        is_owed |= bool(self._evaluation) and self.steps > self._evaluated_at
        if is_owed and not self._interrupter.should_stop:
            self._record(evaluating=True, is_last=True)

    def _end_of_training(self) -> float:
        """Returns the time at which to stop, so that the last evaluation, which is the longest, ends in time."""
        expected = 8 * self._longest_evaluation or math.inf
        return self._deadline - (min(expected, self._most_for_the_last_evaluation) if self._evaluation else 0)

    def _abandon(self, error: BaseException) -> None:
        """Saves and closes after an error. The weights are sound: a gradient that is not finite is never applied."""
        try:
            if not self._is_closed and not isinstance(error, RunError) and self.steps > self._saved_at_steps:
                with suppress(RunError):
                    self._save(mid_tick=True)
        finally:
            self._close()

    def _close(self) -> None:
        with ExitStack() as closing:
            closing.callback(self.run.release)
            closers: list[Callable[[], None]] = [r.close for r in self._recorders if hasattr(r, "close")]
            for close in () if self._is_closed else closers:
                closing.callback(close)
            self._is_closed = True

    def _brain(self, name: str | None) -> str:
        if self._is_closed:
            raise UsageError("This session is finished.")
        return named_brain(name, self.agents)

    def _next_due(self) -> float:
        return min(_next_multiple(self._recorded_at, self._record_every), self._evaluation_due())

    def _evaluation_due(self) -> float:
        return _next_multiple(self._evaluated_at, self._eval_every) if self._evaluation else math.inf

    def _save_due(self) -> float:
        """Returns the time of the next checkpoint. The first few come sooner, so that there is soon one to watch."""
        return self._saved_at + min(self.run.config.checkpoint_seconds, 2.0 ** min(self._saves + 1, 30))

    def _do_what_is_due(self) -> None:
        """Records and saves if either is due. Records fall on steps, so that a resumed run makes the same ones."""
        if self.steps >= self._next_due() and is_at_an_update(self.agents):
            is_last = self.is_done
            self._record(evaluating=is_last or self.steps >= self._evaluation_due(), is_last=is_last)
        if time.perf_counter() >= self._save_due():
            self._save()

    def _record(self, evaluating: bool, is_last: bool = False) -> None:
        if self._saved_at_steps < 0:  # so that a run with records and no checkpoint is known to have lost them
            self._save()
        scores = None
        if evaluating and self._evaluation and (is_last or self._evaluation.is_affordable(self.steps)):
            began = time.perf_counter()
            if not (scores := self._evaluation(self.steps, is_last, self._deadline, self._interrupter)):
                return  # it is still due when the run resumes
            if is_last and any(figures.get("cut_short", 0) > 0.5 for figures in scores.values()):
                log.warning(
                    "The run was too short to evaluate whole episodes, so its best brain and its way of acting are "
                    "rough guesses. `simbridge eval`, with and without `--acting sampled`, scores it in full."
                )
            self._longest_evaluation = max(self._longest_evaluation, time.perf_counter() - began)
        if evaluating:
            self._evaluated_at = self.steps
        if self._trainer:
            taken = self._trainer.take_figures()
        else:
            taken = {"game": {}, "brains": {name: totals.take_means() for name, totals in self._totals.items()}}
        pairs = zip(self.agents, taken["brains"].values(), strict=True)
        brains = {name: means | self._extras_of(name) for name, means in pairs}
        record = {
            "steps": self.steps,
            "seconds": self.seconds,
            **taken,
            "brains": brains,
            **({"eval": scores} if scores else {}),
        }
        self._recorded_at, self._records = self.steps, self._records + 1
        for recorder in self._recorders:
            recorder(record)
        self._save_milestones()

    def _extras_of(self, name: str) -> dict[str, float]:
        return self.agents[name].episode_extras() or self._earlier_extras.get(name, {})

    def _save_milestones(self) -> None:
        config = self.run.config
        share = max(self.steps / (config.steps or math.inf), self.seconds / (config.seconds or math.inf))
        for milestone in [milestone for milestone, due in self._milestones.items() if share >= due]:
            del self._milestones[milestone]
            for name, agent in self.agents.items():
                if not self.run.named_file(milestone, name).exists():
                    self.run.save_named(milestone, name, agent.save)

    def _save(self, mid_tick: bool = False) -> None:
        progress = None if self._trainer is None else self._progress(self._trainer, mid_tick)
        self.run.save_checkpoint(self.steps, self.agents, progress)
        self._saved_at, self._saved_at_steps, self._saves = time.perf_counter(), self.steps, self._saves + 1

    def _progress(self, trainer: Trainer, mid_tick: bool) -> State:
        """Returns what `resume` needs beside the agents' own states."""
        return {
            _TRAINER_STATE: trainer.state(mid_tick=mid_tick),
            "records": self._records,
            "seconds": self.seconds,
            "marks": [self._recorded_at, self._evaluated_at],
            "earlier_steps": self._earlier_steps,
            "evaluation": self._evaluation.state() if self._evaluation else None,
            "extras": [(name, list(self._extras_of(name).items())) for name in self.agents],
        }


def _next_multiple(after: int, every: int) -> int:
    return (after // every + 1) * every
