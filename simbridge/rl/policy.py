"""A policy: everything needed to act, and nothing needed only to learn."""

from pathlib import Path
from typing import Any, Self, get_args

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from simbridge.core import checkpoint
from simbridge.core.arrays import FIRST_ROW, Bools, Floats, Indices, shared_arange
from simbridge.core.encoder import ObservationEncoder
from simbridge.core.errors import NonFiniteError, RunError, UsageError, unknown
from simbridge.core.mappers import ActionMapper
from simbridge.core.port import BrainPort
from simbridge.core.protocols import Acting, ActMode
from simbridge.core.seeds import seed_words
from simbridge.core.selection import SlotRows
from simbridge.core.space_codecs import encoder_for, mapper_for
from simbridge.core.specs import ActionSpec, ObservationSpec
from simbridge.core.state import State, copy_arrays
from simbridge.jit.tasks import Task
from simbridge.jit.threads import thread_count, workers_for
from simbridge.nn.config import NetworkConfig, NetworkLike, network_config, require_trusted
from simbridge.nn.network import build_network
from simbridge.nn.normalizer import new_normalizer
from simbridge.nn.workspace import TILE, infer
from simbridge.rl import distribution
from simbridge.rl.choosing import CHOOSERS, GREEDY, NO_CHOICE, NOT_FINITE, SAMPLE, SLOT_REFUSED, VALUE, Mind, Record
from simbridge.rl.memories import Memories
from simbridge.rl.slots import SlotBuffer, empty_decisions

_WORK_FOR_A_THREAD = 400_000  # multiplications that outweigh handing them over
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
        blank: bool = False,
    ) -> None:
        """`blank` spares drawing weights that are about to be replaced."""
        if algorithm not in CHOOSERS:
            raise UsageError(unknown("algorithm", algorithm, CHOOSERS))
        chooser, spec = CHOOSERS[algorithm], action_mapper.spec
        self.encoder, self.action_mapper, self.algorithm, self.device = encoder, action_mapper, algorithm, str(device)
        self.config = network_config(network, chooser.default_network)
        blueprint = chooser.blueprint(encoder.spec, spec, self.config)
        self.network = build_network(
            blueprint, self.config, () if blank else seed_words(seed, "weights", 4), self.device
        )
        self.has_memory = self.network.memory_size > 0
        if self.has_memory and algorithm != "ppo":
            raise UsageError(f"A recurrent network needs ppo, not {algorithm}. Stacked frames work with either.")
        self.threads = thread_count(threads) if self.network.is_compiled else 1
        self.head = distribution.head_for(spec)
        self.observation_normalizer = new_normalizer(encoder.size)
        self.return_normalizer = new_normalizer(1)
        """Critics predict normalised returns, so the size of rewards does not matter."""
        self.has_seen_masks = False
        self.needs_masks = False
        """Whether acting without a mask is an error, as it is for a stored policy that was trained with masks."""
        self._acting: Acting = "greedy"
        self.memories = Memories(self.network.memory_size)
        self._mind = Mind(
            self.head, self.observation_normalizer, self.return_normalizer.transform,
            np.array(seed_words(seed, "actions", 2), np.int64), np.zeros(1, np.int64), np.zeros(1),
            max(TILE, _WORK_FOR_A_THREAD // (len(self.network.parameters) + 2000)),
        )  # fmt: skip
        self._kernel = chooser.decide
        self._decide = chooser.decide.call if self.network.is_compiled else chooser.decide.function
        self._no_record = Record(False, empty_decisions(encoder.size, spec.width), np.zeros(0, np.bool_), False)
        self._action_width = spec.width
        self.critic_is_apart = blueprint.apart and self.network.is_compiled
        self.make_tiles()

    @property
    def epsilon(self) -> float:
        """For DQN and SAC, the chance that a sampled action is uniformly random."""
        return self._mind.epsilon.item()

    @epsilon.setter
    def epsilon(self, chance: float) -> None:
        self._mind.epsilon[0] = chance

    @property
    def acting(self) -> Acting:
        """How the policy picks its actions under `ActMode.EXPLOIT`. Training sets it to the way that plays better."""
        return self._acting

    @acting.setter
    def acting(self, acting: Acting) -> None:
        self._acting = checked_acting(acting)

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
        policy = cls(encoder, mapper, config, seed, threads, algorithm=about.algorithm, device=device, blank=True)
        copy_arrays(policy.arrays(), stored["policy"]["learnt"])
        policy._restore_habits(stored["policy"])
        policy.needs_masks = policy.has_seen_masks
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
            blank=True,
        )
        copy.take_weights(self)
        return copy

    def __deepcopy__(self, _: object) -> "Policy":
        return self.frozen_copy()

    def take_weights(self, other: "Policy") -> None:
        """Copies the weights, the normalisers, `epsilon` and `acting` from another policy."""
        require_alike("That policy", other.about(), self.about())
        copy_arrays(self.arrays(), other.arrays())
        self.epsilon, self.has_seen_masks, self.acting = other.epsilon, other.has_seen_masks, other.acting

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Views of all that has been learnt, by the names that checkpoints use."""
        arrays = self.network.arrays()
        for name, normalizer in ("observations", self.observation_normalizer), ("returns", self.return_normalizer):
            arrays[f"{name}.moments"], arrays[f"{name}.transform"] = normalizer.moments[:3], normalizer.transform
        return arrays

    def state(self) -> State:
        sampling = {
            "keys": self._mind.keys,
            "batches_sampled": self._mind.batches_sampled.item(),
            "epsilon": self.epsilon,
        }
        return {
            "learnt": self.arrays(),
            "memories": self.memories.table,
            "has_seen_masks": self.has_seen_masks,
            "acting": self.acting,
            **sampling,
        }

    def restore(self, state: State) -> None:
        self.memories.table = state["memories"].copy()
        copy_arrays(self.state(), state)
        self._mind.batches_sampled[0] = state["batches_sampled"]
        self._restore_habits(state)

    def act(
        self, observation: Any, mode: ActMode = ActMode.EXPLOIT, *, slot: int = 0, mask: ArrayLike | None = None
    ) -> Any:
        """Returns the action for one observation, picked as `acting` says, or sampled if `mode` is `EXPLORE`."""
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
        if masks is None and self.needs_masks:
            raise UsageError(
                "This brain was trained with action masks, and might pick an illegal action without one. Say which of "
                f"its {self.head.edges[-1]} choices are allowed now: act(observation, mask=[True, False, ...])."
            )
        rows, allowed = self.checked(observations, masks)
        task, places = self._task_for(mode), slots_for(rows, slots)
        if not self.has_memory:
            return self._run(task, rows, allowed, places)
        actions = self._run(task, self.memories.attach(rows, places), allowed, places)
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
        places = slots_for(rows, slots)
        return self.values_of(self.memories.attach(rows, places) if self.has_memory else rows, places, allowed)

    def preferences(
        self, observation: Floats, slot: int = 0, mask: Bools | None = None
    ) -> tuple[list[Floats], list[float]]:
        """For one encoded observation: each branch's probabilities or Q-values, and each range's best number.

        A choice that is masked has minus infinity. Nothing changes, not even the memory.
        """
        rows, allowed = self.checked(observation[None], None if mask is None else mask[None])
        rows = self.memories.attach(rows, np.array([slot])) if self.has_memory else rows
        edges, outputs = self.head.edges, np.empty(self.head.edges[-1], _FLOAT32)
        outputs[:] = infer(self._actor_tiles, rows, FIRST_ROW)[: len(outputs), 0]
        branches = np.split(outputs if mask is None else np.where(mask, outputs, -np.inf), edges[1:])[:-1]
        if self.algorithm == "dqn":
            return [values / self.return_normalizer.transform[1, 0] for values in branches], []
        weights = [np.exp(logits - logits.max()) for logits in branches]
        best = self._run(GREEDY, rows, allowed, np.array([slot]))[0, len(branches) :]
        return [
            np.where(np.isfinite(logits), own / own.sum(), logits)
            for logits, own in zip(branches, weights, strict=True)
        ], best.tolist()

    def values_of(
        self, rows: Floats, slots: Indices, masks: Bools = _NO_MASKS, transform: Floats | None = None
    ) -> Floats:
        """Of checked rows, which hold their memories. `transform` stands in for the normaliser's."""
        return self._run(VALUE, rows, masks, slots, transform=transform)[:, 0]

    def sample_into(self, buffer: SlotBuffer, slots: Indices, rows: Floats, masks: Bools) -> Floats:
        """Samples actions for checked rows, and opens each decision at its slot of the buffer."""
        return self._run(SAMPLE, rows, masks, slots, buffer)

    def sampling(self, buffer: SlotBuffer, port: BrainPort, seats: Indices, refused: Task) -> Task:
        """`sample_into`, as a task, for those of the seats that must decide."""
        return self._bound(SAMPLE, buffer, port, seats, refused)

    def playing(self, mode: ActMode, port: BrainPort, seats: Indices, act: Task) -> Task:
        """Returns a task that does what `act` does through `act_batch`, or `act` itself if that needs Python."""
        is_plain = getattr(self.act_batch, "__func__", None) is Policy.act_batch
        fits = port.actions.shape[1] == self._action_width and (port.masks is not None or not self.needs_masks)
        if not (is_plain and fits and self.network.is_compiled and not self.has_memory):
            return act
        self.checked(port.observations, port.masks)
        return self._bound(self._task_for(mode), None, port, seats, act)

    def checked(self, observations: ArrayLike, masks: ArrayLike | None) -> tuple[Floats, Bools]:
        rows = np.ascontiguousarray(observations, _FLOAT32)
        if rows.ndim != 2 or rows.shape[1] != self.encoder.size:
            raise UsageError(f"Expected observations of shape (n, {self.encoder.size}), but got {rows.shape}.")
        if masks is None or len(self.head.edges) == 1:
            return rows, _NO_MASKS
        allowed, self.has_seen_masks = np.ascontiguousarray(masks, np.bool_), True
        if allowed.shape != (len(rows), self.head.edges[-1]):
            raise UsageError(f"Expected masks of shape ({len(rows)}, {self.head.edges[-1]}), but got {allowed.shape}.")
        return rows, allowed

    def not_finite(self, rows: Floats, slots: Indices) -> NonFiniteError:
        """The error for the first number in the rows that is not."""
        row, column = np.argwhere(~np.isfinite(rows))[0]
        return NonFiniteError.in_observation(self.encoder.spec.name_of(column), int(slots[row]), rows[row, column])

    def reseed(self, seed: int) -> None:
        self._mind.keys[:] = seed_words(seed, "actions", 2)
        self._mind.batches_sampled[0] = 0

    def make_tiles(self) -> None:
        """Again, after the network has moved."""
        transform, apart = self.observation_normalizer.transform, self.critic_is_apart
        self._actor_tiles, self._critic_tiles = (
            self.network.workspace(transform, threads=self.threads, outputs=[name] if apart else None)
            for name in ("policy", "value")
        )

    def _restore_habits(self, state: State) -> None:
        self.epsilon, self.has_seen_masks = state["epsilon"], state["has_seen_masks"]
        self.acting = state.get("acting", "greedy")  # format 1 has none

    def _task_for(self, mode: ActMode) -> int:
        return SAMPLE if mode is ActMode.EXPLORE or self._acting == "sampled" else GREEDY

    def _bound(self, task: int, buffer: SlotBuffer | None, port: BrainPort, seats: Indices, refused: Task) -> Task:
        given = port.observations, _NO_MASKS if port.masks is None else port.masks, port.actions
        arguments = self._arguments(task, len(seats), buffer, None)
        return self._kernel.task(
            lambda: (*arguments, SlotRows.of_flagged(port.deciding, seats), *given), lambda _: refused()
        )

    def _run(
        self, task: int, rows: Floats, masks: Bools, slots: Indices, buffer: SlotBuffer | None = None,
        transform: Floats | None = None,
    ) -> Floats:  # fmt: skip
        count = len(rows)
        results, selection = np.empty((count, self._action_width), _FLOAT32), SlotRows.of_slots(slots)
        while True:
            try:
                status = self._decide(*self._arguments(task, count, buffer, transform), selection, rows, masks, results)
            except BaseException:  # from a torch network
                if buffer is not None:
                    buffer.is_open[slots[slots < len(buffer.is_open)]] = False
                raise
            if not status:
                return results
            if status == NOT_FINITE:
                raise self.not_finite(rows, slots)
            if status == NO_CHOICE:
                branch = np.logical_or.reduceat(masks, self.head.edges[:-1], axis=1).all(axis=0).argmin()
                raise UsageError(f"A mask allows no choice of {self.action_mapper.spec.branches[branch].name!r}.")
            assert buffer is not None
            buffer.make_room(slots, status - SLOT_REFUSED)

    def _arguments(self, task: int, count: int, buffer: SlotBuffer | None, transform: Floats | None) -> tuple[Any, ...]:
        mind, record = self._mind, self._no_record
        if buffer is not None:  # off policy, the normaliser learns at updates
            record = Record(True, buffer.open, buffer.is_open, self.algorithm == "ppo" and self.config.normalize)
        crew = workers_for(min(self.threads, count // mind.samples_for_a_thread or 1))
        tiles = self._critic_tiles if task == VALUE else self._actor_tiles
        if transform is not None:
            tiles = self.network.workspace(transform, threads=self.threads)
        return tiles, mind, record, crew, task, mind.normalizer.transform if transform is None else transform


def checked_acting(acting: Acting) -> Acting:
    if acting not in get_args(Acting):
        raise UsageError(unknown("way of acting", str(acting), get_args(Acting)))
    return acting


def slots_for(rows: Floats, slots: ArrayLike | None) -> Indices:
    places = shared_arange(len(rows)) if slots is None else np.ascontiguousarray(slots, _INT64)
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
