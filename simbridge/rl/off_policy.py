"""What DQN and SAC share: a replay buffer, a warm-up of random play, target networks, and updates at every tick."""

from abc import abstractmethod
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np

from simbridge.core.arrays import NO_ROWS, Bools, Floats, Indices
from simbridge.core.errors import UsageError
from simbridge.core.experience import Experiences
from simbridge.core.protocols import ActMode
from simbridge.core.selection import SlotRows
from simbridge.core.state import State, copy_arrays
from simbridge.jit.compile import Kernel
from simbridge.jit.tasks import Task
from simbridge.nn.network import Network
from simbridge.nn.normalizer import Normalizer, absorb
from simbridge.nn.optimizer import OptimizerSettings
from simbridge.rl.agent import Agent
from simbridge.rl.configs import ReplayConfig
from simbridge.rl.policy import Policy
from simbridge.rl.replay import ReplayBuffer, Sample, empty_sample

_MOST_SAMPLES_AT_ONCE = 2**16
# In a smaller unit an episode's end is an error far past the Huber loss's bend, and is hardly learnt from.
_REWARDS_IN_A_UNIT = 10
_NEGLIGIBLE_REWARD = 1e-36  # float32 could not hold the scale of a much smaller one


class OffPolicyAgent(Agent):
    """Critics learn values in a unit that follows the largest reward, so the size of rewards does not matter."""

    config: ReplayConfig
    buffer: ReplayBuffer
    critics: Network
    targets: Network
    loss_metrics: ClassVar[tuple[str, ...]]

    def __init__(self, policy: Policy, config: ReplayConfig, seed: int) -> None:
        super().__init__(policy)
        self.config, spec = config, policy.action_mapper.spec
        self.buffer = ReplayBuffer(
            config.capacity_for(policy.encoder.size), policy.encoder.size, spec.width,
            priority_exponent=config.priority_exponent, importance_exponent=config.importance_exponent, seed=seed,
        )  # fmt: skip
        self.buffer.name_of = policy.encoder.spec.name_of
        self._updates_a_tick = config.updates_per_tick / spec.period
        self._updates_owed, self._choices = 0.0, spec.choices
        self._studied: WeakKeyDictionary[ReplayBuffer, int] = WeakKeyDictionary()
        """How many of each buffer's transitions the normalisers have seen."""
        self._samples: dict[int, tuple[Sample, Indices]] = {}
        self._rate = config.learning_rate
        self._has_updated = False
        self._steps_from_elsewhere = 0

    @property
    def updates(self) -> int:
        return self.optimizer.steps

    @property
    def _clock(self) -> int:
        """Where a loop collects and `opt` learns, the agent observes nothing, so the buffer's steps count."""
        return max(self.schedule_clock(), self._steps_from_elsewhere)

    def opt(self, buffer: ReplayBuffer | None = None) -> None:
        """One optimisation step, by default on the agent's own buffer."""
        buffer = self.buffer if buffer is None else buffer
        if not self.is_train:
            raise UsageError("The agent is in eval mode, which freezes learning. Call train() first.")
        self._require_fit(buffer)
        self._update(buffer, 1)
        self._steps_from_elsewhere = max(self._steps_from_elsewhere, buffer.added)
        self.policy.epsilon = self._epsilon()

    def opt_with_record(self, buffer: ReplayBuffer | None = None) -> dict[str, float]:
        self.opt(buffer)
        return self.episode_extras()

    def episode_extras(self) -> dict[str, float]:
        if not self._has_updated:
            return {}
        means = self.optimizer.means(self.loss_metrics)
        means["mean_q"] /= self._value_scale()
        return {**means, "learning_rate": self._rate, **self.critics.metrics, **self.policy.network.metrics}

    def state(self) -> State:
        unstudied = self.buffer.added - self._studied.get(self.buffer, 0)
        counters = {"updates_owed": self._updates_owed, "unstudied": unstudied}
        return super().state() | {"targets": self.targets.arrays(), **counters}

    def restore(self, state: State) -> None:
        """After the buffer, if that is restored too."""
        super().restore(state)
        copy_arrays(self.state(), state)
        self._updates_owed = state["updates_owed"]
        self._studied[self.buffer] = max(0, self.buffer.added - state["unstudied"])

    def _unrecorded(self, mode: ActMode) -> ActMode:
        return ActMode.EXPLOIT if mode is ActMode.EXPLORE else mode

    def _decide(self, rows: Floats, slots: Indices, masks: Bools) -> Floats:
        self._set_epsilon()
        return self.policy.sample_into(self.buffer, slots, rows, masks)

    def _set_epsilon(self) -> None:
        is_warming_up = not self.optimizer.steps and self.total_steps < self.config.learning_starts
        self.policy.epsilon = 1.0 if is_warming_up else self._epsilon()

    def _learn_from(self, batch: Experiences, ticks: int) -> None:
        if batch.next_masks.shape[1] not in (0, self._choices):
            raise UsageError(f"Expected next masks of {self._choices} choices, but got {batch.next_masks.shape[1]}.")
        self.buffer.close(batch, self._steps)
        self._update_if_due(ticks)

    def _bound(
        self, sampling: Task, selection: SlotRows, batch: Experiences, refused: Task
    ) -> tuple[list[Task], list[Task]]:
        closing = self.buffer.closing(selection, batch, self._steps, refused)
        return [self._set_epsilon, sampling], [closing, self._update_if_due]

    def _update_if_due(self, ticks: int = 1) -> None:
        if self.buffer.added >= (self.config.learning_starts or 1):
            self._updates_owed += ticks * self._updates_a_tick
            while self._updates_owed >= 1:
                count = min(int(self._updates_owed), _MOST_SAMPLES_AT_ONCE // self.config.batch_size or 1)
                self._updates_owed -= count
                self._update(self.buffer, count)

    def _update(self, buffer: ReplayBuffer, count: int) -> None:
        config, policy = self.config, self.policy
        if count not in self._samples:
            self._samples[count] = empty_sample(count * config.batch_size), np.arange(count + 1) * config.batch_size
        sample, edges = self._samples[count]
        buffer.sample_into(sample, config.gamma, config.n_step)
        table, normalizers = buffer.transitions, (policy.observation_normalizer, policy.return_normalizer)
        change = _study.call(
            table.observations,
            table.rewards,
            self._studied.get(buffer, 0),
            buffer.added,
            *normalizers,
            policy.config.normalize,
        )
        self._studied[buffer] = buffer.added
        if change != 1:  # The critics keep their estimates when their unit grows (PopArt: van Hasselt et al., 2016).
            for array in *self.critics.output_layers(), *self.targets.output_layers():
                array *= change

        self._rate = config.learning_rate_at(self._clock)
        pace = OptimizerSettings(self._rate, float(config.max_grad_norm), float(config.tau), config.target_every)
        is_finite = self.optimizer.take_steps(self._lesson(buffer, sample), edges, pace)
        self._has_updated = True
        if not is_finite:
            raise self._not_finite()
        if buffer.is_prioritised:
            buffer.update_priorities(sample.rows, sample.errors)
        if not self.targets.is_compiled:
            self._copy_statistics()

    def _copy_statistics(self) -> None:
        for target, source in zip(self.targets.own_statistics(), self.critics.own_statistics(), strict=True):
            target[...] = source

    def _require_fit(self, buffer: ReplayBuffer) -> None:
        if not isinstance(buffer, ReplayBuffer):
            raise UsageError(f"opt takes a ReplayBuffer, not {type(buffer).__name__}.")
        table, spec = buffer.transitions, self.policy.action_mapper.spec
        found = table.observations.shape[1], table.actions.shape[1], table.masks.shape[1] or spec.choices
        if found != (wanted := (self.policy.encoder.size, spec.width, spec.choices)):
            raise UsageError(
                f"The agent's observations, actions and masks have the sizes {wanted}; the buffer's {found}."
            )
        fresh = (
            np.arange(max(self._studied.get(buffer, 0), buffer.added - buffer.capacity), buffer.added) % buffer.capacity
        )
        for column, branch in enumerate(spec.branches):
            if not np.isin(table.actions[fresh, column], range(len(branch.labels))).all():
                raise UsageError(
                    f"The buffer holds an action that is not one of the choices 0 to {len(branch.labels) - 1}."
                )

    def _value_scale(self) -> float:
        return float(self.policy.return_normalizer.transform[1, 0])

    def _epsilon(self) -> float:
        return 0.0

    @abstractmethod
    def _lesson(self, buffer: ReplayBuffer, sample: Sample) -> Any:
        """The data that the loss takes."""


@Kernel
def _study(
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
        absorb(normalizer, observations[first:last], NO_ROWS, normalize)
        for row in range(first, last):
            if abs(rewards[row]) > max(returns.moments[0, 0], _NEGLIGIBLE_REWARD):
                returns.moments[0, 0] = abs(rewards[row])
        start += last - first
    largest = returns.moments[0, 0]
    returns.transform[1, 0] = 1 / (_REWARDS_IN_A_UNIT * (largest if largest else 1))
    return float(largest_before / largest) if largest_before else 1.0
