"""Graphs as users write them, as checkpoints store them, and as algorithms run them."""

import json

import msgspec
import numpy as np
import pytest

import simbridge
from probing import ALGORITHMS, agent_for, probes, trained_on
from simbridge import (
    ActMode,
    AgentEnvLoop,
    Evaluator,
    NetworkConfig,
    ObservationEncoder,
    ObservationSpec,
    Part,
    Step,
    UsageError,
    nn,
    testing,
)
from simbridge.nn import ops

SEEN = ObservationSpec((Part("position", (2,)), Part("speed")))
SPEC = nn.NetworkSpec(SEEN, {"policy": nn.Output(2, 0.01), "value": nn.Output(1, 1.0, is_critic=True)}, apart=True)
NO_METRICS = np.zeros(0)
UNCHANGED = np.array([[0, 0, 0], [1, 1, 1]], np.float32)
TABLE = np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32)


def residual(spec, outputs):
    x = nn.inputs(spec).then(ops.Dense(16))
    x = x + x.then(ops.LayerNorm(), ops.Relu(), ops.Dense(16))
    return nn.Graph.of({name: x.then(ops.Dense(size)) for name, size in outputs.items()})


class SameSign(testing.BanditProbe):
    """Do two numbers have the same sign? No linear network can tell."""

    encoder = ObservationEncoder(2)

    def reset(self):
        self.signs = self.random.choice([-1, 1], 2)
        return self.signs

    def step(self, action):
        return Step(np.zeros(2), float((action > 0.5) == (self.signs.prod() > 0)), terminated=True)


def built(factory=None, spec=SPEC, graph=None, **settings):
    config = NetworkConfig(**settings)
    return nn.build_network(spec, config, [1], graph=graph or (factory and factory(spec.inputs, spec.sizes)))


def test_an_mlp_computes_what_its_arrays_say():
    network = built(spec=SPEC._replace(constants=[0.25]), hidden=(5,), layer_norm=True)
    network.parameters += np.random.default_rng(0).normal(size=len(network.parameters))
    weights, biases = (list(network.arrays().values())[k::2] for k in range(2))
    assert list(network.arrays()) == [f"layers.{k}.{name}" for k in range(7) for name in ("weight", "bias")]

    transform = np.array([[1, 0, 0], [2, 2, 50]], np.float32)
    seen, expected = ((TABLE[[7, 3]] - transform[0]) * transform[1]).clip(-10, 10), []
    for k in 1, 4:
        x = seen @ weights[k].T + biases[k]
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * weights[k + 1] + biases[k + 1]
        expected.append(np.tanh(x) @ weights[k + 2].T + biases[k + 2])
    outputs = nn.infer(network.workspace(transform), TABLE, [7, 3])
    np.testing.assert_allclose(outputs[:, :2].T, np.hstack([*expected, [biases[0]] * 2]), atol=1e-5)


def test_a_workspace_runs_only_what_its_outputs_need():
    network, rows = built(), np.arange(5)
    whole = nn.infer(network.workspace(UNCHANGED), TABLE, rows)
    part = nn.infer(network.workspace(UNCHANGED, outputs=["value"]), TABLE, rows)
    assert whole.all()
    np.testing.assert_array_equal(part, whole * [[0], [0], [1]])
    assert not network.shares_layers("policy", "value")
    assert built(residual).shares_layers("policy", "value")


def test_one_large_tile_gives_the_gradient_of_many_small_ones():
    network = built(residual)

    def gradient_in_tiles_of(size):
        workspace, total = network.workspace(UNCHANGED, samples=size), np.zeros_like(network.parameters)
        for rows in np.arange(300).reshape(-1, size):
            _, gradient = nn.forward(workspace, TABLE, rows)
            gradient[:, :size] = TABLE[rows].T
            nn.backward(workspace, nn.Tile(0, size, 1 / 300, total, NO_METRICS))
        return total

    np.testing.assert_allclose(gradient_in_tiles_of(300), gradient_in_tiles_of(50), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda space: nn.infer(space, TABLE, np.arange(65)), "at most workspace.most_samples"),
        (lambda space: nn.infer(space, TABLE, [300]), "lack one of the rows"),
        (lambda space: nn.infer(space, TABLE[:, :2], [0]), "too few numbers"),
        (lambda space: nn.infer(space, TABLE, [0], TABLE), "a column for each action input"),
        (
            lambda space: nn.backward(space, nn.Tile(0, 1, 1.0, np.zeros(3, np.float32), NO_METRICS)),
            "as long as the parameters",
        ),
        (lambda space: nn.backward(space, nn.Tile(0, 1, 1.0, np.zeros(10**4), NO_METRICS)), "float32"),
        (lambda space: nn.action_gradient(space, TABLE[:1].copy()), "action inputs"),
        (lambda _: built().workspace(UNCHANGED, outputs=["valeu"]), "Did you mean 'value'"),
        (lambda _: built().workspace(UNCHANGED[:, :2]), r"shape \(2, 3\)"),
        (
            lambda _: nn.backward(built().workspace(UNCHANGED, learns=False), nn.Tile(0, 1, 1.0, TABLE[0], NO_METRICS)),
            "learns=False",
        ),
    ],
)
def test_a_pass_refuses_arrays_that_do_not_fit(call, message):
    with pytest.raises(UsageError, match=message):
        call(built().workspace(UNCHANGED))


def test_only_plain_dense_outputs_are_offered_for_rescaling():
    def squashed(spec, outputs):
        return nn.Graph.of({name: nn.inputs(spec).then(ops.Dense(size), ops.Tanh()) for name, size in outputs.items()})

    assert [array.shape for array in built(residual).output_layers()] == [(2, 16), (2,), (1, 16), (1,)]
    assert built(squashed).output_layers() == []


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda x: {"policy": x + x.then(ops.Dense(4))}, "Add takes inputs of one size, not 3 and 4"),
        (lambda x: {"policy": x.then(ops.Dense(2))}, r"outputs \{'policy': 2, 'value': 1\}, but it has \['policy'\]"),
        (lambda x: {"policy": x, "value": x, "more": x}, "must have the outputs"),
        (lambda x: {"policy": x, "value": x.then(ops.Dense(1))}, "gives 3 number.* for 'policy', where 2 are needed"),
        (lambda x: {"policy": x, "value": x}, "no weights to learn"),
        (lambda x: {"policy": nn.inputs(SEEN, "positon")}, "Unknown part 'positon'. Did you mean 'position'"),
        (lambda x: {"policy": nn.inputs(SEEN, groups=["enemies"])}, "Unknown group 'enemies'"),
        (lambda x: {"policy": x.then(ops.Relu)}, "is not one"),
        (lambda x: {"policy": x.then(ops.Dense(0))}, "would give 0 numbers"),
        (lambda x: {"policy": nn.apply(ops.Dense(2), x, x)}, "takes 1 input"),
        (lambda x: [x], "takes a dict"),
    ],
)
def test_a_graph_that_is_written_wrongly_is_refused(write, message):
    with pytest.raises(UsageError, match=message):
        built(graph=nn.Graph.of(write(nn.inputs(SEEN))))


@pytest.mark.parametrize(
    ("node", "change", "message"),
    [
        (1, {"op": "Dens"}, "Unknown op 'Dens'. Did you mean 'Dense'"),
        (1, {"op": "never_run:Op"}, "have not run here"),
        (1, {"inputs": [1]}, "only earlier ones"),
        (1, {"inputs": [-1]}, "only earlier ones"),
        (1, {"settings": {"size": 10**15}}, "an op gives from 1 to"),
        (1, {"settings": {"size": "many"}}, "bad settings for Dense"),
        (0, {"settings": {"start": 2, "size": 3}}, "has 3 inputs"),
        (0, {"settings": {"start": -1, "size": 3}}, "has 3 inputs"),
        (slice(1, 4, 2), {"settings": {"size": 2**24}}, "GB of memory"),
    ],
)
def test_a_damaged_stored_graph_is_refused(node, change, message):
    stored = json.loads(msgspec.json.encode(built().graph))
    assert msgspec.convert(stored, nn.Graph) == built().graph
    for own in stored["nodes"][node] if isinstance(node, slice) else [stored["nodes"][node]]:
        own.update(change)
    with pytest.raises(UsageError, match=message):
        built(graph=msgspec.convert(stored, nn.Graph))


@pytest.mark.parametrize("network", [residual, NetworkConfig(hidden=(32,), activation="relu", layer_norm=True)])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_graph_learns_under_each_algorithm(algorithm, network):
    agent = trained_on(SameSign, algorithm, 400, network, learning_rate=3e-3)
    assert agent.policy.network.is_compiled
    scores = Evaluator(probes(SameSign, algorithm), episodes=100)({"agent": agent})
    assert scores["agent"]["mean_return"] > 0.95


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_graph_learns_the_same_through_its_torch_twin(algorithm):
    """torch copies to "cpu:0" as it would to a GPU, so this takes the path of another device."""
    pytest.importorskip("torch")
    envs = [probes(testing.ScaleProbe, algorithm) for _ in range(2)]
    compiled = agent_for(algorithm, envs[0][0], residual)
    moved = type(compiled)(envs[0][0].encoder, envs[0][0].action_mapper, compiled.config, "cpu:0", network=residual)
    start = compiled.policy.network.parameters.copy()
    for agent, own in zip((compiled, moved), envs, strict=True):
        AgentEnvLoop(own, agent).run_steps(256)
    assert moved.policy.network.graph == compiled.policy.network.graph
    assert abs(compiled.policy.network.parameters - start).max() > 1e-3
    np.testing.assert_allclose(moved.policy.network.parameters, compiled.policy.network.parameters, atol=1e-4)


def test_a_graph_exports_to_onnx(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    options = {"out": tmp_path / "run", "progress": False, "overrides": {"eval.episodes": 0}}
    run = simbridge.train("pendulum", steps=2000, network=residual, threads=1, **options)
    simbridge.export(run, out=tmp_path / "brain.onnx", acting="greedy")
    (actions,) = runtime.InferenceSession(tmp_path / "brain.onnx").run(None, {"observation": TABLE})
    expected = simbridge.load_policy(run, acting="greedy").act_batch(TABLE, ActMode.EXPLOIT)
    assert expected.std() > 0.01
    np.testing.assert_allclose(actions, expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["conv", "recurrent"])
def test_the_torch_kinds_normalise_their_dense_layers_too(kind):
    torch = pytest.importorskip("torch")
    spec = SPEC._replace(observation=ObservationSpec((Part("board", (5, 5)),)))
    modules = built(spec=spec, kind=kind, hidden=(8, 6), layer_norm=True).torch_module().modules()
    assert [own.normalized_shape for own in modules if isinstance(own, torch.nn.LayerNorm)] == [(8,), (6,)]
