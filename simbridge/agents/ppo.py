"""Proximal policy optimisation (Schulman et al., 2017): act, observe, and update every `n_steps` ticks."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simbridge.agents import checkpoint
from simbridge.agents.normalizer import absorb
from simbridge.agents.policy import Policy
from simbridge.agents.ppo_config import PpoConfig
from simbridge.agents.ppo_update import (
    GRADIENT_NORM,
    LOSS_METRICS,
    Coefficients,
    Targets,
    make_targets,
    shuffle_epochs,
    take_steps,
)
from simbridge.agents.rollout import RolloutBuffer
from simbridge.core.arrays import CACHE_LINE, Floats, Indices, aligned_zeros
from simbridge.core.encoder import ObservationEncoder
from simbridge.core.errors import NonFiniteError, UsageError
from simbridge.core.experience import Experience, Experiences
from simbridge.core.mappers import ActionMapper, DiscreteActionMapper
from simbridge.core.protocols import ActMode
from simbridge.jit import streams, teamwork
from simbridge.jit.threads import run_together
from simbridge.networks.adam import new_adam
from simbridge.networks.mlp import NetworkConfig

_EXPLORE, _INT64 = ActMode.EXPLORE, np.dtype(np.int64)  # looked up once: a small tick takes only microseconds
_SAMPLES_FOR_A_THREAD = 64  # in a minibatch
_SAMPLES_FOR_A_CALL = 2**17  # between calls, Python can hear Ctrl-C


class PpoAgent:
    """A `LearningAgent`. All its slots, in all worlds, share one policy and feed one buffer."""

    def __init__(
        self,
        encoder: ObservationEncoder,
        action_mapper: ActionMapper,
        config: PpoConfig | None = None,
        device: str = "cpu",
        seed: int = 0,
        *,
        network: NetworkConfig | None = None,
        threads: int | None = None,
        slots: int | None = None,
    ) -> None:
        """`slots` is the number of agents, by default one for each of `config.n_envs`. More are added as they act."""
        if str(device) != "cpu":
            raise UsageError(f"The compiled MLP runs on the device 'cpu', not on {device!r}.")
        self.config = config or PpoConfig()
        self.policy = Policy(encoder, action_mapper, network or NetworkConfig(), seed, threads)
        self.buffer = RolloutBuffer(
            encoder.size, action_mapper.spec.width, self.config.n_steps, slots or self.config.n_envs
        )
        self.total_steps = 0
        self.updates = 0
        self.is_train = True
        self.schedule_clock: Callable[[], int] = lambda: self.total_steps
        """The steps that the learning rate's schedule counts. A run with several learners gives them all its own."""
        self._adam = new_adam(self.policy.network.parameters, self.policy.threads)
        self._adam_steps = 0
        self._board = teamwork.new_board(self.policy.threads)
        self._totals = aligned_zeros((self.policy.threads, CACHE_LINE // 8), np.float64)
        self._shuffle_keys = np.array(streams.seed_words(seed, "minibatches", 2), np.int64)
        self._ticks = 0
        self._ticks_between_updates = self.config.n_steps * action_mapper.spec.period
        self._observed_this_tick: set[int] = set()
        self._extras: dict[str, float] = {}

    def train(self) -> None:
        self.is_train = True

    def eval(self) -> None:
        self.is_train = False

    def episode_extras(self) -> dict[str, float]:
        return dict(self._extras)

    def act(self, observation: Any, mode: ActMode, *, slot: int = 0, mask: ArrayLike | None = None) -> Any:
        rows, masks = self.policy.encoder.encode(observation)[None], None if mask is None else np.asarray(mask)[None]
        return self.policy.action_mapper.decode(self.act_batch(rows, mode, slots=[slot], masks=masks)[0])

    def act_batch(
        self, observations: ArrayLike, mode: ActMode, *, slots: ArrayLike | None = None, masks: ArrayLike | None = None
    ) -> Floats:
        policy = self.policy
        if mode is not _EXPLORE or not self.is_train:
            return policy.act_batch(observations, mode, slots=slots, masks=masks)
        rows, allowed = policy.checked(observations, masks)
        places = np.arange(len(rows)) if slots is None else np.ascontiguousarray(slots, _INT64)
        if places.ndim != 1 or len(places) != len(rows):
            raise UsageError(f"Expected a slot for each of {len(rows)} observations, but got shape {places.shape}.")
        if masks is not None:
            self.buffer.hold_masks(allowed.shape[1])
        self.buffer.begin(places)
        if not absorb.call(policy.observation_normalizer, rows, True):
            self.buffer.slots.is_open[places] = False
            raise policy.not_finite(rows, places)
        return policy.sample_into(self.buffer.open, places, rows, allowed)

    def observe(self, experience: Experience) -> None:
        if not self.is_train:
            return
        following = self.policy.encoder.encode(experience.next_observation)[None]
        ended = [experience.terminated], [experience.truncated]
        # Single experiences carry no clock, so a tick is over when a slot comes round again.
        again = experience.slot in self._observed_this_tick
        if again:
            self._observed_this_tick.clear()
        self._observed_this_tick.add(experience.slot)
        self._close(Experiences([experience.reward], following, *ended, slots=[experience.slot]), ticks=again)

    def observe_batch(self, experiences: Experiences) -> None:
        if self.is_train:
            self._close(experiences, 1)

    def on_episode_start(self, slot: int = 0) -> None:
        slots = self.buffer.slots
        if self.is_train and 0 <= slot < len(slots.is_open):
            slots.is_open[slot] = False
            if slots.last_row[slot] >= 0:
                self._bootstrap(np.array([slot]))

    def save(self, path: str | Path) -> list[Path]:
        """Writes the weights, normalisers, optimiser, random streams and counters to one safetensors file."""
        policy = self.policy
        header = checkpoint.Header(
            algorithm="ppo",
            observation=policy.encoder.spec,
            action=policy.action_mapper.spec,
            network=policy.config,
            counters={
                "total_steps": self.total_steps,
                "updates": self.updates,
                "optimizer_steps": self._adam_steps,
                "batches_sampled": policy.batches_sampled,
            },
        )
        checkpoint.write(Path(path), header, self._arrays())
        return [Path(path)]

    def load(self, path: str | Path) -> None:
        """Takes over all that `save` wrote. The rollout in progress belongs to the old weights, and is dropped."""
        path = Path(path)
        header, arrays = checkpoint.read(path)
        checkpoint.require_same(path, "observation", header.observation, self.policy.encoder.spec)
        checkpoint.require_same(path, "action", header.action, self.policy.action_mapper.spec)
        checkpoint.require_same(path, "network", header.network, self.policy.config)
        checkpoint.restore(path, self._arrays(), arrays)
        self.total_steps, self.updates = header.counters["total_steps"], header.counters["updates"]
        self._adam_steps = header.counters["optimizer_steps"]
        self.policy.batches_sampled = header.counters["batches_sampled"]
        self.buffer.slots.is_open[:] = False
        self._begin_rollout()

    def _arrays(self) -> dict[str, NDArray[Any]]:
        streams = {"streams.actions": self.policy.keys, "streams.minibatches": self._shuffle_keys}
        return {**self.policy.arrays(), "optimizer.moments": self._adam.moments, **streams}

    def _close(self, batch: Experiences, ticks: int) -> None:
        if batch.next_observations.shape[1] != self.policy.encoder.size:
            shape = batch.next_observations.shape
            raise UsageError(f"Expected next observations of shape (n, {self.policy.encoder.size}), but got {shape}.")
        truncated = self.buffer.close(batch)
        self.total_steps += len(batch.slots)
        self._ticks += ticks
        try:
            if truncated:
                self._bootstrap(batch.slots[batch.truncated & ~batch.terminated])
            if self._ticks >= self._ticks_between_updates or self.buffer.size >= self.buffer.capacity:
                if self.buffer.size:
                    self._update()
                self._begin_rollout()
        except BaseException:
            self._begin_rollout()  # it is half finished, and has no room to go on
            raise

    def _bootstrap(self, slots: Indices) -> None:
        self.buffer.cut(slots, self.policy.values(self.buffer.slots.next_observations[slots], slots))

    def _begin_rollout(self) -> None:
        self.buffer.clear()
        self._ticks = 0
        self._observed_this_tick.clear()

    def _update(self) -> None:
        config, policy, buffer, size = self.config, self.policy, self.buffer, self.buffer.size
        if not policy.config.shared:  # a critic of its own is quicker on all the rows at once than tick by tick
            buffer.closed.values[:size] = policy.values_of_normalised(buffer.closed.observations[:size])
        self._bootstrap(buffer.running())
        buffer.record_advantages(config.gamma, config.gae_lambda)
        targets = Targets(np.empty(size, np.float32), np.empty(size, np.float32))
        explained = make_targets.call(buffer.outcomes, policy.return_normalizer, targets)

        rate = config.learning_rate_at(self.schedule_clock() - size)
        self._extras = self._optimize(targets, rate) | {"explained_variance": explained, "learning_rate": rate}
        self.updates += 1
        if not all(map(math.isfinite, self._extras.values())):
            raise NonFiniteError(f"The loss is not finite at update {self.updates}: {self._extras}")

    def _optimize(self, targets: Targets, rate: float) -> dict[str, float]:
        config, size = self.config, self.buffer.size
        order = np.empty(config.n_epochs * size, np.int64)
        shuffle_epochs.call(order, size, self._shuffle_keys, self.updates)
        # Even minibatches: a small remainder would get a whole step for a few noisy samples.
        per_epoch = -(-size // config.batch_size)
        steps = per_epoch * config.n_epochs
        edges = np.arange(0, (steps + 1) * size, size) // per_epoch

        parts = max(1, min(self.policy.threads, size // per_epoch // _SAMPLES_FOR_A_THREAD))
        totals, board = self._totals[:parts], self._board[: parts + 1]
        totals.fill(0)
        numbers = config.clip_range, config.value_coef, config.entropy_coef, rate, config.max_grad_norm
        data = self.policy.head, self.buffer.closed, targets, order
        steps_for_a_call = max(1, _SAMPLES_FOR_A_CALL // config.batch_size)
        for first in range(0, steps, steps_for_a_call):
            stretch = edges[first : first + steps_for_a_call + 1]
            work = *data, stretch, Coefficients(*map(float, numbers)), self._adam, self._adam_steps, totals
            board.fill(0)
            run_together(take_steps.call, [(part, self.policy.tiles[part], board, *work) for part in range(parts)])
            self._adam_steps += len(stretch) - 1
        rows = totals.tolist()
        means = (sum(column) / len(order) for column in zip(*rows, strict=True))
        return dict(zip(LOSS_METRICS, means, strict=False), gradient_norm=rows[0][GRADIENT_NORM] / steps)


@functools.cache
def compile_kernels() -> None:
    """Takes a tiny agent through an update, so that compiling is not counted as training time."""
    config, network = PpoConfig(n_steps=1, n_epochs=1), NetworkConfig(hidden=())
    agent = PpoAgent(ObservationEncoder(1), DiscreteActionMapper(2), config, network=network, threads=1)
    agent.act([0.0], ActMode.EXPLORE)
    agent.observe(Experience(0.0, [0.0]))
