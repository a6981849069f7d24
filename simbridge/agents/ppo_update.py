"""PPO's loss, and the kernel that takes a run of minibatch steps on it."""

import math
from typing import NamedTuple

import numpy as np

from simbridge.agents import distribution
from simbridge.agents.distribution import Head
from simbridge.agents.normalizer import Normalizer, absorb_rows
from simbridge.agents.rollout import Decisions, Outcomes
from simbridge.core.arrays import Doubles, Flags, Floats, Indices
from simbridge.jit import streams, teamwork
from simbridge.jit.compile import Kernel
from simbridge.networks import mlp
from simbridge.networks.adam import Adam, apply_gradients, sum_gradients
from simbridge.networks.blocks import LANES
from simbridge.networks.mlp import TILE, Tiles

LOSS_METRICS = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")
GRADIENT_NORM = len(LOSS_METRICS)
"""The column after those, in a part's totals."""

f32 = np.float32


class Coefficients(NamedTuple):
    clip_range: float
    value: float
    entropy: float
    learning_rate: float
    max_grad_norm: float


class Targets(NamedTuple):
    advantages: Floats
    returns: Floats


@Kernel
def make_targets(outcomes: Outcomes, return_normalizer: Normalizer, targets: Targets) -> float:
    """Normalises the rollout's advantages and returns. Returns the share of the returns' variance that was foreseen."""
    size = len(targets.returns)
    advantages, returns = outcomes.advantages[:size], outcomes.returns[:size]
    absorb_rows(return_normalizer, returns.reshape(size, 1), True)
    shift, scale = return_normalizer.transform[0, 0], return_normalizer.transform[1, 0]
    mean, variance = _mean_and_variance(advantages)
    # A lone sample has nothing to be compared with, so it keeps its sign.
    centre, weight = (mean, 1 / (math.sqrt(variance) + 1e-8)) if size > 1 else (0.0, float(scale))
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
    head: Head, outputs: Floats, gradient: Floats, sample: int, mask: Flags, action: Floats,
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
    tiles: Tiles, head: Head, decisions: Decisions, targets: Targets, rows: Indices, coefficients: Coefficients,
    weight: np.float32, parameter_gradient: Floats, totals: Doubles,
) -> None:  # fmt: skip
    """Takes some rows through forward, loss and backward, a tile at a time."""
    for first in range(0, len(rows), TILE):
        tile = rows[first : first + TILE]
        inputs, outputs, gradient = mlp.open_tile(tiles, len(tile))
        for sample in range(len(tile)):
            observation = decisions.observations[tile[sample]]
            for k in range(len(inputs)):
                inputs[k, sample] = observation[k]
        mlp.forward(tiles, inputs.shape[1])
        for sample in range(len(tile)):
            row = tile[sample]
            recorded = decisions.log_probs[row], targets.advantages[row], targets.returns[row]
            mask, action = decisions.masks[row], decisions.actions[row]
            metrics = sample_loss(head, outputs, gradient, sample, mask, action, recorded, coefficients, weight)
            for k in range(len(LOSS_METRICS)):
                totals[k] += metrics[k]
        mlp.backward(tiles, inputs.shape[1], parameter_gradient)


@Kernel
def take_steps(
    thread: int, tiles: Tiles, board: Indices, head: Head, decisions: Decisions, targets: Targets, order: Indices,
    edges: Indices, coefficients: Coefficients, adam: Adam, steps_before: int, totals: Doubles,
) -> None:  # fmt: skip
    """One optimiser step for each minibatch `order[edges[k]:edges[k + 1]]`. Every thread of the team calls it."""
    parts = len(totals)
    for phase in range(3 * (len(edges) - 1)):
        step, stage = divmod(phase, 3)
        rows = order[edges[step] : edges[step + 1]]
        share = -(-len(rows) // (parts * LANES)) * LANES
        for turn in range(parts):
            part = teamwork.claim(board, phase, (thread + turn) % parts)
            if part < 0:
                continue
            if stage == 0:
                gradient = adam.gradients[part]
                for i in range(len(gradient)):
                    gradient[i] = 0
                own, weight = rows[part * share : (part + 1) * share], f32(1 / len(rows))
                add_gradient(tiles, head, decisions, targets, own, coefficients, weight, gradient, totals[part])
            elif stage == 1:
                sum_gradients(adam, part, parts)
            else:
                rate, limit = coefficients.learning_rate, coefficients.max_grad_norm
                totals[part, GRADIENT_NORM] += apply_gradients(adam, part, parts, steps_before + step + 1, rate, limit)
            teamwork.finish(board)
        teamwork.wait(board, phase)
