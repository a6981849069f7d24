"""What every learning agent does alike: single calls as batches of one, modes, saving and loading."""

import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from simbridge.core import checkpoint
from simbridge.core.arrays import Bools, Floats, Indices
from simbridge.core.errors import NonFiniteError, UsageError
from simbridge.core.experience import Experience, Experiences
from simbridge.core.port import BrainPort
from simbridge.core.protocols import ActMode
from simbridge.core.selection import SlotRows
from simbridge.core.state import State
from simbridge.jit.tasks import Task
from simbridge.nn.optimizer import Optimizer
from simbridge.rl.configs import AgentConfig
from simbridge.rl.policy import About, Policy, require_alike, slots_for
from simbridge.rl.slots import SlotBuffer

_EXPLORE = ActMode.EXPLORE  # looked up once: a small tick takes only microseconds


class Agent(ABC):
    """A `LearningAgent`. All its slots, in all worlds, share one policy and feed one buffer."""

    config: AgentConfig
    buffer: SlotBuffer
    optimizer: Optimizer
    defaults: ClassVar[Mapping[str, Any]] = {}
    imported_defaults: ClassVar[Mapping[str, Any]] = {}
    search_space: ClassVar[Mapping[str, Any]] = {}
    supports_ranks: ClassVar[bool] = False

    @classmethod
    def config_class(cls) -> type[AgentConfig]:
        return typing.get_type_hints(cls)["config"]  # type: ignore[no-any-return]

    @classmethod
    def settings_for_imported(cls, seats: int, sides: int) -> dict[str, Any]:
        return {}

    def compile_kernels(self) -> None:
        import importlib

        importlib.import_module("simbridge.rl.algorithms").compile_kernels(self.config.algorithm)

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.has_memory = policy.has_memory
        self._steps = np.zeros(1, np.int64)
        self.is_train = True
        self.schedule_clock: Callable[[], int] = lambda: self.total_steps
        """The steps that schedules count. A run with several learners gives them all its own."""
        self._observed_this_tick: set[int] = set()

    def __reduce__(self) -> NoReturn:
        """Its networks and its optimiser share memory, which a copy would part."""
        raise UsageError("An agent cannot be copied or pickled. Use save and load, or policy.frozen_copy().")

    @property
    def total_steps(self) -> int:
        return self._steps.item()

    @total_steps.setter
    def total_steps(self, steps: int) -> None:
        self._steps[0] = steps

    @property
    @abstractmethod
    def updates(self) -> int: ...

    @property
    def awaits_update(self) -> bool:
        """Whether stopping now would leave experience that has not been learnt from."""
        return False

    @abstractmethod
    def episode_extras(self) -> dict[str, float]: ...

    def train(self) -> None:
        self.is_train = True

    def eval(self) -> None:
        self.is_train = False

    def value(self, observation: Any) -> float:
        return self.policy.value(observation)

    def act(self, observation: Any, mode: ActMode, *, slot: int = 0, mask: ArrayLike | None = None) -> Any:
        rows, masks = self.policy.encoder.batch_of_one(observation, mask)
        return self.policy.action_mapper.decode(self.act_batch(rows, mode, slots=[slot], masks=masks)[0])

    def act_batch(
        self, observations: ArrayLike, mode: ActMode, *, slots: ArrayLike | None = None, masks: ArrayLike | None = None
    ) -> Floats:
        if mode is not _EXPLORE or not self.is_train:
            return self.policy.act_batch(observations, self._unrecorded(mode), slots=slots, masks=masks)
        rows, allowed = self.policy.checked(observations, masks)
        places = slots_for(rows, slots)
        if masks is not None:
            self.buffer.hold_masks(allowed.shape[1])
        return self._decide(rows, places, allowed)

    def observe(self, experience: Experience) -> None:
        # Single experiences carry no clock, so a tick is over when a slot comes round again.
        again = self.is_train and experience.slot in self._observed_this_tick
        if again:
            self._observed_this_tick.clear()
        self._observed_this_tick.add(experience.slot)
        following, masks = self.policy.encoder.batch_of_one(experience.next_observation, experience.next_mask)
        self.observe_batch(Experiences.of_one(experience, following, masks), int(again))

    def observe_batch(self, experiences: Experiences, ticks: int = 1) -> None:
        if self.is_train:
            self._learn_from(experiences, ticks)
        else:
            self.buffer.leave(experiences.slots)  # their episodes have moved on, unrecorded
            self.leave(experiences.slots[experiences.terminated | experiences.truncated])

    def bound_to(self, port: BrainPort, seats: Indices, act: Task, observe: Task) -> tuple[list[Task], list[Task]]:
        """The steps that act for a port's seats and that observe, as tasks where they can be.

        `act` and `observe` do the same through `act_batch` and `observe_batch`, and take over what a task refuses.
        The tasks hold until anything else is asked of the agent. There are none if a method that they would stand in
        for has been overridden.
        """
        is_plain = (
            _has_methods_of(self, Agent, "act_batch", "observe_batch")
            and _has_methods_of(self, _owner_of(self, "_bound"), "_decide", "_learn_from")
            and _has_methods_of(self.policy, _owner_of(self.policy, "sampling"), "sample_into")
            and _has_methods_of(self.buffer, _owner_of(self.buffer, "closing"), "close")
        )
        if not (is_plain and self.is_train and self.policy.network.is_compiled):
            return [act], [observe]
        self.policy.checked(port.observations, port.masks)
        if port.actions.shape[1] != self.policy.action_mapper.spec.width:
            raise UsageError(f"The agent's actions do not fit the environment's, of shape {port.actions.shape}.")
        self.buffer.expect(port, len(seats))
        closed = SlotRows.of_flagged(port.closed, seats), port.experiences(slice(None), np.arange(len(port.closed)))
        return self._bound(self.policy.sampling(self.buffer, port, seats, act), *closed, observe)

    def on_episode_start(self, slot: int = 0) -> None:
        self.leave(np.array([slot]))

    def leave(self, slots: Indices) -> None:
        """`on_episode_start` for many slots."""
        self.forget(slots)
        self.buffer.leave(slots)

    def forget(self, slots: Indices) -> None:
        """Clears the memory behind unrecorded actions."""
        self.policy.forget(slots)

    def save(self, path: str | Path) -> list[Path]:
        """Writes the networks, normalisers, optimiser, random streams and counters to one safetensors file."""
        checkpoint.write(Path(path), self.state())
        return [Path(path)]

    def load(self, path: str | Path) -> None:
        """Takes over all that `save` wrote. Episodes in progress count as truncated."""
        self.require_fit(state := checkpoint.read(Path(path)), path)
        self.restore(state)
        self.buffer.leave(np.arange(len(self.buffer.is_open)))

    def state(self) -> State:
        learner = {"optimizer": self.optimizer.state(), "total_steps": self.total_steps}
        return {"about": msgspec.to_builtins(self.policy.about()), "policy": self.policy.state(), **learner}

    def require_fit(self, state: State, origin: object) -> None:
        require_alike(origin, About.of(state, origin), self.policy.about())
        if "optimizer" not in state:
            raise UsageError(f"{origin} holds only a policy. Read it with Policy.load, for policy.take_weights.")

    def restore(self, state: State) -> None:
        self.optimizer.restore(state["optimizer"])
        self.policy.restore(state["policy"])
        self.total_steps = state["total_steps"]

    def _unrecorded(self, mode: ActMode) -> ActMode:
        return mode

    def _not_finite(self) -> NonFiniteError:
        return NonFiniteError(f"The loss is not finite at update {self.updates}: {self.episode_extras()}")

    @abstractmethod
    def _decide(self, rows: Floats, slots: Indices, masks: Bools) -> Floats:
        """Samples actions, and opens the slots' decisions."""

    @abstractmethod
    def _bound(
        self, sampling: Task, selection: SlotRows, batch: Experiences, refused: Task
    ) -> tuple[list[Task], list[Task]]:
        """`_decide` and `_learn_from`, as steps."""

    @abstractmethod
    def _learn_from(self, batch: Experiences, ticks: int) -> None:
        """Closes the decisions, and updates if that is due."""


def _owner_of(instance: object, method: str) -> type:
    return next(cls for cls in type(instance).__mro__ if method in vars(cls))


def _has_methods_of(instance: object, cls: type, *methods: str) -> bool:
    """Returns whether neither a subclass of `cls` nor the instance itself overrides any of the methods."""
    return all(getattr(getattr(instance, name), "__func__", None) is getattr(cls, name) for name in methods)
