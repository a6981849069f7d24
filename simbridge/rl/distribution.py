"""A distribution of actions: a categorical one for each branch, and a Gaussian for each range.

These functions are for compiled code. Each works on one sample, the column `sample` of a network's outputs. The rows
are the branches' logits, the ranges' means and the value, and the last ones are the ranges' log deviations.
A Gaussian's -1 to 1 spans its range. An empty mask allows every choice.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from simbridge.core.arrays import Bools, Floats, Indices
from simbridge.core.specs import ActionSpec
from simbridge.jit import streams

f32 = np.float32
_HALF_LOG_TAU = f32(0.5 * math.log(math.tau))


class ActionLayout(NamedTuple):
    """An action spec as arrays, which compiled code can read."""

    edges: Indices
    """Branch `b` owns the network's outputs from `edges[b]` to `edges[b + 1]`, one for each of its choices."""
    bounds: Floats
    """The low and the high end of each range."""

    @classmethod
    def of(cls, spec: ActionSpec) -> Self:
        """Returns the layout of an action spec."""
        edges = np.cumsum([0] + [len(branch.labels) for branch in spec.branches], dtype=np.int64)
        return cls(edges, np.array([(span.low, span.high) for span in spec.ranges], np.float32).reshape(-1, 2))


def value_row(layout: ActionLayout) -> int:
    """Returns the row of the outputs that holds the critic's value."""
    return layout.edges[-1] + len(layout.bounds)  # type: ignore[no-any-return]


def draw(
    layout: ActionLayout, outputs: Floats, sample: int, mask: Bools, noise: tuple[int, int, int], scratch: Floats,
    action: Floats,
) -> np.float32:  # fmt: skip
    """Writes a random action, and returns its log-probability.

    `noise` is a random stream's two keys and its first free counter. `scratch` has a row for each choice.
    """
    key, second_key, counter = noise
    branches = len(layout.edges) - 1
    log_prob = f32(0)
    for branch in range(branches):
        first, last = layout.edges[branch], layout.edges[branch + 1]
        log_total, _ = _softmax(outputs, sample, first, last, mask, scratch, 0)
        left = f32(streams.unit(key, second_key, counter + 2 * branch))
        chosen = first
        for row in range(first, last):
            # Rounding may leave a little over at the end, and then the last possible choice takes it.
            chosen = row if (left > 0) & (scratch[row, 0] > 0) else chosen
            left -= scratch[row, 0]
        action[branch] = chosen - first
        log_prob += outputs[chosen, sample] - log_total
    for k in range(len(layout.bounds)):
        mean, log_deviation = _gaussian(layout, outputs, sample, k)
        offset = standard_normal(key, second_key, counter + 2 * (branches + k))
        action[branches + k] = mean + offset * np.exp(log_deviation)
        log_prob -= f32(0.5) * offset * offset + log_deviation + _HALF_LOG_TAU
    return log_prob


def standard_normal(key: int, second_key: int, counter: int) -> np.float32:
    """Returns a standard normal number, made from a random stream's draws `counter` and `counter + 1`."""
    return f32(streams.gaussian(streams.unit(key, second_key, counter), streams.unit(key, second_key, counter + 1)))


def choose_best(layout: ActionLayout, outputs: Floats, sample: int, mask: Bools, action: Floats) -> None:
    """Writes the greedy action: the highest allowed choice of each branch, and the mean of each range."""
    branches = len(layout.edges) - 1
    for branch in range(branches):
        first = layout.edges[branch]
        action[branch] = best_row(outputs, sample, first, layout.edges[branch + 1], mask) - first
    for k in range(len(layout.bounds)):
        action[branches + k] = outputs[layout.edges[-1] + k, sample]


def best_row(outputs: Floats, sample: int, first: int, last: int, mask: Bools) -> int:
    """Returns the row of the highest output from `first` to `last` that the mask allows."""
    chosen, top = first, f32(-np.inf)
    for row in range(first, last):
        better = (len(mask) == 0 or mask[row]) & (outputs[row, sample] > top)
        chosen, top = (row, outputs[row, sample]) if better else (chosen, top)
    return chosen


def to_bounds(layout: ActionLayout, action: Floats) -> None:
    """Rescales an action's numbers from -1 to 1 to their ranges, and clips them. An endless range only clips."""
    for k in range(len(layout.bounds)):
        low, high, column = layout.bounds[k, 0], layout.bounds[k, 1], len(layout.edges) - 1 + k
        scaled = low + (action[column] + 1) * (high - low) / 2 if high - low < np.inf else action[column]
        action[column] = min(max(scaled, low), high)


def log_prob_and_entropy(
    layout: ActionLayout, outputs: Floats, gradient: Floats, sample: int, mask: Bools, action: Floats
) -> tuple[np.float32, np.float32]:
    """Returns an action's log-probability, and the entropy. It leaves the probabilities in `gradient`."""
    branches = len(layout.edges) - 1
    log_prob = entropy = f32(0)
    for branch in range(branches):
        first = layout.edges[branch]
        log_total, mean_logit = _softmax(outputs, sample, first, layout.edges[branch + 1], mask, gradient, sample)
        log_prob += outputs[first + int(action[branch]), sample] - log_total
        entropy += log_total - mean_logit
    for k in range(len(layout.bounds)):
        mean, log_deviation = _gaussian(layout, outputs, sample, k)
        offset = (action[branches + k] - mean) * np.exp(-log_deviation)
        log_prob -= f32(0.5) * offset * offset + log_deviation + _HALF_LOG_TAU
        entropy += f32(0.5) + log_deviation + _HALF_LOG_TAU
    return log_prob, entropy


def differentiate(
    layout: ActionLayout, outputs: Floats, gradient: Floats, sample: int, action: Floats,
    slopes: tuple[np.float32, np.float32, np.float32],
) -> None:  # fmt: skip
    """Writes a loss's gradient by the outputs, from its slopes by the log-probability, the entropy and the value.

    It must follow `log_prob_and_entropy` for the same sample.
    """
    by_log_prob, by_entropy, by_value = slopes
    branches, ranges = len(layout.edges) - 1, len(layout.bounds)
    for branch in range(branches):
        first, last = layout.edges[branch], layout.edges[branch + 1]
        mean_logit = f32(0)
        for row in range(first, last):
            mean_logit += gradient[row, sample] * outputs[row, sample]
        for row in range(first, last):
            gradient[row, sample] *= by_entropy * (mean_logit - outputs[row, sample]) - by_log_prob
        gradient[first + int(action[branch]), sample] += by_log_prob
    for k in range(ranges):
        mean, log_deviation = _gaussian(layout, outputs, sample, k)
        sharpness = np.exp(-log_deviation)
        offset = (action[branches + k] - mean) * sharpness
        gradient[layout.edges[-1] + k, sample] = by_log_prob * offset * sharpness
        gradient[len(gradient) - ranges + k, sample] = by_log_prob * (offset * offset - f32(1)) + by_entropy
    gradient[value_row(layout), sample] = by_value


def _gaussian(layout: ActionLayout, outputs: Floats, sample: int, k: int) -> tuple[np.float32, np.float32]:
    return outputs[layout.edges[-1] + k, sample], outputs[len(outputs) - len(layout.bounds) + k, sample]


def _softmax(
    outputs: Floats, sample: int, first: int, last: int, mask: Bools, probabilities: Floats, column: int
) -> tuple[np.float32, np.float32]:
    """Writes one branch's probabilities to a column, and returns the branch's log-sum-exp and its expected logit."""
    likeliest = best_row(outputs, sample, first, last, mask)
    top = weighted = outputs[likeliest, sample]
    total = probabilities[likeliest, column] = f32(1)
    for other in range(first, last - 1):
        row = other + (other >= likeliest)
        weight = np.exp(outputs[row, sample] - top) if len(mask) == 0 or mask[row] else f32(0)
        probabilities[row, column] = weight
        total += weight
        weighted += weight * outputs[row, sample]
    share = f32(1) / total
    for row in range(first, last):
        probabilities[row, column] *= share
    return top + np.log(total), weighted * share
