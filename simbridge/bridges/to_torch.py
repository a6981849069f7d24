"""A policy as a plain torch module, and as an ONNX file."""

import copy
import logging
import math
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from simbridge.agents.policy import Policy
from simbridge.core.errors import require_extra
from simbridge.core.files import write_atomically
from simbridge.networks.mlp import Mlp
from simbridge.networks.normalizer import limit_for
from simbridge.networks.torch_modules import MlpModule


class PolicyModule(nn.Module):
    """From encoded observations, not normalised, to the best encoded actions. It holds a copy of the weights.

    A recurrent one also takes the memory, which is zeros at an episode's start, and returns the next one too.
    """

    shift: Tensor
    scale: Tensor
    bounds: Tensor

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        own: Any = policy.frozen_copy().network
        self.network = copy.deepcopy(MlpModule(own) if isinstance(own, Mlp) else own.module).cpu()
        self.memory_size: int = own.memory_size
        self._limit, self._squashes = limit_for(policy.config), policy.algorithm == "sac"
        self._edges, self._ranges = policy.head.edges.tolist(), policy.action_mapper.spec.ranges
        shift, scale = torch.tensor(policy.observation_normalizer.transform)
        for name, tensor in {"shift": shift, "scale": scale, "bounds": torch.tensor(policy.head.bounds)}.items():
            self.register_buffer(name, tensor.clone())
        self.eval()

    def forward(self, observation: Tensor, mask: Tensor | None = None, memory: Tensor | None = None) -> Any:
        seen = ((observation - self.shift) * self.scale).clamp(-self._limit, self._limit)
        if self.memory_size:
            outputs, memory = self.network(
                seen[None], seen.new_zeros(seen.shape[0], self.memory_size) if memory is None else memory
            )
            return self._best(outputs[0], mask), memory
        return self._best(self.network(seen), mask)

    def _best(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        choices = self._edges[-1]
        logits = outputs[:, :choices] if mask is None else outputs[:, :choices].masked_fill(~mask, -math.inf)
        columns = [
            logits[:, first:last].argmax(1).float() for first, last in zip(self._edges, self._edges[1:], strict=False)
        ]
        for k, span in enumerate(self._ranges):
            number, (low, high) = outputs[:, choices + k], self.bounds[k]
            if math.isfinite(span.high - span.low):
                number = low + ((number.tanh() if self._squashes else number) + 1) * (high - low) / 2
            columns.append(number.clamp(low, high))
        return torch.stack(columns, 1)


def write_onnx(policy: Policy, file: Path) -> None:
    require_extra("onnxscript", "onnx")
    module, spec = PolicyModule(policy), policy.action_mapper.spec
    inputs = {"observation": torch.zeros(2, policy.encoder.size)}
    if policy.has_seen_masks:
        inputs["mask"] = torch.ones(2, spec.choices, dtype=torch.bool)
    if module.memory_size:
        inputs["memory"] = torch.zeros(2, module.memory_size)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # all of them are about torch's own insides
        program = torch.onnx.export(
            module, kwargs=inputs, input_names=list(inputs),
            output_names=["action", "next_memory"][: 1 + bool(module.memory_size)],
            dynamic_shapes={name: {0: "batch"} for name in inputs}, dynamo=True, verbose=False,
        )  # fmt: skip
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.model.metadata_props.update(observation=str(policy.encoder.spec), action=str(spec))
    write_atomically(file, program.model_proto.SerializeToString())
