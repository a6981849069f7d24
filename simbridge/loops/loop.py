"""Steps an environment, with each slot driven by whoever it was given to."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simbridge.core.errors import GameError, NonFiniteError, UsageError, named_brain, unknown
from simbridge.core.experience import TimeStep
from simbridge.core.limits import int_if_whole
from simbridge.core.protocols import ActMode, Actor, BatchedEnv
from simbridge.core.python_worlds import AnyEnv, batched
from simbridge.core.seeds import seed_words
from simbridge.jit.tasks import Task, TaskList
from simbridge.rl.policy import Policy
from simbridge.runtime.driver import Driver, StepCollector
from simbridge.runtime.interrupter import Interrupter

Players = Actor | Mapping[str, Actor] | Sequence[Driver]
Processor = Callable[[TimeStep], TimeStep | None]
Progress = Callable[[int, int], object]

MOST_IDLE_TICKS = 100_000


@dataclass
class Trajectory:
    """One life of one slot."""

    steps: list[TimeStep] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def total_reward(self) -> float:
        return sum(step.reward for step in self.steps)

    @property
    def is_finished(self) -> bool:
        return self.steps[-1].terminated or self.steps[-1].truncated


class AgentEnvLoop:
    """`players` is an agent or a policy, or several by brain. Slots that nobody has are left to the game's script.

    With `ActMode.EXPLORE`, a learning agent observes every step, and so learns as the loop runs.
    """

    def __init__(self, env: AnyEnv, players: Players, mode: ActMode = ActMode.EXPLORE) -> None:
        self.env = batched(env)
        self._lock = threading.RLock()
        self._pending: deque[TimeStep] = deque()
        self.seat(players if isinstance(players, Sequence) else _drivers(self.env, players, mode))

    def seat(self, drivers: Sequence[Driver]) -> None:
        """In place of those who have driven so far."""
        self.drivers = drivers
        for port in self.env.brains.values():
            port.scripted[:] = True
        for driver in drivers:
            driver.port.scripted[driver.rows] = False
        self._collectors: list[StepCollector] = []

    def tick(self, collectors: Sequence[StepCollector] = ()) -> None:
        try:
            for driver in self.drivers:
                driver.act()
            for collector in collectors:
                collector.note_decisions()
            self.env.step()
            for driver in self.drivers:
                driver.observe()
        except (NonFiniteError, UsageError) as error:
            if self.drivers:
                self._blame(driver, error)
            raise

    def bound_ticks(self, afterwards: Sequence[Task]) -> Callable[[int], int]:
        """`tick` and then `afterwards`, as `TaskList.run`. It holds until anything else is asked of the players."""
        own = [(driver, *driver.steps()) for driver in self.drivers]
        owned: list[tuple[Driver | None, Task]] = [
            *((driver, step) for driver, acting, _ in own for step in acting),
            (None, self.env.step_task()),
            *((driver, step) for driver, _, observing in own for step in observing),
            *((None, step) for step in afterwards),
        ]
        routine = TaskList([step for _, step in owned])

        def run(most_ticks: int) -> int:
            try:
                return routine.run(most_ticks)
            except (NonFiniteError, UsageError) as error:
                if owner := owned[routine.latest][0] or (self.drivers and self.drivers[-1]):
                    self._blame(owner, error)
                raise

        return run

    def reset(self, seed: int | None = None) -> None:
        """Breaks off every episode."""
        with self._lock:
            self.env.reset(seed)
            self.leave()

    def leave(self) -> None:
        """For after something else has broken off the episodes."""
        for driver in self.drivers:
            driver.leave()
        self._pending.clear()
        self._collectors = []

    def reseed_players(self, seed: int) -> None:
        """Those who don't learn."""
        for number, driver in enumerate(self.drivers):
            if not driver.learner and hasattr(driver.actor, "reseed"):
                driver.actor.reseed(seed_words(seed, f"player {number}", 1)[0])

    def run_steps(
        self, n: int, processor: Processor | None = None, interrupter: Interrupter | None = None,
        progress: Progress | None = None,
    ) -> list[TimeStep]:  # fmt: skip
        """The next `n` time steps, by tick and then by slot. Any more from the last tick wait for the next call.

        `processor` sees each step, and may return one to take its place. `progress` gets the count so far, and `n`.
        """
        n = _count(n)
        steps: list[TimeStep] = []
        while len(steps) < n and not (interrupter and interrupter.should_stop):
            if not self._pending:
                self._refill(interrupter)
            for _ in range(min(len(self._pending), n - len(steps))):
                steps.append(_processed(self._pending.popleft(), processor))
            if progress:
                progress(len(steps), n)
        return steps

    def run_episodes(
        self, n: int, processor: Processor | None = None, interrupter: Interrupter | None = None,
        progress: Progress | None = None,
    ) -> list[Trajectory]:  # fmt: skip
        """Resets, and gives `n` whole lives. Each world gives its first few, so short ones are not favoured.

        If it is interrupted, it gives all that it has, the unfinished ones last.
        """
        n = _count(n)
        finished: list[Trajectory] = []
        under_way: dict[tuple[str, int], Trajectory] = {}
        owed = Counter(episode % self.env.num_envs for episode in range(n))
        worlds = {self.brain_of(driver): (driver.rows // driver.port.per_world).tolist() for driver in self.drivers}
        with self._lock:
            self.reset()
            while len(finished) < n and not (interrupter and interrupter.should_stop):
                for step in self._collect(interrupter):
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
        """A copy of the one that acts now."""
        with self._lock:
            return self._policy_of(brain).frozen_copy()

    def update_policy(self, state: Any, brain: str | None = None) -> None:
        """From the next tick on, acts with the weights of a policy, or of an agent's."""
        with self._lock:
            self._policy_of(brain).take_weights(policy_in(state))

    def brain_of(self, driver: Driver) -> str:
        return next(name for name, port in self.env.brains.items() if port is driver.port)

    def _blame(self, driver: Driver, error: Exception) -> None:
        slot = getattr(error, "slot", None)
        world = "" if slot is None else f", world {driver.rows[slot] // driver.port.per_world}"
        error.args = (f"Brain {self.brain_of(driver)!r}{world}: {error}",)

    def _refill(self, interrupter: Interrupter | None) -> None:
        self._pending.extend(self._collect(interrupter))

    def _collect(self, interrupter: Interrupter | None) -> list[TimeStep]:
        """Ticks until some decision closes."""
        self._collectors = self._collectors or [StepCollector(driver, self.brain_of(driver)) for driver in self.drivers]
        for _ in range(MOST_IDLE_TICKS):
            self.tick(self._collectors)
            steps = [step for collector in self._collectors for step in collector.closed_steps()]
            if steps or (interrupter and interrupter.should_stop):
                return steps
        raise nobody_decides(MOST_IDLE_TICKS)

    def _policy_of(self, brain: str | None) -> Policy:
        actors = {self.brain_of(driver): driver.actor for driver in reversed(self.drivers)}
        return policy_in(actors[named_brain(brain, actors)])


def nobody_decides(ticks: int) -> GameError:
    return GameError(f"No learning brain has made a decision in {ticks:,} ticks. Is it ever asked for one?")


def _drivers(env: BatchedEnv, players: Actor | Mapping[str, Actor], mode: ActMode) -> list[Driver]:
    if not isinstance(players, Mapping) and len(env.brains) != 1:
        raise UsageError(f"The game has the brains {', '.join(env.brains)}. Give the players by name, in a dict.")
    actors = players if isinstance(players, Mapping) else dict.fromkeys(env.brains, players)
    for name, actor in actors.items():
        if name not in env.brains:
            raise UsageError(unknown("brain", name, env.brains))
        if not isinstance(actor, Actor):
            raise UsageError(f"A player needs an act_batch method, as agents and policies have. {actor!r} has none.")
    for name, port in env.brains.items():
        if name not in actors and not port.has_script:
            raise UsageError(f"The brain {name!r} has no script, so it needs a player too.")
    return [
        Driver(port := env.brains[name], np.arange(len(port.actions)), actor, mode) for name, actor in actors.items()
    ]


def policy_in(holder: Any) -> Policy:
    policy = getattr(holder, "policy", holder)
    if not isinstance(policy, Policy):
        raise UsageError(f"Expected a Policy, or an agent that has one, not {type(holder).__name__}.")
    return policy


def _processed(step: TimeStep, processor: Processor | None) -> TimeStep:
    replacement = processor(step) if processor else None
    return replacement if isinstance(replacement, TimeStep) else step


def _count(n: int) -> int:
    if not isinstance(n := int_if_whole(n), int | np.integer) or n < 0:
        raise UsageError(f"n is a whole number from 0 up, not {n!r}.")
    return n
