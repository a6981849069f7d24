"""A distribution of continuous actions: a Gaussian that tanh squashes into -1 to 1.

These functions are for compiled code. Each works on number `k` of the action of one sample, which is the column
`sample` of a network's outputs. The rows are the `width` means, and then the log deviations.
"""

import math

import numpy as np

from simbridge import nn
from simbridge.core.arrays import Floats

f32 = np.float32
LOWEST_LOG_DEVIATION, HIGHEST_LOG_DEVIATION = f32(-10), f32(2)
_LOG_NORMALISER = f32(0.5 * math.log(math.tau) + math.log(4))


def draw(outputs: Floats, sample: int, k: int, width: int, offset: np.float32) -> tuple[np.float32, np.float32]:
    """Returns the action that lies `offset` deviations from the mean, and its log-density."""
    log_deviation = _clipped(outputs[width + k, sample])
    raw = outputs[k, sample] + offset * np.exp(log_deviation)
    # This form of tanh's slope stays exact where tanh rounds to 1.
    log_slope = f32(-2) * (abs(raw) + np.log1p(np.exp(f32(-2) * abs(raw))))
    return nn.tanh(raw), f32(-0.5) * offset * offset - log_deviation - _LOG_NORMALISER - log_slope


def differentiate(
    outputs: Floats, gradient: Floats, sample: int, k: int, width: int, drawn: tuple[np.float32, np.float32],
    slopes: tuple[np.float32, np.float32],
) -> None:  # fmt: skip
    """Writes a loss's gradient by the outputs, from its slopes by the action and by the log-density.

    `drawn` is the offset that was given to `draw`, and the action that it returned.
    """
    (offset, action), (by_action, by_log_density) = drawn, slopes
    log_deviation = _clipped(outputs[width + k, sample])
    by_raw = by_action * (f32(1) - action * action) + by_log_density * f32(2) * action
    by_log_deviation = by_raw * offset * np.exp(log_deviation) - by_log_density
    gradient[k, sample] = by_raw
    gradient[width + k, sample] = by_log_deviation if log_deviation == outputs[width + k, sample] else f32(0)


def _clipped(log_deviation: np.float32) -> np.float32:
    return min(max(log_deviation, LOWEST_LOG_DEVIATION), HIGHEST_LOG_DEVIATION)
