"""An agent that learns nothing and remembers everything."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from simbridge.core import checkpoint
from simbridge.core.arrays import Floats
from simbridge.core.encoder import ObservationEncoder
from simbridge.core.errors import UsageError
from simbridge.core.experience import Experience, Experiences, TimeStep
from simbridge.core.mappers import ActionMapper, DiscreteActionMapper
from simbridge.core.protocols import ActMode


class TestAgent:
    """A `LearningAgent` that always takes one encoded action. `steps` holds what it was told came of each decision.

    Like a real agent, it refuses a decision in a slot that has one open, and an experience in a slot that has none.
    """

    __test__ = False

    def __init__(
        self,
        encoder: ObservationEncoder | None = None,
        action_mapper: ActionMapper | None = None,
        action: ArrayLike = 0,
    ) -> None:
        self.encoder, self.action_mapper = encoder or ObservationEncoder(1), action_mapper or DiscreteActionMapper(2)
        self.action = np.array(np.broadcast_to(action, self.action_mapper.spec.width), np.float32)
        self.steps: list[TimeStep] = []
        self.total_steps = 0
        self.is_train = True
        self._open: dict[int, Floats] = {}

    def act(self, observation: Any, mode: ActMode, *, slot: int = 0, mask: ArrayLike | None = None) -> Any:
        return self.action_mapper.decode(self.act_batch(self.encoder.encode(observation)[None], mode, slots=[slot])[0])

    def act_batch(
        self, observations: ArrayLike, mode: ActMode, *, slots: ArrayLike | None = None, masks: ArrayLike | None = None
    ) -> Floats:
        rows = np.array(observations, np.float32)
        for slot, row in zip(range(len(rows)) if slots is None else np.asarray(slots).tolist(), rows, strict=True):
            if mode is ActMode.EXPLORE and self.is_train and self._open.setdefault(slot, row) is not row:
                raise UsageError(f"slot={slot} acted again before observing what came of its last decision.")
        return np.tile(self.action, (len(rows), 1))

    def observe(self, experience: Experience) -> None:
        self.observe_batch(Experiences.of_one(experience, self.encoder.encode(experience.next_observation)[None]))

    def observe_batch(self, experiences: Experiences) -> None:
        for row, slot in enumerate(experiences.slots.tolist() if self.is_train else []):
            if slot not in self._open:
                raise UsageError(f"An experience came for slot={slot}, which has no open decision.")
            ends = bool(experiences.terminated[row]), bool(experiences.truncated[row])
            following = (experiences.final_observations if any(ends) else experiences.next_observations)[row].copy()
            self.steps.append(
                TimeStep(
                    self._open.pop(slot), self.action, float(experiences.rewards[row]), following, *ends, slot=slot
                )
            )
            self.total_steps += 1

    def on_episode_start(self, slot: int = 0) -> None:
        self._open.pop(slot, None)

    def episode_extras(self) -> dict[str, float]:
        return {}

    def train(self) -> None:
        self.is_train = True

    def eval(self) -> None:
        self.is_train = False

    def save(self, path: str | Path) -> list[Path]:
        checkpoint.write(Path(path), {"test agent": {"total_steps": self.total_steps}})
        return [Path(path)]

    def load(self, path: str | Path) -> None:
        self.total_steps = checkpoint.part_of(Path(path), "test agent")["total_steps"]
