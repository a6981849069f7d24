"""The base of algorithms that collect a rollout, learn from it, and throw it away."""

import functools
from abc import abstractmethod
from pathlib import Path
from typing import ClassVar, NamedTuple

import msgspec
import numpy as np

from simbridge.core.arrays import Bools, Floats, Indices
from simbridge.core.experience import Experiences
from simbridge.core.limits import SettingLimits
from simbridge.core.protocols import ProcessGroup
from simbridge.core.seeds import seed_words
from simbridge.core.selection import NO_MASKS, Requests, SlotRows
from simbridge.core.state import State
from simbridge.jit import streams
from simbridge.jit.compile import Kernel
from simbridge.jit.tasks import Task
from simbridge.nn.optimizer import OptimizerSettings
from simbridge.rl.agent import Agent
from simbridge.rl.buffer import NO_COUNTER, now_selected
from simbridge.rl.config import SIZE, AgentConfig
from simbridge.rl.heads import VALUE
from simbridge.rl.normalizer import add_returns
from simbridge.rl.ranks import RankSync
from simbridge.rl.rollout import Gae, RolloutBuffer


class OnPolicyConfig(AgentConfig, frozen=True, kw_only=True):
    """The settings of any algorithm that learns from rollouts."""

    limits: ClassVar[SettingLimits] = {"n_envs": SIZE, "n_steps": SIZE, "n_epochs": (1, 1000), "sequence_length": SIZE}

    n_envs: int = 1
    """The number of worlds. In a run it is another name for `num_envs`."""
    n_steps: int = 512
    """The ticks from one update to the next, which are multiplied by the decision period."""
    n_epochs: int = 4
    """How many times an update goes through its rollout."""
    sequence_length: int = 32
    """The most decisions that a recurrent network's gradient goes back through."""


class Minibatches(NamedTuple):
    """The rows of a rollout for all the gradient steps of one update."""

    order: Indices
    """The rows of one epoch after another, shuffled."""
    edges: Indices
    """Minibatch `k` is `order[edges[k] : edges[k + 1]]`."""


class OnPolicyAgent(Agent):
    """Fills `self.buffer` with a rollout, calls `update`, and empties the buffer again.

    The observations in `self.buffer.closed` are normalised, as the policy saw them when it acted.
    """

    config: OnPolicyConfig
    buffer: RolloutBuffer
    defaults = {"num_envs": 256}
    imported_defaults = {"steps": 500_000, "num_envs": 16}
    supports_ranks = True
    _updates = 0
    _sync: RankSync | None = None

    @abstractmethod
    def update(self) -> None:
        """Learns from the rollout in `self.buffer`, by calling `take_gradient_steps`."""

    def estimate_returns(self, gamma: float, gae_lambda: float) -> tuple[Floats, Floats]:
        """Returns each row's advantage and λ-return by GAE, in the units of the rewards.

        The returns also teach `policy.return_normalizer`, so a critic's targets are
        `policy.return_normalizer.normalised(returns)`. With Q-values, the returns are those of Q(λ).
        """
        policy, buffer, size = self.policy, self.buffer, len(self.buffer)
        buffer.record_advantages(Gae(self._bootstraps, gamma, gae_lambda))
        add_returns(policy.return_normalizer, buffer.outcomes.returns[:size])
        self._merge_normalizers()
        return buffer.outcomes.advantages[:size], buffer.outcomes.returns[:size]

    def minibatches(self) -> Minibatches:
        """Returns the rollout's rows, shuffled `n_epochs` times and split into minibatches of at most `batch_size`."""
        config, size = self.config, len(self.buffer)
        # Even minibatches: a small remainder would get a whole step for a few noisy samples.
        per_epoch = min(-(-max(self._rollout_sizes) // config.batch_size), *self._rollout_sizes)
        edges = _even_edges(size, per_epoch, config.n_epochs)
        return Minibatches(self._shuffled_sequences() if self.has_memory else self._permutations(size), edges)

    @property
    def has_met_a_reward(self) -> bool:
        """Whether any reward has come yet. Until then the critic's outputs have no unit, and count as zero."""
        return self.policy.return_normalizer.has_data

    @property
    def updates(self) -> int:
        """The number of rollouts that the agent has learnt from."""
        return self._updates

    @property
    def awaits_update(self) -> bool:
        """Whether a rollout is under way."""
        return self.buffer.ticks > 0

    def join(self, group: ProcessGroup) -> None:
        """Makes every update together with the other ranks from now on, starting from the first rank's policy.

        Steps are then counted at updates, for all ranks together.
        """
        self._sync = RankSync(group, self.policy)
        self.optimizer.share_gradient = self._sync.average
        # Only the clock may fill the buffer, since all must update at the same tick.
        ticks = self.config.n_steps * self.policy.action_mapper.spec.period
        self._make_buffer(ticks, len(self.buffer.is_open), period=1)
        self.policy.reseed(seed_words(self.total_steps, f"rank {group.rank} {self._shuffle_keys}", 1)[0])

    def load(self, path: str | Path) -> None:
        """Reads all that `save` wrote. The rollout in progress belongs to the old weights, and is dropped."""
        super().load(path)
        self._memories.table.fill(0)
        self.buffer.clear()

    def state(self) -> State:
        """Returns what a checkpoint holds, as nested dicts."""
        return super().state() | {"updates": self.updates, "keys": self._shuffle_keys, "memories": self._memories.table}

    def restore(self, state: State) -> None:
        """Puts back what `state` returned."""
        self._updates, self._memories.table = state["updates"], state["memories"].copy()
        super().restore(state)

    def _prepare(self, slots: int | None) -> None:
        self._make_buffer(self.config.n_steps, slots or self.config.n_envs, self.policy.action_mapper.spec.period)
        self._shuffle_keys = self.new_random_keys("minibatches")
        self._rollout_sizes = [0]
        """The size of each rank's latest rollout."""

    def _make_buffer(self, n_steps: int, slots: int, period: int) -> None:
        policy = self.policy
        size, width = policy.encoder.size + policy.network.memory_size + self.has_memory, policy.decider.action_width
        self.buffer = RolloutBuffer(
            n_steps=n_steps, n_envs=slots, observation_size=size, action_width=width, period=period
        )
        self.buffer.keeps_next_masks = self.head.has_q_values

    def _learning_tasks(self, selection: SlotRows, experiences: Experiences, ticks: int) -> list[Task]:
        counter = NO_COUNTER if self._sync else self._counts.own
        if not self.has_memory:
            return [self.buffer.close_task(selection, experiences, ticks, counter, when_full=self._end_rollout)]

        def close_with_memories() -> None:
            slots, rows = now_selected(selection)
            terminated, truncated = experiences.terminated[rows], experiences.truncated[rows]
            ended = (terminated | truncated)[:, None]
            following = np.where(ended, experiences.final_observations[rows], experiences.next_observations[rows])
            masks = np.where(ended, experiences.final_masks[rows], experiences.next_masks[rows])
            batch = Experiences(
                experiences.rewards[rows],
                self._memories.attach(following, slots),
                terminated,
                truncated,
                next_masks=masks,
            )
            self.buffer.close_task(SlotRows.of_slots(slots), batch, ticks, counter)()
            self._memories.forget(slots[ended[:, 0]])
            if self.buffer.is_full:
                self._end_rollout()

        return [close_with_memories]

    def _end_rollout(self) -> None:
        try:
            self._rollout_sizes = self._sync.gather(len(self.buffer)) if self._sync else [len(self.buffer)]
            self.total_steps += sum(self._rollout_sizes) if self._sync else 0
            if min(self._rollout_sizes):
                self._has_merged = False
                self._complete_values()
                self.update()
                self._merge_normalizers()
                self._updates += 1
        finally:
            self.buffer.clear()
            self._observed_this_tick.clear()

    def _complete_values(self) -> None:
        """Writes the critic's value for each row, where acting has not. That is quicker at once than tick by tick."""
        closed, size = self.buffer.closed, len(self.buffer)
        if not self.has_met_a_reward:
            closed.values[:size] = 0
        elif self.policy.decider.skips_critic:
            slots = self.buffer.outcomes.slots[:size]
            closed.values[:size] = self._values(closed.observations[:size], slots, NO_MASKS, is_normalised=True)

    def _merge_normalizers(self) -> None:
        """Makes the ranks' normalisers agree, once in each update."""
        if self._sync and not self._has_merged:
            self._sync.merge_normalizers()
        self._has_merged = True

    def _optimizer_settings(self) -> OptimizerSettings:
        rate = self.config.learning_rate_at(self._scheduled_steps() - sum(self._rollout_sizes))
        return OptimizerSettings(rate, float(self.config.max_grad_norm))

    def _config_for_a_quick_update(self) -> AgentConfig:
        return msgspec.structs.replace(self.config, n_steps=1)

    def _bootstraps(self, observations: Floats) -> Floats:
        buffer, count = self.buffer, len(observations)
        masks = buffer.after_cuts.masks[:count] if buffer.after_cuts.masks.shape[1] else NO_MASKS
        values = self._values(observations, buffer.outcomes.slots[buffer.cut_rows[:count]], masks)
        return values if self.has_met_a_reward else np.zeros_like(values)

    def _values(self, rows: Floats, slots: Indices, masks: Bools, is_normalised: bool = False) -> Floats:
        """Returns the critic's values for rows of the buffer, which hold their memories if there are any."""
        values = np.empty((len(rows), self.policy.decider.action_width), np.float32)
        requests = Requests(SlotRows.of_slots(slots), rows, masks, values)
        self.policy.decider.task(VALUE, requests, is_normalised=is_normalised)()
        return values[:, 0]

    def _shuffled_sequences(self) -> Indices:
        """Returns the rows of one epoch after another, shuffled in whole sequences as a recurrent network needs."""
        rows, begins = self.buffer.in_sequences(self.config.sequence_length)
        self.buffer.closed.observations[rows, -1] = begins
        sequence_of_row, count = begins.cumsum() - 1, int(begins.sum())
        places = self._permutations(count).reshape(-1, count)[:, sequence_of_row]
        return rows[places.argsort(axis=1, kind="stable")].ravel()

    def _permutations(self, size: int) -> Indices:
        order = np.empty(self.config.n_epochs * size, np.int64)
        _shuffle_epochs.call(order, size, self._shuffle_keys, self.updates)
        return order


@functools.lru_cache(maxsize=8)  # the optimiser checks edges only when they are a new array
def _even_edges(size: int, per_epoch: int, epochs: int) -> Indices:
    edges = np.arange(0, (per_epoch * epochs + 1) * size, size) // per_epoch
    edges.flags.writeable = False
    return edges


@Kernel
def _shuffle_epochs(order: Indices, size: int, keys: Indices, update: int) -> None:
    """Fills `order` with one permutation of `range(size)` after another."""
    key = streams.bits(keys[0], keys[1], update)
    for start in range(0, len(order), size):
        epoch = order[start : start + size]
        for row in range(size):
            place = (streams.bits(keys[0], key, start + row) * (row + 1)) >> 32
            epoch[row] = epoch[place]
            epoch[place] = row
