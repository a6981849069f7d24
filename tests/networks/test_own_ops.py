"""Ops and graphs from a user's own file."""

import json

import numpy as np
import pytest

from simbridge import NetworkConfig, ObservationSpec, Part, UsageError, nn
from simbridge.nn import ops


class Scale(nn.Op):
    """Multiplies each feature by a learnt gain and by settings of each type."""

    factor: float = 0.5
    times: int = 3
    flips: bool = True

    def weight_shapes(self, size):
        return {"gain": (size,)}

    def forward(self, tile):
        (x,), (gain,) = tile.inputs, tile.weights
        for row, sample in np.ndindex(x.shape):
            tile.output[row, sample] = x[row, sample] * gain[row] * factor_of(self)

    def backward(self, tile):
        (dx,), (gain,) = tile.input_gradients, tile.weights
        for row, sample in np.ndindex(dx.shape):
            dx[row, sample] = tile.output_gradient[row, sample] * gain[row] * factor_of(self)

    def backward_weights(self, tile):
        (x,), (total,) = tile.inputs, tile.weight_gradients
        for row, sample in np.ndindex(x.shape):
            total[row] += tile.output_gradient[row, sample] * x[row, sample] * factor_of(self)

    def torch_forward(self, x, gain):
        return x * gain * factor_of(self)

    @classmethod
    def examples(cls):
        return [(cls(), (4,)), (cls(1.25, 2, False), (9,))]


def factor_of(op):
    return op.factor * op.times * (-1 if op.flips else 1)


class WrongTwin(Scale):
    def torch_forward(self, x, gain):
        return x * gain


class AddsToTheInputsGradient(Scale):
    def backward(self, tile):
        (dx,), (gain,) = tile.input_gradients, tile.weights
        for row, sample in np.ndindex(dx.shape):
            dx[row, sample] += tile.output_gradient[row, sample] * gain[row] * factor_of(self)


class Allocates(Scale):
    def forward(self, tile):
        tile.output[:] = 2 * tile.inputs[0]


class ReadsTooFar(Scale):
    def forward(self, tile):
        tile.output[0, 0] = tile.inputs[0][100, 0]


class Unfinished(nn.Op):
    def torch_forward(self, x):
        return x


def test_an_op_of_ones_own_reads_its_settings_and_passes_the_check():
    pytest.importorskip("torch")
    nn.check_op(Scale)

    spec = nn.NetworkSpec(ObservationSpec((Part("x"),)), {"y": nn.Output(1, 1.0)})
    graph = nn.Graph.of({"y": nn.inputs(spec.inputs).then(Scale(0.25, 6, True))})
    network = nn.build_network(spec, NetworkConfig(), [0], graph=graph)
    network.arrays()["layers.0.gain"][:] = 2
    assert nn.infer(network.workspace(np.array([[0], [1]], np.float32)), [[3.0]], [0])[0, 0] == -9


@pytest.mark.parametrize(
    ("kind", "error", "message"),
    [
        (WrongTwin, UsageError, "differs from torch in the outputs"),
        (AddsToTheInputsGradient, UsageError, "differs from torch in the weights' gradient"),
        (Allocates, UsageError, r"(?s)forward does not compile.*test_own_ops\.py"),
        (ReadsTooFar, IndexError, "out of"),
        (Unfinished, UsageError, "must define forward"),
    ],
)
def test_the_check_finds_a_mistake(kind, error, message):
    pytest.importorskip("torch")
    with pytest.raises(error, match=message):
        nn.check_op(kind)


def test_a_new_file_among_the_ops_is_found(python, tmp_path):
    (tmp_path / "negate.py").write_text("from simbridge.nn.op import Op\nclass Negate(Op): ...")
    code = "from simbridge.nn import ops; ops.__path__.append('.'); print(ops.Negate(), 'Negate' in ops.built_in())"
    assert python("-c", code).stdout.split() == ["Negate()", "True"]
    with pytest.raises(AttributeError, match="Did you mean 'LayerNorm'"):
        ops.Layernorm()


NETS = """
import pathlib
import numpy as np
from simbridge import nn
from simbridge.nn import ops

pathlib.Path("imported").touch()

class Halve(nn.Op):
    def forward(self, tile):
        for row, sample in np.ndindex(tile.output.shape):
            tile.output[row, sample] = tile.inputs[0][row, sample] / 2

    def backward(self, tile):
        for row, sample in np.ndindex(tile.output.shape):
            tile.input_gradients[0][row, sample] = tile.output_gradient[row, sample] / 2

def plain(spec, outputs, *more):
    x = nn.inputs(spec).then(ops.Dense(8), *more)
    return nn.Graph.of({name: x.then(ops.Dense(size)) for name, size in outputs.items()})

def halved(spec, outputs):
    return plain(spec, outputs, Halve())
"""

TRAIN = """
import sys, nets, simbridge
for name in "plain", "halved":
    simbridge.train("cartpole", steps=2000, network=getattr(nets, name), out=name, overrides={"eval.episodes": 0})
assert "torch" not in sys.modules
"""

LOAD = """
import pathlib, simbridge
print(simbridge.load_policy("plain").frozen_copy().act([0, 0, 0, 0]))
file = next(pathlib.Path("halved").rglob("*.safetensors"))
for load, path in (simbridge.load_policy, "halved"), (simbridge.Policy.load, file):
    try:
        load(path)
    except simbridge.UsageError as error:
        print(error)
"""


def test_a_stored_graph_needs_no_code_but_its_own_ops_and_loads_those_only_if_trusted(python, cli, tmp_path):
    (tmp_path / "nets.py").write_text(NETS)
    python("-c", TRAIN)
    scored = "eval", "halved", "--episodes", 5, "--json"
    expected = json.loads(cli(*scored).stdout)["mean_return"]

    (tmp_path / "imported").unlink()
    stranger = {"SIMBRIDGE_DATA": str(tmp_path / "another user")}
    action, *refusals = python("-c", LOAD, **stranger).stdout.splitlines()
    assert action
    assert ["names a network that you have not run here" in line for line in refusals] == [True, True]
    assert not (tmp_path / "imported").exists()

    (tmp_path / "nets.py").rename(tmp_path / "moved.py")
    trusting = cli(*scored, "--set", "network.factory=moved:halved", **stranger)
    assert json.loads(trusting.stdout)["mean_return"] == expected
