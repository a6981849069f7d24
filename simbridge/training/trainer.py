"""Runs the ticks of a training, and holds all that changes in them."""

import math
import time
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from simbridge.core.seeds import seed_words
from simbridge.core.state import State
from simbridge.rl.rollout import RolloutBuffer
from simbridge.runtime.driver import DrivenEnv
from simbridge.runtime.interrupter import Interrupter
from simbridge.runtime.statistics import EpisodeTotals, MetricTotals
from simbridge.runtime.tick import MOST_IDLE_TICKS, Tick, nobody_decides
from simbridge.training.curriculum import Curriculum
from simbridge.training.self_play import OpponentPool
from simbridge.training.signals import noting_signals

if TYPE_CHECKING:
    from simbridge.training.ranks import Ranks

_FEW_IDLE_TICKS, _IDLE_SECONDS = 4000, 5.0
_SECONDS_OUTSIDE_PYTHON = 0.002  # only Python hears signals and looks at the clock
_STOP, _RESTORE = -1, -2  # any other order from rank 0 is the lesson for the next rollout


class Trainer:
    """Steps the worlds while agents learn in them, and keeps their statistics, past selves and curriculum.

    It knows nothing of run folders: a `TrainingSession` tells it how far to go, and stores its state.
    With `ranks`, only rank 0 has a session. It gives the other ranks an order before each rollout, which they `follow`.
    """

    def __init__(self, driven: DrivenEnv, curriculum: Curriculum | None = None, ranks: "Ranks | None" = None) -> None:
        self.driven, self.ranks, self._curriculum = driven, ranks, curriculum
        self._learning = {driven.brain_of(driver): driver for driver in driven.drivers if driver.learner}
        self.agents: dict[str, Any] = {name: driver.learner for name, driver in self._learning.items()}
        self._totals = {name: EpisodeTotals(len(d.rows), d.port.has_winners) for name, d in self._learning.items()}
        self._pools = {driven.brain_of(d): d.actor for d in driven.drivers if isinstance(d.actor, OpponentPool)}
        self._metrics = MetricTotals()
        self._ticks_at_once = 1
        self._latest_steps = self._idle_ticks = 0
        self._idle_deadline = 0.0
        self._join_ranks()

    @property
    def steps(self) -> int:
        """The steps that all the agents have taken."""
        steps = 0
        for agent in self.agents.values():  # quicker than `sum`, and an off-policy run asks at every tick
            steps += agent.total_steps
        return steps

    def new_tick(self) -> Tick:
        """Returns a tick that also adds up the statistics and keeps the curriculum's books."""
        tasks = [self._totals[name].task(driver.port, driver.rows) for name, driver in self._learning.items()]
        tasks += self._metrics.tasks(self.driven.env)
        tasks += [self._curriculum.task()] if self._curriculum else []
        return Tick(self.driven, after_step=tasks)

    def advance(self, until_steps: float, deadline: float, interrupter: Interrupter) -> None:
        """Ticks until an update falls at or past those steps, or the deadline has passed, or it is interrupted."""
        if not self.ranks:
            self._run_ticks(until_steps, deadline, interrupter)
        while self.ranks and not interrupter.should_stop:
            self._roll_out(self._agree_on(self._curriculum.lesson if self._curriculum else 0))
            if self.steps >= until_steps or time.perf_counter() > deadline:
                break

    def take_figures(self) -> dict[str, Any]:
        """Returns the means since the last call, and lets the curriculum move on if they are good enough."""
        episodes, game = self._metrics.episodes, self._metrics.take_means()
        brains = {name: totals.take_means() for name, totals in self._totals.items()}
        for name, pool in self._pools.items():
            brains[name]["elo"] = pool.rating
        figures: dict[str, Any] = {"game": game, "brains": brains}
        if self._curriculum:
            figures["lesson"] = self._curriculum.lesson
            self._curriculum.consider(game | {"episodes": episodes}, next(iter(brains.values())))
        return figures

    def state(self, *, mid_tick: bool = False) -> State:
        """Returns all that a resumed run needs, apart from the agents' own states.

        In the middle of a tick the worlds don't match the open decisions, and a rollout or the episodes' totals may
        hold what caused an error, so those are left out. With ranks the worlds and rollouts are, so that any number of
        ranks can resume the run.
        """
        is_whole = not (mid_tick or self.ranks)
        left_out = (RolloutBuffer,) * (not is_whole) + (EpisodeTotals,) * mid_tick
        parts = {name: part for name, part in self._parts().items() if not isinstance(part, left_out)}
        states = {name: part.state() for name, part in parts.items()}
        return states | {"worlds": self.driven.env.state() if is_whole else None}

    def restore(self, state: State, agents: Mapping[str, State], seed: int) -> bool:
        """Takes up a stored state and those of the agents. Returns whether the episodes under way go on too."""
        if self.ranks:
            self._agree_on(_RESTORE)
            state, agents = self.ranks.from_leader((state | {"worlds": None}, agents))
        return self._restore(state, agents, seed)

    def follow(self, seed: int) -> Any:
        """Carries out rank 0's orders on another rank, and returns the result that rank 0 gives to `stop_followers`."""
        assert self.ranks
        with noting_signals(lambda: None):  # torchrun signals every rank, and rank 0 stops them all once it has saved
            while (order := self._agree_on(0)) != _STOP:
                if order == _RESTORE:
                    state, agents = self.ranks.from_leader()
                    self._restore(state, agents, seed)
                else:
                    self._roll_out(order)
            return self.ranks.from_leader()

    def stop_followers(self, result: Any) -> None:
        """Tells any other ranks that training has ended, and with what result."""
        if self.ranks:
            self._agree_on(_STOP)
            self.ranks.from_leader(result)

    def _run_ticks(self, until_steps: float, deadline: float, interrupter: Interrupter) -> None:
        tick, now, most_ticks = self.new_tick(), time.perf_counter(), 1
        most_steps_a_tick = sum(len(driver.rows) for driver in self._learning.values())
        while not interrupter.should_stop:
            ticks = tick.run(most_ticks)
            began, now = now, time.perf_counter()
            if ticks == self._ticks_at_once:
                fitting = int(ticks * _SECONDS_OUTSIDE_PYTHON / (now - began + 1e-9))
                self._ticks_at_once = max(1, min(2 * ticks, fitting))
            # An update always ends `run`, so a past self is copied right after the update at which it is due.
            for name, pool in self._pools.items():
                if pool.snapshot_if_due(self.agents[name].updates):
                    tick = self.new_tick()
            if (steps := self.steps) == self._latest_steps:
                self._count_idle_ticks(ticks, now)
            else:
                self._latest_steps, self._idle_ticks = steps, 0
            most_ticks = self._ticks_at_once
            # An off-policy agent can stop after any tick, so the last one must not depend on how many fit in the time.
            if steps + most_ticks * most_steps_a_tick > until_steps and is_at_an_update(self.agents):
                if steps >= until_steps:
                    break
                most_ticks = math.ceil((until_steps - steps) / most_steps_a_tick)
            if now > deadline:
                break

    def _count_idle_ticks(self, ticks: int, now: float) -> None:
        """Raises if no learner has decided for too long. A slow game would take very long to reach a limit in ticks."""
        if self._idle_ticks < _FEW_IDLE_TICKS:
            self._idle_deadline = now + _IDLE_SECONDS
        self._idle_ticks += ticks
        if self._idle_ticks >= MOST_IDLE_TICKS or now > self._idle_deadline:
            raise nobody_decides(min(self._idle_ticks, MOST_IDLE_TICKS))

    def _restore(self, state: State, agents: Mapping[str, State], seed: int) -> bool:
        for name, part in self._parts().items():
            if name in state:
                part.restore(state[name])
        for name, stored in agents.items():
            self.agents[name].restore(stored)
        if state.get("worlds") and self.driven.env.fits(state["worlds"]):
            self.driven.env.restore(state["worlds"])
            return True
        self.driven.reset(seed_words(seed, f"resumed at {self.steps}", 1)[0])
        for totals in self._totals.values():
            totals.drop_unfinished()
        if self.ranks:  # every rank has just been given rank 0's random streams
            self.driven.reseed_players(seed)
            self._join_ranks()
        return False

    def _parts(self) -> dict[str, Any]:
        """Returns each thing that has a state, by the name under which that is stored."""
        actors = {f"actor {n}": driver.actor for n, driver in enumerate(self.driven.drivers) if not driver.learner}
        buffers = {f"buffer of {name}": getattr(agent, "buffer", None) for name, agent in self.agents.items()}
        totals = {f"totals of {name}": totals for name, totals in self._totals.items()}
        parts = {**actors, **buffers, **totals, "metrics": self._metrics, "curriculum": self._curriculum}
        return {name: part for name, part in parts.items() if hasattr(part, "state")}

    def _join_ranks(self) -> None:
        for agent in self.agents.values() if self.ranks else ():
            agent.join(self.ranks)

    def _agree_on(self, order: int) -> int:
        assert self.ranks
        weights = sum(zlib.crc32(agent.policy.network.parameters.data) for agent in self.agents.values())
        return self.ranks.agree_on(order, weights)

    def _roll_out(self, lesson: int) -> None:
        """Ticks up to the next update, which all the ranks make together."""
        if self._curriculum and self._curriculum.lesson != lesson:
            self._curriculum.go_to(lesson)
        self._run_ticks(0, math.inf, Interrupter())


def without_experience(state: State) -> State:
    """Returns a trainer's stored state less its worlds and buffers, for a game whose rules have changed since."""
    return {name: part for name, part in state.items() if name != "worlds" and not name.startswith("buffer of ")}


def is_at_an_update(agents: Mapping[str, Any]) -> bool:
    """Says whether some agent has learnt from all that it has seen. Runs report and stop only then."""
    return not all(getattr(agent, "awaits_update", False) for agent in agents.values())
