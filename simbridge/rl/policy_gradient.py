"""Turns a loss on an actor-critic's log-probability, entropy and value into the gradient of its network.

The loss is compiled Python for one sample, or torch for a whole minibatch. Neither needs a hand-written gradient.
"""

import functools
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from simbridge import nn
from simbridge.core.arrays import Floats, Indices
from simbridge.core.errors import UsageError
from simbridge.jit.compile import Kernel
from simbridge.nn.optimizer import GradientFunction
from simbridge.rl import autodiff, distribution
from simbridge.rl.buffer import Decisions
from simbridge.rl.distribution import ActionLayout

_LARGEST_LOG_RATIO = np.float32(20)


class Rollout(NamedTuple):
    """The data that an update gives to the gradient functions of this module."""

    layout: ActionLayout
    decisions: Decisions
    advantages: Floats
    returns: Floats
    """The critic's targets, normalised."""
    value_transform: Floats
    order: Indices
    config: Any
    """The algorithm's settings, from `config.as_record()`."""


class Sample(NamedTuple):
    """What a loss knows of a decision. The gradient flows through the first four fields.

    A compiled loss gets one decision, as numbers. A torch loss gets a minibatch, as tensors with a row for each.
    """

    log_prob: Any
    """The log-probability of the action under the present weights."""
    log_ratio: Any
    """`log_prob - old_log_prob`, but at most 20, so that its exponential stays finite."""
    entropy: Any
    """The entropy of the policy under the present weights."""
    value: Any
    """The critic's estimate under the present weights, in the unit of `target_value`."""
    old_log_prob: Any
    """The log-probability with which the action was drawn."""
    old_value: Any
    """The critic's estimate from before this update."""
    advantage: Any
    """How much better the action turned out than expected, normalised over the rollout."""
    target_value: Any
    """The normalised return that the critic should have predicted."""
    action: Any
    """The index of the choice in each branch, and then the number for each range, on a scale of -1 to 1."""
    observation: Any
    """The normalised observation."""
    logits: Any = None
    """Only in torch: the network's `policy` output, before any mask. The gradient flows through it too."""


SampleFunction = Callable[[Sample, Any], Any]
"""A function of a `Sample` and the algorithm's settings."""


@functools.cache
def gradient_of_loss(loss: SampleFunction, metrics: SampleFunction) -> GradientFunction:
    """Returns the gradient function for a compiled loss, which returns the loss of one sample.

    `metrics` returns a tuple of floats for one sample. The optimiser reports the loss first, and then those.
    """
    if not isinstance(loss, FunctionType):
        raise UsageError("A compiled loss is a plain function of `sample` and `config`. Put @staticmethod above it.")

    @Kernel
    def differentiate(rollout: Rollout, rows: Indices, outputs: Floats, gradient: Floats, tile: nn.Tile) -> None:
        for i in range(len(rows)):
            sample = _sample(rollout, rows[i], outputs, gradient, i)
            variables = autodiff.variables(sample[:4])
            total = loss(Sample(*(variables + sample[4:])), rollout.config)
            by_log_prob, by_log_ratio, by_entropy, by_value = autodiff.slopes(total, variables, tile.weight)
            slopes = by_log_prob + by_log_ratio, by_entropy, by_value
            distribution.differentiate(rollout.layout, outputs, gradient, i, sample.action, slopes)
            _add_metrics(tile, float(total), metrics(sample, rollout.config))

    def add_gradient(networks: tuple[nn.Workspace, ...], rollout: Rollout, tile: nn.Tile) -> None:
        rows = rollout.order[tile.start : tile.stop]
        _prefetch(rollout, rows)
        outputs, gradient = nn.forward(networks[0], rollout.decisions.observations, rows)
        differentiate(rollout, rows, outputs, gradient, tile)
        nn.backward(networks[0], tile)

    return add_gradient


def gradient_of_torch_loss(loss: SampleFunction, metrics: SampleFunction) -> GradientFunction:
    """Returns the gradient function for a torch loss, which returns a minibatch's mean loss or each sample's.

    Its optimiser needs `in_python=batch_size`. The network may still be a compiled one.
    """
    import torch

    evaluate = _evaluating_kernel(metrics)

    def add_gradient(networks: tuple[nn.Workspace, ...], rollout: Rollout, tile: nn.Tile) -> None:
        rows, decisions = rollout.order[tile.start : tile.stop], rollout.decisions
        outputs, gradient = nn.forward(networks[0], decisions.observations, rows)
        evaluate(rollout, rows, outputs, gradient, numbers := np.empty((8, len(rows)), np.float32), tile)
        policy_rows = np.s_[: distribution.value_row(rollout.layout), : len(rows)]
        logits = torch.tensor(outputs[policy_rows].T, requires_grad=True)
        variables = [torch.tensor(row, requires_grad=True) for row in numbers[:4]]
        known = map(torch.from_numpy, (*numbers[4:], decisions.actions[rows], decisions.observations[rows]))
        settings = SimpleNamespace(**dict(zip(rollout.config.dtype.names, rollout.config.item(), strict=True)))
        total = loss(Sample._make([*variables, *known, logits]), settings)
        if not (isinstance(total, torch.Tensor) and total.requires_grad):
            raise UsageError("A torch loss must return a tensor that is computed from log_prob, entropy or value.")
        if total.numel() not in (1, len(rows)):
            raise UsageError(
                f"A torch loss returns one number, or one for each of {len(rows)} samples, not {tuple(total.shape)}. "
                "`action` has a column for each part of an action, so take `action[:, 0]`."
            )
        found = torch.autograd.grad(total.mean(), [*variables, logits], materialize_grads=True)
        by_log_prob, by_log_ratio, by_entropy, by_value, by_logits = (slope.numpy() for slope in found)
        _differentiate_rows(
            rollout, rows, outputs, gradient, np.stack([by_log_prob + by_log_ratio, by_entropy, by_value])
        )
        gradient[policy_rows] += by_logits.T
        tile.metrics[0] += total.mean().item() * len(rows)
        nn.backward(networks[0], tile)

    return add_gradient


def _sample(rollout: Rollout, row: int, outputs: Floats, gradient: Floats, i: int) -> Sample:
    """Returns the sample in column `i` of the outputs, which is that row of the rollout."""
    layout, decisions, transform = rollout.layout, rollout.decisions, rollout.value_transform
    action, old_log_prob = decisions.actions[row], decisions.log_probs[row]
    log_prob, entropy = distribution.log_prob_and_entropy(layout, outputs, gradient, i, decisions.masks[row], action)
    return Sample(
        log_prob,
        min(log_prob - old_log_prob, _LARGEST_LOG_RATIO),
        entropy,
        outputs[distribution.value_row(layout), i],
        old_log_prob,
        (decisions.values[row] - transform[0, 0]) * transform[1, 0],
        rollout.advantages[row],
        rollout.returns[row],
        action,
        decisions.observations[row],
        None,
    )


def _add_metrics(tile: nn.Tile, loss: float, metrics: tuple[float, ...]) -> None:
    tile.metrics[0] += loss
    for k in range(len(metrics)):
        tile.metrics[1 + k] += metrics[k]


@Kernel
def _prefetch(rollout: Rollout, rows: Indices) -> None:
    """Starts the rows on their way to the cache, since they are scattered over a rollout that need not fit it."""
    for row in rows:
        nn.prefetch(rollout.decisions.masks, row)
        nn.prefetch(rollout.decisions.actions, row)
        for column in rollout.decisions.log_probs, rollout.advantages, rollout.returns:
            nn.prefetch(column, row)


@functools.cache
def _evaluating_kernel(metrics: SampleFunction) -> Kernel[Any, None]:
    """Returns a kernel that writes the first eight fields of each sample to `numbers`, and adds up its metrics."""

    @Kernel
    def evaluate(
        rollout: Rollout, rows: Indices, outputs: Floats, gradient: Floats, numbers: Floats, tile: nn.Tile
    ) -> None:
        for i in range(len(rows)):
            sample = _sample(rollout, rows[i], outputs, gradient, i)
            for field, number in enumerate(sample[:8]):
                numbers[field, i] = number
            _add_metrics(tile, 0.0, metrics(sample, rollout.config))

    return evaluate


@Kernel
def _differentiate_rows(rollout: Rollout, rows: Indices, outputs: Floats, gradient: Floats, slopes: Floats) -> None:
    for i in range(len(rows)):
        own = slopes[0, i], slopes[1, i], slopes[2, i]
        distribution.differentiate(rollout.layout, outputs, gradient, i, rollout.decisions.actions[rows[i]], own)
