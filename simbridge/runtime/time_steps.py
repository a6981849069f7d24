"""Pairs each decision with what came of it, as a `TimeStep`."""

from typing import Any

from simbridge.core.arrays import Bools, Indices
from simbridge.core.experience import TimeStep
from simbridge.core.port import BrainPort


class StepCollector:
    """Stores what the slots in some rows of a port saw and did, until the port says that a decision has closed."""

    def __init__(self, brain: str, port: BrainPort, rows: Indices) -> None:
        self._brain, self._port, self._rows = brain, port, rows
        self._decisions: dict[int, tuple[Any, Any, Any]] = {}
        self._in_mid_life: set[int] = set()

    def note_decisions(self, wanted: Bools | bool = True) -> None:
        """Stores the decisions that the next step will take, of all the slots or of the `wanted` ones."""
        port = self._port
        slots = (port.deciding[self._rows] & wanted).nonzero()[0]
        rows = self._rows[slots]
        masks = [None] * len(rows) if port.masks is None else port.masks[rows]
        decisions = zip(port.observations[rows], port.actions[rows], masks, strict=True)
        self._decisions.update(zip(slots.tolist(), decisions, strict=True))

    def closed_steps(self) -> list[TimeStep]:
        """Returns a time step for each stored decision that the latest step closed."""
        slots = self._port.closed[self._rows].nonzero()[0]
        batch, steps = self._port.experiences(self._rows[slots], slots), []
        ends = batch.rewards.tolist(), batch.next_observations, batch.terminated.tolist(), batch.truncated.tolist()
        for row, (slot, reward, following, terminated, truncated) in enumerate(zip(slots.tolist(), *ends, strict=True)):
            if slot in self._decisions:
                observation, action, mask = self._decisions.pop(slot)
                transition = observation, action, reward, following, terminated, truncated
                next_mask = None if mask is None else batch.next_masks[row]
                steps.append(TimeStep(*transition, slot not in self._in_mid_life, slot, mask, next_mask, self._brain))
                (self._in_mid_life.discard if terminated or truncated else self._in_mid_life.add)(slot)
        return steps
