"""Any torch module as a `Network`. The losses and the optimiser stay the compiled ones.

The true parameters are one array on the host. On the CPU the module shares it; on another device each pass uploads it.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from simbridge.core.arrays import NO_ACTIONS, Floats, Indices, aligned_zeros
from simbridge.core.errors import UsageError
from simbridge.core.specs import ObservationSpec, Part
from simbridge.nn.config import RECURRENT, NetworkConfig, factory_named
from simbridge.nn.mlp import Mlp
from simbridge.nn.network import NetworkSpec
from simbridge.nn.normalizer import limit_for, normalise_rows
from simbridge.nn.torch_modules import Convolutional, MlpModule, OnRows, Recurrent


class TorchNetwork:
    """A recurrent one takes rows that go on, after the observation, with the memory that came before it and a flag.

    A row whose flag is 0 follows on from the row before, and its own memory is not read.
    """

    is_compiled = False
    graph = None

    def __init__(
        self, blueprint: NetworkSpec, config: NetworkConfig, seed: Sequence[int], device: str, mlp: Mlp | None
    ) -> None:
        self._device = _usable(device)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed[0] if seed else 0)
            self.module: nn.Module = MlpModule(mlp) if mlp else _build(blueprint, config)
        heads = () if config.factory else tuple(f"networks.{k}.head." for k in range(blueprint.copies))
        self._output_prefixes = mlp.output_prefixes if mlp else heads
        self.memory_size: int = getattr(self.module, "memory_size", 0)
        self.most_samples = 2**31 if self.memory_size else 4096
        self.metrics: Mapping[str, float] = {}
        self.memory: Floats = np.zeros((0, self.memory_size), np.float32)
        self.limit = limit_for(config)
        self._statistics = {name: buffer.numpy() for name, buffer in self.module.named_buffers()}
        self.parameters: Floats = nn.utils.parameters_to_vector(self.module.parameters()).detach().float().numpy()
        self.module.to(self._device, torch.float32)
        self._mirrored = [(torch.from_numpy(self._statistics[name]), own) for name, own in self.module.named_buffers()]
        self._with_own_loss = [module for module in self.module.modules() if hasattr(module, "own_loss")]
        self.move_to(aligned_zeros(self.parameters.shape, np.float32), 0)

    def move_to(self, storage: Floats, start: int) -> None:
        self._place = slice(start, start + len(self.parameters))
        storage[self._place] = self.parameters
        self.parameters = storage[self._place]
        self._host = torch.from_numpy(self.parameters)
        self._flat = self._host.to(self._device)
        nn.utils.vector_to_parameters(self._flat, self.module.parameters())

    def arrays(self) -> dict[str, NDArray[Any]]:
        shapes = {name: parameter.shape for name, parameter in self.module.named_parameters()}
        pieces = np.split(self.parameters, np.cumsum([shape.numel() for shape in shapes.values()])[:-1])
        learnt = {name: piece.reshape(shape) for (name, shape), piece in zip(shapes.items(), pieces, strict=True)}
        return learnt | self._statistics

    def output_layers(self) -> list[NDArray[Any]]:
        return [array for name, array in self.arrays().items() if name.startswith(self._output_prefixes)]

    def own_statistics(self) -> list[NDArray[Any]]:
        return list(self._statistics.values())

    def shares_layers(self, name: str, other: str) -> bool:
        return True

    def torch_module(self) -> nn.Module:
        return self.module

    def workspace(
        self, transform: Floats, *, threads: int = 1, outputs: Collection[str] | None = None, samples: int | None = None
    ) -> Any:
        return TorchWorkspace(self, transform, max(self.most_samples, samples or 0))

    def forward(
        self, observations: Floats, rows: Indices, transform: Floats, actions: Floats, learning: bool
    ) -> tuple[Floats, Floats]:
        table, size = observations[rows], transform.shape[1]
        seen = np.empty((len(table), size), np.float32)
        normalise_rows.call(table, transform, self.limit, seen)
        for host, own in (self._host, self._flat), *self._mirrored:
            own.copy_(host)
        if self.module.training != learning:
            self.module.train(learning)
        with torch.set_grad_enabled(learning):
            inputs = self._tensor(seen)
            if actions.size:
                self._actions = self._tensor(actions).requires_grad_(learning)
                inputs = torch.cat([inputs, self._actions], 1)
            self._outputs = self._in_sequences(inputs, table[:, size:]) if self.memory_size else self.module(inputs)
        for host, own in self._mirrored:
            host.copy_(own)
        outputs = np.ascontiguousarray(self._outputs.numpy(force=True).T, np.float32)
        self._gradient = np.zeros_like(outputs)
        return outputs, self._gradient

    def backward(self, samples: int, weight: np.float32, parameter_gradient: Floats) -> None:
        total = self._loss()
        for module in self._with_own_loss:
            loss, metrics = module.own_loss()  # type: ignore[operator]
            self.metrics = {**self.metrics, **{name: torch.as_tensor(value).item() for name, value in metrics.items()}}
            total = total + loss * (samples * float(weight))  # A large minibatch takes several passes, which share it.
        self.module.zero_grad()
        total.backward()  # type: ignore[no-untyped-call]
        pieces = [torch.zeros_like(own) if own.grad is None else own.grad for own in self.module.parameters()]
        parameter_gradient[self._place] += torch.cat([piece.flatten() for piece in pieces]).numpy(force=True)

    def action_gradient(self, out: Floats) -> None:
        out[...] = torch.autograd.grad(self._loss(), self._actions)[0].numpy(force=True)

    def _loss(self) -> Tensor:
        """A sum whose gradient by the outputs is the one that the compiled loss wrote."""
        total: Tensor = (self._outputs * self._tensor(self._gradient.T)).sum()
        return total

    def _in_sequences(self, inputs: Tensor, memories: Floats) -> Tensor:
        begins = memories[:, -1] != 0
        begins[0] = True
        firsts, sequence = begins.nonzero()[0], begins.cumsum() - 1
        time = np.arange(len(begins)) - firsts[sequence]
        places = self._tensor(time), self._tensor(sequence)
        padded = inputs.new_zeros(int(time.max()) + 1, len(firsts), inputs.shape[1]).index_put(places, inputs)
        outputs, memory = self.module(padded, self._tensor(memories[firsts, :-1]))
        self.memory = memory.numpy(force=True)
        return outputs[places]  # type: ignore[no-any-return]

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self._device)


class TorchWorkspace:
    """Stands in for a `Workspace` where the network is a torch module."""

    def __init__(self, network: TorchNetwork, transform: Floats, most_samples: int) -> None:
        self._network, self.transform, self.most_samples, self.limit = network, transform, most_samples, network.limit
        self.backward, self.action_gradient = network.backward, network.action_gradient

    def for_thread(self, thread: int) -> Any:
        return self

    def infer(self, observations: Floats, rows: Indices, actions: Floats = NO_ACTIONS) -> Floats:
        return self._network.forward(observations, rows, self.transform, actions, False)[0]

    def forward(self, observations: Floats, rows: Indices, actions: Floats = NO_ACTIONS) -> tuple[Floats, Floats]:
        return self._network.forward(observations, rows, self.transform, actions, True)


def _build(blueprint: NetworkSpec, config: NetworkConfig) -> nn.Module:
    parts = [
        *blueprint.observation.parts,
        *[Part("action", (blueprint.action_inputs,))] * bool(blueprint.action_inputs),
    ]
    names = [part.name for part in parts]
    # Modules get the parts by name, so one that comes again is numbered.
    numbered = [f"{name}_{names[: k + 1].count(name)}" if name in names[:k] else name for k, name in enumerate(names)]
    spec = ObservationSpec(tuple(Part(name, part.shape or (1,)) for name, part in zip(numbered, parts, strict=True)))
    sizes = {name: output.size for name, output in blueprint.outputs.items()}
    if config.factory:
        modules = [factory_named(config.factory)(spec, dict(sizes)) for _ in range(blueprint.copies)]
        if not isinstance(modules[0], nn.Module):
            raise UsageError(f"{config.factory} must return a torch.nn.Module, not {type(modules[0]).__name__}.")
    elif config.kind == RECURRENT or any(part.is_grid for part in parts):
        gains = [output.gain for output in blueprint.outputs.values() for _ in range(output.size)]
        kind = Recurrent if config.kind == RECURRENT else Convolutional
        modules = [kind(spec, gains, config) for _ in range(blueprint.copies)]
    else:
        raise UsageError(f"A convolutional network needs a grid or a picture to see, and there is none in: {spec}.")
    return OnRows(modules, spec, sizes, blueprint.constants)


def _usable(device: str) -> torch.device:
    try:
        found = torch.device(device)
    except RuntimeError:
        raise UsageError(f"Unknown device {device!r}. Choose from: cpu, cuda, cuda:N.") from None
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if found.type != "cpu" and (
        accelerator is None or accelerator.type != found.type or (found.index or 0) >= torch.accelerator.device_count()
    ):
        raise UsageError(f"torch {torch.__version__} finds no device {device!r} on this machine.")
    return found
