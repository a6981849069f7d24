"""What agents ask of a network, whether it is the compiled MLP or a torch module."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from simbridge.core.arrays import Floats, aligned_zeros
from simbridge.core.specs import ObservationSpec
from simbridge.nn.config import NetworkConfig
from simbridge.nn.mlp import Mlp, Workspace


class Output(NamedTuple):
    size: int
    gain: float
    """The scale of its first weights."""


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

    def tiles(self, threads: int = 1) -> Workspace:
        """To give to `forward` and `backward`, after `for_thread` if there are several."""

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Views of all that it has learnt, by name."""

    def output_layers(self) -> list[NDArray[Any]]:
        """Returns views of the weights and biases of the last linear layers, or none if those are not known."""

    def move_to(self, storage: Floats, start: int) -> None:
        """Keeps its parameters there from now on."""

    def own_statistics(self) -> list[NDArray[Any]]:
        """What it learns without gradients, as batch normalisation does."""


def build_network(blueprint: NetworkSpec, config: NetworkConfig, seed: Sequence[int], device: str = "cpu") -> Network:
    mlp = None
    if config.is_mlp:
        gains = [[output.gain] * output.size for output in blueprint.outputs.values()]
        towers = gains if blueprint.apart else [[gain for output in gains for gain in output]]
        inputs = blueprint.observation.size + blueprint.action_inputs
        mlp = Mlp(inputs, towers * blueprint.copies, blueprint.constants, config, seed)
        if config.is_compiled_on(device):
            return mlp
    from simbridge.nn.torch_network import TorchNetwork  # torch takes longer to load than CartPole to solve

    return TorchNetwork(blueprint, config, seed, device, mlp)


def join(networks: Sequence[Network], spare: int = 0) -> Floats:
    """Moves the networks' parameters into one array, for one optimiser. `spare` numbers follow them."""
    storage = aligned_zeros((sum(len(network.parameters) for network in networks) + spare,), np.float32)
    start = 0
    for network in networks:
        network.move_to(storage, start)
        start += len(network.parameters)
    return storage
