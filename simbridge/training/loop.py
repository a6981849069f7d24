"""Steps a batched environment, with each slot driven by whoever it was given to."""

from collections.abc import Sequence

import numpy as np

from simbridge.core.arrays import Indices
from simbridge.core.errors import NonFiniteError
from simbridge.core.port import BrainPort
from simbridge.core.protocols import ActMode, Actor, BatchedEnv, LearningAgent


class Driver:
    """An actor, and the rows of a port that it decides for. It knows them as its slots 0, 1, 2 and so on."""

    def __init__(self, port: BrainPort, rows: Indices, actor: Actor, mode: ActMode) -> None:
        self.port = port
        self.rows = rows
        self.actor = actor
        self.mode = mode
        self.learner = actor if isinstance(actor, LearningAgent) and mode is ActMode.EXPLORE else None
        self._slots = np.arange(len(rows))
        # With every row at every tick, the port's own arrays are the batch and nothing is copied.
        whole = port.steady and len(rows) == len(port.actions)
        self._whole_batch = port.experiences(slice(None), self._slots) if whole else None

    def act(self) -> None:
        port = self.port
        if self._whole_batch:
            port.actions[...] = self.actor.act_batch(port.observations, self.mode, slots=self._slots, masks=port.masks)
            return
        slots = port.deciding[self.rows].nonzero()[0]
        if len(slots):
            rows = self.rows[slots]
            masks = None if port.masks is None else port.masks.take(rows, axis=0)
            port.actions[rows] = self.actor.act_batch(
                port.observations.take(rows, axis=0), self.mode, slots=slots, masks=masks
            )

    def observe(self) -> None:
        if self.learner is not None:
            batch = self._whole_batch
            if batch is None:
                slots = self.port.closed[self.rows].nonzero()[0]
                batch = self.port.experiences(self.rows[slots], slots)
            self.learner.observe_batch(batch)


class AgentEnvLoop:
    """Slots that no driver has are left to the game's script."""

    def __init__(self, env: BatchedEnv, drivers: Sequence[Driver]) -> None:
        self.env = env
        self.drivers = drivers
        for port in env.brains.values():
            port.scripted[:] = True
        for driver in drivers:
            driver.port.scripted[driver.rows] = False

    def tick(self) -> None:
        try:
            for driver in self.drivers:
                driver.act()
            self.env.step()
            for driver in self.drivers:
                driver.observe()
        except NonFiniteError as error:
            name = next(name for name, port in self.env.brains.items() if port is driver.port)
            world = "" if error.slot is None else f", world {driver.rows[error.slot] // driver.port.per_world}"
            raise NonFiniteError(f"Brain {name!r}{world}: {error}") from None
