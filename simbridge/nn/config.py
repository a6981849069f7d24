"""A network's settings."""

import uuid
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from simbridge.core import code
from simbridge.core.errors import UsageError, unknown
from simbridge.core.limits import require_within
from simbridge.core.specs import ObservationSpec
from simbridge.core.text import quoted
from simbridge.nn import activations

MAX_LAYER = 8192
MLP, CONVOLUTIONAL, RECURRENT = KINDS = "mlp", "conv", "recurrent"

NetworkFactory = Callable[[ObservationSpec, Mapping[str, int]], Any]
"""From what the network sees, and the size of each of its outputs by name, to a `torch.nn.Module`."""

_unnamed_factories: dict[str, NetworkFactory] = {}


class NetworkConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    kind: str = MLP
    factory: str = ""
    """`module:name` of a `NetworkFactory`, which then stands in for `kind`."""
    hidden: tuple[int, ...] = (64, 64)
    activation: str = "tanh"
    shared: bool = False
    """Whether an MLP's actor and critic share their hidden layers. In the other kinds they always do."""
    channels: tuple[int, ...] = (16, 32)
    """Of the convolutions that each grid goes through."""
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
        if self.activation not in activations.BY_NAME:
            raise UsageError(unknown("network.activation", self.activation, activations.BY_NAME))
        if self.kind not in KINDS:
            raise UsageError(unknown("network.kind", self.kind, KINDS))

    @property
    def is_mlp(self) -> bool:
        return self.kind == MLP and not self.factory

    def is_compiled_on(self, device: str) -> bool:
        """Otherwise it runs through torch."""
        return self.is_mlp and device == "cpu"


NetworkLike = NetworkConfig | NetworkFactory


def network_config(given: NetworkLike | str | None, default: NetworkConfig) -> NetworkConfig:
    """With its factory named so that another process, in another folder, finds it. Whoever gave it trusts it."""
    config = given if isinstance(given, NetworkConfig) else default
    factory = config.factory if given is None or isinstance(given, NetworkConfig) else given
    return msgspec.structs.replace(config, factory=factory_name(factory)) if factory else config


def factory_name(factory: NetworkFactory | str) -> str:
    function = factory_named(factory) if isinstance(factory, str) else factory
    name = code.source_of(function) or (factory if isinstance(factory, str) else f"<unnamed {uuid.uuid4().hex}>")
    if name.startswith("<"):
        _unnamed_factories[name] = function
    else:
        code.remember(name)
    return name


def factory_named(name: str) -> NetworkFactory:
    factory: NetworkFactory = _unnamed_factories.get(name) or code.function_at(name, "network")
    return factory


def require_trusted(config: NetworkConfig, origin: object) -> None:
    """For settings that came from a file."""
    name = config.factory
    if not name or name in _unnamed_factories or code.is_remembered(name):
        return
    if name.startswith("<"):
        raise UsageError(f"{origin} was trained with a network that cannot be imported. Pass it as network=.")
    raise UsageError(
        f"{origin} names a network that you have not run here. If you trust it, add "
        f"--set network.factory={quoted(name)} (in Python, network=)"
    )
