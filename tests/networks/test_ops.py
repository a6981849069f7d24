"""Each op, and whole graphs of them, held against torch's autograd."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from simbridge import NetworkConfig, ObservationSpec, Part, nn
from simbridge.nn import ops
from simbridge.nn.checking import check_graph
from simbridge.nn.mlp import mlp_graph
from simbridge.nn.ops.gelu import gelu as gelu_and_slope

SEEN = ObservationSpec((Part("a", (3,)), Part("b", (2,), group="extra"), Part("c", (4,))))


@pytest.mark.parametrize("name", ops.built_in())
def test_an_op_matches_torch(name):
    assert ops.built_in()[name].examples()
    nn.check_op(ops.built_in()[name])


@pytest.mark.parametrize(
    ("inputs", "config"),
    [
        (1, NetworkConfig(hidden=())),
        (4, NetworkConfig(layer_norm=True)),
        (37, NetworkConfig(hidden=(100, 33, 7), activation="relu")),
        (3, NetworkConfig(hidden=(128,), activation="gelu", shared=True)),
    ],
)
def test_an_mlp_matches_torch(inputs, config):
    outputs = {"policy": nn.Output(5, 1.0), "value": nn.Output(1, 1.0)}
    seen = ObservationSpec((Part("numbers", (inputs,)),))
    spec = nn.NetworkSpec(seen, outputs, not config.shared, copies=3, constants=(0.5, -1), action_inputs=2)
    check_graph(spec, mlp_graph(spec, config))


def residual(seen):
    x = nn.inputs(seen).then(ops.Dense(20))
    for _ in range(2):
        x = x + x.then(ops.LayerNorm(), ops.Gelu(), ops.Dense(20))
    return {"out": x.then(ops.Dense(2))}


def one_value_twice_in_one_op(seen):
    x = nn.inputs(seen).then(ops.Dense(6))
    return {"out": nn.apply(ops.Concatenate(), x, x).then(ops.Dense(6)) + x + x}


def activations_that_must_not_overwrite_their_input(seen):
    raw = nn.inputs(seen)
    x = raw.then(ops.Tanh(), ops.Dense(5))
    return {"out": x.then(ops.Tanh(), ops.Tanh(), ops.Relu()) + x.then(ops.Gelu(), ops.Tanh()), "raw": raw}


def outputs_that_are_used_again(seen):
    first = nn.inputs(seen).then(ops.Dense(3))
    last = first.then(ops.Dense(4), ops.Tanh())
    return {"first": first, "last": last, "again": first}


def inputs_taken_apart(seen):
    state, action = nn.inputs(seen, "a", "c").then(ops.Dense(3)), nn.inputs(seen, "action")
    return {"out": (action + state).then(ops.Dense(2)) + nn.inputs(seen, groups=["extra"]), "action": action}


@pytest.mark.parametrize(
    "write",
    [
        residual,
        one_value_twice_in_one_op,
        activations_that_must_not_overwrite_their_input,
        outputs_that_are_used_again,
        inputs_taken_apart,
    ],
)
def test_gradients_add_where_a_value_is_used_twice(write):
    spec = nn.NetworkSpec(SEEN, {}, copies=2, action_inputs=3)
    values = write(spec.inputs)
    outputs = {name: nn.Output(value.size, 1.0) for name, value in values.items()}
    check_graph(spec._replace(outputs=outputs), nn.Graph.of(values))


def test_activations_are_accurate_to_float32():
    x = np.concatenate([np.linspace(-12, 12, 20_001), [1e-6, -1e-4, 1e4, -1e4]]).astype(np.float32)
    exact = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    np.testing.assert_allclose([nn.tanh(value) for value in x], np.tanh(x.astype(float)), rtol=5e-7)
    gelu = torch.nn.functional.gelu(exact)
    gelu.sum().backward()
    values, slopes = np.array([gelu_and_slope(value) for value in x]).T
    np.testing.assert_allclose(values, gelu.detach().numpy(), rtol=3e-7, atol=5e-7)
    np.testing.assert_allclose(slopes, exact.grad.numpy(), atol=1e-6)
    within = np.linspace(-87, 87, 2001, dtype=np.float32)
    np.testing.assert_allclose([nn.exp(value) for value in within], np.exp(within.astype(float)), rtol=1e-5)
    assert 0 < nn.exp(np.float32(-1e4)) < 1e-37 < 1e37 < nn.exp(np.float32(1e4)) < np.inf


@pytest.mark.parametrize("name", ops.activations())
def test_an_activation_is_right_far_from_zero_too(name):
    op, seen = ops.activations()[name](), ObservationSpec((Part("x"),))
    graph = nn.Graph.of({"y": nn.inputs(seen).then(ops.Dense(1), op)})
    network = nn.build_network(
        nn.NetworkSpec(seen, {"y": nn.Output(1, 1.0)}), nn.NetworkConfig(normalize=False), [0], graph=graph
    )
    network.parameters[:] = 1, 0
    x = np.concatenate([-np.geomspace(1e-3, 1e4, 100), np.geomspace(1e-3, 1e4, 100)]).astype(np.float32)[:, None]
    found = nn.infer(network.workspace(np.array([[0], [1]], np.float32), samples=200), x, np.arange(200))[0, :200]
    np.testing.assert_allclose(found, op.torch_forward(torch.tensor(x[:, 0]).double()), rtol=1e-5, atol=1e-6)
