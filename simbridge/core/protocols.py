"""How environments, policies and learning agents meet."""

import enum
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from simbridge.core.arrays import Floats, aligned_zeros
from simbridge.core.encoder import ObservationEncoder
from simbridge.core.experience import Experience, Experiences
from simbridge.core.mappers import ActionMapper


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


class BrainPort:
    """The arrays through which one brain meets a batch of worlds. Each has a row for every slot.

    Slot `world * per_world + seat` is one agent. The environment overwrites the arrays in place at each step.
    """

    def __init__(
        self,
        encoder: ObservationEncoder,
        action_mapper: ActionMapper,
        num_envs: int,
        *,
        sides: tuple[int, ...] = (0,),
        has_script: bool = False,
    ) -> None:
        self.encoder = encoder
        self.action_mapper = action_mapper
        self.sides = sides
        """The side of each seat, counting from 0."""
        self.per_world = len(sides)
        self.has_script = has_script
        slots = num_envs * self.per_world

        self.observations: Floats = aligned_zeros((slots, encoder.size), np.float32)
        self.actions: Floats = aligned_zeros((slots, action_mapper.spec.width), np.float32)
        """Written by the caller before a step. In scripted slots the step writes what the script chose."""
        self.scripted = np.zeros(slots, np.bool_)
        """Set by the caller where the game's own script is to decide."""

        self.rewards: Floats = aligned_zeros((slots,), np.float32)
        self.terminated = np.zeros(slots, np.bool_)
        self.truncated = np.zeros(slots, np.bool_)
        self.won = np.zeros(slots, np.bool_)
        self.final_observations: Floats = aligned_zeros((slots, encoder.size), np.float32)
        """Where an episode has just ended, its last observation. `observations` already starts the next one."""


class BatchedEnv(Protocol):
    """Worlds that step in lockstep and reset by themselves."""

    @property
    def num_envs(self) -> int: ...

    @property
    def brains(self) -> Mapping[str, BrainPort]: ...

    def reset(self, seed: int | None = None) -> None: ...

    def step(self) -> None: ...
