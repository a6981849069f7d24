"""A graph with its weights, which runs as machine code."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simbridge.core.arrays import Floats, aligned_zeros
from simbridge.core.errors import UsageError
from simbridge.core.specs import CRITIC_GROUP
from simbridge.nn import ops
from simbridge.nn.calls import Placement
from simbridge.nn.graph import CheckedNode, Graph
from simbridge.nn.plan import OutputNode, plan
from simbridge.nn.spec import HIDDEN_GAIN, NetworkSpec
from simbridge.nn.workspace import TILE, Workspace, new_workspace

_LARGE_TILE, _LARGE = 3 * TILE, 150_000  # for weights too many for the cache, which each tile must fetch anew


class GraphNetwork:
    """The `Network` of a graph. Its layers are the spec's constants, and then each copy of the graph in turn.

    With an empty `seed`, the weights are zeros.
    """

    is_compiled = True
    memory_size = 0
    memory = np.zeros((0, 0), np.float32)

    def __init__(self, spec: NetworkSpec, graph: Graph, limit: float, seed: Sequence[int]) -> None:
        self.graph, self.limit, self._spec = graph, limit, spec
        self.metrics: Mapping[str, float] = {}
        self.layers, self.output_nodes = _laid_out(spec, graph)
        self._require_inputs_allowed()
        self._placements: list[dict[str, Placement]] = []
        size = 0
        for layer in self.layers:
            self._placements.append({})
            for name, shape in layer.op.weight_shapes(*layer.input_sizes).items():
                self._placements[-1][name] = Placement(size, shape)
                size += math.prod(shape)
        if not size:
            raise UsageError("The graph has no weights to learn. Give it a layer such as ops.Dense.")
        learning = [place for place, own in enumerate(self._placements) if own]
        self._prefixes = {place: f"layers.{number}." for number, place in enumerate(learning)}
        self.parameters: Floats = aligned_zeros((size,), np.float32)
        self._storage = self.parameters
        if seed:
            self._initialize(np.random.default_rng(seed))

    def weights_of(self, layer: int) -> dict[str, Floats]:
        """Returns views of one layer's weights, by name."""
        return {
            name: self.parameters[start : start + math.prod(shape)].reshape(shape)
            for name, (start, shape) in self._placements[layer].items()
        }

    def output_names(self) -> list[str]:
        """Returns the names of the arrays that the outputs are proportional to, or none unless that holds for all."""
        last = [node.position for node in self.output_nodes if node.names]
        read = [place for layer in self.layers for place in layer.inputs] + last
        if any(type(self.layers[place].op) is not ops.Dense or read.count(place) > 1 for place in last):
            return []
        return [self._prefixes[place] + name for place in last for name in self._placements[place]]

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Returns views of the weights, by the names that checkpoints use."""
        prefixes = self._prefixes.items()
        return {prefix + name: array for place, prefix in prefixes for name, array in self.weights_of(place).items()}

    def output_layers(self) -> list[NDArray[Any]]:
        """Returns views of the weights and biases of the last dense layers."""
        return list(map(self.arrays().__getitem__, self.output_names()))

    def own_statistics(self) -> list[NDArray[Any]]:
        """Returns nothing, since a graph learns only by gradients."""
        return []

    def shares_layers(self, name: str, other: str) -> bool:
        """Returns whether two outputs have any weights in common."""
        first, second = (
            self._leading_to([node for node in self.output_nodes if own in node.names]) for own in (name, other)
        )
        return any(self._placements[place] for place in first & second)

    def move_to(self, storage: Floats, start: int) -> None:
        """Moves the parameters into `storage`, from `start` on."""
        stop = start + len(self.parameters)
        storage[start:stop] = self.parameters
        self._storage, self.parameters = storage[:stop], storage[start:stop]

    def torch_module(self) -> Any:
        """Returns the graph as a torch module that shares its weights."""
        from simbridge.nn.torch_modules import GraphModule

        return GraphModule(self.layers, map(self.weights_of, range(len(self.layers))), self.output_nodes)

    def workspace(
        self,
        transform: Floats,
        *,
        threads: int = 1,
        outputs: Collection[str] | None = None,
        samples: int | None = None,
        learns: bool = True,
    ) -> Workspace:
        """Returns the memory and the plan for passes through the graph, as `Network.workspace` describes."""
        spec, start = self._spec, len(self._storage) - len(self.parameters)
        spec.require_fit(transform, outputs)
        output_nodes = [
            node for node in self.output_nodes if outputs is None or not node.names or set(node.names) & set(outputs)
        ]
        layers = {
            place: (
                self.layers[place],
                [Placement(start + at, shape) for at, shape in self._placements[place].values()],
            )
            for place in sorted(self._leading_to(output_nodes))
        }
        output_count = sum(self.layers[node.position].size for node in self.output_nodes)
        planned = plan(layers, output_nodes, spec.observation.size, spec.action_inputs, output_count, learns)
        tile = max(TILE if len(self.parameters) < _LARGE else _LARGE_TILE, -(-(samples or 0) // TILE) * TILE)
        return new_workspace(planned, self._storage, transform, self.limit, tile, threads)

    def _leading_to(self, output_nodes: Sequence[OutputNode]) -> set[int]:
        """Returns the positions of the layers that these outputs depend on, their own included."""
        found = {node.position for node in output_nodes}
        for place in reversed(range(len(self.layers))):
            if place in found:
                found.update(self.layers[place].inputs)
        return found

    def _require_inputs_allowed(self) -> None:
        """Raises if a layer reads past the inputs, or if what only critics may see can reach any other output."""
        inputs = self._spec.inputs
        edges = list(itertools.accumulate((part.size for part in inputs.parts), initial=0))
        for node in self.output_nodes:
            actors = [name for name in node.names if not self._spec.outputs[name].is_critic]
            for op in (self.layers[place].op for place in self._leading_to([node])):
                if not isinstance(op, ops.Input):
                    continue
                if not 0 <= op.start <= inputs.size - op.size:
                    raise UsageError(f"The graph reads {op}, but the network has {inputs.size} inputs: {inputs}.")
                for part, (first, last) in zip(inputs.parts, itertools.pairwise(edges), strict=True):
                    if actors and part.group == CRITIC_GROUP and max(first, op.start) < min(last, op.start + op.size):
                        raise UsageError(
                            f"The graph's output {actors[0]!r} depends on {part.name!r}, which only critics may see. "
                            "Give it layers of its own, from nn.inputs(spec)."
                        )

    def _initialize(self, random: np.random.Generator) -> None:
        outputs = self._spec.outputs
        gains = {
            node.position: [outputs[name].gain for name in node.names for _ in range(outputs[name].size)]
            for node in self.output_nodes
        }
        for place, layer in enumerate(self.layers):
            if weights := self.weights_of(place):
                layer.op.initialize(weights, random, np.array(gains.get(place) or [HIDDEN_GAIN] * layer.size))


def _laid_out(spec: NetworkSpec, graph: Graph) -> tuple[list[CheckedNode], list[OutputNode]]:
    """Returns the layers of the whole network and, in the order of its outputs, those that give them."""
    own, sizes = graph.layers(), spec.sizes
    if graph.outputs.keys() != sizes.keys():
        raise UsageError(f"The graph must have the outputs {sizes}, but it has {list(graph.outputs)}.")
    shares = [(place, tuple(names)) for place, names in itertools.groupby(sizes, graph.outputs.__getitem__)]
    for place, names in shares:
        if not 0 <= place < len(own):
            raise UsageError(f"The graph takes its output {names[0]!r} from node {place}, which it does not have.")
        if own[place].size != (wanted := sum(sizes[name] for name in names)):
            listed = " and ".join(map(repr, names))
            raise UsageError(f"The graph gives {own[place].size} number(s) for {listed}, where {wanted} are needed.")

    layers = [CheckedNode(ops.Constant(tuple(spec.constants)), (), (), len(spec.constants))] if spec.constants else []
    output_nodes, row = [], 0
    for _ in range(spec.copies):
        first = len(layers)
        layers += [layer._replace(inputs=tuple(first + place for place in layer.inputs)) for layer in own]
        for place, names in shares:
            output_nodes.append(OutputNode(first + place, row, names))
            row += own[place].size
    return layers, output_nodes + [OutputNode(0, row, ())] * bool(spec.constants)
