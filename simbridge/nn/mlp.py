"""The built-in multilayer perceptron, as a graph."""

from simbridge.nn import ops
from simbridge.nn.config import NetworkConfig
from simbridge.nn.graph import Graph, Value, inputs
from simbridge.nn.spec import NetworkSpec


def mlp_graph(spec: NetworkSpec, config: NetworkConfig) -> Graph:
    """Returns a stack of dense layers for each output if the spec keeps them apart, and otherwise one for all."""
    activation = ops.activations()[config.activation]()
    # With no bias, an observation that never varies would leave every ReLU off for good.
    bias = 0.01 if config.activation == "relu" else 0.0
    values: dict[str, Value] = {}
    for names in [[name] for name in spec.outputs] if spec.apart else [list(spec.outputs)]:
        outputs = [spec.outputs[name] for name in names]
        x = inputs(spec.inputs, groups=spec.parts_seen_by(outputs).groups)
        for size in config.hidden:
            x = x.then(ops.Dense(size, initial_bias=bias), *[ops.LayerNorm()] * config.layer_norm, activation)
        values |= dict.fromkeys(names, x.then(ops.Dense(sum(output.size for output in outputs))))
    return Graph.of(values)
