"""What a checkpoint says of its policy, which is all that it takes to build that policy again."""

from typing import Self

import msgspec

from simbridge import nn
from simbridge.core.checkpoint import require_same
from simbridge.core.errors import RunError
from simbridge.core.specs import ActionSpec, ObservationSpec
from simbridge.core.state import State
from simbridge.rl.heads import ActorCritic, EpsilonGreedy, SquashedGaussian

# The oldest checkpoints store no head, and name only one of the three algorithms that there were.
_HEADS_OF_FORMAT_1 = {"ppo": ActorCritic(), "dqn": EpsilonGreedy(label="Q-values"), "sac": SquashedGaussian()}


class PolicySpec(msgspec.Struct):
    """A policy's description, as data."""

    algorithm: str
    observation: ObservationSpec
    action: ActionSpec
    network: nn.NetworkConfig
    head: ActorCritic | EpsilonGreedy | SquashedGaussian
    graph: nn.Graph | None = None
    """The network's graph of ops, unless it is a torch module."""

    @property
    def needs_factory(self) -> bool:
        """Whether building the network runs a user's code: a torch module's, or that of an op in its graph."""
        return bool(self.network.factory and (self.graph is None or self.graph.users_ops))

    @classmethod
    def stored_in(cls, state: State, origin: object) -> Self:
        """Returns the spec in a checkpoint's state. `origin` is what an error calls the checkpoint."""
        stored = state.get("about")
        if isinstance(stored, dict):
            stored = {"head": msgspec.to_builtins(_HEADS_OF_FORMAT_1.get(str(stored.get("algorithm")))), **stored}
        try:
            return msgspec.convert(stored, cls)
        except msgspec.ValidationError as error:
            raise RunError(f"{origin} holds no policy: {error}") from None

    def require_same(self, current: "PolicySpec", origin: object) -> None:
        """Raises an error unless the weights of this stored policy would mean the same in the current one."""
        for name in "observation", "action":
            require_same(origin, name, getattr(self, name), getattr(current, name))
        require_same(origin, "head", self.head.__struct_config__.tag, current.head.__struct_config__.tag)
        # A factory's name may differ. The shapes of its arrays are checked when they are copied.
        has_factories = self.network.factory and current.network.factory
        for name in ("normalize",) if has_factories else nn.NetworkConfig.__struct_fields__:
            require_same(origin, f"network.{name}", getattr(self.network, name), getattr(current.network, name))
