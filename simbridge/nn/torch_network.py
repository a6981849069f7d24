"""Any torch module as a `Network`. The losses and the optimiser stay the compiled ones.

The true parameters are one array on the host. On the CPU the module shares it; on another device each pass uploads it.
"""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from simbridge.core.arrays import NO_ACTIONS, Floats, Indices, aligned_zeros
from simbridge.core.errors import UsageError
from simbridge.nn.config import RECURRENT, NetworkConfig, factory_named
from simbridge.nn.graph_network import GraphNetwork
from simbridge.nn.normalizer import limit_for, normalise_rows
from simbridge.nn.spec import NetworkSpec
from simbridge.nn.torch_modules import Convolutional, OnRows, Recurrent
from simbridge.nn.workspace import Tile


class TorchNetwork:
    """The `Network` of a torch module, or of a graph on a device other than the CPU.

    A recurrent one takes rows that go on, after the observation, with the memory that came before it and a flag.
    A row whose flag is 0 follows on from the row before, and its own memory is not read.
    """

    is_compiled = False

    def __init__(
        self, spec: NetworkSpec, config: NetworkConfig, seed: Sequence[int], device: str, compiled: GraphNetwork | None
    ) -> None:
        self._spec, self.device = spec, _usable(device)
        self.graph = compiled.graph if compiled else None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed[0] if seed else 0)
            self.module: nn.Module = compiled.torch_module() if compiled else _build(spec, config)
        if compiled:
            self._output_prefixes = tuple(compiled.output_names())
        else:
            self._output_prefixes = () if config.factory else tuple(f"networks.{k}.head." for k in range(spec.copies))
        self.memory_size: int = getattr(self.module, "memory_size", 0)
        self.metrics: Mapping[str, float] = {}
        self.memory: Floats = np.zeros((0, self.memory_size), np.float32)
        self.limit = limit_for(config)
        self._statistics = {name: buffer.numpy() for name, buffer in self.module.named_buffers()}
        self.parameters: Floats = nn.utils.parameters_to_vector(self.module.parameters()).detach().float().numpy()
        self.module.to(self.device, torch.float32)
        self._mirrored = [(torch.from_numpy(self._statistics[name]), own) for name, own in self.module.named_buffers()]
        self._own_parameters = list(self.module.parameters())  # listing them walks every module, so it is done once
        self._with_own_loss = [module for module in self.module.modules() if hasattr(module, "own_loss")]
        self.move_to(aligned_zeros(self.parameters.shape, np.float32), 0)

    def move_to(self, storage: Floats, start: int) -> None:
        """Moves the parameters into `storage`, from `start` on."""
        self._place = slice(start, start + len(self.parameters))
        storage[self._place] = self.parameters
        self.parameters = storage[self._place]
        self._host = torch.from_numpy(self.parameters)
        self._flat = self._host.to(self.device)
        nn.utils.vector_to_parameters(self._flat, self._own_parameters)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Returns views of all that the module has learnt, by the names that checkpoints use."""
        shapes = {name: parameter.shape for name, parameter in self.module.named_parameters()}
        pieces = np.split(self.parameters, np.cumsum([shape.numel() for shape in shapes.values()])[:-1])
        learnt = {name: piece.reshape(shape) for (name, shape), piece in zip(shapes.items(), pieces, strict=True)}
        return learnt | self._statistics

    def output_layers(self) -> list[NDArray[Any]]:
        """Returns views of the weights and biases of the last linear layers, or none if those are not known."""
        return [array for name, array in self.arrays().items() if name.startswith(self._output_prefixes)]

    def own_statistics(self) -> list[NDArray[Any]]:
        """Returns views of what the module learns without gradients, as batch normalisation does."""
        return list(self._statistics.values())

    def shares_layers(self, name: str, other: str) -> bool:
        """Returns whether two outputs have any weights in common, which a module's are taken to have."""
        return True

    def torch_module(self) -> nn.Module:
        """Returns the module, which goes from normalised rows to the outputs."""
        return self.module

    def workspace(
        self,
        transform: Floats,
        *,
        threads: int = 1,
        outputs: Collection[str] | None = None,
        samples: int | None = None,
        learns: bool = True,
    ) -> Any:
        """Returns a workspace whose passes run the module, as `Network.workspace` describes."""
        self._spec.require_fit(transform, outputs)
        return TorchWorkspace(self, transform, 2**31 if self.memory_size else max(4096, samples or 0))

    @contextlib.contextmanager
    def running(self, learning: bool) -> Iterator[None]:
        """Readies the module for a pass, with the host's weights and statistics, and then reads its statistics back."""
        if self._flat is not self._host:
            self._flat.copy_(self._host)
        for host, own in self._mirrored:
            own.copy_(host)
        if self.module.training != learning:
            self.module.train(learning)
        with torch.set_grad_enabled(learning):
            yield
        for host, own in self._mirrored:
            host.copy_(own)

    def add_gradient(self, loss: Tensor, share: float, parameter_gradient: Floats) -> None:
        """Adds the gradient of `loss`, and of `share` times the module's own losses, to `parameter_gradient`."""
        for module in self._with_own_loss:
            own_loss, metrics = module.own_loss()  # type: ignore[operator]
            self.metrics = {**self.metrics, **{name: torch.as_tensor(value).item() for name, value in metrics.items()}}
            loss = loss + own_loss * share
        for own in self._own_parameters:
            own.grad = None
        loss.backward()  # type: ignore[no-untyped-call]
        pieces = [torch.zeros_like(own) if own.grad is None else own.grad for own in self._own_parameters]
        parameter_gradient[self._place] += torch.cat([piece.flatten() for piece in pieces]).numpy(force=True)


class TorchWorkspace:
    """Stands in for a `Workspace` where the network is a torch module. It holds the tensors of its latest pass."""

    lanes = 1

    def __init__(self, network: TorchNetwork, transform: Floats, most_samples: int) -> None:
        self._network, self.transform, self.most_samples, self.limit = network, transform, most_samples, network.limit

    def for_thread(self, thread: int) -> Self:
        """Returns this same workspace, since only one thread runs a torch module."""
        return self

    def infer(self, observations: Floats, rows: Indices, actions: Floats = NO_ACTIONS) -> Floats:
        """Returns the outputs for these rows, and keeps nothing for a backward pass."""
        return self._run(observations[rows], actions, learning=False)

    def forward(self, observations: Floats, rows: Indices, actions: Floats = NO_ACTIONS) -> tuple[Floats, Floats]:
        """Returns the outputs for these rows, and zeros in which the loss writes its gradient."""
        outputs = self._run(observations[rows], actions, learning=True)
        self._gradient = np.zeros_like(outputs)
        return outputs, self._gradient

    def backward(self, tile: Tile) -> None:
        """Takes the loss's gradient back through the module, and adds the result to the tile's gradient."""
        # A large minibatch takes several passes, which share the module's own loss.
        self._network.add_gradient(self._loss(), (tile.stop - tile.start) * float(tile.weight), tile.gradient)

    def action_gradient(self, out: Floats) -> None:
        """Writes the loss's gradient by the actions of the latest forward pass into `out`."""
        out[...] = torch.autograd.grad(self._loss(), self._actions)[0].numpy(force=True)

    def _run(self, table: Floats, actions: Floats, learning: bool) -> Floats:
        network, size, table = self._network, self.transform.shape[1], np.ascontiguousarray(table, np.float32)
        if table.ndim != 2 or table.shape[1] < size:
            raise UsageError(f"Expected observations of shape (n, {size}), but got {table.shape}.")
        seen = np.empty((len(table), size), np.float32)
        normalise_rows.call(table, self.transform, self.limit, seen)
        with network.running(learning):
            inputs = self._tensor(seen)
            if actions.size:
                self._actions = self._tensor(np.asarray(actions, np.float32)).requires_grad_(learning)
                inputs = torch.cat([inputs, self._actions], 1)
            is_recurrent = network.memory_size > 0
            self._outputs = self._in_sequences(inputs, table[:, size:]) if is_recurrent else network.module(inputs)
        return np.ascontiguousarray(self._outputs.numpy(force=True).T, np.float32)

    def _loss(self) -> Tensor:
        """Returns a sum whose gradient by the outputs is the one that the compiled loss wrote."""
        total: Tensor = (self._outputs * self._tensor(self._gradient.T)).sum()
        return total

    def _in_sequences(self, inputs: Tensor, memories: Floats) -> Tensor:
        """Runs a recurrent module on the sequences that the rows make up, and keeps the memory that follows each."""
        begins = memories[:, -1] != 0
        begins[0] = True
        firsts, sequence = begins.nonzero()[0], begins.cumsum() - 1
        time = np.arange(len(begins)) - firsts[sequence]
        places = self._tensor(time), self._tensor(sequence)
        padded = inputs.new_zeros(int(time.max()) + 1, len(firsts), inputs.shape[1]).index_put(places, inputs)
        outputs, memory = self._network.module(padded, self._tensor(memories[firsts, :-1]))
        self._network.memory = memory.numpy(force=True)
        return outputs[places]  # type: ignore[no-any-return]

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self._network.device)


def _build(spec: NetworkSpec, config: NetworkConfig) -> nn.Module:
    """Makes the factory's modules or the built-in ones. Any of a module's outputs may depend on all that it sees."""
    seen = spec.parts_seen_by(list(spec.outputs.values()))
    if config.factory:
        modules = [factory_named(config.factory)(seen, spec.sizes) for _ in range(spec.copies)]
    elif config.kind == RECURRENT or any(part.is_grid for part in seen.parts):
        gains = [output.gain for output in spec.outputs.values() for _ in range(output.size)]
        kind = Recurrent if config.kind == RECURRENT else Convolutional
        modules = [kind(seen, gains, config) for _ in range(spec.copies)]
    else:
        raise UsageError(f"A convolutional network needs a grid or a picture to see, and there is none in: {seen}.")
    return OnRows(modules, spec, seen)


def _usable(device: str) -> torch.device:
    """Returns torch's device of this name, or raises if this machine has none."""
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
