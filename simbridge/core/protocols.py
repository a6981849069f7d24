"""How environments, policies and learning agents meet."""

import enum
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from numpy.typing import ArrayLike

from simbridge.core.arrays import Doubles, Flags, Floats
from simbridge.core.experience import Experience, Experiences
from simbridge.core.port import BrainPort


class ActMode(enum.Enum):
    EXPLORE = "explore"
    """Sample an action. A learning agent keeps the decision open until it observes what came of it."""
    EXPLOIT = "exploit"
    """Take the best action, and record nothing."""


@runtime_checkable
class Actor(Protocol):
    """Anything that decides: a policy, a learning agent, a person."""

    def act_batch(
        self, observations: ArrayLike, mode: ActMode, *, slots: ArrayLike | None = None, masks: ArrayLike | None = None
    ) -> Floats:
        """Encoded actions for encoded observations. Row `i` belongs to `slots[i]`, by default to slot `i`."""


@runtime_checkable
class LearningAgent(Actor, Protocol):
    @property
    def total_steps(self) -> int:
        """The number of experiences observed while training."""

    @property
    def is_train(self) -> bool: ...

    def act(self, observation: Any, mode: ActMode, *, slot: int = 0, mask: ArrayLike | None = None) -> Any:
        """Encodes one observation, decides, and decodes the action."""

    def observe(self, experience: Experience) -> None:
        """Closes the slot's open decision, and learns when an update is due."""

    def observe_batch(self, experiences: Experiences) -> None:
        """Closes one tick's decisions. Call it every tick, even with no rows."""

    def on_episode_start(self, slot: int = 0) -> None:
        """Says that the slot starts afresh. An episode that was left unfinished counts as truncated."""

    def episode_extras(self) -> dict[str, float]:
        """The metrics of the latest update."""

    def train(self) -> None: ...

    def eval(self) -> None:
        """Freezes learning and the normalisers until `train`."""

    def save(self, path: str | Path) -> list[Path]: ...

    def load(self, path: str | Path) -> None: ...


class BatchedEnv(Protocol):
    """Worlds that step in lockstep and reset by themselves."""

    @property
    def num_envs(self) -> int: ...

    @property
    def brains(self) -> Mapping[str, BrainPort]: ...

    @property
    def ended(self) -> Flags:
        """The worlds whose episode ended at the latest step."""

    @property
    def metrics(self) -> Mapping[str, Doubles]:
        """The game's own metrics, for each world's latest finished episode."""

    def configure(self, settings: Mapping[str, Any]) -> None:
        """Changes the game's settings, from each world's next episode on."""

    def reset(self, seed: int | None = None) -> None: ...

    def step(self) -> None: ...
