"""A policy: everything needed to act, and nothing needed only to learn."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simbridge.agents import checkpoint, distribution
from simbridge.agents.distribution import Head
from simbridge.agents.normalizer import absorb, new_normalizer
from simbridge.agents.rollout import Decisions, copy_row, empty_decisions
from simbridge.core.arrays import Flags, Floats, Indices
from simbridge.core.encoder import ObservationEncoder
from simbridge.core.errors import NonFiniteError, UsageError
from simbridge.core.mappers import ActionMapper, EncodedActionMapper
from simbridge.core.protocols import ActMode
from simbridge.jit import streams
from simbridge.jit.compile import Kernel
from simbridge.jit.threads import run_together, shares, thread_count
from simbridge.networks import mlp
from simbridge.networks.mlp import TILE, Mlp, NetworkConfig, Tiles

OBSERVATION_LIMIT = np.float32(10)
"""Normalised observations are clipped to this many deviations."""

_WORK_FOR_A_THREAD = 4_000_000  # multiplications that outweigh waking one
_FLOAT32 = np.dtype(np.float32)
_SAMPLE, _GREEDY, _VALUE = range(3)
_NO_MASKS, _NO_SLOTS = np.zeros((1, 0), np.bool_), np.zeros(0, np.int64)


class Policy:
    """An actor-critic network with its normalisers. Acting on it changes nothing but its random stream."""

    def __init__(
        self,
        encoder: ObservationEncoder,
        action_mapper: ActionMapper,
        config: NetworkConfig,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.encoder = encoder
        self.action_mapper = action_mapper
        self.config = config
        self.threads = thread_count(threads)
        spec = action_mapper.spec
        self.head = distribution.head_for(spec)
        actor, critic = [0.01] * (spec.choices + len(spec.ranges)), [1.0]
        heads = [actor + critic] if config.shared else [actor, critic]
        self.network = Mlp(encoder.size, heads, len(spec.ranges), config, streams.seed_words(seed, "weights", 4))
        if spec.ranges:
            self.network.weights_and_bias(self.network.layers[0])[1][:] = np.log(config.initial_deviation)
        self.observation_normalizer = new_normalizer(encoder.size)
        self.return_normalizer = new_normalizer(1)
        """The critic predicts normalised returns, so the size of rewards does not matter."""
        self._scales = self.observation_normalizer.transform, self.return_normalizer.transform
        self._unscaled = new_normalizer(encoder.size).transform, self.return_normalizer.transform
        self.keys = np.array(streams.seed_words(seed, "actions", 2), np.int64)
        self.batches_sampled = 0
        self.tiles = [self.network.tiles() for _ in range(self.threads)]
        split = self.network.depths[0]
        self._actor_tiles = [tiles._replace(layers=tiles.layers[:split]) for tiles in self.tiles]
        self._critic_tiles = [
            tiles._replace(layers=tiles.layers[0 if config.shared else split :]) for tiles in self.tiles
        ]
        self._no_record = empty_decisions(encoder.size, spec.width)
        self._action_width = spec.width
        self._samples_for_a_thread = max(TILE, _WORK_FOR_A_THREAD // (len(self.network.parameters) + 2000))

    @classmethod
    def load(cls, path: str | Path, seed: int = 0, threads: int | None = None) -> Self:
        """The policy in an agent's checkpoint. It takes and gives the numbers that the environment does."""
        header, arrays = checkpoint.read(Path(path))
        mapper = EncodedActionMapper(header.action)
        policy = cls(ObservationEncoder(header.observation), mapper, header.network, seed, threads)
        checkpoint.restore(Path(path), policy.arrays(), arrays)
        return policy

    def frozen_copy(self, seed: int) -> "Policy":
        copy = Policy(self.encoder, self.action_mapper, self.config, seed, self.threads)
        for target, source in zip(copy.arrays().values(), self.arrays().values(), strict=True):
            target[...] = source
        return copy

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Views of all that has been learnt, by the names that checkpoints use."""
        arrays: dict[str, NDArray[Any]] = {}
        for index, layer in enumerate(self.network.layers):
            arrays[f"layers.{index}.weight"], arrays[f"layers.{index}.bias"] = self.network.weights_and_bias(layer)
        for name, normalizer in ("observations", self.observation_normalizer), ("returns", self.return_normalizer):
            arrays[f"{name}.moments"], arrays[f"{name}.transform"] = normalizer.moments[:3], normalizer.transform
        return arrays

    def act(self, observation: Any, mode: ActMode = ActMode.EXPLOIT, *, mask: ArrayLike | None = None) -> Any:
        """The action for one observation: the best one, unless `mode` is `EXPLORE`."""
        masks = None if mask is None else np.asarray(mask)[None]
        return self.action_mapper.decode(self.act_batch(self.encoder.encode(observation)[None], mode, masks=masks)[0])

    def act_batch(
        self, observations: ArrayLike, mode: ActMode, *, slots: ArrayLike | None = None, masks: ArrayLike | None = None
    ) -> Floats:
        if not isinstance(mode, ActMode):
            raise UsageError(f"mode is ActMode.EXPLORE or ActMode.EXPLOIT, not {mode!r}.")
        rows, allowed = self.checked(observations, masks)
        self._require_finite(rows, slots)
        task = _SAMPLE if mode is ActMode.EXPLORE else _GREEDY
        return self._run(task, self._actor_tiles, self._scales, rows, allowed, self._no_record, _NO_SLOTS)

    def value(self, observation: Any) -> float:
        """The critic's estimate of the discounted return, in the units of the rewards."""
        return float(self.values(self.encoder.encode(observation)[None])[0])

    def values(self, observations: ArrayLike, slots: ArrayLike | None = None) -> Floats:
        rows, _ = self.checked(observations, None)
        self._require_finite(rows, slots)
        return self._run(_VALUE, self._critic_tiles, self._scales, rows, _NO_MASKS, self._no_record, _NO_SLOTS)[:, 0]

    def values_of_normalised(self, rows: Floats) -> Floats:
        return self._run(_VALUE, self._critic_tiles, self._unscaled, rows, _NO_MASKS, self._no_record, _NO_SLOTS)[:, 0]

    def sample_into(self, record: Decisions, slots: Indices, rows: Floats, masks: Flags) -> Floats:
        """Samples actions for checked rows, and writes each decision at its slot of `record`.

        The values written are right only if the actor and the critic are one network.
        """
        return self._run(_SAMPLE, self._actor_tiles, self._scales, rows, masks, record, slots)

    def checked(self, observations: ArrayLike, masks: ArrayLike | None) -> tuple[Floats, Flags]:
        rows = np.ascontiguousarray(observations, _FLOAT32)
        if rows.ndim != 2 or rows.shape[1] != self.encoder.size:
            raise UsageError(f"Expected observations of shape (n, {self.encoder.size}), but got {rows.shape}.")
        if masks is None or len(self.head.edges) == 1:
            return rows, _NO_MASKS
        allowed = np.ascontiguousarray(masks, np.bool_)
        if allowed.shape != (len(rows), self.head.edges[-1]):
            raise UsageError(f"Expected masks of shape ({len(rows)}, {self.head.edges[-1]}), but got {allowed.shape}.")
        if (branch := _closed_branch.call(self.head.edges, allowed)) >= 0:
            raise UsageError(f"A mask allows no choice of {self.action_mapper.spec.branches[branch].name!r}.")
        return rows, allowed

    def not_finite(self, rows: Floats, slots: ArrayLike | None) -> NonFiniteError:
        row, column = np.argwhere(~np.isfinite(rows))[0]
        slot, name = int(row if slots is None else np.asarray(slots)[row]), self.encoder.spec.name_of(column)
        return NonFiniteError(f"The observation {name} of slot={slot} is {rows[row, column]}.", slot)

    def _require_finite(self, rows: Floats, slots: ArrayLike | None) -> None:
        if not absorb.call(self.observation_normalizer, rows, False):
            raise self.not_finite(rows, slots)

    def _run(
        self, task: int, tiles: list[Tiles], scales: tuple[Floats, Floats], rows: Floats, masks: Flags,
        record: Decisions, slots: Indices,
    ) -> Floats:  # fmt: skip
        count = len(rows)
        results = np.empty((count, self._action_width), _FLOAT32)
        self.batches_sampled += task == _SAMPLE
        shared = task, self.head, scales, self.keys, self.batches_sampled, rows, masks, results, record, slots
        if count < 2 * self._samples_for_a_thread:
            _decide.call(tiles[0], 0, count, *shared)
        else:
            parts = shares(count, min(self.threads, count // self._samples_for_a_thread), TILE)
            run_together(_decide.call, [(own, *part, *shared) for own, part in zip(tiles, parts, strict=False)])
        return results


@Kernel
def _decide(
    tiles: Tiles, start: int, stop: int, task: int, head: Head, scales: tuple[Floats, Floats], keys: Indices,
    batch: int,    observations: Floats, masks: Flags, results: Floats, record: Decisions, slots: Indices,
) -> None:  # fmt: skip
    observation_scale, return_scale = scales
    batch_key = streams.bits(keys[1], batch >> 32, batch)
    for first in range(start, stop, TILE):
        samples = min(TILE, stop - first)
        inputs, outputs, scratch = mlp.open_tile(tiles, samples)
        for k in range(len(inputs)):
            shift, scale = observation_scale[0, k], observation_scale[1, k]
            for sample in range(samples):
                number = (observations[first + sample, k] - shift) * scale
                inputs[k, sample] = min(max(number, -OBSERVATION_LIMIT), OBSERVATION_LIMIT)
        mlp.forward(tiles, inputs.shape[1])
        for sample in range(samples):
            i = first + sample
            action, mask = results[i], masks[min(i, len(masks) - 1)]
            value = outputs[distribution.value_row(head), sample] / return_scale[1, 0] + return_scale[0, 0]
            if task == _VALUE:
                action[0] = value
                continue
            if task == _GREEDY:
                distribution.choose_best(head, outputs, sample, mask, action)
            else:
                noise = keys[0], batch_key, 2 * len(action) * i
                log_prob = distribution.choose(head, outputs, scratch, sample, mask, noise, action)
                if len(slots):
                    slot = slots[i]
                    for k in range(len(inputs)):
                        record.observations[slot, k] = inputs[k, sample]
                    for k in range(record.masks.shape[1]):
                        record.masks[slot, k] = len(mask) == 0 or mask[k]
                    copy_row(record.actions, slot, results, i)
                    record.log_probs[slot], record.values[slot] = log_prob, value
            distribution.to_bounds(head, action)


@Kernel
def _closed_branch(edges: Indices, masks: Flags) -> int:
    """A branch in which some row allows nothing, or -1."""
    for i in range(len(masks)):
        for branch in range(len(edges) - 1):
            any_allowed = False
            for k in range(edges[branch], edges[branch + 1]):
                any_allowed |= masks[i, k]
            if not any_allowed:
                return branch
    return -1
