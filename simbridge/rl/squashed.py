"""SAC's distribution of actions: a Gaussian squashed by tanh into -1 to 1.

Every function works on one number of one sample. The outputs' rows are the means, and then the log deviations.
"""

import math

import numpy as np

from simbridge.core.arrays import Floats
from simbridge.jit import streams
from simbridge.nn.activations import tanh

f32 = np.float32
LOWEST_LOG_DEVIATION, HIGHEST_LOG_DEVIATION = f32(-10), f32(2)
_LOG_NORMALISER = f32(0.5 * math.log(math.tau) + math.log(4))


def offset(key: int, second_key: int, counter: int) -> np.float32:
    """A standard normal number, from two of a stream's draws."""
    return f32(streams.gaussian(streams.unit(key, second_key, counter), streams.unit(key, second_key, counter + 1)))


def draw(outputs: Floats, sample: int, k: int, offset: np.float32) -> tuple[np.float32, np.float32]:
    """The action that lies `offset` deviations from the mean, and its log-density."""
    log_deviation = _log_deviation(outputs, sample, k)
    raw = outputs[k, sample] + offset * np.exp(log_deviation)
    # The slope of tanh, in a form that stays exact where tanh rounds to 1.
    log_slope = f32(-2) * (abs(raw) + np.log1p(np.exp(f32(-2) * abs(raw))))
    return tanh(raw), f32(-0.5) * offset * offset - log_deviation - _LOG_NORMALISER - log_slope


def differentiate(
    outputs: Floats, gradient: Floats, sample: int, k: int, drawn: tuple[np.float32, np.float32],
    weights: tuple[np.float32, np.float32],
) -> None:  # fmt: skip
    """For a `drawn` offset and action, writes the gradient of `weights[0] * action + weights[1] * log_density`."""
    (offset, action), (by_action, by_log_density) = drawn, weights
    log_deviation, row = _log_deviation(outputs, sample, k), len(outputs) // 2 + k
    by_raw = by_action * (f32(1) - action * action) + by_log_density * f32(2) * action
    by_log_deviation = by_raw * offset * np.exp(log_deviation) - by_log_density
    gradient[k, sample] = by_raw
    gradient[row, sample] = by_log_deviation if log_deviation == outputs[row, sample] else f32(0)


def _log_deviation(outputs: Floats, sample: int, k: int) -> np.float32:
    return min(max(outputs[len(outputs) // 2 + k, sample], LOWEST_LOG_DEVIATION), HIGHEST_LOG_DEVIATION)
