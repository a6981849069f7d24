"""The built-in torch networks, and the wrapper that gives every kind of module the same inputs and outputs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from simbridge.core.errors import UsageError
from simbridge.core.specs import ObservationSpec
from simbridge.nn import activations
from simbridge.nn.config import NetworkConfig
from simbridge.nn.mlp import Mlp

_ACTIVATIONS = {
    activations.LINEAR: nn.Identity, activations.TANH: nn.Tanh, activations.RELU: nn.ReLU, activations.GELU: nn.GELU,
}  # fmt: skip
_HIDDEN_GAIN = math.sqrt(2)


class Convolutional(nn.Module):
    """Each grid goes through convolutions. What comes out joins the other parts, and goes through dense layers."""

    def __init__(self, spec: ObservationSpec, gains: Sequence[float], config: NetworkConfig) -> None:
        super().__init__()
        self.trunk = _Trunk(spec, config)
        self.head = _dense(self.trunk.size, gains)

    def forward(self, parts: Mapping[str, Tensor]) -> Any:
        return self.head(self.trunk(parts))


class Recurrent(nn.Module):
    """The same layers, then a GRU. The outputs see both, so what needs no memory is learnt as fast as without one."""

    def __init__(self, spec: ObservationSpec, gains: Sequence[float], config: NetworkConfig) -> None:
        super().__init__()
        self.memory_size = config.memory
        self.trunk = _Trunk(spec, config)
        self.gru = nn.GRU(self.trunk.size, config.memory)
        self.head = _dense(self.trunk.size + config.memory, gains)

    def forward(self, parts: Mapping[str, Tensor], memory: Tensor) -> tuple[Tensor, Tensor]:
        features = self.trunk({name: part.flatten(0, 1) for name, part in parts.items()})
        features = features.unflatten(0, (-1, len(memory)))
        recalled, memory = self.gru(features, memory[None].contiguous())
        return self.head(torch.cat([features, recalled], -1)), memory[0]


class MlpModule(nn.Module):
    """The compiled MLP as a torch module, which shares its memory."""

    def __init__(self, mlp: Mlp) -> None:
        super().__init__()
        self._wiring, self._outputs = mlp.layers, range(mlp.inputs, mlp.inputs + mlp.outputs)
        self.layers: Any = nn.ModuleList(
            nn.ParameterDict([("weight", torch.from_numpy(weights)), ("bias", torch.from_numpy(bias))])
            for weights, bias in map(mlp.weights_and_bias, mlp.layers)
        )
        self.activations = nn.ModuleList(_ACTIVATIONS[layer.activation]() for layer in mlp.layers)

    def forward(self, rows: Tensor) -> Tensor:
        values = {0: rows}
        for layer, own, activate in zip(self._wiring, self.layers, self.activations, strict=True):
            if layer.inputs:
                values[layer.output_row] = activate(nn.functional.linear(values[layer.input_row], own.weight, own.bias))
            else:
                values[layer.output_row] = own.bias.expand(rows.shape[0], -1)
        return torch.cat([values[row] for row in sorted(values) if row in self._outputs], 1)


class OnRows(nn.Module):
    """Gives modules the named parts of flat rows, and lays their outputs, and then the constants, end to end."""

    def __init__(
        self, modules: Sequence[nn.Module], spec: ObservationSpec, sizes: Mapping[str, int], constants: Sequence[float]
    ) -> None:
        super().__init__()
        self.networks = nn.ModuleList(modules)
        self.constants = nn.Parameter(torch.tensor(constants, dtype=torch.float32))
        self.memory_size: int = getattr(modules[0], "memory_size", 0)
        self._spec, self._sizes = spec, sizes

    def forward(self, rows: Tensor, memory: Tensor | None = None) -> Any:
        """With a memory, `rows` is [time, sequence, number], and the new memory is returned too."""
        leading = rows.shape[:-1]
        pieces = zip(self._spec.parts, rows.split([part.size for part in self._spec.parts], -1), strict=True)  # type: ignore[no-untyped-call]
        parts = {part.name: piece.reshape(*leading, *part.shape) for part, piece in pieces}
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


class _Trunk(nn.Module):
    def __init__(self, spec: ObservationSpec, config: NetworkConfig) -> None:
        super().__init__()
        activation = _ACTIVATIONS[activations.BY_NAME[config.activation]]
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
                layers += [_initialised(nn.Conv2d(shape[0], channels, kernel, stride), [_HIDDEN_GAIN]), activation()]
                shape = channels, *((length - kernel) // stride + 1 for length in shape[1:])
            self.readers.append(nn.Sequential(*layers, nn.Flatten()))
            self.size += math.prod(shape)
        self.dense = nn.Sequential()
        for size in config.hidden:
            self.dense.append(_dense(self.size, [_HIDDEN_GAIN] * size)).append(activation())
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
