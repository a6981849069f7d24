"""The distribution of actions: a categorical for each branch and a Gaussian for each range.

Every function works on one sample, the column `sample` of a network's outputs. Its rows are the branches' logits, the
ranges' means, the value, and the ranges' log deviations. A Gaussian's -1 to 1 spans its range.
An empty mask allows all.
"""

import math
from typing import NamedTuple

import numpy as np

from simbridge.core.arrays import Bools, Floats, Indices
from simbridge.core.specs import ActionSpec
from simbridge.jit import streams

f32 = np.float32
_HALF_LOG_TAU = f32(0.5 * math.log(math.tau))


class Head(NamedTuple):
    edges: Indices
    """Branch `b` owns the logits from `edges[b]` to `edges[b + 1]`."""
    bounds: Floats
    """The low and the high end of each range."""


def head_for(spec: ActionSpec) -> Head:
    edges = np.cumsum([0] + [len(branch.labels) for branch in spec.branches], dtype=np.int64)
    return Head(edges, np.array([(span.low, span.high) for span in spec.ranges], np.float32).reshape(-1, 2))


def value_row(head: Head) -> int:
    return head.edges[-1] + len(head.bounds)  # type: ignore[no-any-return]


def choose(
    head: Head, outputs: Floats, scratch: Floats, sample: int, mask: Bools, noise: tuple[int, int, int], action: Floats
) -> np.float32:
    """Samples `action`, and returns its log-probability. `noise` is a stream's two keys and a free counter."""
    key, second_key, counter = noise
    branches = len(head.edges) - 1
    log_prob = f32(0)
    for branch in range(branches):
        first, last = head.edges[branch], head.edges[branch + 1]
        log_total, _ = _softmax(outputs, scratch, sample, first, last, mask)
        left = f32(streams.unit(key, second_key, counter + 2 * branch))
        chosen = first
        for row in range(first, last):
            # Rounding may leave a little over at the end, and then the last possible choice takes it.
            chosen = row if (left > 0) & (scratch[row, sample] > 0) else chosen
            left -= scratch[row, sample]
        action[branch] = chosen - first
        log_prob += outputs[chosen, sample] - log_total
    for k in range(len(head.bounds)):
        mean, log_deviation = _gaussian(head, outputs, sample, k)
        draw = counter + 2 * (branches + k)
        offset = f32(streams.gaussian(streams.unit(key, second_key, draw), streams.unit(key, second_key, draw + 1)))
        action[branches + k] = mean + offset * np.exp(log_deviation)
        log_prob -= f32(0.5) * offset * offset + log_deviation + _HALF_LOG_TAU
    return log_prob


def choose_best(head: Head, outputs: Floats, sample: int, mask: Bools, action: Floats) -> None:
    branches = len(head.edges) - 1
    for branch in range(branches):
        first = head.edges[branch]
        action[branch] = best(outputs, sample, first, head.edges[branch + 1], mask) - first
    for k in range(len(head.bounds)):
        action[branches + k] = _gaussian(head, outputs, sample, k)[0]


def mean_of_chosen(head: Head, outputs: Floats, sample: int, action: Floats) -> np.float32:
    total = f32(0)
    for branch in range(len(action)):
        total += outputs[head.edges[branch] + int(action[branch]), sample]
    return total / f32(len(action))


def to_bounds(head: Head, action: Floats) -> None:
    """Rescales the Gaussians' numbers to their ranges. An endless range only clips."""
    for k in range(len(head.bounds)):
        low, high, column = head.bounds[k, 0], head.bounds[k, 1], len(head.edges) - 1 + k
        scaled = low + (action[column] + 1) * (high - low) / 2 if high - low < np.inf else action[column]
        action[column] = min(max(scaled, low), high)


def assess(
    head: Head, outputs: Floats, gradient: Floats, sample: int, mask: Bools, action: Floats
) -> tuple[np.float32, np.float32]:
    """The action's log-probability, and the entropy. Leaves the probabilities in `gradient` for `differentiate`."""
    branches = len(head.edges) - 1
    log_prob = entropy = f32(0)
    for branch in range(branches):
        first = head.edges[branch]
        log_total, mean_logit = _softmax(outputs, gradient, sample, first, head.edges[branch + 1], mask)
        log_prob += outputs[first + int(action[branch]), sample] - log_total
        entropy += log_total - mean_logit
    for k in range(len(head.bounds)):
        mean, log_deviation = _gaussian(head, outputs, sample, k)
        offset = (action[branches + k] - mean) * np.exp(-log_deviation)
        log_prob -= f32(0.5) * offset * offset + log_deviation + _HALF_LOG_TAU
        entropy += f32(0.5) + log_deviation + _HALF_LOG_TAU
    return log_prob, entropy


def differentiate(
    head: Head, outputs: Floats, gradient: Floats, sample: int, action: Floats, weights: tuple[np.float32, np.float32]
) -> None:
    """After `assess`, writes the gradient of `weights[0] * log_prob + weights[1] * entropy`."""
    by_log_prob, by_entropy = weights
    branches = len(head.edges) - 1
    for branch in range(branches):
        first, last = head.edges[branch], head.edges[branch + 1]
        mean_logit = f32(0)
        for row in range(first, last):
            mean_logit += gradient[row, sample] * outputs[row, sample]
        for row in range(first, last):
            gradient[row, sample] *= by_entropy * (mean_logit - outputs[row, sample]) - by_log_prob
        gradient[first + int(action[branch]), sample] += by_log_prob
    for k in range(len(head.bounds)):
        mean, log_deviation = _gaussian(head, outputs, sample, k)
        sharpness = np.exp(-log_deviation)
        offset = (action[branches + k] - mean) * sharpness
        gradient[head.edges[-1] + k, sample] = by_log_prob * offset * sharpness
        gradient[value_row(head) + 1 + k, sample] = by_log_prob * (offset * offset - f32(1)) + by_entropy


def _gaussian(head: Head, outputs: Floats, sample: int, k: int) -> tuple[np.float32, np.float32]:
    return outputs[head.edges[-1] + k, sample], outputs[value_row(head) + 1 + k, sample]


def best(outputs: Floats, sample: int, first: int, last: int, mask: Bools) -> int:
    chosen, top = first, f32(-np.inf)
    for row in range(first, last):
        better = (len(mask) == 0 or mask[row]) & (outputs[row, sample] > top)
        chosen, top = (row, outputs[row, sample]) if better else (chosen, top)
    return chosen


def _softmax(
    outputs: Floats, probabilities: Floats, sample: int, first: int, last: int, mask: Bools
) -> tuple[np.float32, np.float32]:
    """Writes one branch's probabilities, and returns its log-sum-exp and its expected logit."""
    likeliest = best(outputs, sample, first, last, mask)
    top = weighted = outputs[likeliest, sample]
    total = probabilities[likeliest, sample] = f32(1)
    for other in range(first, last - 1):
        row = other + (other >= likeliest)
        weight = np.exp(outputs[row, sample] - top) if len(mask) == 0 or mask[row] else f32(0)
        probabilities[row, sample] = weight
        total += weight
        weighted += weight * outputs[row, sample]
    share = f32(1) / total
    for row in range(first, last):
        probabilities[row, sample] *= share
    return top + np.log(total), weighted * share
