"""Runs the phases of an on-policy learner, for people who step the environment and build the torch loss themselves."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from simbridge.core.errors import NonFiniteError, UsageError
from simbridge.core.seeds import seed_words
from simbridge.loops.phases import RolloutConfig, RolloutPhases
from simbridge.rl.rollout import Gae, RolloutBuffer


class Minibatch(NamedTuple):
    """Tensors with a row for each sample, on the device of the optimiser's parameters."""

    observations: Tensor
    masks: Tensor
    actions: Tensor
    """Float32, with a column for each number of an action."""
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    returns: Tensor


@dataclass
class UpdateLoop:
    """The optimiser, and the number of gradient steps that it has taken."""

    optimizer: torch.optim.Optimizer
    steps: int = 0


class RolloutTraining(RolloutPhases):
    """Keeps the phases, GAE, minibatches and gradient steps, while you step the environment and build the loss."""

    def __init__(self, optimizer: torch.optim.Optimizer, config: RolloutConfig | None = None, seed: int = 0) -> None:
        super().__init__(config or RolloutConfig())
        self.update_loop = UpdateLoop(optimizer)
        self._random = np.random.default_rng(seed_words(seed, "minibatches", 4))

    def finalize_rollout(self, buffer: RolloutBuffer, gae: Gae) -> None:
        """Records the full buffer's advantages, and starts the update phase. `gae.values` is given a tensor."""
        device = self._parameters()[0].device
        if buffer.is_full and len(buffer) < self.config.minibatches:
            raise UsageError(f"{len(buffer)} rows cannot be split into {self.config.minibatches} minibatches.")
        with torch.no_grad():
            critic = gae._replace(
                values=lambda rows: torch.as_tensor(gae.values(torch.tensor(rows, device=device))).cpu()
            )
            super().finalize_rollout(buffer, critic)
        columns = *buffer.closed, buffer.outcomes.advantages, buffer.outcomes.returns
        self._rollout = Minibatch(*(torch.tensor(column[: len(buffer)], device=device) for column in columns))

    def begin_update(self) -> Minibatch:
        """Returns the next minibatch. Each epoch goes through all the rows, in a new order."""
        self._open_update()
        if not (number := self._updates % self.config.minibatches):
            self._rows = np.array_split(self._random.permutation(len(self._rollout.values)), self.config.minibatches)
        return Minibatch(*(column[self._rows[number]] for column in self._rollout))

    def next_update(self, loss: Tensor) -> None:
        """Takes one optimiser step on the loss."""
        self._require_open_update()
        self.update_loop.optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        norm = torch.nn.utils.clip_grad_norm_(self._parameters(), self.config.max_grad_norm)
        if not (loss.isfinite() and norm.isfinite()):
            raise NonFiniteError(
                f"The loss is {loss.item()}, and its gradient's norm {norm.item()}. No step was taken."
            )
        self.update_loop.optimizer.step()
        self.update_loop.steps += 1
        self._close_update()

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.update_loop.optimizer.param_groups for parameter in group["params"]]
