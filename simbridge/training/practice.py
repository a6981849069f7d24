"""A loop as training runs it: with its learners' statistics, their past selves and a curriculum."""

import functools
import time
from collections.abc import Mapping
from typing import Any

from simbridge.core.seeds import seed_words
from simbridge.core.state import State
from simbridge.jit.tasks import Task
from simbridge.loops.loop import MOST_IDLE_TICKS, AgentEnvLoop, nobody_decides
from simbridge.rl.rollout import RolloutBuffer
from simbridge.runtime.interrupter import Interrupter
from simbridge.runtime.statistics import EpisodeTotals, MetricTotals
from simbridge.training.curriculum import Curriculum
from simbridge.training.self_play import OpponentPool

_FEW_IDLE_TICKS, _IDLE_SECONDS = 4000, 5.0
_SECONDS_AWAY = 0.002  # from Python, which alone hears signals and looks at the clock


class Practice:
    def __init__(self, loop: AgentEnvLoop, curriculum: Curriculum | None = None) -> None:
        self.loop, self._curriculum = loop, curriculum
        learning = {loop.brain_of(driver): driver for driver in loop.drivers if driver.learner}
        self.agents: dict[str, Any] = {name: driver.learner for name, driver in learning.items()}
        self.totals = {name: EpisodeTotals(len(d.rows), d.port.has_winners) for name, d in learning.items()}
        self._pools = {loop.brain_of(d): d.actor for d in loop.drivers if isinstance(d.actor, OpponentPool)}
        self._learning = learning
        self._metrics = MetricTotals()
        self._idle_since, self._patient_until = (0, 0), 0.0
        self._ticks_at_once = 1

    def advance(self, until_steps: float, deadline: float, interrupter: Interrupter) -> None:
        """Ticks until an update falls at or past those steps, or the time is up, or it is interrupted."""
        run_ticks, agents = self.loop.bound_ticks(self._after_each_tick()), list(self.agents.values())
        (steps, idle_ticks), now = self._idle_since, time.perf_counter()
        while not interrupter.should_stop:
            ticks = run_ticks(self._ticks_at_once)
            began, now = now, time.perf_counter()
            if ticks == self._ticks_at_once:
                self._ticks_at_once = max(1, min(2 * ticks, int(ticks * _SECONDS_AWAY / (now - began + 1e-9))))
            before, steps = steps, 0
            for agent in agents:
                steps += agent.total_steps
            idle_ticks = idle_ticks + ticks if steps == before else 0
            if idle_ticks >= _FEW_IDLE_TICKS:
                self._bear_with(idle_ticks, ticks)
            if (steps >= until_steps and is_at_an_update(self.agents)) or now > deadline:
                break
        self._idle_since = steps, idle_ticks

    def _after_each_tick(self) -> list[Task]:
        env = self.loop.env
        steps: list[Task] = [self.totals[name].adding_ticks(own.port, own.rows) for name, own in self._learning.items()]
        steps += [functools.partial(self._metrics.add_tick, env)] if env.metrics or env.may_add_metrics else []
        steps += [self._curriculum.after_tick] if self._curriculum else []
        return steps + [self._tend_pools] * bool(self._pools)

    def _tend_pools(self) -> None:
        for name, pool in self._pools.items():
            pool.after_tick(self.loop.env.ended)
            pool.after_update(self.agents[name].updates)

    def _bear_with(self, idle_ticks: int, latest_ticks: int) -> None:
        """A slow environment would take very long to reach the limit in ticks."""
        if idle_ticks - latest_ticks < _FEW_IDLE_TICKS:
            self._patient_until = time.perf_counter() + _IDLE_SECONDS
        if idle_ticks >= MOST_IDLE_TICKS or time.perf_counter() > self._patient_until:
            raise nobody_decides(min(idle_ticks, MOST_IDLE_TICKS))

    def dismiss(self, result: Any) -> None:
        """Tells whoever practises along that it is over."""

    def take_figures(self) -> dict[str, Any]:
        """The means since the last call. The curriculum may move on with them."""
        episodes, game = self._metrics.episodes, self._metrics.take_means()
        brains = {name: totals.take_means() for name, totals in self.totals.items()}
        for name, pool in self._pools.items():
            brains[name]["elo"] = pool.rating
        figures: dict[str, Any] = {"game": game, "brains": brains}
        if self._curriculum:
            figures["lesson"] = self._curriculum.lesson
            self._curriculum.consider(game | {"episodes": episodes}, next(iter(brains.values())))
        return figures

    def state(self, *, mid_tick: bool = False) -> State:
        """In the middle of a tick, the worlds and their open decisions don't match, so the worlds are left out.

        So is a rollout, which may hold what caused the error.
        """
        parts = {
            name: part.state()
            for name, part in self._parts().items()
            if not (mid_tick and isinstance(part, RolloutBuffer))
        }
        return parts | {"worlds": None if mid_tick else self.loop.env.state()}

    def without_experience(self, state: State) -> State:
        """Returns a stored state less its worlds and buffers, for a game whose rules have changed since."""
        return {name: part for name, part in state.items() if name != "worlds" and not name.startswith("buffer of ")}

    def restore(self, state: State, agents: Mapping[str, State], seed: int) -> bool:
        """Returns whether the episodes go on too. Otherwise they start anew, from the seed and the steps so far."""
        for name, part in self._parts().items():
            if name in state:
                part.restore(state[name])
        for name, stored in agents.items():
            self.agents[name].restore(stored)
        if state.get("worlds") and self.loop.env.fits(state["worlds"]):
            self.loop.env.restore(state["worlds"])
            return True
        steps = sum(agent.total_steps for agent in self.agents.values())
        self.loop.reset(seed_words(seed, f"resumed at {steps}", 1)[0])
        for totals in self.totals.values():
            totals.leave()
        return False

    def _parts(self) -> dict[str, Any]:
        actors = {f"actor {n}": driver.actor for n, driver in enumerate(self.loop.drivers) if not driver.learner}
        buffers = {f"buffer of {name}": getattr(agent, "buffer", None) for name, agent in self.agents.items()}
        totals = {f"totals of {name}": totals for name, totals in self.totals.items()}
        parts = {**actors, **buffers, **totals, "metrics": self._metrics, "curriculum": self._curriculum}
        return {name: part for name, part in parts.items() if hasattr(part, "state")}


def is_at_an_update(agents: Mapping[str, Any]) -> bool:
    """Whether some agent has learnt from all that it has seen. Runs report and stop only then."""
    return not all(getattr(agent, "awaits_update", False) for agent in agents.values())
