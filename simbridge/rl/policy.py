"""A policy holds everything that is needed to act, and nothing that is needed only to learn."""

from pathlib import Path
from typing import Any, Self, cast, get_args

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from simbridge import nn
from simbridge.core import checkpoint
from simbridge.core.arrays import FIRST_ROW, Bools, Floats, Indices, shared_arange
from simbridge.core.encoder import ObservationEncoder
from simbridge.core.errors import UsageError, unknown
from simbridge.core.experience import Experiences
from simbridge.core.mappers import ActionMapper
from simbridge.core.protocols import Acting, ActMode
from simbridge.core.seeds import seed_words
from simbridge.core.selection import NO_MASKS, Requests, SlotRows
from simbridge.core.space_codecs import encoder_for, mapper_for
from simbridge.core.state import State, copy_arrays
from simbridge.jit.tasks import Task
from simbridge.jit.threads import thread_count
from simbridge.nn.config import NetworkLike, network_config, require_trusted
from simbridge.rl.buffer import now_selected
from simbridge.rl.decider import Decider
from simbridge.rl.heads import GREEDY, SAMPLE, VALUE, ActorCritic, Head
from simbridge.rl.memories import Memories
from simbridge.rl.policy_spec import PolicySpec


class Policy:
    """A trained or untrained brain: a network, its normalisers, and a head that turns its outputs into actions.

    Acting changes nothing but its random stream and, if it has one, its memory. You usually get a policy from
    `simbridge.load_policy(run)` or from `agent.policy`.

    Args:
        encoder: turns an observation into numbers.
        action_mapper: turns numbers into an action.
        network: a `NetworkConfig`, or a factory of your own.
        seed: fixes the first weights and the sampled actions. With None the weights are left to be copied in.
        threads: how many may share a large batch. By default there is one for each core.
        head: how the network's outputs become actions.
        algorithm: the name of the algorithm that trains it, which is only a label.
        device: where a torch network runs.
        graph: a stored graph of ops, which then stands in for the network's settings.
    """

    def __init__(
        self,
        encoder: ObservationEncoder,
        action_mapper: ActionMapper,
        network: NetworkLike | None = None,
        seed: int | None = 0,
        threads: int | None = None,
        *,
        head: Head | None = None,
        algorithm: str = "",
        device: str = "cpu",
        graph: nn.Graph | None = None,
    ) -> None:
        self.encoder, self.action_mapper, self.algorithm, self.device = encoder, action_mapper, algorithm, str(device)
        self.head = head or ActorCritic()
        self.head.require_fit(action_mapper.spec, algorithm.upper() or "This policy")
        # Naming a factory imports it and trusts it, which a stored graph must not lead to.
        is_stored = graph is not None and isinstance(network, nn.NetworkConfig)
        self.config = cast(nn.NetworkConfig, network) if is_stored else network_config(network, nn.NetworkConfig())
        wanted = self.head.network_spec(encoder.spec, action_mapper.spec, self.config)
        weights_seed = () if seed is None else seed_words(seed, "weights", 4)
        self.network = nn.build_network(wanted, self.config, weights_seed, self.device, graph)
        self.threads = thread_count(threads) if self.network.is_compiled else 1
        self.has_memory = self.network.memory_size > 0
        self.has_critic = self.head.value_output is not None
        self.memories = Memories(self.network.memory_size)
        self.decider = Decider(self.network, self.head, encoder.spec, action_mapper.spec, self.threads)
        self.layout = self.decider.layout
        """Where each branch's choices lie among the network's outputs, and the bounds of each range."""
        self.observation_normalizer = self.decider.observation_normalizer
        self.return_normalizer = self.decider.return_normalizer
        """Critics predict normalised returns, so the size of rewards does not matter."""
        self.has_seen_masks = False
        self.needs_masks = False
        """Whether acting without a mask is an error, as it is for a stored policy that was trained with masks."""
        self._acting: Acting = "greedy"
        self.reseed(seed or 0)

    @property
    def epsilon(self) -> float:
        """The chance that a sampled action is uniformly random, for the heads that explore in that way."""
        return self.decider.epsilon.item()

    @epsilon.setter
    def epsilon(self, chance: float) -> None:
        self.decider.epsilon[0] = chance

    @property
    def acting(self) -> Acting:
        """How the policy picks its actions under `ActMode.EXPLOIT`. Training sets it to the way that plays better."""
        return self._acting

    @acting.setter
    def acting(self, acting: Acting) -> None:
        self._acting = checked_acting(acting)

    def act(
        self, observation: Any, mode: ActMode = ActMode.EXPLOIT, *, slot: int = 0, mask: ArrayLike | None = None
    ) -> Any:
        """Returns the action for one observation, picked as `acting` says, or sampled if `mode` is `EXPLORE`."""
        rows, masks = self.encoder.batch_of_one(observation, mask)
        return self.action_mapper.decode(self.act_batch(rows, mode, slots=[slot], masks=masks)[0])

    def sample(self, observation: Any, *, slot: int = 0, mask: ArrayLike | None = None) -> Any:
        """Returns an action that is drawn at random, as in training."""
        return self.act(observation, ActMode.EXPLORE, slot=slot, mask=mask)

    def act_batch(
        self, observations: ArrayLike, mode: ActMode, *, slots: ArrayLike | None = None, masks: ArrayLike | None = None
    ) -> Floats:
        """Returns encoded actions for encoded observations. Row `i` belongs to `slots[i]`, by default to slot `i`."""
        requests = self.requests(observations, slots, masks)
        for task in self.act_tasks(requests, mode):
            task()
        return requests.actions

    def act_tasks(self, requests: Requests, mode: ActMode) -> list[Task]:
        """Returns the tasks of a tick that answer the requests."""
        if not isinstance(mode, ActMode):
            raise UsageError(f"mode is ActMode.EXPLORE or ActMode.EXPLOIT, not {mode!r}.")
        if self.needs_masks and not requests.masks.shape[1]:
            raise UsageError(
                "This brain was trained with action masks, and might pick an illegal action without one. Say which of "
                f"its {self.layout.edges[-1]} choices are allowed now: act(observation, mask=[True, False, ...])."
            )
        wanted = SAMPLE if mode is ActMode.EXPLORE or self._acting == "sampled" else GREEDY
        return [self.decider.task(wanted, self.checked(requests), self.memories)]

    def observe_tasks(self, selection: SlotRows, experiences: Experiences) -> list[Task]:
        """Returns the tasks of a tick that clear the memories of lives that have ended. Most policies have none."""

        def forget_ended() -> None:
            slots, rows = now_selected(selection)
            self.forget(slots[experiences.terminated[rows] | experiences.truncated[rows]])

        return [forget_ended] if self.has_memory else []

    def on_episode_start(self, slot: int = 0) -> None:
        """Clears a slot's memory. A recurrent policy needs this call at the start of each episode."""
        self.forget(np.array([slot]))

    def forget(self, slots: Indices) -> None:
        """Clears the memories of these slots."""
        self.memories.forget(slots)

    def value(self, observation: Any, *, slot: int = 0) -> float:
        """Returns the critic's estimate of the discounted return, in the units of the rewards."""
        return float(self.values(self.encoder.encode(observation)[None], [slot])[0])

    def values(self, observations: ArrayLike, slots: ArrayLike | None = None, masks: ArrayLike | None = None) -> Floats:
        """Returns the critic's estimate for each encoded observation. Q-values count only where the mask allows."""
        if not self.has_critic:
            raise UsageError("This policy has no critic. Ask its agent: agent.value(observation).")
        requests = self.checked(self.requests(observations, slots, masks))
        self.decider.task(VALUE, requests, self.memories)()
        return requests.actions[:, 0]

    def preferences(
        self, observation: Floats, slot: int = 0, mask: Bools | None = None
    ) -> tuple[list[Floats], list[float]]:
        """Returns each branch's probabilities or Q-values, and each range's best number, for an encoded observation.

        A choice that is masked has minus infinity. Nothing changes, not even the memory.
        """
        requests = self.checked(self.requests(observation[None], [slot], None if mask is None else mask[None]))
        if self.has_memory:
            requests = requests._replace(observations=self.memories.attach(requests.observations, np.array([slot])))
        edges = self.layout.edges
        outputs = nn.infer(self.decider.workspace(GREEDY), requests.observations, FIRST_ROW)[: edges[-1], 0].copy()
        branches = np.split(outputs if mask is None else np.where(mask, outputs, -np.inf), edges[1:])[:-1]
        if self.head.has_q_values:
            shift, scale = self.return_normalizer.transform[:, 0]
            return [values / scale + shift for values in branches], []
        self.decider.task(GREEDY, requests)()
        return list(map(_probabilities, branches)), requests.actions[0, len(branches) :].tolist()

    def requests(self, observations: ArrayLike, slots: ArrayLike | None, masks: ArrayLike | None) -> Requests:
        """Returns a caller's arrays as requests, with a new array for the actions."""
        rows = np.ascontiguousarray(observations, np.float32)
        places = shared_arange(len(rows)) if slots is None else np.ascontiguousarray(slots, np.int64)
        if places.shape != rows.shape[:1] and rows.ndim == 2:
            raise UsageError(f"Expected a slot for each of {len(rows)} observations, but got shape {places.shape}.")
        allowed = NO_MASKS if masks is None else np.ascontiguousarray(masks, np.bool_)
        if allowed.ndim != 2:
            raise UsageError(
                f"Expected masks of shape ({len(rows)}, {self.layout.edges[-1]}), but got {allowed.shape}."
            )
        actions = np.empty((len(rows), self.decider.action_width), np.float32)
        return Requests(SlotRows.of_slots(places), rows, allowed, actions)

    def checked(self, requests: Requests) -> Requests:
        """Returns the requests as the kernel takes them, or raises an error if their shapes do not fit the policy."""
        _, rows, masks, actions = requests
        if rows.ndim != 2 or rows.shape[1] != self.encoder.size:
            raise UsageError(f"Expected observations of shape (n, {self.encoder.size}), but got {rows.shape}.")
        if actions.shape[1] != self.decider.action_width:
            raise UsageError(f"The policy's actions do not fit the environment's, of shape {actions.shape}.")
        if masks is NO_MASKS:
            return requests
        if not (choices := self.layout.edges[-1]):
            return requests._replace(masks=NO_MASKS)
        if masks.shape != (len(rows), choices):
            raise UsageError(f"Expected masks of shape ({len(rows)}, {choices}), but got {masks.shape}.")
        self.has_seen_masks = True
        return requests

    def reseed(self, seed: int) -> None:
        """Starts the random stream behind sampled actions afresh."""
        self.decider.keys[:] = seed_words(seed, "actions", 2)
        self.decider.batches_sampled[0] = 0

    def frozen_copy(self, seed: int = 0) -> "Policy":
        """Returns a copy that keeps today's weights, however this policy is trained from now on."""
        copy = Policy(
            self.encoder, self.action_mapper, self.config, None, self.threads, head=self.head, algorithm=self.algorithm,
            device=self.device, graph=self.network.graph,
        )  # fmt: skip
        copy.reseed(seed)
        copy.take_weights(self)
        return copy

    def __deepcopy__(self, _: object) -> "Policy":
        return self.frozen_copy()

    def take_weights(self, other: "Policy") -> None:
        """Copies the weights, the normalisers, `epsilon` and `acting` from another policy."""
        other.spec().require_same(self.spec(), "That policy")
        copy_arrays(self.arrays(), other.arrays())
        self.epsilon, self.has_seen_masks, self.acting = other.epsilon, other.has_seen_masks, other.acting

    @classmethod
    def load(
        cls, path: str | Path, seed: int = 0, threads: int | None = None, *, network: Any = None, device: str = "cpu"
    ) -> Self:
        """Loads the policy in an agent's checkpoint. It takes observations and gives actions as the environment does.

        `network` stands in for the factory that the checkpoint names: a function, or its `module:name`.
        """
        stored = checkpoint.read(Path(path))
        spec = PolicySpec.stored_in(stored, path)
        config = spec.network
        if spec.needs_factory and network:
            config = network_config(network, config)
        elif spec.graph is None:
            require_trusted(config, path)
        policy = cls(
            encoder_for(spec.observation), mapper_for(spec.action), config, None, threads, head=spec.head,
            algorithm=spec.algorithm, device=device, graph=spec.graph,
        )  # fmt: skip
        policy.restore(stored["policy"] | {"memories": policy.memories.table})
        policy.reseed(seed)
        policy.needs_masks = policy.has_seen_masks
        return policy

    def save(self, path: str | Path) -> list[Path]:
        """Writes the policy to one safetensors file, and returns the path in a list."""
        checkpoint.write(Path(path), {"about": msgspec.to_builtins(self.spec()), "policy": self.state()})
        return [Path(path)]

    def spec(self) -> PolicySpec:
        """Returns the policy's description, as a checkpoint stores it."""
        head: Any = self.head
        return PolicySpec(
            self.algorithm, self.encoder.spec, self.action_mapper.spec, self.config, head, self.network.graph
        )

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Returns views of all that has been learnt, by the names that checkpoints use."""
        arrays = self.network.arrays()
        for name, normalizer in ("observations", self.observation_normalizer), ("returns", self.return_normalizer):
            arrays[f"{name}.moments"], arrays[f"{name}.transform"] = normalizer.moments[:3], normalizer.transform
        return arrays

    def state(self) -> State:
        """Returns all that it takes for the policy to go on exactly where it is."""
        return {
            "learnt": self.arrays(),
            "memories": self.memories.table,
            "has_seen_masks": self.has_seen_masks,
            "acting": self.acting,
            "keys": self.decider.keys,
            "batches_sampled": self.decider.batches_sampled.item(),
            "epsilon": self.epsilon,
        }

    def restore(self, state: State) -> None:
        """Puts back what `state` returned."""
        self.memories.table = state["memories"].copy()
        copy_arrays(self.state(), state)
        self.decider.batches_sampled[0] = state["batches_sampled"]
        self.epsilon, self.has_seen_masks = state["epsilon"], state["has_seen_masks"]
        self.acting = state.get("acting", "greedy")  # format 1 has none


def checked_acting(acting: Acting) -> Acting:
    """Returns the way of acting, or raises an error if there is none of that name."""
    if acting not in get_args(Acting):
        raise UsageError(unknown("way of acting", str(acting), get_args(Acting)))
    return acting


def _probabilities(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max())
    return np.where(np.isfinite(logits), weights / weights.sum(), logits)
