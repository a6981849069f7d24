"""A policy: everything needed to act, and nothing needed only to learn."""

from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from simbridge.agents import checkpoint, distribution
from simbridge.agents.choosing import CHOOSERS, GREEDY, SAMPLE, VALUE, Request
from simbridge.agents.memories import Memories
from simbridge.agents.slots import Decisions, empty_decisions
from simbridge.core.arrays import NO_ACTIONS, NO_ROWS, Flags, Floats, Indices
from simbridge.core.encoder import ObservationEncoder
from simbridge.core.errors import NonFiniteError, RunError, UsageError, unknown
from simbridge.core.forms import encoder_for, mapper_for
from simbridge.core.mappers import ActionMapper
from simbridge.core.protocols import ActMode
from simbridge.core.seeds import seed_words
from simbridge.core.specs import ActionSpec, ObservationSpec
from simbridge.core.state import State, copy_arrays
from simbridge.jit.compile import Kernel
from simbridge.jit.threads import run_together, shares, thread_count
from simbridge.networks.config import NetworkConfig, NetworkLike, network_config, require_trusted
from simbridge.networks.mlp import TILE, Mlp, Tiles, forward
from simbridge.networks.network import build_network
from simbridge.networks.normalizer import absorb, new_normalizer

_WORK_FOR_A_THREAD = 4_000_000  # multiplications that outweigh waking one
_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)
_NO_MASKS = np.zeros((1, 0), np.bool_)


class About(msgspec.Struct):
    """What a checkpoint says of its policy."""

    algorithm: str
    observation: ObservationSpec
    action: ActionSpec
    network: NetworkConfig

    @classmethod
    def of(cls, state: State, origin: object) -> Self:
        try:
            return msgspec.convert(state.get("about"), cls)
        except msgspec.ValidationError as error:
            raise RunError(f"{origin} holds no policy: {error}") from None


class Policy:
    """A network with its normalisers. Acting changes nothing but its random stream and, if it has one, its memory."""

    def __init__(
        self,
        encoder: ObservationEncoder,
        action_mapper: ActionMapper,
        network: NetworkLike | None = None,
        seed: int = 0,
        threads: int | None = None,
        *,
        algorithm: str = "ppo",
        device: str = "cpu",
    ) -> None:
        if algorithm not in CHOOSERS:
            raise UsageError(unknown("algorithm", algorithm, CHOOSERS))
        chooser, spec = CHOOSERS[algorithm], action_mapper.spec
        self.encoder, self.action_mapper, self.algorithm, self.device = encoder, action_mapper, algorithm, str(device)
        self.config = network_config(network, chooser.default_network)
        blueprint = chooser.blueprint(encoder.spec, spec, self.config)
        self.network = build_network(blueprint, self.config, seed_words(seed, "weights", 4), self.device)
        self.has_memory = self.network.memory_size > 0
        if self.has_memory and algorithm != "ppo":
            raise UsageError(f"A recurrent network needs ppo, not {algorithm}. Stacked frames work with either.")
        self.threads = thread_count(threads) if self.network.is_compiled else 1
        self.head = distribution.head_for(spec)
        self.observation_normalizer = new_normalizer(encoder.size)
        self.return_normalizer = new_normalizer(1)
        """Critics predict normalised returns, so the size of rewards does not matter."""
        self.epsilon = 0.0
        """For DQN and SAC, the chance that a sampled action is uniformly random."""
        self.has_seen_masks = False
        self.memories = Memories(self.network.memory_size)
        self._keys = np.array(seed_words(seed, "actions", 2), np.int64)
        self._batches_sampled = 0
        self._decide = chooser.decide
        self._no_record = empty_decisions(encoder.size, spec.width)
        self._action_width = spec.width
        self._samples_for_a_thread = max(TILE, _WORK_FOR_A_THREAD // (len(self.network.parameters) + 2000))
        self.critic_is_apart = blueprint.apart and self.network.is_compiled
        self.make_tiles()

    @classmethod
    def load(
        cls, path: str | Path, seed: int = 0, threads: int | None = None, *, network: Any = None, device: str = "cpu"
    ) -> Self:
        """The policy in an agent's checkpoint. It takes and gives what the environment does.

        `network` stands in for the factory that the checkpoint names: a function, or its `module:name`.
        """
        stored = checkpoint.read(Path(path))
        about = About.of(stored, path)
        config = about.network
        if not network:
            require_trusted(config, path)
        elif config.factory:
            config = network_config(network, config)
        encoder, mapper = encoder_for(about.observation), mapper_for(about.action)
        policy = cls(encoder, mapper, config, seed, threads, algorithm=about.algorithm, device=device)
        copy_arrays(policy.arrays(), stored["policy"]["learnt"])
        policy.epsilon, policy.has_seen_masks = stored["policy"]["epsilon"], stored["policy"]["has_seen_masks"]
        return policy

    def save(self, path: str | Path) -> list[Path]:
        checkpoint.write(Path(path), {"about": msgspec.to_builtins(self.about()), "policy": self.state()})
        return [Path(path)]

    def about(self) -> About:
        return About(self.algorithm, self.encoder.spec, self.action_mapper.spec, self.config)

    def frozen_copy(self, seed: int = 0) -> "Policy":
        copy = Policy(
            self.encoder,
            self.action_mapper,
            self.config,
            seed,
            self.threads,
            algorithm=self.algorithm,
            device=self.device,
        )
        copy.take_weights(self)
        return copy

    def __deepcopy__(self, _: object) -> "Policy":
        return self.frozen_copy()

    def take_weights(self, other: "Policy") -> None:
        """And normalisers, and `epsilon`."""
        require_alike("That policy", other.about(), self.about())
        copy_arrays(self.arrays(), other.arrays())
        self.epsilon, self.has_seen_masks = other.epsilon, other.has_seen_masks

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Views of all that has been learnt, by the names that checkpoints use."""
        arrays = self.network.arrays()
        for name, normalizer in ("observations", self.observation_normalizer), ("returns", self.return_normalizer):
            arrays[f"{name}.moments"], arrays[f"{name}.transform"] = normalizer.moments[:3], normalizer.transform
        return arrays

    def state(self) -> State:
        sampling = {"keys": self._keys, "batches_sampled": self._batches_sampled, "epsilon": self.epsilon}
        return {
            "learnt": self.arrays(),
            "memories": self.memories.table,
            "has_seen_masks": self.has_seen_masks,
            **sampling,
        }

    def restore(self, state: State) -> None:
        self.memories.table = state["memories"].copy()
        copy_arrays(self.state(), state)
        self._batches_sampled, self.epsilon = state["batches_sampled"], state["epsilon"]
        self.has_seen_masks = state["has_seen_masks"]

    def act(
        self, observation: Any, mode: ActMode = ActMode.EXPLOIT, *, slot: int = 0, mask: ArrayLike | None = None
    ) -> Any:
        """The action for one observation: the best one, unless `mode` is `EXPLORE`."""
        rows, masks = self.encoder.batch_of_one(observation, mask)
        return self.action_mapper.decode(self.act_batch(rows, mode, slots=[slot], masks=masks)[0])

    def sample(self, observation: Any, *, slot: int = 0, mask: ArrayLike | None = None) -> Any:
        """An action drawn as in training."""
        return self.act(observation, ActMode.EXPLORE, slot=slot, mask=mask)

    def act_batch(
        self, observations: ArrayLike, mode: ActMode, *, slots: ArrayLike | None = None, masks: ArrayLike | None = None
    ) -> Floats:
        if not isinstance(mode, ActMode):
            raise UsageError(f"mode is ActMode.EXPLORE or ActMode.EXPLOIT, not {mode!r}.")
        rows, allowed = self.checked(observations, masks)
        self.require_finite(rows, slots)
        task = SAMPLE if mode is ActMode.EXPLORE else GREEDY
        if not self.has_memory:
            return self._run(task, self._actor_tiles, rows, allowed, self._no_record, NO_ROWS)
        places = slots_for(rows, slots)
        actions = self._run(
            task, self._actor_tiles, self.memories.attach(rows, places), allowed, self._no_record, NO_ROWS
        )
        self.memories.table[places] = self.network.memory[: len(places)]
        return actions

    def on_episode_start(self, slot: int = 0) -> None:
        """A recurrent policy needs this, to forget the slot's last episode."""
        self.forget(np.array([slot]))

    def forget(self, slots: Indices) -> None:
        self.memories.forget(slots)

    def value(self, observation: Any, *, slot: int = 0) -> float:
        """The estimate of the discounted return, in the units of the rewards."""
        return float(self.values(self.encoder.encode(observation)[None], [slot])[0])

    def values(self, observations: ArrayLike, slots: ArrayLike | None = None, masks: ArrayLike | None = None) -> Floats:
        if self.algorithm == "sac":
            raise UsageError("A SAC policy has no critic. Ask its agent: SacAgent.value(observation).")
        rows, allowed = self.checked(observations, masks)
        self.require_finite(rows, slots)
        return self.values_of(self.memories.attach(rows, slots_for(rows, slots)) if self.has_memory else rows, allowed)

    def preferences(
        self, observation: Floats, slot: int = 0, mask: Flags | None = None
    ) -> tuple[list[Floats], list[float]]:
        """For one encoded observation: each branch's probabilities or Q-values, and each range's best number.

        A choice that is masked has minus infinity. Nothing changes, not even the memory.
        """
        rows, allowed = self.checked(observation[None], None if mask is None else mask[None])
        rows = self.memories.attach(rows, np.array([slot])) if self.has_memory else rows
        edges, outputs = self.head.edges, np.empty(self.head.edges[-1], _FLOAT32)
        run = _first_outputs.call if self.network.is_compiled else _first_outputs.function
        run(self._actor_tiles[0], rows, self.observation_normalizer.transform, outputs)
        branches = np.split(outputs if mask is None else np.where(mask, outputs, -np.inf), edges[1:])[:-1]
        if self.algorithm == "dqn":
            return [values / self.return_normalizer.transform[1, 0] for values in branches], []
        weights = [np.exp(logits - logits.max()) for logits in branches]
        best = self._run(GREEDY, self._actor_tiles, rows, allowed, self._no_record, NO_ROWS)[0, len(branches) :]
        return [
            np.where(np.isfinite(logits), own / own.sum(), logits)
            for logits, own in zip(branches, weights, strict=True)
        ], best.tolist()

    def values_of(self, rows: Floats, masks: Flags = _NO_MASKS, transform: Floats | None = None) -> Floats:
        """Of checked rows, which hold their memories. `transform` stands in for the normaliser's."""
        return self._run(VALUE, self._critic_tiles, rows, masks, self._no_record, NO_ROWS, transform)[:, 0]

    def sample_into(self, record: Decisions, slots: Indices, rows: Floats, masks: Flags) -> Floats:
        """Samples actions for checked rows, and writes each decision at its slot of `record`."""
        return self._run(SAMPLE, self._actor_tiles, rows, masks, record, slots)

    def checked(self, observations: ArrayLike, masks: ArrayLike | None) -> tuple[Floats, Flags]:
        rows = np.ascontiguousarray(observations, _FLOAT32)
        if rows.ndim != 2 or rows.shape[1] != self.encoder.size:
            raise UsageError(f"Expected observations of shape (n, {self.encoder.size}), but got {rows.shape}.")
        if masks is None or len(self.head.edges) == 1:
            return rows, _NO_MASKS
        allowed, self.has_seen_masks = np.ascontiguousarray(masks, np.bool_), True
        if allowed.shape != (len(rows), self.head.edges[-1]):
            raise UsageError(f"Expected masks of shape ({len(rows)}, {self.head.edges[-1]}), but got {allowed.shape}.")
        if (branch := _closed_branch.call(self.head.edges, allowed)) >= 0:
            raise UsageError(f"A mask allows no choice of {self.action_mapper.spec.branches[branch].name!r}.")
        return rows, allowed

    def require_finite(self, rows: Floats, slots: ArrayLike | None, learn: bool = False) -> None:
        """With `learn`, the rows then join the normaliser's statistics."""
        if not absorb.call(self.observation_normalizer, rows, learn):
            row, column = np.argwhere(~np.isfinite(rows))[0]
            slot = int(row if slots is None else np.asarray(slots)[row])
            raise NonFiniteError.in_observation(self.encoder.spec.name_of(column), slot, rows[row, column])

    def reseed(self, seed: int) -> None:
        self._keys[:] = seed_words(seed, "actions", 2)

    def make_tiles(self) -> None:
        """Again, after the network has moved."""
        self._actor_tiles = self._critic_tiles = all_tiles = [self.network.tiles() for _ in range(self.threads)]
        if self.critic_is_apart and isinstance(self.network, Mlp):
            split = self.network.depths[0]
            self._actor_tiles = [tiles._replace(layers=tiles.layers[:split]) for tiles in all_tiles]
            self._critic_tiles = [tiles._replace(layers=tiles.layers[split:]) for tiles in all_tiles]

    def _run(
        self, task: int, tiles: list[Tiles], rows: Floats, masks: Flags, record: Decisions, slots: Indices,
        transform: Floats | None = None,
    ) -> Floats:  # fmt: skip
        count = len(rows)
        results = np.empty((count, self._action_width), _FLOAT32)
        self._batches_sampled += task == SAMPLE
        sampling = task, self._keys, self._batches_sampled, float(self.epsilon)
        request = Request(*sampling, self.return_normalizer.transform, masks, results, record, slots)
        shared = self.head, self.observation_normalizer.transform if transform is None else transform, rows, request
        if not self.network.is_compiled:
            self._decide.function(tiles[0], 0, count, *shared)
        elif count < 2 * self._samples_for_a_thread:
            self._decide.call(tiles[0], 0, count, *shared)
        else:
            parts = shares(count, min(self.threads, count // self._samples_for_a_thread), TILE)
            run_together(self._decide.call, [(own, *part, *shared) for own, part in zip(tiles, parts, strict=False)])
        return results


def slots_for(rows: Floats, slots: ArrayLike | None) -> Indices:
    places = np.arange(len(rows)) if slots is None else np.ascontiguousarray(slots, _INT64)
    if places.ndim != 1 or len(places) != len(rows):
        raise UsageError(f"Expected a slot for each of {len(rows)} observations, but got shape {places.shape}.")
    return places


def require_alike(origin: object, stored: About, current: About) -> None:
    """A factory's name may differ. The shapes of its arrays are checked when they are copied."""
    for name in "algorithm", "observation", "action":
        checkpoint.require_same(origin, name, getattr(stored, name), getattr(current, name))
    for name in (
        ("normalize",) if stored.network.factory and current.network.factory else NetworkConfig.__struct_fields__
    ):
        checkpoint.require_same(
            origin, f"network.{name}", getattr(stored.network, name), getattr(current.network, name)
        )


@Kernel
def _first_outputs(tiles: Tiles, rows: Floats, transform: Floats, out: Floats) -> None:
    outputs, _ = forward(tiles, rows, NO_ROWS, transform, NO_ACTIONS, False)
    for k in range(len(out)):
        out[k] = outputs[k, 0]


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
