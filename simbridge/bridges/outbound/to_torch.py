"""Turns a policy into a plain torch module, or writes it as an ONNX file."""

import copy
import itertools
import logging
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from simbridge.core.arrays import Floats, Indices
from simbridge.core.encoder import ObservationEncoder
from simbridge.core.errors import require_extra
from simbridge.core.files import write_atomically
from simbridge.core.protocols import Acting
from simbridge.core.space_codecs import SpaceEncoder
from simbridge.rl.heads import SquashedGaussian
from simbridge.rl.policy import Policy
from simbridge.rl.squashed import HIGHEST_LOG_DEVIATION, LOWEST_LOG_DEVIATION


class PolicyModule(nn.Module):
    """Turns observations, not normalised, into encoded actions, greedy or sampled. It holds a copy of the weights.

    An imported environment's observation is taken as the environment gives it, flattened.
    A recurrent one also takes the memory, which is zeros at an episode's start, and returns the next one too.
    """

    order: Tensor | None
    units: Tensor
    shift: Tensor
    scale: Tensor
    bounds: Tensor

    def __init__(self, policy: Policy, acting: Acting) -> None:
        super().__init__()
        own: Any = policy.frozen_copy().network
        self.network = copy.deepcopy(own.torch_module()).cpu()
        self.memory_size: int = own.memory_size
        self._limit, self._squashes = own.limit, isinstance(policy.head, SquashedGaussian)
        self._samples, self._has_q_values = acting == "sampled", policy.head.has_q_values
        self._epsilon = policy.epsilon * self._samples
        self._edges, self._ranges = policy.layout.edges.tolist(), policy.action_mapper.spec.ranges
        shift, scale = torch.tensor(policy.observation_normalizer.transform)
        for name, tensor in {"shift": shift, "scale": scale, "bounds": torch.tensor(policy.layout.bounds)}.items():
            self.register_buffer(name, tensor.clone())
        order, units = _from_flattened(policy.encoder)
        self.register_buffer("order", None if (order == np.arange(len(order))).all() else torch.tensor(order))
        self.register_buffer("units", torch.tensor(units))
        self.eval()

    def forward(self, observation: Tensor, mask: Tensor | None = None, memory: Tensor | None = None) -> Any:
        """Returns an action for each row of observations, and for a recurrent network the next memory too."""
        encoded = (observation if self.order is None else observation.index_select(1, self.order)) * self.units
        seen = ((encoded - self.shift) * self.scale).clamp(-self._limit, self._limit)
        if self.memory_size:
            outputs, memory = self.network(
                seen[None], seen.new_zeros(seen.shape[0], self.memory_size) if memory is None else memory
            )
            return self._pick(outputs[0], mask), memory
        return self._pick(self.network(seen), mask)

    def _pick(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        choices, count = self._edges[-1], len(self._ranges)
        logits, numbers = outputs[:, :choices], outputs[:, choices : choices + count]
        if self._samples and choices:
            logits = self._with_noise(logits)
        if self._samples and count:
            log_deviations = outputs[:, count : 2 * count] if self._squashes else outputs[:, -count:]
            if self._squashes:
                log_deviations = log_deviations.clamp(float(LOWEST_LOG_DEVIATION), float(HIGHEST_LOG_DEVIATION))
            numbers = numbers + torch.randn_like(numbers) * log_deviations.exp()
        if self._squashes:
            numbers = (
                self._epsilon_greedy(2 * torch.rand_like(numbers) - 1, numbers.tanh())
                if self._epsilon
                else numbers.tanh()
            )
        logits = logits if mask is None else logits.masked_fill(~mask, -math.inf)
        columns = [logits[:, first:last].argmax(1).float() for first, last in itertools.pairwise(self._edges)]
        for k, span in enumerate(self._ranges):
            number, (low, high) = numbers[:, k], self.bounds[k]
            if math.isfinite(span.high - span.low):
                number = low + (number + 1) * (high - low) / 2
            columns.append(number.clamp(low, high))
        return torch.stack(columns, 1)

    def _with_noise(self, logits: Tensor) -> Tensor:
        """Returns numbers whose largest is a sample: from the softmax, by Gumbel's trick, or else epsilon-greedy."""
        noise = torch.rand_like(logits).clamp(1e-20, 1 - 1e-7)
        return self._epsilon_greedy(noise, logits) if self._has_q_values else logits - (-noise.log()).log()

    def _epsilon_greedy(self, random: Tensor, usual: Tensor) -> Tensor:
        return torch.where(torch.rand_like(usual[:, :1]) < self._epsilon, random, usual)


def _from_flattened(encoder: ObservationEncoder) -> tuple[Indices, Floats]:
    """Returns where each encoded number lies in the flattened observation, and the factor that it is multiplied by."""
    units = np.ones(encoder.size, np.float32)
    if not isinstance(encoder, SpaceEncoder):
        return np.arange(encoder.size), units
    for leaf, columns in encoder.leaves:
        units[columns] = leaf.factor
    return encoder.sources(), units


def write_onnx(policy: Policy, file: Path) -> None:
    """Writes the policy as ONNX, with inputs for a mask and a memory if it needs them."""
    require_extra("onnxscript", "onnx")
    module, spec = PolicyModule(policy, policy.acting), policy.action_mapper.spec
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
    program.model.metadata_props.update(observation=str(policy.encoder.spec), action=str(spec), acting=policy.acting)
    write_atomically(file, program.model_proto.SerializeToString())
