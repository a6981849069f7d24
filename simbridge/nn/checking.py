"""Holds the compiled passes through a graph against torch's autograd."""

import copy

import numpy as np

from simbridge.core.errors import UsageError, require_extra
from simbridge.core.specs import ObservationSpec, Part
from simbridge.nn import ops
from simbridge.nn.graph import Graph, apply, inputs
from simbridge.nn.graph_network import GraphNetwork
from simbridge.nn.op import Op
from simbridge.nn.spec import NetworkSpec, Output
from simbridge.nn.workspace import Tile, action_gradient, backward, forward

_TOLERANCE = 3e-5


def check_op(kind: type[Op]) -> None:
    """Raises `UsageError` unless a class of op agrees with its `torch_forward` and with torch's gradients of that.

    It tries each of the class's `examples`, with random inputs and weights.
    """
    spec = NetworkSpec(ObservationSpec((Part("observation", (6,)),)), {}, action_inputs=3)
    for op, sizes in kind.examples():
        value = apply(op, *(inputs(spec.inputs).then(ops.Dense(size)) for size in sizes))
        # The dense output gives weights to learn even where the op has no inputs and no weights.
        graph = Graph.of({"op": value, "dense": inputs(spec.inputs).then(ops.Dense(1))})
        own_spec = spec._replace(outputs={"op": Output(value.size, 1.0), "dense": Output(1, 1.0)})
        check_graph(own_spec, graph, f"{op} on inputs of {list(sizes)}")


def check_graph(spec: NetworkSpec, graph: Graph, title: str = "The graph") -> None:
    """Raises `UsageError` unless a graph's outputs and gradients are those of its torch twin in double precision."""
    require_extra("torch")
    import torch

    random, network = np.random.default_rng(0), GraphNetwork(spec, graph, np.inf, [0])
    network.parameters += random.normal(0, 0.1, len(network.parameters))
    twin = copy.deepcopy(network.torch_module()).double()
    unchanged = np.array([[0], [1]], np.float32).repeat(spec.observation.size, axis=1)
    workspace = network.workspace(unchanged, samples=150)

    def compare(what: str, ours: np.ndarray, theirs: torch.Tensor) -> None:
        wanted = theirs.detach().numpy()
        if ours.shape != wanted.shape:
            raise UsageError(f"{title} gives {what} of shape {ours.shape}, and torch of shape {wanted.shape}.")
        if not (error := abs(ours - wanted).max()) <= _TOLERANCE * abs(wanted).max():
            raise UsageError(f"{title} differs from torch in {what}, by up to {error:.3g}.")

    for samples in 150, 64, 37, 1:
        table = random.normal(size=(200, spec.observation.size)).astype(np.float32)
        rows = random.permutation(200)[:samples]
        actions = random.normal(size=(samples, spec.action_inputs)).astype(np.float32)
        seen = torch.tensor(np.hstack([table[rows], actions]), dtype=torch.float64).requires_grad_()
        (outputs, gradient), expected = forward(workspace, table, rows, actions), twin(seen)
        compare("the outputs", outputs[:, :samples].T, expected)

        gradient[:, :samples] = random.normal(size=(len(gradient), samples))
        loss = (expected * torch.tensor(gradient[:, :samples].T)).sum()
        by_inputs, *by_weights = torch.autograd.grad(loss, [seen, *twin.parameters()], materialize_grads=True)
        # Two passes show that the weights' gradients add up, and that nothing else does.
        total = np.zeros_like(network.parameters)
        for _ in range(2):
            backward(workspace, Tile(0, samples, np.float32(1), total, np.zeros(0)))
        compare("the weights' gradient", total / 2, torch.cat([piece.flatten() for piece in by_weights]))
        if spec.action_inputs:
            action_gradient(workspace, by_actions := np.empty(actions.shape, np.float32))
            compare("the inputs' gradient", by_actions, by_inputs[:, spec.observation.size :])
