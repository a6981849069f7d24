"""Provides an agent that learns nothing and remembers everything, for testing loops."""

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
    """A `LearningAgent` that always takes the same action, and keeps what it is told came of each decision.

    Like a real agent, it refuses a decision in a slot that has one open, and an experience in a slot that has none.

    Args:
        encoder: By default, one for observations of one number.
        action_mapper: By default, one for two choices.
        action: The encoded action that it always takes.

    Example:
        ```python
        agent = TestAgent()
        AgentEnvLoop(TestEnv(), agent).run_steps(3)
        assert [step.reward for step in agent.steps] == [1, 1, 1]
        ```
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
        """Every decision that was closed while training, in order."""
        self.total_steps = 0
        self.is_train = True
        self._open: dict[int, Floats] = {}

    def act(self, observation: Any, mode: ActMode, *, slot: int = 0, mask: ArrayLike | None = None) -> Any:
        """Returns the fixed action, decoded. While exploring, it opens a decision in the slot."""
        return self.action_mapper.decode(self.act_batch(self.encoder.encode(observation)[None], mode, slots=[slot])[0])

    def act_batch(
        self, observations: ArrayLike, mode: ActMode, *, slots: ArrayLike | None = None, masks: ArrayLike | None = None
    ) -> Floats:
        """Returns the fixed action for each row. While exploring, it opens a decision in each slot."""
        rows = np.array(observations, np.float32)
        for slot, row in zip(range(len(rows)) if slots is None else np.asarray(slots).tolist(), rows, strict=True):
            if mode is ActMode.EXPLORE and self.is_train and self._open.setdefault(slot, row) is not row:
                raise UsageError(f"slot={slot} acted again before observing what came of its last decision.")
        return np.tile(self.action, (len(rows), 1))

    def observe(self, experience: Experience) -> None:
        """Closes the slot's open decision, and adds it to `steps`."""
        self.observe_batch(Experiences.of_one(experience, self.encoder.encode(experience.next_observation)[None]))

    def observe_batch(self, experiences: Experiences) -> None:
        """Closes each row's open decision, and adds it to `steps`."""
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
        """Drops the slot's open decision, if it has one."""
        self._open.pop(slot, None)

    def episode_extras(self) -> dict[str, float]:
        """Returns no metrics, since this agent makes no updates."""
        return {}

    def train(self) -> None:
        """Makes the agent record its decisions again."""
        self.is_train = True

    def eval(self) -> None:
        """Stops the agent from recording until `train`."""
        self.is_train = False

    def save(self, path: str | Path) -> list[Path]:
        """Writes `total_steps` to a checkpoint, and returns its path in a list."""
        checkpoint.write(Path(path), {"test agent": {"total_steps": self.total_steps}})
        return [Path(path)]

    def load(self, path: str | Path) -> None:
        """Reads `total_steps` from a checkpoint that `save` wrote."""
        self.total_steps = checkpoint.part_of(Path(path), "test agent")["total_steps"]
