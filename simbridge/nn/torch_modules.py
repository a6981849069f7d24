"""The built-in torch networks, a graph's torch twin, and the wrapper that gives modules their inputs and outputs."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from simbridge.core.arrays import Floats
from simbridge.core.errors import UsageError
from simbridge.core.specs import ObservationSpec
from simbridge.nn import ops
from simbridge.nn.config import NetworkConfig
from simbridge.nn.graph import CheckedNode
from simbridge.nn.op import Op
from simbridge.nn.plan import OutputNode
from simbridge.nn.spec import HIDDEN_GAIN, NetworkSpec


class Convolutional(nn.Module):
    """Puts each grid through convolutions, and the results with the other parts through dense layers."""

    def __init__(self, spec: ObservationSpec, gains: Sequence[float], config: NetworkConfig) -> None:
        super().__init__()
        self.trunk = _Trunk(spec, config)
        self.head = _dense(self.trunk.size, gains)

    def forward(self, parts: Mapping[str, Tensor]) -> Any:
        """Returns the outputs, end to end, for a batch of parts."""
        return self.head(self.trunk(parts))


class Recurrent(nn.Module):
    """Follows the layers of `Convolutional` with a GRU.

    The outputs see the GRU's input too, so what needs no memory is learnt as fast as without one.
    """

    def __init__(self, spec: ObservationSpec, gains: Sequence[float], config: NetworkConfig) -> None:
        super().__init__()
        self.memory_size = config.memory
        self.trunk = _Trunk(spec, config)
        self.gru = nn.GRU(self.trunk.size, config.memory)
        self.head = _dense(self.trunk.size + config.memory, gains)

    def forward(self, parts: Mapping[str, Tensor], memory: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the outputs and the new memory, for parts of shape [time, batch, *shape]."""
        features = self.trunk({name: part.flatten(0, 1) for name, part in parts.items()})
        features = features.unflatten(0, (-1, len(memory)))
        recalled, memory = self.gru(features, memory[None].contiguous())
        return self.head(torch.cat([features, recalled], -1)), memory[0]


class GraphModule(nn.Module):
    """Runs a graph's layers through their ops' `torch_forward`. It shares the memory of the given weights."""

    def __init__(
        self, layers: Sequence[CheckedNode], weights: Iterable[dict[str, Floats]], output_nodes: Sequence[OutputNode]
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        self._outputs = [node.position for node in output_nodes]
        self._steps: list[tuple[Op, tuple[int, ...], int | None]] = []
        for (op, inputs, *_), own in zip(layers, weights, strict=True):
            if type(op).torch_forward is Op.torch_forward and not isinstance(op, ops.Input):
                raise UsageError(f"The op {type(op).__name__} must define torch_forward to run through torch.")
            self._steps.append((op, inputs, len(self.layers) if own else None))
            if own:
                self.layers.append(nn.ParameterDict([(name, torch.from_numpy(array)) for name, array in own.items()]))

    def forward(self, rows: Tensor) -> Tensor:
        """Returns the graph's outputs, end to end, for a batch of normalised rows."""
        values: list[Tensor] = []
        for op, inputs, number in self._steps:
            if isinstance(op, ops.Input):
                values.append(rows[:, op.start : op.start + op.size])
                continue
            weights: Any = {} if number is None else self.layers[number]
            value = op.torch_forward(*(values[place] for place in inputs), **dict(weights.items()))
            values.append(value if inputs else value.expand(rows.shape[0], -1))
        return torch.cat([values[place] for place in self._outputs], 1)


class OnRows(nn.Module):
    """Gives modules the named parts of flat rows, and lays their outputs, and then the constants, end to end."""

    def __init__(self, modules: Sequence[nn.Module], spec: NetworkSpec, seen: ObservationSpec) -> None:
        """`seen` holds those of the spec's inputs that the modules are given."""
        super().__init__()
        self.networks = nn.ModuleList(modules)
        self.constants = nn.Parameter(torch.tensor(spec.constants, dtype=torch.float32))
        self.memory_size: int = getattr(modules[0], "memory_size", 0)
        self._spec, self._sizes = spec.inputs, spec.sizes
        self._is_seen = [part in seen.parts for part in self._spec.parts]  # torch's tracer cannot compare parts

    def forward(self, rows: Tensor, memory: Tensor | None = None) -> Any:
        """Returns the outputs. Given a memory, it takes [time, sequence, number] and returns the new memory too."""
        leading = rows.shape[:-1]
        pieces = zip(self._spec.parts, rows.split([part.size for part in self._spec.parts], -1), strict=True)  # type: ignore[no-untyped-call]
        parts = {
            part.name: piece.reshape(*leading, *part.shape)
            for k, (part, piece) in enumerate(pieces)
            if self._is_seen[k]
        }
        if memory is None:
            results = [network(parts) for network in self.networks]
        else:
            *results, memory = self.networks[0](parts, memory)
        outputs = torch.cat(
            [*(self._flat(result, leading) for result in results), self.constants.expand(*leading, -1)], -1
        )
        return outputs if memory is None else (outputs, memory)

    def _flat(self, result: Any, leading: torch.Size) -> Tensor:
        if isinstance(result, Mapping) and result.keys() == self._sizes.keys():
            result = [result[name] for name in self._sizes]
        if isinstance(result, list | tuple) and all(isinstance(output, Tensor) for output in result):
            result = torch.cat([output[..., None] if output.ndim == len(leading) else output for output in result], -1)
        wanted = (*leading, sum(self._sizes.values()))
        if not isinstance(result, Tensor) or result.shape != wanted:
            found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
            raise UsageError(
                f"The network must return the outputs {dict(self._sizes)}: as a dict, a tuple or one tensor, "
                f"here of shape {wanted} in all. It returned {found}."
            )
        return result


class _Activation(nn.Module):
    def __init__(self, op: Op) -> None:
        super().__init__()
        self._op = op

    def forward(self, x: Tensor) -> Any:
        return self._op.torch_forward(x)


class _Trunk(nn.Module):
    """The convolutions and the hidden dense layers of the built-in torch networks."""

    def __init__(self, spec: ObservationSpec, config: NetworkConfig) -> None:
        super().__init__()
        activation = functools.partial(_Activation, ops.activations()[config.activation]())
        self._shapes = {
            part.name: (math.prod(part.shape[:-2]), *part.shape[-2:]) if part.is_grid else (part.size,)
            for part in spec.parts
        }
        self.readers = nn.ModuleList()
        self.size = 0
        for shape in self._shapes.values():
            layers: list[nn.Module] = []
            for channels in config.channels if len(shape) > 1 else ():
                side = min(shape[1:])
                # Pictures shrink quickly, and a board keeps every cell.
                kernel, stride = (8, 4) if side >= 48 else (4, 2) if side >= 16 else (min(3, side), 1)
                layers += [_initialised(nn.Conv2d(shape[0], channels, kernel, stride), [HIDDEN_GAIN]), activation()]
                shape = channels, *((length - kernel) // stride + 1 for length in shape[1:])
            self.readers.append(nn.Sequential(*layers, nn.Flatten()))
            self.size += math.prod(shape)
        self.dense = nn.Sequential()
        for size in config.hidden:
            normalisation = [nn.LayerNorm(size)] if config.layer_norm else []
            self.dense.extend([_dense(self.size, [HIDDEN_GAIN] * size), *normalisation, activation()])
            self.size = size

    def forward(self, parts: Mapping[str, Tensor]) -> Any:
        pairs = zip(self.readers, self._shapes.items(), strict=True)
        return self.dense(torch.cat([read(parts[name].reshape(-1, *shape)) for read, (name, shape) in pairs], 1))


def _dense(inputs: int, gains: Sequence[float]) -> nn.Module:
    return _initialised(nn.Linear(inputs, len(gains)), gains)


def _initialised(layer: Any, gains: Sequence[float]) -> nn.Module:
    with torch.no_grad():
        nn.init.orthogonal_(layer.weight).flatten(1).mul_(torch.tensor(gains)[:, None])
        layer.bias.zero_()
    return layer  # type: ignore[no-any-return]
