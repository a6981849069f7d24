"""Defines the interfaces at which environments, policies and learning agents meet."""

import enum
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, Self, runtime_checkable

from numpy.typing import ArrayLike, NDArray

from simbridge.core.arrays import Bools, Doubles, Floats
from simbridge.core.errors import UsageError, named_brain
from simbridge.core.experience import Experience, Experiences
from simbridge.core.port import BrainPort
from simbridge.core.seeds import seed_words
from simbridge.core.selection import Requests, SlotRows
from simbridge.core.state import State


class ActMode(enum.Enum):
    """Says whether an actor is to explore, as in training, or to play as well as it can."""

    EXPLORE = "explore"
    """Sample an action. A learning agent keeps the decision open until it observes what came of it."""
    EXPLOIT = "exploit"
    """Play as well as possible, and record nothing. A policy then acts as its `acting` says."""


Acting = Literal["greedy", "sampled"]
"""How a trained brain picks its action: the one that it rates highest, or one drawn as in training."""


@runtime_checkable
class Actor(Protocol):
    """An actor is anything that decides: a policy, a learning agent or a person."""

    def act_batch(
        self, observations: ArrayLike, mode: ActMode, *, slots: ArrayLike | None = None, masks: ArrayLike | None = None
    ) -> Floats:
        """Returns encoded actions for encoded observations. Row `i` belongs to `slots[i]`, by default to slot `i`."""


class TaskActor(Protocol):
    """An actor that gives a tick its own tasks, so that it needs no call from Python."""

    def act_tasks(self, requests: Requests, mode: ActMode) -> Sequence[Callable[[], object]]:
        """Returns the tasks that write an action for each slot that is requested at the moment when they run."""

    def observe_tasks(self, selection: SlotRows, experiences: Experiences) -> Sequence[Callable[[], object]]:
        """Returns the tasks that take in, after a step, the selected rows of the experiences."""


@runtime_checkable
class LearningAgent(Actor, Protocol):
    """Lists what loops and sessions need of an agent that learns. A class with these members needs no base class.

    Each action that it picks under `ActMode.EXPLORE` opens a decision in its slot, which an experience later closes.
    """

    @property
    def total_steps(self) -> int:
        """The number of experiences observed while training."""

    @property
    def is_train(self) -> bool:
        """Whether the agent learns from what it observes."""

    def act(self, observation: Any, mode: ActMode, *, slot: int = 0, mask: ArrayLike | None = None) -> Any:
        """Encodes one observation, decides, and decodes the action."""

    def observe(self, experience: Experience) -> None:
        """Closes the slot's open decision, and learns when an update is due."""

    def observe_batch(self, experiences: Experiences) -> None:
        """Closes one tick's decisions. Call it every tick, even with no rows."""

    def on_episode_start(self, slot: int = 0) -> None:
        """Says that the slot starts afresh. An episode that was left unfinished counts as truncated."""

    def episode_extras(self) -> dict[str, float]:
        """Returns the metrics of the latest update."""

    def train(self) -> None:
        """Lets the agent learn again after `eval`."""

    def eval(self) -> None:
        """Freezes learning and the normalisers until `train`."""

    def save(self, path: str | Path) -> list[Path]:
        """Writes a checkpoint, and returns the files that it wrote."""

    def load(self, path: str | Path) -> None:
        """Takes over all that `save` wrote."""


class ProcessGroup(Protocol):
    """Connects the processes that train one agent together."""

    rank: int
    size: int

    def add_up(self, array: NDArray[Any]) -> None:
        """In every process, replaces the array with the sum of all theirs."""


Actions = ArrayLike | dict[str, ArrayLike]
"""Actions have a row for each slot, and come by brain if there are several."""


class BatchedEnv(ABC):
    """Steps many worlds in lockstep, and starts a new episode in each one that ends. `simbridge.make_env` returns one.

    Example:
        ```python
        with simbridge.make_env("cartpole", 64) as env:
            env.step(env.port().observations[:, 2] > 0)  # each cart goes the way that its pole leans
            print(env.experiences().rewards)
        ```
    """

    num_envs: int
    """The number of worlds."""
    brains: Mapping[str, BrainPort]
    """Each brain's observations, actions and rewards, by its name."""
    ended: Bools
    """The worlds whose episode ended at the latest step, which overwrites this array in place."""
    metrics: Mapping[str, Doubles]
    """The game's own metrics, for each world's latest finished episode."""
    may_add_metrics = True
    """Whether `metrics` may gain a name, or get a new array, as the worlds run."""
    time_limit = 0
    """The most ticks in an episode, or 0 if that is not known."""
    title = "game"
    """The game's name, for windows and progress lines."""
    tick_rate = 30.0
    """Ticks a second in a window."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def reset(self, seed: int | None = None) -> None:
        """Breaks off every episode and starts new ones, from the seed if there is one."""

    @abstractmethod
    def step(self, actions: Actions | None = None) -> None:
        """Advances every world by one tick. Without `actions`, it takes those that are in the ports."""

    def port(self, brain: str | None = None) -> BrainPort:
        """Returns a brain's arrays. The name can be left out in a game with one brain."""
        return self.brains[named_brain(brain, self.brains)]

    def experiences(self, brain: str | None = None) -> Experiences:
        """Returns copies of what came of the decisions that the latest step closed."""
        port = self.port(brain)
        slots = port.closed.nonzero()[0]
        return port.experiences(slots, slots)

    def step_task(self) -> Callable[[], object]:
        """Returns `step` as a task for a tick's list. Compiled worlds return one that machine code can call."""
        return self.step

    def start(self, seed: int) -> None:
        """Resets from a user's seed, so that neighbouring seeds share no world."""
        self.reset(seed_words(seed, "worlds", 1)[0])

    def checksum(self) -> int:
        """Returns a checksum of the first world's state, as far as that can be seen."""
        return sum(
            zlib.crc32(port.observations[: port.per_world][port.deciding[: port.per_world]].data)
            for port in self.brains.values()
        )

    def configure(self, settings: Mapping[str, Any]) -> Mapping[str, Any]:
        """Changes the game's settings, from each world's next episode on. Returns what they were."""
        raise UsageError("This environment cannot change its settings as it runs, so it takes no curriculum.")

    def snapshot(self) -> State | None:
        """Returns a copy of all the worlds, or None if they cannot be copied."""
        return None

    def state(self) -> State | None:
        """Returns a snapshot that need last only until the next step."""
        return self.snapshot()

    def fits(self, snapshot: State) -> bool:
        """Says whether `restore` can take this snapshot."""
        return False

    def restore(self, snapshot: State) -> None:
        """Puts all the worlds back as they were when the snapshot was taken."""
        raise UsageError("This environment cannot be put back to an earlier moment.")

    def close(self) -> None:  # noqa: B027
        """Lets go of any processes and windows."""

    def _take_actions(self, actions: Actions) -> None:
        by_brain: Any = actions.items() if isinstance(actions, dict) else [(None, actions)]
        for name, rows in by_brain:
            self.port(name).take_actions(rows)
