"""Plays one episode in each world, and notes how it went for one brain's side."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from simbridge.core.arrays import Bools, Doubles, Indices
from simbridge.core.port import BrainPort
from simbridge.jit.tasks import Task, TaskKernel
from simbridge.runtime.driver import DrivenEnv
from simbridge.runtime.interrupter import Interrupter
from simbridge.runtime.repeats import EpisodeHashes
from simbridge.runtime.statistics import EPISODES, LENGTH, RETURN, WINS, EpisodeTotals, metric_tasks, unflag_ended
from simbridge.runtime.tick import Tick

MOST_TICKS = 30_000
"""An episode is cut short here in an environment that states no time limit."""

OnProgress = Callable[[int, int], object]
"""This gets the number of episodes that are over, and how many ticks the others have lasted."""

_MOST_TICKS_AT_ONCE, _WORLD_TICKS_AT_ONCE = 64, 4096  # between two looks at the cutoff
_OPENINGS_OF_A_RANGE = 4


@dataclass(frozen=True)
class Cutoff:
    """Says what ends a round before its episodes do: a number of steps, a time on `perf_counter`, or an interrupter."""

    steps: float = math.inf
    deadline: float = math.inf
    interrupter: Interrupter = field(default_factory=Interrupter)


class Round:
    """Plays one episode in each world, and scores the player that has some `rows` of a port.

    A world's return is the mean over the lives that were lived in those rows. It is won if any of them won.
    """

    def __init__(self, driven: DrivenEnv, port: BrainPort, rows: Indices, may_repeat: bool) -> None:
        self._driven, self._env, self._port = driven, driven.env, port
        worlds, ports = self._env.num_envs, self._env.brains.values()
        self._is_scored = {other: np.zeros(len(other.actions), np.bool_) for other in ports}
        self._is_scored[port][rows] = True
        self._totals = {other: EpisodeTotals(len(other.actions)) for other in ports}
        self._final_totals = {other: np.zeros_like(totals.table) for other, totals in self._totals.items()}
        """Each slot's totals when its world's first episode ended. The worlds play on, but that does not count."""
        self._final_metrics: dict[str, Doubles] = {}
        self._playing = np.ones(worlds, np.bool_)
        self.steps = 0
        """The decisions that all the players made, but the scripts, and at least one for each tick."""
        self.was_cut_off = False
        self.rotations = np.arange(worlds) % port.side_count
        """How far the players are rotated through the sides in each world."""
        self.hashes = EpisodeHashes(self._is_scored, self.rotations, may_repeat)
        self.openings = np.full(worlds, -1)
        """A number for the first decision that a rival made in each world."""

    def play(self, cutoff: Cutoff, notes_openings: bool, progress: OnProgress | None) -> None:
        """Plays from the present state of the worlds, until each has ended an episode or the cutoff comes."""
        env, drivers, tick = self._env, self._driven.drivers, Tick(self._driven, after_step=self._scoring_tasks())
        ticks, last_tick = 0, env.time_limit or MOST_TICKS
        most_steps_a_tick = max(1, sum(len(driver.rows) for driver in drivers))
        at_once = max(1, min(_MOST_TICKS_AT_ONCE, _WORLD_TICKS_AT_ONCE // env.num_envs))
        while ticks < last_tick and self._playing.any():
            affordable = (cutoff.steps - self.steps) / most_steps_a_tick
            if cutoff.interrupter.should_stop or (ticks and (affordable < 1 or time.perf_counter() > cutoff.deadline)):
                self.was_cut_off = True
                return
            wants_openings = notes_openings and (self.openings[self._playing] < 0).any()
            if self.hashes.of_episodes is None and not wants_openings:
                ticks += tick.run(int(max(1, min(at_once, affordable, last_tick - ticks))))
            else:
                deciding, playing = {port: port.deciding.copy() for port in self._totals}, self._playing.copy()
                ticks += tick.run()
                self.hashes.add_tick(deciding, playing, env.ended)
                if wants_openings:
                    self._note_openings(deciding)
            self.steps = max(ticks, sum(self._totals[driver.port].decisions(driver.rows) for driver in drivers))
            if progress:
                progress(env.num_envs - int(self._playing.sum()), ticks)

    def finish(self) -> tuple[dict[str, Doubles], Doubles]:
        """Returns each figure's value in each world, and what the other brains earned together in each.

        Episodes that are still under way count as they stand.
        """
        for port, totals in self._totals.items():
            totals.count_unfinished()
            self._by_world(self._final_totals[port])[self._playing] = self._by_world(totals.table)[self._playing]
        final = {port: self._by_world(table) for port, table in self._final_totals.items()}
        is_scored = self._by_world(self._is_scored[self._port][:, None])
        own, rivals = ((final[self._port] * chosen).sum(axis=1) for chosen in (is_scored, ~is_scored))
        lives, won = np.maximum(own[:, EPISODES], 1), own[:, WINS] > 0
        columns = {
            "mean_return": own[:, RETURN] / lives,
            "mean_length": own[:, LENGTH] / lives,
            "win_rate": won * 1.0,
            "loss_rate": (rivals[:, WINS] > 0) * ~won * 1.0,
            "cut_short": self._playing * 1.0,
        }
        others = (table[:, :, RETURN].sum(axis=1) for port, table in final.items() if port is not self._port)
        return columns | ({} if self._playing.all() else self._final_metrics), sum(others, np.zeros(len(own)))

    def _scoring_tasks(self) -> list[Task]:
        env, playing = self._env, self._playing

        def keeping(final: Doubles, latest: Doubles) -> Task:
            by_world = final.reshape(env.num_envs, -1), latest.reshape(env.num_envs, -1)
            return _copy_where_ended.task(lambda: (*by_world, playing, env.ended))

        def keeping_metric(name: str, values: Doubles) -> Task:
            return keeping(self._final_metrics.setdefault(name, np.full(env.num_envs, np.nan)), values)

        return [
            *(totals.task(port, np.arange(len(port.actions))) for port, totals in self._totals.items()),
            *(keeping(self._final_totals[port], totals.table) for port, totals in self._totals.items()),
            *metric_tasks(env, keeping_metric),
            unflag_ended.task(lambda: (playing, env.ended)),  # its status ends the run of ticks with the last episode
        ]

    def _by_world(self, table: np.ndarray) -> np.ndarray:
        return table.reshape(self._env.num_envs, -1, table.shape[-1])

    def _note_openings(self, decided: dict[BrainPort, Bools]) -> None:
        for port, flags in decided.items():
            rivals = (flags & ~self._is_scored[port]).reshape(self._env.num_envs, -1)
            worlds = (rivals.any(axis=1) & (self.openings < 0)).nonzero()[0]
            first = port.actions[worlds * port.per_world + rivals[worlds].argmax(axis=1), 0]
            if not (spec := port.action_mapper.spec).branches:
                low, high = spec.ranges[0].low, spec.ranges[0].high
                first = _OPENINGS_OF_A_RANGE * (first - low) / (high - low) if high - low < math.inf else first > 0
            self.openings[worlds] = first


@TaskKernel
def _copy_where_ended(target: Doubles, source: Doubles, playing: Bools, ended: Bools) -> int:
    for world in range(len(playing)):
        if playing[world] & ended[world]:
            for k in range(source.shape[1]):
                target[world, k] = source[world, k]
    return 0
