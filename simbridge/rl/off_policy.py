"""The base of algorithms that learn at every tick from a replay buffer, after a warm-up of random play."""

import functools
from abc import abstractmethod
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from simbridge import nn
from simbridge.core.arrays import NO_ROWS, Doubles, Floats, Indices
from simbridge.core.errors import UsageError
from simbridge.core.experience import Experiences
from simbridge.core.limits import COUNT, FRACTION
from simbridge.core.selection import SlotRows
from simbridge.core.state import State
from simbridge.jit.compile import Kernel
from simbridge.jit.tasks import Task, TaskKernel
from simbridge.nn.optimizer import GradientFunction, OptimizerSettings
from simbridge.rl.agent import Agent
from simbridge.rl.config import SIZE, AgentConfig
from simbridge.rl.epsilon import EpsilonSchedule
from simbridge.rl.normalizer import Normalizer, add_samples
from simbridge.rl.replay import ReplayBuffer, ReplaySample, Transitions, empty_sample

_MOST_SAMPLES_AT_ONCE = 2**16
# In a smaller unit an episode's end is an error far past the Huber loss's bend, and is hardly learnt from.
_REWARDS_IN_A_UNIT = 10
_NEGLIGIBLE_REWARD = 1e-36  # float32 could not hold the scale of a much smaller one


class OffPolicyConfig(AgentConfig, frozen=True, kw_only=True):
    """The settings of any algorithm that learns from a replay buffer."""

    limits = {
        "buffer_size": (0, 2**31),
        "learning_starts": COUNT,
        "updates_per_tick": (0, 1e4),
        "n_step": (1, 1000),
        "tau": (1e-9, 1),
        "target_every": SIZE,
        "priority_exponent": FRACTION,
        "importance_exponent": FRACTION,
    }

    buffer_size: int = 0
    """The most transitions that are kept. 0 means 300,000, or fewer if their observations would take over 2 GB."""
    learning_starts: int = 1000
    """The steps of random play before the first update."""
    updates_per_tick: float = 1.0
    """The gradient steps for each tick, which are divided by the decision period. It may be a fraction."""
    n_step: int = 3
    """The rewards that a TD target adds up before it bootstraps."""
    tau: float = 0.01
    """How far the target networks move towards the learnt ones. 1 copies them."""
    target_every: int = 1
    """The updates between those moves."""
    priority_exponent: float = 0.0
    """Above 0, transitions are drawn in proportion to this power of their error."""
    importance_exponent: float = 0.5
    """How much of the bias of prioritised drawing is corrected, from none to 1."""

    def capacity_for(self, observation_size: int) -> int:
        """Returns the replay buffer's capacity. It is the same on every machine, so that a run can resume on any."""
        bytes_each = 2 * 4 * observation_size  # an observation and the next one, in float32
        return self.buffer_size or max(1, min(300_000, 2 * 10**9 // bytes_each))


class OffPolicyAgent(Agent):
    """Keeps the latest steps in `self.buffer`, and calls `update` with a sample of them whenever one is due.

    Critics learn values in a unit that follows the largest reward, so the size of rewards does not matter. A loss
    multiplies rewards by `policy.return_normalizer.transform[1, 0]` to put them into that unit.
    """

    config: OffPolicyConfig
    buffer: ReplayBuffer
    defaults = {
        "steps": 300_000,
        "num_envs": 8,
        "network": {"activation": "relu"},
        "self_play": {"snapshot_every": 2000},
    }
    search_space = {**Agent.search_space, "batch_size": [64, 128, 256], "n_step": [1, 3, 5], "tau": (2e-3, 0.1)}

    critics: nn.Network
    """The network that learns values. It is the policy's own, unless `setup` sets another."""

    @functools.cached_property
    def targets(self) -> nn.Network:
        """The slow copy of `critics`, from which TD targets bootstrap. If `setup` sets `critics`, it must set this."""
        return self.policy.frozen_copy().network

    def new_optimizer(self, add_gradient: GradientFunction, **options: Any) -> nn.Optimizer:
        """Returns an optimiser that makes `targets` follow `critics`. By default the loss gets those two networks."""
        following = {} if self.targets is self.critics else {"targets": self.targets.parameters}
        return super().new_optimizer(add_gradient, **{"networks": [self.critics, self.targets], **following, **options})

    @abstractmethod
    def update(self, transitions: Transitions, sample: ReplaySample) -> None:
        """Learns from the sampled transitions, by calling `take_gradient_steps` with `sample.edges`."""

    @property
    def value_scale(self) -> float:
        """The factor that turns rewards into the critics' unit."""
        return self.policy.return_normalizer.transform.item(1, 0)

    @property
    def updates(self) -> int:
        """The number of gradient steps so far."""
        return self.optimizer.steps

    def opt(self, buffer: ReplayBuffer | None = None) -> None:
        """Takes one gradient step, on a buffer that someone else has filled or by default on the agent's own."""
        buffer = self.buffer if buffer is None else buffer
        if not self.is_train:
            raise UsageError("The agent is in eval mode, which freezes learning. Call train() first.")
        self._require_fitting_buffer(buffer)
        self._update_from(buffer, 1)
        self._counts.external[0] = max(self._counts.external[0], buffer.added)
        self.policy.epsilon = self._scheduled_epsilon()

    def opt_with_record(self, buffer: ReplayBuffer | None = None) -> dict[str, float]:
        """Takes one gradient step as `opt` does, and returns its metrics."""
        self.opt(buffer)
        return self.episode_extras()

    def state(self) -> State:
        """Returns what a checkpoint holds, as nested dicts."""
        unseen = self.buffer.added - self._seen_by_normalizers.get(self.buffer, 0)
        counters = {"updates_owed": self._updates_owed.item(), "unstudied": unseen}
        return super().state() | {"targets": self.targets.arrays(), **counters}

    def restore(self, state: State) -> None:
        """Puts back what `state` returned. If the buffer is restored too, that must come first."""
        super().restore(state)
        self._updates_owed[0] = state["updates_owed"]
        self._seen_by_normalizers[self.buffer] = max(0, self.buffer.added - state["unstudied"])
        self._counts.random_until[0] = 0 if self.updates else self.config.learning_starts

    def _prepare(self, slots: int | None) -> None:
        config, encoder, action = self.config, self.policy.encoder, self.policy.action_mapper.spec
        if self.has_memory:
            raise UsageError(
                f"A recurrent network needs an algorithm that learns from rollouts, such as the default one, and not "
                f"{config.algorithm}. Stacked frames work with any."
            )
        self.buffer = ReplayBuffer(
            config.capacity_for(encoder.size), encoder.size, action.width, priority_exponent=config.priority_exponent,
            importance_exponent=config.importance_exponent, seed=self._seed,
        )  # fmt: skip
        self.buffer.name_of = encoder.spec.name_of
        self.critics = self.policy.network
        if not self.head.has_q_values:  # the warm-up is then the only random play
            self.epsilon_schedule = self.epsilon_schedule or EpsilonSchedule(0, 0, 1)
        self._counts.random_until[0] = config.learning_starts
        self._updates_owed = np.zeros(1)
        self._seen_by_normalizers: WeakKeyDictionary[ReplayBuffer, int] = WeakKeyDictionary()
        """How many of each buffer's transitions the normalisers have seen."""
        self._samples: dict[int, ReplaySample] = {}

    def _require_complete_setup(self) -> None:
        super()._require_complete_setup()
        critics, trained = self.critics.parameters, self.optimizer.adam.parameters
        if critics.ctypes.data != trained.ctypes.data or len(critics) != len(self.targets.parameters):
            raise UsageError(
                f"In {type(self).__name__}, self.targets must be a copy of self.critics, and the optimiser's "
                "parameters must begin with those of self.critics, as in `parameters=nn.join([self.critics, actor])`."
            )

    def _learning_tasks(self, selection: SlotRows, experiences: Experiences, ticks: int) -> list[Task]:
        config = self.config
        earned = ticks * (config.updates_per_tick / self.policy.action_mapper.spec.period)
        counters = self._updates_owed, self.buffer.added_counter, config.learning_starts or 1, float(earned)
        return [
            self.buffer.close_task(selection, experiences, self._counts.own),
            _owe_updates.task(lambda: counters, self._make_owed_updates),
        ]

    def _make_owed_updates(self, owed: int) -> None:
        most = _MOST_SAMPLES_AT_ONCE // self.config.batch_size or 1
        while owed > most:
            self._update_from(self.buffer, most)
            owed -= most
        self._update_from(self.buffer, owed)

    def _update_from(self, buffer: ReplayBuffer, minibatches: int) -> None:
        config = self.config
        if minibatches not in self._samples:
            self._samples[minibatches] = empty_sample(config.batch_size, minibatches)
        buffer.sample_into(sample := self._samples[minibatches], config.gamma, config.n_step)
        self._teach_normalizers(buffer)
        self._counts.random_until[0] = 0
        self.update(buffer.transitions, sample)
        if buffer.is_prioritised:
            buffer.update_priorities(sample.rows, sample.errors)
        if not self.targets.is_compiled:
            for target, source in zip(self.targets.own_statistics(), self.critics.own_statistics(), strict=True):
                target[...] = source

    def _teach_normalizers(self, buffer: ReplayBuffer) -> None:
        """Shows the normalisers the buffer's new transitions."""
        policy, table, added = self.policy, buffer.transitions, buffer.added
        normalizers = policy.observation_normalizer, policy.return_normalizer
        start, self._seen_by_normalizers[buffer] = self._seen_by_normalizers.get(buffer, 0), added
        change = _add_transitions.call(
            table.observations, table.rewards, start, added, *normalizers, policy.config.normalize
        )
        if change != 1:  # The critics keep their estimates when their unit grows (PopArt: van Hasselt et al., 2016).
            for network in dict.fromkeys([self.critics, self.targets]):
                for array in network.output_layers():
                    array *= change

    def _optimizer_settings(self) -> OptimizerSettings:
        config = self.config
        rate = config.learning_rate_at(self._scheduled_steps())
        return OptimizerSettings(rate, float(config.max_grad_norm), float(config.tau), config.target_every)

    def _config_for_a_quick_update(self) -> AgentConfig:
        period = float(self.policy.action_mapper.spec.period)
        return msgspec.structs.replace(self.config, buffer_size=8, learning_starts=0, updates_per_tick=min(period, 1e4))

    def _require_fitting_buffer(self, buffer: ReplayBuffer) -> None:
        if not isinstance(buffer, ReplayBuffer):
            raise UsageError(f"opt takes a ReplayBuffer, not {type(buffer).__name__}.")
        table, spec = buffer.transitions, self.policy.action_mapper.spec
        found = table.observations.shape[1], table.actions.shape[1], table.masks.shape[1] or spec.choices
        if found != (wanted := (self.policy.encoder.size, spec.width, spec.choices)):
            raise UsageError(
                f"The agent's observations, actions and masks have the sizes {wanted}; the buffer's {found}."
            )
        first_new = max(self._seen_by_normalizers.get(buffer, 0), buffer.added - buffer.capacity)
        new_rows = np.arange(first_new, buffer.added) % buffer.capacity
        for column, branch in enumerate(spec.branches):
            if not np.isin(table.actions[new_rows, column], range(len(branch.labels))).all():
                raise UsageError(
                    f"The buffer holds an action that is not one of the choices 0 to {len(branch.labels) - 1}."
                )


@TaskKernel
def _owe_updates(owed: Doubles, added: Indices, learning_starts: int, earned: float) -> int:
    """Adds a tick's share of updates once the warm-up is over, and returns the whole number of them that is due."""
    if added[0] >= learning_starts:
        owed[0] += earned
    due = int(owed[0])
    owed[0] -= due
    return due


@Kernel
def _add_transitions(
    observations: Floats,
    rewards: Floats,
    start: int,
    stop: int,
    normalizer: Normalizer,
    returns: Normalizer,
    normalize: bool,
) -> float:
    """Has the normalisers see the transitions with these numbers. Returns the factor by which the values' scale fell.

    The first of the returns' moments is the largest reward. Until there is one, values have no unit to change.
    """
    capacity, largest_before = len(rewards), returns.moments[0, 0]
    start = max(start, stop - capacity)
    while start < stop:
        first = start % capacity
        last = min(capacity, first + stop - start)
        add_samples(normalizer, observations[first:last], NO_ROWS, normalize)
        for row in range(first, last):
            if abs(rewards[row]) > max(returns.moments[0, 0], _NEGLIGIBLE_REWARD):
                returns.moments[0, 0] = abs(rewards[row])
        start += last - first
    largest = returns.moments[0, 0]
    returns.transform[1, 0] = 1 / (_REWARDS_IN_A_UNIT * (largest if largest else 1))
    return float(largest_before / largest) if largest_before else 1.0
