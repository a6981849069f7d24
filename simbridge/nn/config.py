"""A network's settings, and the naming of a user's factory in them."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from simbridge.core import code
from simbridge.core.errors import UsageError, unknown
from simbridge.core.limits import require_within
from simbridge.core.specs import ObservationSpec
from simbridge.core.text import quoted
from simbridge.nn import ops

MAX_LAYER = 8192
MLP, CONVOLUTIONAL, RECURRENT = KINDS = "mlp", "conv", "recurrent"

NetworkFactory = Callable[[ObservationSpec, Mapping[str, int]], Any]
"""Takes what the network sees and the size of each output by name. Returns an `nn.Graph` or a `torch.nn.Module`."""


class NetworkConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The settings of a brain's network, which are the `network.*` keys of a run.

    Example:
        ```python
        simbridge.train("cartpole", network=NetworkConfig(hidden=(128, 128), layer_norm=True))
        ```
    """

    kind: str = MLP
    """The built-in network to use: "mlp", "conv" or "recurrent"."""
    factory: str = ""
    """The `module:name` or `FILE.py:name` of a function that makes the network, in place of `kind`."""
    hidden: tuple[int, ...] = (64, 64)
    """The sizes of the hidden dense layers."""
    activation: str = "tanh"
    """What follows each hidden layer: "tanh", "relu" or "gelu"."""
    layer_norm: bool = False
    """Whether each hidden dense layer is normalised, with a learnt gain and bias, before its activation."""
    shared: bool = False
    """Whether an MLP's actor and critic share their hidden layers. In the other kinds they always do."""
    channels: tuple[int, ...] = (16, 32)
    """The numbers of channels in the convolutions that each grid goes through."""
    memory: int = 64
    """The size of a recurrent network's state."""
    normalize: bool = True
    """Whether observations are normalised before the network sees them."""
    initial_deviation: float = 0.5
    """How widely PPO samples continuous actions at first, as a share of half their range."""

    def __post_init__(self) -> None:
        for name in "hidden", "channels":
            if not all(1 <= size <= MAX_LAYER for size in getattr(self, name)):
                raise UsageError(f"network.{name} takes sizes from 1 to {MAX_LAYER}, not {list(getattr(self, name))}.")
        require_within(self, "network.", {"memory": (1, MAX_LAYER), "initial_deviation": (1e-6, 10)})
        if self.activation not in ops.activations():
            raise UsageError(unknown("network.activation", self.activation, ops.activations()))
        if self.kind not in KINDS:
            raise UsageError(unknown("network.kind", self.kind, KINDS))


NetworkLike = NetworkConfig | NetworkFactory


def network_config(given: NetworkLike | str | None, default: NetworkConfig) -> NetworkConfig:
    """Returns the settings for a `network=` argument, with its factory named so that another process finds it.

    Whoever gave the factory trusts it.
    """
    config = given if isinstance(given, NetworkConfig) else default
    factory = config.factory if given is None or isinstance(given, NetworkConfig) else given
    return msgspec.structs.replace(config, factory=factory_name(factory)) if factory else config


def factory_name(factory: NetworkFactory | str) -> str:
    """Returns the name that a run stores for a factory that the user gave, and trusts it from now on."""
    if isinstance(factory, str):
        return code.trusted_name(factory_named(factory), factory)
    return code.trusted_name(factory)


def factory_named(name: str) -> NetworkFactory:
    """Returns the factory of this name, importing it if need be."""
    factory: NetworkFactory = code.function_at(name, "network")
    return factory


def require_trusted(config: NetworkConfig, origin: object) -> None:
    """Raises if settings that came from the file `origin` name a factory that this user has not run."""
    name = config.factory
    if not name or code.is_trusted(name):
        return
    if code.is_unnamed(name):
        raise UsageError(f"{origin} was trained with a network that cannot be imported. Pass it as network=.")
    raise UsageError(
        f"{origin} names a network that you have not run here. If you trust it, add "
        f"--set network.factory={quoted(name)} (in Python, network=)"
    )
