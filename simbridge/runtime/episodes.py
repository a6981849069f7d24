"""Plays one episode in each world, and notes how it went for one brain's side."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from simbridge.core.arrays import Bools, Doubles, Indices
from simbridge.core.port import BrainPort
from simbridge.jit.tasks import NativeTask, Task, TaskKernel
from simbridge.loops.loop import AgentEnvLoop
from simbridge.runtime.interrupter import Interrupter
from simbridge.runtime.repeats import Courses
from simbridge.runtime.statistics import EPISODES, LENGTH, RETURN, WINS, EpisodeTotals

MOST_TICKS = 30_000
"""An episode is cut short here in an environment that states no time limit."""

_MOST_TICKS_AT_ONCE, _WORLD_TICKS_AT_ONCE = 64, 4096  # between two looks at the limits
_OPENINGS_OF_A_RANGE = 4


@dataclass(frozen=True)
class Limits:
    """What may end a round before its episodes do."""

    steps: float = math.inf
    deadline: float = math.inf
    interrupter: Interrupter = field(default_factory=Interrupter)


class Round:
    """A world's return is the mean over the lives that were lived in `rows`. It is won if any of them won."""

    def __init__(self, loop: AgentEnvLoop, port: BrainPort, rows: Indices, may_repeat: bool) -> None:
        self._loop, self._env, self._port = loop, loop.env, port
        self._own = np.zeros(len(port.actions), np.bool_)
        self._own[rows] = True
        self._totals = {other: EpisodeTotals(len(other.actions)) for other in self._env.brains.values()}
        self._running = self._by_world(self._totals[port].table)
        self._at_the_end = np.zeros_like(self._running)
        self.others_returns = np.zeros(self._env.num_envs)
        """What the other brains earned together in each world."""
        self._playing = np.ones(self._env.num_envs, np.bool_)
        self._metrics: dict[str, Doubles] = {}
        self.steps = 0
        """The decisions that all the players made, but the scripts, and at least one for each tick."""
        self.hit_a_limit = False
        self.seatings = np.arange(self._env.num_envs) % port.side_count
        """Players rotate through the sides from world to world."""
        own = {other: self._own if other is port else np.zeros(len(other.actions), np.bool_) for other in self._totals}
        self.courses = Courses(own, self.seatings, may_repeat)
        self.openings = np.full(self._env.num_envs, -1)
        """A number for the first decision that a rival made in each world."""

    def play(self, limits: Limits, notes_openings: bool, progress: Callable[[int, int], object] | None) -> None:
        """Plays from the present state of the worlds. `progress` gets the episodes that are over, and the ticks."""
        env, drivers = self._env, self._loop.drivers
        counting: list[Task] = [own.adding_ticks(p, np.arange(len(p.actions))) for p, own in self._totals.items()]
        is_native = isinstance(env.step_task(), NativeTask)
        ending = _any_finished.task(lambda: (self._playing, env.ended), lambda _: self._finish(), is_native)
        run_ticks = self._loop.bound_ticks([*counting, ending])
        ticks, last_tick = 0, env.time_limit or MOST_TICKS
        most_a_tick = max(1, sum(len(driver.rows) for driver in drivers))
        at_once = max(1, min(_MOST_TICKS_AT_ONCE, _WORLD_TICKS_AT_ONCE // env.num_envs))
        while ticks < last_tick and self._playing.any():
            affordable = (limits.steps - self.steps) / most_a_tick
            if limits.interrupter.should_stop or (ticks and (affordable < 1 or time.perf_counter() > limits.deadline)):
                self.hit_a_limit = True
                return
            wants_openings = notes_openings and (self.openings[self._playing] < 0).any()
            if self.courses.checksums is None and not wants_openings:
                ticks += run_ticks(int(max(1, min(at_once, affordable, last_tick - ticks))))
            else:
                deciding, playing = {port: port.deciding.copy() for port in self._totals}, self._playing.copy()
                ticks += run_ticks(1)
                self.courses.add_tick(deciding, playing, env.ended)
                if wants_openings:
                    self._note_openings(deciding)
            self.steps = max(ticks, sum(self._totals[driver.port].decisions(driver.rows) for driver in drivers))
            if progress:
                progress(env.num_envs - int(self._playing.sum()), ticks)

    def columns(self) -> dict[str, Doubles]:
        """Returns each figure's value in each world. Episodes that are still under way count as they stand."""
        for totals in self._totals.values():
            totals.end_lives()
        self._note_totals(self._playing)
        is_own = self._by_world(self._own[:, None])
        own, others = ((self._at_the_end * chosen).sum(axis=1) for chosen in (is_own, ~is_own))
        lives, won = np.maximum(own[:, EPISODES], 1), own[:, WINS] > 0
        return {
            "mean_return": own[:, RETURN] / lives, "mean_length": own[:, LENGTH] / lives, "win_rate": won * 1.0,
            "loss_rate": (others[:, WINS] > 0) * ~won * 1.0, "cut_short": self._playing * 1.0, **self._metrics,
        }  # fmt: skip

    def _by_world(self, table: np.ndarray) -> np.ndarray:
        return table.reshape(self._env.num_envs, -1, table.shape[-1])

    def _note_totals(self, worlds: Indices | Bools) -> None:
        self._at_the_end[worlds] = self._running[worlds]
        others = (self._by_world(totals.table) for port, totals in self._totals.items() if port is not self._port)
        self.others_returns[worlds] = sum(table[worlds, :, RETURN].sum(axis=1) for table in others)

    def _finish(self) -> None:
        if len(finished := (self._playing & self._env.ended).nonzero()[0]):
            self._note_totals(finished)
            self._playing[finished] = False
            for name, values in self._env.metrics.items():
                self._metrics.setdefault(name, np.full(self._env.num_envs, np.nan))[finished] = values[finished]

    def _note_openings(self, decided: dict[BrainPort, Bools]) -> None:
        for port, flags in decided.items():
            rivals = (flags & ~self._own if port is self._port else flags).reshape(self._env.num_envs, -1)
            worlds = (rivals.any(axis=1) & (self.openings < 0)).nonzero()[0]
            first = port.actions[worlds * port.per_world + rivals[worlds].argmax(axis=1), 0]
            if not (spec := port.action_mapper.spec).branches:
                low, high = spec.ranges[0].low, spec.ranges[0].high
                first = _OPENINGS_OF_A_RANGE * (first - low) / (high - low) if high - low < math.inf else first > 0
            self.openings[worlds] = first


@TaskKernel
def _any_finished(playing: Bools, ended: Bools) -> int:
    finished = False
    for world in range(len(playing)):
        finished |= playing[world] & ended[world]
    return int(finished)
