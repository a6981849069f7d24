"""What agents ask of a network, whether it is the compiled MLP or a torch module."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from simbridge.core.arrays import Floats, aligned_zeros
from simbridge.core.specs import ObservationSpec
from simbridge.nn.config import NetworkConfig
from simbridge.nn.graph import Graph
from simbridge.nn.mlp import Mlp
from simbridge.nn.workspace import Workspace


class Output(NamedTuple):
    size: int
    gain: float
    """The scale of its first weights."""
    is_critic: bool = False
    """Whether it also sees the parts of the "critic" group, which nothing that picks actions may."""


class NetworkSpec(NamedTuple):
    observation: ObservationSpec
    outputs: Mapping[str, Output]
    apart: bool = False
    """Whether each output has hidden layers of its own, in an MLP."""
    copies: int = 1
    """Independent networks side by side, whose outputs lie end to end."""
    constants: Sequence[float] = ()
    """The first values of learnt outputs that depend on nothing. They come last."""
    action_inputs: int = 0
    """Inputs after the observation, for a critic of actions."""


class Network(Protocol):
    is_compiled: bool
    memory_size: int
    """Above 0 for a recurrent network."""
    memory: Floats
    """The state of a recurrent one after each sequence of its latest pass."""
    parameters: Floats
    metrics: Mapping[str, float]
    """The network's own, from its latest update."""

    limit: float
    """Normalised observations are clipped to this many deviations."""

    @property
    def graph(self) -> Graph | None:
        """The network's structure as data, for `build_network` to rebuild it from. A torch module has none."""

    def workspace(
        self, transform: Floats, *, threads: int = 1, outputs: Collection[str] | None = None, samples: int | None = None
    ) -> Workspace:
        """Returns the memory that `infer`, `forward` and `backward` work in. Make it after any `join`."""

    def shares_layers(self, name: str, other: str) -> bool:
        """Returns whether two outputs have any weights in common, as those of a torch module are taken to."""

    def torch_module(self) -> Any:
        """Returns a torch module from normalised rows to the outputs, end to end. It shares the weights."""

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Views of all that it has learnt, by name."""

    def output_layers(self) -> list[NDArray[Any]]:
        """Returns views of the weights and biases of the last linear layers, or none if those are not known."""

    def move_to(self, storage: Floats, start: int) -> None:
        """Keeps its parameters there from now on."""

    def own_statistics(self) -> list[NDArray[Any]]:
        """What it learns without gradients, as batch normalisation does."""


def build_network(
    spec: NetworkSpec, config: NetworkConfig, seed: Sequence[int], device: str = "cpu", graph: Graph | None = None
) -> Network:
    mlp = None
    if config.is_mlp:
        gains = [[output.gain] * output.size for output in spec.outputs.values()]
        towers = gains if spec.apart else [[gain for output in gains for gain in output]]
        inputs = spec.observation.size + spec.action_inputs
        mlp = Mlp(inputs, towers * spec.copies, spec.constants, config, seed)
        mlp.towers_of = {
            name: range(k * spec.apart, len(mlp.depths), len(towers)) for k, name in enumerate(spec.outputs)
        }
        if config.is_compiled_on(device):
            return mlp
    from simbridge.nn.torch_network import TorchNetwork  # torch takes longer to load than CartPole to solve

    return TorchNetwork(spec, config, seed, device, mlp)


def join(networks: Sequence[Network], spare: int = 0) -> Floats:
    """Moves the networks' parameters into one array, for one optimiser. `spare` numbers follow them."""
    storage = aligned_zeros((sum(len(network.parameters) for network in networks) + spare,), np.float32)
    start = 0
    for network in networks:
        network.move_to(storage, start)
        start += len(network.parameters)
    return storage
