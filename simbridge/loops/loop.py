"""Provides the loop for people who collect steps and episodes themselves."""

import threading
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simbridge.core.errors import UsageError, named_brain
from simbridge.core.experience import TimeStep
from simbridge.core.limits import int_if_whole
from simbridge.core.protocols import ActMode
from simbridge.core.python_worlds import AnyEnv, batched
from simbridge.rl.policy import Policy
from simbridge.runtime.driver import DrivenEnv, Players, policy_if_any
from simbridge.runtime.interrupter import Interrupter
from simbridge.runtime.tick import MOST_IDLE_TICKS, Tick, nobody_decides
from simbridge.runtime.time_steps import StepCollector

Processor = Callable[[TimeStep], TimeStep | None]
OnCount = Callable[[int, int], object]


@dataclass
class Trajectory:
    """Holds the time steps of one life of one slot, in order."""

    steps: list[TimeStep] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def total_reward(self) -> float:
        """The sum of the steps' rewards."""
        return sum(step.reward for step in self.steps)

    @property
    def is_finished(self) -> bool:
        """Whether the life has ended. It has unless the loop was interrupted."""
        return self.steps[-1].terminated or self.steps[-1].truncated


class AgentEnvLoop:
    """Has agents or policies play in an environment, and gives you the steps or episodes that they made.

    Args:
        env: what `simbridge.make_env` returns, one `Env`, or a list of them.
        players: an agent or a policy, or several by the name of their brain. Brains left out run their scripts.
        mode: with `ActMode.EXPLORE`, a learning agent observes every step, and so learns as the loop runs. With
            `ActMode.EXPLOIT`, everyone plays as well as they can.

    Example:
        ```python
        env = simbridge.make_env("cartpole", 8)
        loop = simbridge.AgentEnvLoop(env, simbridge.load_policy("runs/cartpole"), simbridge.ActMode.EXPLOIT)
        print([episode.total_reward for episode in loop.run_episodes(8)])
        ```
    """

    def __init__(self, env: AnyEnv, players: Players, mode: ActMode = ActMode.EXPLORE) -> None:
        self.env = batched(env)
        self._driven = DrivenEnv(self.env, players, mode)
        self._lock = threading.RLock()
        self._pending: deque[TimeStep] = deque()
        self._collectors = self._new_collectors()
        self._collecting: Tick | None = None
        """This is made anew whenever the user's code has run, since that may have changed a player."""

    def tick(self) -> None:
        """Advances every world by one tick, and collects nothing."""
        Tick(self._driven).run()

    def reset(self, seed: int | None = None) -> None:
        """Breaks off every episode and starts new ones, from the seed if there is one."""
        with self._lock:
            self._driven.reset(seed)
            self._pending.clear()
            self._collectors, self._collecting = self._new_collectors(), None

    def run_steps(
        self,
        n: int,
        processor: Processor | None = None,
        interrupter: Interrupter | None = None,
        progress: OnCount | None = None,
    ) -> list[TimeStep]:
        """Returns the next `n` time steps, by tick and then by slot. The next call goes on from there.

        Args:
            n: how many steps to collect.
            processor: sees each step, and may return another to take its place.
            interrupter: ends the call early, with the steps so far.
            progress: gets the count so far, and `n`.
        """
        n = _count(n)
        steps: list[TimeStep] = []
        is_stale = True
        while len(steps) < n and not (interrupter and interrupter.should_stop):
            if not self._pending:
                self._refill(interrupter, is_stale)
                is_stale = bool(processor or progress)
            for _ in range(min(len(self._pending), n - len(steps))):
                steps.append(_processed(self._pending.popleft(), processor))
            if progress:
                progress(len(steps), n)
        return steps

    def run_episodes(
        self,
        n: int,
        processor: Processor | None = None,
        interrupter: Interrupter | None = None,
        progress: OnCount | None = None,
    ) -> list[Trajectory]:
        """Resets, and returns `n` whole lives. Each world gives its first few, so short ones are not favoured.

        Args:
            n: how many lives to collect.
            processor: sees each step, and may return another to take its place.
            interrupter: ends the call early, with all the lives so far and the unfinished ones last.
            progress: gets the count of finished lives, and `n`.
        """
        n = _count(n)
        finished: list[Trajectory] = []
        under_way: dict[tuple[str, int], Trajectory] = {}
        owed = Counter(episode % self.env.num_envs for episode in range(n))
        worlds = {self._driven.brain_of(driver): driver.worlds.tolist() for driver in self._driven.drivers}
        with self._lock:
            self.reset()
            while len(finished) < n and not (interrupter and interrupter.should_stop):
                for step in self._collect(interrupter, is_stale=bool(processor or progress)):
                    key, world = (step.brain, step.slot), worlds[step.brain][step.slot]
                    if step.is_first and owed[world]:
                        under_way[key], owed[world] = Trajectory(), owed[world] - 1
                    if key in under_way:
                        under_way[key].steps.append(_processed(step, processor))
                        if step.terminated or step.truncated:
                            finished.append(under_way.pop(key))
                            if progress:
                                progress(len(finished), n)
        return finished + list(under_way.values())

    def policy(self, brain: str | None = None) -> Policy:
        """Returns a copy of the policy that acts for a brain. The name can be left out if only one has a player."""
        with self._lock:
            return self._policy_of(brain).frozen_copy()

    def update_policy(self, state: Any, brain: str | None = None) -> None:
        """Has a brain act, from the next tick on, with the weights of `state`, which is a policy or an agent."""
        with self._lock:
            self._policy_of(brain).take_weights(_required_policy(state))
            self._collecting = None

    def _new_collectors(self) -> list[StepCollector]:
        driven = self._driven
        return [StepCollector(driven.brain_of(driver), driver.port, driver.rows) for driver in driven.drivers]

    def _refill(self, interrupter: Interrupter | None, is_stale: bool) -> None:
        self._pending.extend(self._collect(interrupter, is_stale))

    def _collect(self, interrupter: Interrupter | None, is_stale: bool = False) -> list[TimeStep]:
        """Ticks until some decision closes. `is_stale` says that the user's code has run since the last call."""
        if is_stale or not self._collecting:
            self._collecting = Tick(self._driven, before_step=[each.note_decisions for each in self._collectors])
        for _ in range(MOST_IDLE_TICKS):
            self._collecting.run()
            steps = [step for collector in self._collectors for step in collector.closed_steps()]
            if steps or (interrupter and interrupter.should_stop):
                return steps
        raise nobody_decides(MOST_IDLE_TICKS)

    def _policy_of(self, brain: str | None) -> Policy:
        actors = {self._driven.brain_of(driver): driver.actor for driver in reversed(self._driven.drivers)}
        return _required_policy(actors[named_brain(brain, actors)])


def _required_policy(player: object) -> Policy:
    if not (policy := policy_if_any(player)):
        raise UsageError(f"Expected a Policy, or an agent that has one, not {type(player).__name__}.")
    return policy


def _processed(step: TimeStep, processor: Processor | None) -> TimeStep:
    replacement = processor(step) if processor else None
    return replacement if isinstance(replacement, TimeStep) else step


def _count(n: int) -> int:
    if not isinstance(n := int_if_whole(n), int | np.integer) or n < 0:
        raise UsageError(f"n is a whole number from 0 up, not {n!r}.")
    return n
