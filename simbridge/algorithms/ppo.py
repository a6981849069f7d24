"""Proximal policy optimisation (Schulman et al., 2017): act, observe, and update every `n_steps` ticks."""

from pathlib import Path
from typing import Any

import numpy as np

from simbridge.core.arrays import Bools, Floats, Indices
from simbridge.core.encoder import ObservationEncoder
from simbridge.core.experience import Experiences
from simbridge.core.mappers import ActionMapper
from simbridge.core.protocols import ProcessGroup
from simbridge.core.seeds import seed_words
from simbridge.core.selection import SlotRows
from simbridge.core.state import State, copy_arrays
from simbridge.jit.tasks import Task
from simbridge.loops.phases import RolloutConfig, RolloutPhases
from simbridge.nn.config import NetworkLike
from simbridge.nn.normalizer import absorb_returns, has_data, new_normalizer
from simbridge.nn.optimizer import Optimizer, OptimizerSettings
from simbridge.rl.agent import Agent
from simbridge.rl.configs import PpoConfig
from simbridge.rl.memories import Memories
from simbridge.rl.policy import Policy
from simbridge.rl.ppo_loss import (
    LOSS_METRICS,
    Coefficients,
    Rollout,
    Targets,
    make_targets,
    ppo_steps,
    shuffle_epochs,
)
from simbridge.rl.rollout import Gae, RolloutBuffer
from simbridge.rl.sharing import Sharing
from simbridge.rl.slots import NO_COUNTER


class PpoAgent(Agent):
    config: PpoConfig
    defaults = {"num_envs": 256, "ppo": {"n_steps": 32, "batch_size": 512}}
    imported_defaults = {"steps": 500_000, "num_envs": 16, "ppo": {"n_steps": 128, "n_epochs": 8, "batch_size": 256}}
    search_space = {
        "learning_rate": (1e-4, 1e-2),
        "gamma": [0.9, 0.95, 0.98, 0.99, 0.995],
        "gae_lambda": [0.8, 0.9, 0.95, 0.98],
        "entropy_coef": (1e-4, 0.1),
        "n_steps": [16, 32, 64, 128],
        "n_epochs": [1, 2, 4, 8],
        "batch_size": [128, 256, 512, 1024, 2048],
    }
    supports_ranks = True
    buffer: RolloutBuffer

    def __init__(
        self,
        encoder: ObservationEncoder,
        action_mapper: ActionMapper,
        config: PpoConfig | None = None,
        device: str = "cpu",
        seed: int = 0,
        *,
        network: NetworkLike | None = None,
        threads: int | None = None,
        slots: int | None = None,
    ) -> None:
        """`slots` is the number of agents, by default one for each of `config.n_envs`. More are added as they act."""
        super().__init__(policy := Policy(encoder, action_mapper, network, seed, threads, device=device))
        self.config = PpoConfig.or_default(config)
        self.buffer = self._new_buffer(self.config.n_steps, slots or self.config.n_envs, action_mapper.spec.period)
        self.phases = RolloutPhases(RolloutConfig())
        """All the epochs on a rollout are one call, and so count as one update."""
        self.phases.begin_rollout(self.buffer)
        self.optimizer = Optimizer(
            ppo_steps,
            [policy.network],
            policy.network.parameters,
            policy.threads,
            transform=new_normalizer(encoder.size).transform,
        )
        self._memories = Memories(policy.network.memory_size)  # apart from the policy's, which unrecorded actions use
        self._unchanged = new_normalizer(encoder.size).transform
        self._shuffle_keys = np.array(seed_words(seed, "minibatches", 2), np.int64)
        self._extras: dict[str, float] = {}
        self._sharing: Sharing | None = None

    @classmethod
    def settings_for_imported(cls, seats: int, sides: int) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        if seats > sides:  # they all fill the same rollout
            settings["n_steps"] = max(32, 128 // seats)
        if sides > 1:  # with little entropy, self-play narrows to a few openings and is lost outside them
            settings["entropy_coef"] = 0.1
        return settings

    @property
    def updates(self) -> int:
        return self.phases.rollout_index

    @property
    def awaits_update(self) -> bool:
        return self.buffer.ticks > 0

    def episode_extras(self) -> dict[str, float]:
        return dict(self._extras)

    def join(self, team: ProcessGroup) -> None:
        """From now on every update is made together with the team, from the first one's weights and normalisers.

        Steps are then counted at updates, for the whole team.
        """
        self._sharing = Sharing(team, self.policy)
        self.optimizer.share_gradient = self._sharing.average
        # Only the clock may fill it, since all must update at the same tick.
        self.buffer = self._new_buffer(
            self.config.n_steps * self.policy.action_mapper.spec.period, len(self.buffer.is_open), 1
        )
        self.phases.start_over(self.buffer)
        self.policy.reseed(seed_words(self.total_steps, f"rank {team.rank} {self._shuffle_keys}", 1)[0])

    def leave(self, slots: Indices) -> None:
        super().leave(slots)
        self._memories.forget(slots)

    def load(self, path: str | Path) -> None:
        """The rollout in progress belongs to the old weights, and is dropped."""
        super().load(path)
        self._memories.table.fill(0)
        self.phases.start_over(self.buffer)

    def state(self) -> State:
        return super().state() | {"updates": self.updates, "keys": self._shuffle_keys, "memories": self._memories.table}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.phases.rollout_index, self._memories.table = state["updates"], state["memories"].copy()
        copy_arrays({"keys": self._shuffle_keys}, state)

    def _new_buffer(self, n_steps: int, slots: int, period: int) -> RolloutBuffer:
        policy = self.policy
        size, width = (
            policy.encoder.size + policy.network.memory_size + self.has_memory,
            policy.action_mapper.spec.width,
        )
        return RolloutBuffer(n_steps=n_steps, n_envs=slots, observation_size=size, action_width=width, period=period)

    def _decide(self, rows: Floats, slots: Indices, masks: Bools) -> Floats:
        policy = self.policy
        if not self.has_memory:
            return policy.sample_into(self.buffer, slots, rows, masks)
        size, rows = rows.shape[1], self._memories.attach(rows, slots)
        actions = policy.sample_into(self.buffer, slots, rows, masks)
        self.buffer.open.observations[slots, size:] = rows[:, size:]
        self._memories.table[slots] = policy.network.memory[: len(slots)]
        return actions

    def _learn_from(self, batch: Experiences, ticks: int) -> None:
        is_full = self.buffer.close(self._with_memories(batch) if self.has_memory else batch, ticks, self._counter)
        if self.has_memory:
            self._memories.forget(batch.slots[batch.terminated | batch.truncated])
        if is_full:
            self._end_rollout()

    def _bound(
        self, sampling: Task, selection: SlotRows, batch: Experiences, refused: Task
    ) -> tuple[list[Task], list[Task]]:
        return [sampling], [self.buffer.closing(selection, batch, self._counter, self._end_rollout, refused)]

    @property
    def _counter(self) -> Indices:
        return NO_COUNTER if self._sharing else self._steps

    def _with_memories(self, batch: Experiences) -> Experiences:
        ended = (batch.terminated | batch.truncated)[:, None]
        following = self._memories.attach(
            np.where(ended, batch.final_observations, batch.next_observations), batch.slots
        )
        return Experiences(batch.rewards, following, batch.terminated, batch.truncated, slots=batch.slots)

    def _end_rollout(self) -> None:
        try:
            sizes = self._sharing.gather(self.buffer.size) if self._sharing else [self.buffer.size]
            self.total_steps += sum(sizes) if self._sharing else 0
            if min(sizes):
                self._update(sizes)
        finally:
            self.phases.start_over(self.buffer)
            self._observed_this_tick.clear()

    def _update(self, sizes: list[int]) -> None:
        """`sizes` are those of the whole team's rollouts."""
        config, policy, buffer, size = self.config, self.policy, self.buffer, self.buffer.size
        if not self._knows_reward_unit:
            buffer.closed.values[:size] = 0
        elif policy.critic_is_apart:  # it is quicker on all the rows at once than tick by tick
            seen, slots = buffer.closed.observations[:size], buffer.outcomes.slots[:size]
            buffer.closed.values[:size] = policy.values_of(seen, slots, transform=self._unchanged)
        self.phases.finalize_rollout(buffer, Gae(self._bootstrap, config.gamma, config.gae_lambda))
        absorb_returns(policy.return_normalizer, buffer.outcomes.returns[:size])
        if self._sharing:
            self._sharing.merge_normalizers()
        targets = Targets(np.empty(size, np.float32), np.empty(size, np.float32))
        explained = make_targets.call(buffer.outcomes, policy.return_normalizer, targets)

        # Even minibatches: a small remainder would get a whole step for a few noisy samples.
        per_epoch = min(-(-max(sizes) // config.batch_size), *sizes)
        edges = np.arange(0, (per_epoch * config.n_epochs + 1) * size, size) // per_epoch
        # With no reward to weigh against it, Adam would follow the entropy alone, and widen a Gaussian without end.
        entropy_coef = config.entropy_coef if self._knows_reward_unit else 0
        coefficients = Coefficients(float(config.clip_range), float(config.value_coef), float(entropy_coef))
        rollout = Rollout(policy.head, buffer.closed, self._unchanged, targets, self._shuffled_epochs(), coefficients)
        rate = config.learning_rate_at(self.schedule_clock() - sum(sizes))
        self.phases.open_update()
        is_finite = self.optimizer.take_steps(rollout, edges, OptimizerSettings(rate, float(config.max_grad_norm)))
        self.phases.close_update()
        self._extras = self.optimizer.means(LOSS_METRICS) | {"explained_variance": explained, "learning_rate": rate}
        self._extras |= policy.network.metrics
        if not is_finite:
            raise self._not_finite()

    @property
    def _knows_reward_unit(self) -> bool:
        """Until the first reward the critic's outputs have no unit, and count as zero. They might drown the rewards."""
        return has_data(self.policy.return_normalizer)

    def _bootstrap(self, rows: Floats) -> Floats:
        values = self.policy.values_of(rows, self.buffer.outcomes.slots[self.buffer.cuts.rows[: len(rows)]])
        return values if self._knows_reward_unit else np.zeros_like(values)

    def _shuffled_epochs(self) -> Indices:
        """The rows of one epoch after another. A recurrent network's stay together in sequences."""
        if not self.has_memory:
            return self._permutations(self.buffer.size)
        rows, begins = self.buffer.in_sequences(self.config.sequence_length)
        self.buffer.closed.observations[rows, -1] = begins
        sequence_of_row, count = begins.cumsum() - 1, int(begins.sum())
        ranks = self._permutations(count).reshape(-1, count)[:, sequence_of_row]
        return rows[ranks.argsort(axis=1, kind="stable")].ravel()

    def _permutations(self, size: int) -> Indices:
        order = np.empty(self.config.n_epochs * size, np.int64)
        shuffle_epochs.call(order, size, self._shuffle_keys, self.updates)
        return order
