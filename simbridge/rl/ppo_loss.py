"""PPO's targets and loss."""

import math
from typing import NamedTuple

import numpy as np

from simbridge import nn
from simbridge.core.arrays import Bools, Doubles, Floats, Indices
from simbridge.jit import streams
from simbridge.jit.compile import Kernel
from simbridge.nn.blocks import prefetch
from simbridge.nn.normalizer import Normalizer
from simbridge.nn.optimizer import stepping_on
from simbridge.nn.workspace import Workspace
from simbridge.rl import distribution
from simbridge.rl.distribution import Head
from simbridge.rl.rollout import Outcomes
from simbridge.rl.slots import Decisions

LOSS_METRICS = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")

f32 = np.float32


class Coefficients(NamedTuple):
    clip_range: float
    value: float
    entropy: float


class Targets(NamedTuple):
    advantages: Floats
    returns: Floats


class Rollout(NamedTuple):
    head: Head
    decisions: Decisions
    """Their observations are as they were normalised when acting..."""
    unchanged: Floats
    """...so this transform does nothing."""
    targets: Targets
    order: Indices
    coefficients: Coefficients


@Kernel
def make_targets(outcomes: Outcomes, return_normalizer: Normalizer, targets: Targets) -> float:
    """Normalises the rollout's advantages and returns. Returns the share of the returns' variance that was foreseen."""
    size = len(targets.returns)
    advantages, returns = outcomes.advantages[:size], outcomes.returns[:size]
    shift, scale = return_normalizer.transform[0, 0], return_normalizer.transform[1, 0]
    mean, variance = _mean_and_variance(advantages)
    # A lone sample has nothing to be compared with, so it keeps its sign.
    centre, weight = (mean, 1 / (math.sqrt(variance) + 1e-8 / scale)) if size > 1 else (0.0, float(scale))
    for row in range(size):
        targets.advantages[row] = (advantages[row] - centre) * weight
        targets.returns[row] = (returns[row] - shift) * scale
    spread = _mean_and_variance(returns)[1]
    return 1 - variance / spread if spread else 0.0


def _mean_and_variance(numbers: Floats) -> tuple[float, float]:
    total = squares = 0.0
    for i in range(len(numbers)):
        total += numbers[i]
    for i in range(len(numbers)):
        squares += (numbers[i] - total / len(numbers)) ** 2
    return total / len(numbers), squares / len(numbers)


@Kernel
def shuffle_epochs(order: Indices, size: int, keys: Indices, update: int) -> None:
    """Fills `order` with one permutation of `range(size)` after another."""
    key = streams.bits(keys[0], keys[1], update)
    for start in range(0, len(order), size):
        epoch = order[start : start + size]
        for row in range(size):
            place = (streams.bits(keys[0], key, start + row) * (row + 1)) >> 32
            epoch[row] = epoch[place]
            epoch[place] = row


def sample_loss(
    head: Head, outputs: Floats, gradient: Floats, sample: int, mask: Bools, action: Floats,
    recorded: tuple[np.float32, np.float32, np.float32], coefficients: Coefficients, weight: np.float32,
) -> tuple[np.float32, ...]:  # fmt: skip
    """Writes `weight` times the gradient of one sample's loss, and returns its LOSS_METRICS.

    The loss is `policy_loss + coefficients.value * value_loss - coefficients.entropy * entropy`.
    """
    old_log_prob, advantage, target = recorded
    log_prob, entropy = distribution.assess(head, outputs, gradient, sample, mask, action)
    log_ratio = min(log_prob - old_log_prob, f32(20))
    ratio, clip = np.exp(log_ratio), f32(coefficients.clip_range)
    plain, clipped = ratio * advantage, min(max(ratio, f32(1) - clip), f32(1) + clip) * advantage
    by_log_prob = -plain * weight if plain <= clipped else f32(0)
    distribution.differentiate(
        head, outputs, gradient, sample, action, (by_log_prob, f32(-coefficients.entropy) * weight)
    )

    value_row = distribution.value_row(head)
    error = outputs[value_row, sample] - target
    gradient[value_row, sample] = f32(2 * coefficients.value) * weight * error
    return -min(plain, clipped), error * error, entropy, ratio - f32(1) - log_ratio, f32(abs(ratio - f32(1)) > clip)


def add_gradient(
    networks: tuple[Workspace, ...], rollout: Rollout, start: int, stop: int, weight: np.float32,
    parameter_gradient: Floats, totals: Doubles,
) -> None:  # fmt: skip
    rows = rollout.order[start:stop]
    _fetch_ahead(rollout.decisions, rollout.targets, rows)
    outputs, gradient = nn.forward(networks[0], rollout.decisions.observations, rows)
    _tile_loss(rollout, rows, outputs, gradient, weight, totals)
    nn.backward(networks[0], len(rows), weight, parameter_gradient)


@Kernel
def _fetch_ahead(decisions: Decisions, targets: Targets, rows: Indices) -> None:
    """The rows are scattered over a rollout that need not fit the cache."""
    for row in rows:
        prefetch(decisions.masks, row)
        prefetch(decisions.actions, row)
        for column in decisions.log_probs, targets.advantages, targets.returns:
            prefetch(column, row)


@Kernel
def _tile_loss(
    rollout: Rollout, rows: Indices, outputs: Floats, gradient: Floats, weight: np.float32, totals: Doubles
) -> None:
    decisions, targets = rollout.decisions, rollout.targets
    for sample in range(len(rows)):
        row = rows[sample]
        recorded = decisions.log_probs[row], targets.advantages[row], targets.returns[row]
        mask, action = decisions.masks[row], decisions.actions[row]
        metrics = sample_loss(
            rollout.head, outputs, gradient, sample, mask, action, recorded, rollout.coefficients, weight
        )
        for k in range(len(LOSS_METRICS)):
            totals[k] += metrics[k]


ppo_steps = stepping_on(add_gradient)
