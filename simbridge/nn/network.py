"""What algorithms ask of a network, whether it is a compiled graph or a torch module, and how one is built."""

import contextlib
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from simbridge.core.arrays import Floats, aligned_zeros
from simbridge.core.errors import UsageError
from simbridge.nn.config import MLP, NetworkConfig, factory_named, require_trusted
from simbridge.nn.graph import Graph, op_named
from simbridge.nn.graph_network import GraphNetwork
from simbridge.nn.mlp import mlp_graph
from simbridge.nn.normalizer import limit_for
from simbridge.nn.spec import NetworkSpec
from simbridge.nn.workspace import Workspace

_torch_threads: ContextVar[int | None] = ContextVar("torch_threads", default=None)
_module_factories: set[tuple[Any, ...]] = set()
"""Identifies each factory that has returned a torch module, with the outputs that it did so for."""


class Network(Protocol):
    """A function from observations to outputs, with weights to learn. `build_network` makes one."""

    is_compiled: bool
    """Whether compiled code can run it. Otherwise it is a torch module, which only Python can."""
    parameters: Floats
    """All of its weights, end to end."""
    limit: float
    """Normalised observations are clipped to this many deviations."""
    memory_size: int
    """The size of a recurrent network's state, and 0 for any other."""
    memory: Floats
    """The state of a recurrent network after each sequence of its latest pass."""
    metrics: Mapping[str, float]
    """What a torch module's own loss reported in the latest update."""

    @property
    def graph(self) -> Graph | None:
        """Its structure as data, from which `build_network` can rebuild it. A torch module has none."""

    def workspace(
        self,
        transform: Floats,
        *,
        threads: int = 1,
        outputs: Collection[str] | None = None,
        samples: int | None = None,
        learns: bool = True,
    ) -> Workspace:
        """Returns the memory that `infer`, `forward` and `backward` work in. Make it after any `join`.

        Args:
            transform: The normaliser's array of shifts and scales. Later changes to it take effect.
            threads: How many threads will use it at once, each through `for_thread`.
            outputs: The names of the outputs to compute, if not all. The others keep their rows, but hold nothing.
            samples: How many samples one pass must be able to take, if that may be more than `TILE`.
            learns: Whether it needs the backward passes. Without them there is less to compile.
        """

    def shares_layers(self, name: str, other: str) -> bool:
        """Returns whether two outputs have any weights in common, as those of a torch network are taken to."""

    def torch_module(self) -> Any:
        """Returns a torch module from normalised rows to the outputs, end to end. It shares the network's weights."""

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Returns views of all that it has learnt, by the names that checkpoints use."""

    def output_layers(self) -> list[NDArray[Any]]:
        """Returns views of the weights and biases of the last linear layers, or none if those are not known."""

    def own_statistics(self) -> list[NDArray[Any]]:
        """Returns views of what it learns without gradients, as batch normalisation does."""

    def move_to(self, storage: Floats, start: int) -> None:
        """Moves its parameters into `storage`, from `start` on, and keeps them there."""


def build_network(
    spec: NetworkSpec, config: NetworkConfig, seed: Sequence[int], device: str = "cpu", graph: Graph | None = None
) -> Network:
    """Returns a network with the inputs and outputs of the spec. It is compiled if it is a graph on the CPU.

    Args:
        spec: What the network sees and gives.
        config: The settings, or the factory, that decide what lies between.
        seed: The seed of the first weights. Leave it empty if they are about to be replaced, to spare drawing them.
        device: Where it runs, as torch names it.
        graph: A stored `Network.graph` to build, in place of what `config` would give.
    """
    graph = _graph_for(spec, config) if graph is None else _loadable(graph, spec, config)
    if seed and (graph is None or not (config.factory or spec.apart)):
        spec.warn_of_shared_layers()
    compiled = None if graph is None else GraphNetwork(spec, graph, limit_for(config), seed)
    if compiled and device == "cpu":
        return compiled
    import torch  # only now, since it takes longer to load than CartPole to solve

    from simbridge.nn.torch_network import TorchNetwork

    if threads := _torch_threads.get():
        torch.set_num_threads(threads)
    return TorchNetwork(spec, config, seed, device, compiled)


def join(networks: Sequence[Network], spare: int = 0) -> Floats:
    """Moves the networks' parameters into one array, for one optimiser, and returns it. `spare` numbers follow them."""
    storage = aligned_zeros((sum(len(network.parameters) for network in networks) + spare,), np.float32)
    start = 0
    for network in networks:
        network.move_to(storage, start)
        start += len(network.parameters)
    return storage


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Sets torch's number of threads before any torch network is built in this block, as its weights depend on it."""
    token = _torch_threads.set(count)
    try:
        yield
    finally:
        _torch_threads.reset(token)


def _graph_for(spec: NetworkSpec, config: NetworkConfig) -> Graph | None:
    """Returns the graph that the settings describe, or `None` if they describe a torch module."""
    if not config.factory:
        return mlp_graph(spec, config) if config.kind == MLP else None
    factory = factory_named(config.factory)
    if (use := (config.factory, id(factory), *spec.outputs)) in _module_factories:
        return None
    # Only a call shows what a factory makes. A module is made again later, from the seed and without hidden parts.
    torch = sys.modules.get("torch")
    with torch.random.fork_rng(devices=[]) if torch else contextlib.nullcontext():
        made = factory(spec.inputs, spec.sizes)
    if isinstance(made, Graph):
        return made
    if not ("torch" in sys.modules and isinstance(made, sys.modules["torch"].nn.Module)):
        raise UsageError(f"{config.factory} must return a torch.nn.Module or an nn.Graph, not {type(made).__name__}.")
    _module_factories.add(use)
    return None


def _loadable(graph: Graph, spec: NetworkSpec, config: NetworkConfig) -> Graph | None:
    """Returns a stored graph, or its factory's if it names a user's op that has moved or is not yet trusted."""
    try:
        for name in graph.users_ops:
            op_named(name)
    except UsageError:
        if not config.factory:
            raise
        require_trusted(config, "This policy")
        return _graph_for(spec, config)
    return graph
