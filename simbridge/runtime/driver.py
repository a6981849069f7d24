"""Joins actors to the slots that they decide for."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simbridge.core.arrays import Bools, Indices
from simbridge.core.errors import UsageError, unknown
from simbridge.core.port import BrainPort
from simbridge.core.protocols import ActMode, Actor, BatchedEnv, LearningAgent, TaskActor
from simbridge.core.seeds import seed_words
from simbridge.core.selection import NO_MASKS, Requests, SlotRows
from simbridge.jit.tasks import Task
from simbridge.rl.policy import Policy

Players = Actor | Mapping[str, Actor] | Sequence["Driver"]
"""One actor, one for each brain by name, or drivers that have been given their slots already."""


class Driver:
    """Gives a tick the tasks by which one actor drives some rows of a port, which it knows as slots 0, 1, 2 and so on.

    A `TaskActor` supplies its own tasks. Any other actor is called from Python, with copies of its rows.
    """

    def __init__(self, port: BrainPort, rows: Indices, actor: Actor | TaskActor, mode: ActMode) -> None:
        self.port, self.rows, self.mode = port, rows, mode
        self.actor: Any = actor
        self.worlds = rows // port.per_world
        """The world of each of the actor's slots."""
        self.learner = actor if mode is ActMode.EXPLORE and isinstance(actor, LearningAgent) else None
        """The actor, if it learns from what it does here."""
        self._slots = np.arange(len(rows))
        self._whole_port = port.experiences(slice(None), np.arange(len(port.actions)))
        # With every row at every tick, the port's own arrays are the batch and nothing is copied.
        self._takes_whole_port = port.steady and len(rows) == len(port.actions)

    def act_tasks(self, running: Bools | None = None) -> list[Task]:
        """Returns the tasks that write an action for each slot that must decide, in all or the `running` worlds."""
        port, deciding = self.port, self.port.deciding
        tasks: list[Task] = []
        if running is not None:
            deciding = np.empty_like(deciding)
            by_world = port.deciding.reshape(len(running), -1), running[:, None], deciding.reshape(len(running), -1)
            tasks.append(functools.partial(np.logical_and, *by_world))
        if not _supplies_tasks(self.actor):
            return [*tasks, functools.partial(self._call_act_batch, deciding)]
        masks = NO_MASKS if port.masks is None else port.masks
        requests = Requests(SlotRows.of_flagged(deciding, self.rows), port.observations, masks, port.actions)
        return [*tasks, *self.actor.act_tasks(requests, self.mode)]

    def observe_tasks(self) -> list[Task]:
        """Returns the tasks that tell the actor what came of the decisions that a step has closed."""
        if _supplies_tasks(self.actor):
            observer: Any = self.actor if self.learner else policy_if_any(self.actor) or self.actor
            return list(observer.observe_tasks(SlotRows.of_flagged(self.port.closed, self.rows), self._whole_port))
        if self.learner:
            return [self._call_observe_batch]
        return [self._call_forget] if getattr(self.actor, "has_memory", False) else []

    def leave(self, worlds: Indices | None = None) -> None:
        """Tells the actor that the episodes of these worlds, by default of all, were broken off."""
        slots = self._slots if worlds is None else np.isin(self.worlds, worlds).nonzero()[0]
        if self.learner:
            for slot in slots.tolist():
                self.learner.on_episode_start(slot)
        elif getattr(self.actor, "has_memory", False):
            self.actor.forget(slots)

    def _call_act_batch(self, deciding: Bools) -> None:
        port = self.port
        if self._takes_whole_port and deciding is port.deciding:
            port.actions[...] = self.actor.act_batch(port.observations, self.mode, slots=self._slots, masks=port.masks)
        elif len(slots := deciding[self.rows].nonzero()[0]):
            rows = self.rows[slots]
            masks = None if port.masks is None else port.masks.take(rows, axis=0)
            observations = port.observations.take(rows, axis=0)
            port.actions[rows] = self.actor.act_batch(observations, self.mode, slots=slots, masks=masks)

    def _call_observe_batch(self) -> None:
        if self._takes_whole_port:
            self.actor.observe_batch(self._whole_port)
        else:
            slots = self.port.closed[self.rows].nonzero()[0]
            self.actor.observe_batch(self.port.experiences(self.rows[slots], slots))

    def _call_forget(self) -> None:
        self.actor.forget((self.port.terminated | self.port.truncated)[self.rows].nonzero()[0])


class DrivenEnv:
    """Holds a batch of worlds together with the drivers of its slots. The game's scripts drive the remaining slots."""

    def __init__(self, env: BatchedEnv, players: Players, mode: ActMode = ActMode.EXPLORE) -> None:
        self.env = env
        self.set_drivers(players if isinstance(players, Sequence) else _drivers_for(env, players, mode))

    def set_drivers(self, drivers: Sequence[Driver]) -> None:
        """Replaces the drivers. Where two have the same slot, the later one's action counts."""
        self.drivers = drivers
        for port in self.env.brains.values():
            port.scripted[:] = True
        for driver in drivers:
            driver.port.scripted[driver.rows] = False

    def reset(self, seed: int | None = None) -> None:
        """Breaks off every episode, starts new ones, and tells the drivers."""
        self.env.reset(seed)
        for driver in self.drivers:
            driver.leave()

    def reseed_players(self, seed: int) -> None:
        """Reseeds the frozen and random players. Learners keep their streams."""
        for number, driver in enumerate(self.drivers):
            if not driver.learner and hasattr(driver.actor, "reseed"):
                driver.actor.reseed(seed_words(seed, f"player {number}", 1)[0])

    def brain_of(self, driver: Driver) -> str:
        """Returns the name of the brain whose slots a driver has."""
        return next(name for name, port in self.env.brains.items() if port is driver.port)


def policy_if_any(player: object) -> Policy | None:
    """Returns a player that is a policy, or the policy of one that is an agent. Other players have none."""
    policy = getattr(player, "policy", player)
    return policy if isinstance(policy, Policy) else None


def _supplies_tasks(actor: object) -> bool:
    """Says whether an actor has tasks, and no override of `act_batch` or `observe_batch` that those would skip."""
    return _overrules(actor, "act_tasks", "act_batch") and _overrules(actor, "observe_tasks", "observe_batch")


def _overrules(actor: object, method: str, other: str) -> bool:
    """Says whether an actor has the method, defined in the same class as the other one or in a subclass of that."""
    for holder in actor, *type(actor).__mro__:
        defined = getattr(holder, "__dict__", ())
        if method in defined or other in defined:
            return method in defined
    return False


def _drivers_for(env: BatchedEnv, players: Actor | Mapping[str, Actor], mode: ActMode) -> list[Driver]:
    """Gives each actor all the slots of its brain."""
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
