"""The base of every algorithm: what an agent does alike however it learns."""

import typing
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from simbridge import nn
from simbridge.core import checkpoint
from simbridge.core.arrays import Floats, Indices
from simbridge.core.encoder import ObservationEncoder
from simbridge.core.errors import NonFiniteError, UsageError
from simbridge.core.experience import Experience, Experiences
from simbridge.core.mappers import ActionMapper
from simbridge.core.protocols import ActMode
from simbridge.core.seeds import seed_words
from simbridge.core.selection import Requests, SlotRows
from simbridge.core.state import State, copy_arrays, leaves
from simbridge.jit.tasks import Task
from simbridge.nn.config import NetworkLike, network_config
from simbridge.nn.optimizer import GradientFunction, OptimizerSettings
from simbridge.rl.buffer import DecisionBuffer, now_selected
from simbridge.rl.config import AgentConfig, checked_config_class
from simbridge.rl.epsilon import EpsilonSchedule, StepCounts, epsilon_at, scheduled_steps, set_epsilon
from simbridge.rl.heads import SAMPLE, Head
from simbridge.rl.memories import Memories
from simbridge.rl.normalizer import new_normalizer
from simbridge.rl.policy import Policy
from simbridge.rl.policy_spec import PolicySpec


class Agent(ABC):
    """A policy, and an algorithm that improves it. All its slots, in all worlds, share that policy and one buffer.

    An algorithm is a subclass of `OnPolicyAgent` or `OffPolicyAgent`. It annotates `config` with its config class,
    picks a `head`, makes its optimiser in `setup`, and learns in `update`.

    Args:
        encoder: turns an observation into numbers.
        action_mapper: turns numbers into an action.
        config: the algorithm's settings.
        device: where a torch network runs.
        seed: fixes the first weights and every random draw.
        network: a `NetworkConfig`, or a factory of your own.
        threads: how many share the work. By default there is one for each core.
        slots: how many slots will act, if that is known. More are added as they come.
    """

    config: AgentConfig
    head: Head
    """How the policy's outputs become actions."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """A run's settings for a game that has no tuned ones, with the keys that `--set` takes."""
    imported_defaults: ClassVar[Mapping[str, Any]] = {}
    """What changes in those for an imported environment, whose steps are slow."""
    search_space: ClassVar[Mapping[str, Any]] = {"learning_rate": (1e-4, 1e-2), "gamma": [0.9, 0.95, 0.98, 0.99, 0.995]}
    """The config's fields that `sweep` searches, each with a list of choices, or a pair of bounds on a log scale."""
    supports_ranks: ClassVar[bool] = False
    """Whether the algorithm can train in several processes under torchrun."""

    buffer: DecisionBuffer
    optimizer: nn.Optimizer
    """`setup` makes this, with `new_optimizer`."""
    epsilon_schedule: EpsilonSchedule | None = None
    """`setup` sets this if the head explores by acting at random."""

    def __init__(
        self,
        encoder: ObservationEncoder,
        action_mapper: ActionMapper,
        config: AgentConfig | None = None,
        device: str = "cpu",
        seed: int = 0,
        *,
        network: NetworkLike | None = None,
        threads: int | None = None,
        slots: int | None = None,
    ) -> None:
        config_class = self.config_class()
        if not isinstance(config, config_class | None):
            raise UsageError(f"This agent takes a {config_class.__name__}, not {type(config).__name__}.")
        if not isinstance(getattr(self, "head", None), Head):
            raise UsageError(f"{type(self).__name__} needs a head, as in `head = rl.ActorCritic()`.")
        self.config, self._seed = config or config_class(), seed
        self.policy = Policy(
            encoder, action_mapper, network_config(network, self.default_network()), seed, threads, head=self.head,
            algorithm=self.config.algorithm, device=device,
        )  # fmt: skip
        self.has_memory = self.policy.has_memory
        self.is_train = True
        """Whether the agent learns. `eval` and `train` set it."""
        steps = np.zeros(1, np.int64)
        self._counts = StepCounts(steps, steps, steps.copy(), steps.copy())
        self._memories = Memories(self.policy.network.memory_size)  # apart from those behind actions that are not kept
        self._observed_this_tick: set[int] = set()
        self._learning_rate: float | None = None
        self._prepare(slots)
        self.setup()
        self._require_complete_setup()
        if self.epsilon_schedule:
            self.epsilon_schedule = EpsilonSchedule(*map(float, self.epsilon_schedule))
            self.policy.epsilon = self.epsilon_schedule.initial

    # What an algorithm writes, and what it calls.

    @abstractmethod
    def setup(self) -> None:
        """Makes `self.optimizer`, and whatever else the algorithm keeps. The config and the policy exist by now."""

    @classmethod
    def settings_for_imported(cls, seats: int, sides: int) -> dict[str, Any]:
        """Returns values for the config's fields that suit an imported brain with so many seats and sides."""
        return {}

    def new_optimizer(self, add_gradient: GradientFunction, **options: Any) -> nn.Optimizer:
        """Returns an optimiser for a loss, by default over the policy's network. The options are `nn.Optimizer`'s."""
        policy = self.policy
        normalizer = (
            new_normalizer(policy.encoder.size) if self.buffer.stores_normalised else policy.observation_normalizer
        )
        options = {"networks": [policy.network], "threads": policy.threads, **options}
        return nn.Optimizer(add_gradient, transform=normalizer.transform, **options)

    def new_network(self, spec: nn.NetworkSpec, name: str) -> nn.Network:
        """Returns a further network with the run's network settings. The same name gives the same first weights."""
        return nn.build_network(spec, self.policy.config, seed_words(self._seed, name, 4), self.policy.device)

    def new_random_keys(self, name: str) -> Indices:
        """Returns two keys for `rl.random_bits`, which follow from the agent's seed and the name."""
        return np.array(seed_words(self._seed, name, 2), np.int64)

    def take_gradient_steps(self, data: Any, edges: Indices) -> None:
        """Takes one gradient step for each minibatch, at the scheduled learning rate. The loss is given `data`."""
        settings = self._optimizer_settings()
        is_finite = self.optimizer.take_steps(data, edges, settings)
        self._learning_rate = settings.learning_rate
        if not is_finite:
            raise NonFiniteError(f"The loss is not finite at update {self.updates}: {self.episode_extras()}")

    def episode_extras(self) -> dict[str, float]:
        """Returns the metrics of the latest update, or nothing before the first."""
        if self._learning_rate is None:
            return {}
        metrics = self.optimizer.means() | {"learning_rate": self._learning_rate}
        if self.head.has_q_values:
            metrics["epsilon"] = self._scheduled_epsilon()
        return metrics

    # Acting and observing.

    @property
    def total_steps(self) -> int:
        """The number of experiences that the agent has observed while training."""
        return self._counts.own.item()

    @total_steps.setter
    def total_steps(self, steps: int) -> None:
        self._counts.own[0] = steps

    @property
    @abstractmethod
    def updates(self) -> int:
        """The number of updates so far."""

    @property
    def awaits_update(self) -> bool:
        """Whether stopping now would leave experience that has not been learnt from."""
        return False

    def train(self) -> None:
        """Lets the agent learn again after `eval`."""
        self.is_train = True

    def eval(self) -> None:
        """Freezes learning and the normalisers until `train`."""
        self.is_train = False

    def value(self, observation: Any) -> float:
        """Returns the critic's estimate of the discounted return, in the units of the rewards."""
        return self.policy.value(observation)

    def act(self, observation: Any, mode: ActMode, *, slot: int = 0, mask: ArrayLike | None = None) -> Any:
        """Returns the action for one observation. With `ActMode.EXPLORE`, an `observe` for the slot must follow."""
        rows, masks = self.policy.encoder.batch_of_one(observation, mask)
        return self.policy.action_mapper.decode(self.act_batch(rows, mode, slots=[slot], masks=masks)[0])

    def act_batch(
        self, observations: ArrayLike, mode: ActMode, *, slots: ArrayLike | None = None, masks: ArrayLike | None = None
    ) -> Floats:
        """Returns encoded actions for encoded observations. Row `i` belongs to `slots[i]`, by default to slot `i`."""
        requests = self.policy.requests(observations, slots, masks)
        for task in self.act_tasks(requests, mode):
            task()
        return requests.actions

    def act_tasks(self, requests: Requests, mode: ActMode) -> list[Task]:
        """Returns the tasks of a tick that answer the requests and, while the agent learns, open the decisions."""
        if mode is not ActMode.EXPLORE:
            return self.policy.act_tasks(requests, mode)
        if not self.is_train:  # Acting at random is only for learning, but a policy's own mix is part of its play.
            return self.policy.act_tasks(requests, ActMode.EXPLOIT if self.epsilon_schedule else mode)
        requests, decider = self.policy.checked(requests), self.policy.decider
        self.buffer.reserve(len(requests.selection.row_of_slot), requests.masks.shape[1])
        choose = decider.task(SAMPLE, requests, self._memories, self.buffer)
        if not self.epsilon_schedule:
            return [choose]
        return [set_epsilon.task(lambda: (decider.epsilon, self.epsilon_schedule, self._counts)), choose]

    def observe(self, experience: Experience) -> None:
        """Closes the open decision of the experience's slot, and learns if an update is due."""
        # Single experiences carry no clock, so a tick is over when a slot comes round again.
        again = self.is_train and experience.slot in self._observed_this_tick
        if again:
            self._observed_this_tick.clear()
        self._observed_this_tick.add(experience.slot)
        following, masks = self.policy.encoder.batch_of_one(experience.next_observation, experience.next_mask)
        self.observe_batch(Experiences.of_one(experience, following, masks), int(again))

    def observe_batch(self, experiences: Experiences, ticks: int = 1) -> None:
        """Closes one tick's decisions, and learns if an update is due. Call it at every tick, even with no rows."""
        for task in self.observe_tasks(SlotRows.of_slots(experiences.slots), experiences, ticks):
            task()

    def observe_tasks(self, selection: SlotRows, experiences: Experiences, ticks: int = 1) -> list[Task]:
        """Returns the tasks of a tick that close the selected decisions, and that update when that is due."""
        if not self.is_train:
            return [lambda: self._move_on_without_learning(selection, experiences)]
        choices, given = self.policy.layout.edges[-1], experiences.next_masks.shape[1]
        if self.buffer.keeps_next_masks and given not in (0, choices):
            raise UsageError(f"Expected next masks of {choices} choices, but got {given}.")
        return self._learning_tasks(selection, experiences, ticks)

    def on_episode_start(self, slot: int = 0) -> None:
        """Says that a slot starts afresh. An episode that it left unfinished counts as truncated."""
        self.leave(np.array([slot]))

    def leave(self, slots: Indices) -> None:
        """Does what `on_episode_start` does, for many slots."""
        self.forget(slots)
        self._memories.forget(slots)
        self.buffer.leave(slots)

    def forget(self, slots: Indices) -> None:
        """Clears the memories with which these slots act when they are not learning."""
        self.policy.forget(slots)

    # Saving and loading.

    def save(self, path: str | Path) -> list[Path]:
        """Writes the networks, normalisers, optimiser, random streams and counters to one safetensors file."""
        checkpoint.write(Path(path), self.state())
        return [Path(path)]

    def load(self, path: str | Path) -> None:
        """Reads all that `save` wrote. Episodes in progress count as truncated."""
        self.require_fit(state := checkpoint.read(Path(path)), path)
        self.restore(state)
        self.buffer.leave(np.arange(len(self.buffer.is_open)))

    def state(self) -> State:
        """Returns what a checkpoint holds, as nested dicts. An array that a subclass adds is restored in place."""
        return {
            "about": msgspec.to_builtins(self.policy.spec()),
            "policy": self.policy.state(),
            "optimizer": self.optimizer.state(),
            "total_steps": self.total_steps,
        }

    def restore(self, state: State) -> None:
        """Puts back what `state` returned. A subclass needs its own only for values that are not arrays."""
        self.policy.restore(state["policy"])
        self.optimizer.restore(state["optimizer"])
        copy_arrays(self.state(), state)
        self.total_steps = state["total_steps"]

    def require_fit(self, state: State, origin: object) -> None:
        """Raises an error unless this agent could have saved the state. `origin` is what the error calls it."""
        stored = PolicySpec.stored_in(state, origin)
        if "optimizer" not in state:
            raise UsageError(f"{origin} holds only a policy. Read it with Policy.load, for policy.take_weights.")
        checkpoint.require_same(origin, "algorithm", stored.algorithm, self.config.algorithm)
        stored.require_same(self.policy.spec(), origin)

    def __reduce__(self) -> NoReturn:
        # Its networks and its optimiser share memory, which a copy would part.
        raise UsageError("An agent cannot be copied or pickled. Use save and load, or policy.frozen_copy().")

    # What a run calls.

    @classmethod
    def config_class(cls) -> type[AgentConfig]:
        """Returns the class with which the algorithm has annotated `config`."""
        return checked_config_class(typing.get_type_hints(cls)["config"], cls.__name__)

    def compile_kernels(self) -> None:
        """Takes a small agent like this through an update, so that compiling neither counts as training nor lags."""
        policy, count = self.policy, 8
        if not policy.network.is_compiled:
            return
        network = msgspec.structs.replace(policy.config, hidden=(2,) * len(policy.config.hidden))
        config = self._config_for_a_quick_update()
        small = type(self)(policy.encoder, policy.action_mapper, config, network=network, threads=1, slots=count)
        seen, ends = np.zeros((count, policy.encoder.size)), np.arange(count) % 2
        small.act_batch(seen, ActMode.EXPLORE)
        with suppress(NonFiniteError):  # a loss need not make sense of these numbers
            small.observe_batch(Experiences(np.arange(count), seen, ends, ends))

    # What OnPolicyAgent and OffPolicyAgent fill in.

    @abstractmethod
    def _prepare(self, slots: int | None) -> None:
        """Makes the buffer and the counters."""

    @abstractmethod
    def _learning_tasks(self, selection: SlotRows, experiences: Experiences, ticks: int) -> list[Task]:
        """Returns what `observe_tasks` returns while the agent learns."""

    @abstractmethod
    def _optimizer_settings(self) -> OptimizerSettings:
        """Returns the learning rate, and the optimiser's other settings, for the update that is under way."""

    @abstractmethod
    def _config_for_a_quick_update(self) -> AgentConfig:
        """Returns a config with which the first tick ends in an update."""

    @classmethod
    def default_network(cls) -> nn.NetworkConfig:
        """Returns the network settings that the algorithm's `defaults` give."""
        dotted = {key.removeprefix("network."): value for key, value in cls.defaults.items() if "network." in key}
        return msgspec.convert({**cls.defaults.get("network", {}), **dotted}, nn.NetworkConfig)

    def _require_complete_setup(self) -> None:
        """Refuses the omissions in an algorithm that would otherwise train, or resume, wrongly and in silence."""
        kind = type(self)
        if not hasattr(self, "optimizer"):
            raise UsageError(f"{kind.__name__}.setup must set self.optimizer = self.new_optimizer(...).")
        if self.head.has_q_values and not self.epsilon_schedule:
            raise UsageError(f"{kind.__name__}.setup must set self.epsilon_schedule, or the agent never explores.")
        base: Any = next(cls for cls in kind.__mro__ if "_prepare" in vars(cls))
        own, inherited = self.state(), base.state(self)
        if not inherited.keys() <= own.keys():
            raise UsageError(f"{kind.__name__}.state must add to super().state(), and not replace it.")
        added = leaves({name: own[name] for name in own.keys() - inherited.keys()})
        if kind.restore is base.restore and kind.require_fit is base.require_fit:
            for name in (name for name, value in added if not isinstance(value, np.ndarray)):
                raise UsageError(f"{kind.__name__} needs a restore(state) for {name!r}, which is not an array.")

    def _scheduled_steps(self) -> int:
        return scheduled_steps(self._counts)

    def _scheduled_epsilon(self) -> float:
        return epsilon_at(self.epsilon_schedule, self._scheduled_steps()) if self.epsilon_schedule else 0.0

    def _move_on_without_learning(self, selection: SlotRows, experiences: Experiences) -> None:
        slots, rows = now_selected(selection)
        self.buffer.leave(slots)
        self.leave(slots[experiences.terminated[rows] | experiences.truncated[rows]])


def share_schedule_clock(agents: Sequence[Agent]) -> None:
    """Makes the schedules of all these agents count the sum of their steps, as a run with several brains does."""
    shared = np.array([agent.total_steps for agent in agents], np.int64)
    for number, agent in enumerate(agents):
        agent._counts = agent._counts._replace(own=shared[number : number + 1], shared=shared)
