"""Joins an actor to the slots that it decides for."""

from typing import Any

import numpy as np

from simbridge.core.arrays import Bools, Indices
from simbridge.core.experience import TimeStep
from simbridge.core.port import BrainPort
from simbridge.core.protocols import ActMode, Actor, LearningAgent
from simbridge.jit.tasks import Task
from simbridge.rl.agent import Agent
from simbridge.rl.policy import Policy


class Driver:
    """The actor knows its rows of the port as its slots 0, 1, 2 and so on."""

    def __init__(self, port: BrainPort, rows: Indices, actor: Actor, mode: ActMode) -> None:
        self.port = port
        self.rows = rows
        self.actor = actor
        self.mode = mode
        self.learner = actor if mode is ActMode.EXPLORE and isinstance(actor, LearningAgent) else None
        self._slots = np.arange(len(rows))
        # With every row at every tick, the port's own arrays are the batch and nothing is copied.
        whole = port.steady and len(rows) == len(port.actions)
        self._whole_batch = port.experiences(slice(None), self._slots) if whole else None
        self._remembering: Any = actor if getattr(actor, "has_memory", False) else None

    def act(self, running: Bools | None = None) -> None:
        """`running` says which worlds will step, if not all."""
        port = self.port
        if self._whole_batch and running is None:
            port.actions[...] = self.actor.act_batch(port.observations, self.mode, slots=self._slots, masks=port.masks)
            return
        deciding = port.deciding[self.rows]
        slots = (deciding if running is None else deciding & running[self.rows // port.per_world]).nonzero()[0]
        if len(slots):
            rows = self.rows[slots]
            masks = None if port.masks is None else port.masks.take(rows, axis=0)
            seen = port.observations.take(rows, axis=0)
            port.actions[rows] = self.actor.act_batch(seen, self.mode, slots=slots, masks=masks)

    def observe(self) -> None:
        if self.learner is not None:
            batch = self._whole_batch
            if batch is None:
                slots = self.port.closed[self.rows].nonzero()[0]
                batch = self.port.experiences(self.rows[slots], slots)
            self.learner.observe_batch(batch)
        elif self._remembering:
            self._remembering.forget((self.port.terminated | self.port.truncated)[self.rows].nonzero()[0])

    def steps(self) -> tuple[list[Task], list[Task]]:
        """`act` and `observe`, as tasks if the actor offers any."""
        if isinstance(self.learner, Agent):
            return self.learner.bound_to(self.port, self.rows, self.act, self.observe)
        act: Task = self.act
        if isinstance(self.actor, Policy):
            act = self.actor.playing(self.mode, self.port, self.rows, self.act)
        return [act], [self.observe] if self.learner is not None or self._remembering else []

    def leave(self, worlds: Indices | None = None) -> None:
        """Tells the actor that the episodes of these worlds, by default of all, were broken off."""
        slots = self._slots if worlds is None else np.isin(self.rows // self.port.per_world, worlds).nonzero()[0]
        if self.learner is not None:
            for slot in slots.tolist():
                self.learner.on_episode_start(slot)
        elif self._remembering:
            self._remembering.forget(slots)


class StepCollector:
    """Keeps a driver's open decisions, to make time steps of them when they close."""

    def __init__(self, driver: Driver, brain: str) -> None:
        self.driver, self._brain = driver, brain
        self._open: dict[int, tuple[Any, Any, Any]] = {}
        self._under_way: set[int] = set()

    def note_decisions(self, chosen: Bools | bool = True) -> None:
        port, slots = self.driver.port, (self.driver.port.deciding[self.driver.rows] & chosen).nonzero()[0]
        rows = self.driver.rows[slots]
        masks = [None] * len(rows) if port.masks is None else port.masks[rows]
        self._open.update(
            zip(slots.tolist(), zip(port.observations[rows], port.actions[rows], masks, strict=True), strict=True)
        )

    def closed_steps(self) -> list[TimeStep]:
        slots = self.driver.port.closed[self.driver.rows].nonzero()[0]
        batch, steps = self.driver.port.experiences(self.driver.rows[slots], slots), []
        ends = batch.rewards.tolist(), batch.next_observations, batch.terminated.tolist(), batch.truncated.tolist()
        for row, (slot, reward, following, terminated, truncated) in enumerate(zip(slots.tolist(), *ends, strict=True)):
            if slot in self._open:
                seen, action, mask = self._open.pop(slot)
                masks = mask, None if mask is None else batch.next_masks[row]
                is_first = slot not in self._under_way
                steps.append(
                    TimeStep(
                        seen, action, reward, following, terminated, truncated, is_first, slot, *masks, self._brain
                    )
                )
                (self._under_way.discard if terminated or truncated else self._under_way.add)(slot)
        return steps
