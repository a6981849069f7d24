"""Adam, with a limit on the gradient's norm. Threads share a step, each taking one stretch of the parameters."""

import math
from typing import NamedTuple

import numpy as np

from simbridge.core.arrays import CACHE_LINE, Doubles, Floats, aligned_zeros
from simbridge.jit.compile import Kernel

FIRST_DECAY, SECOND_DECAY, EPSILON = 0.9, 0.999, 1e-5

f32 = np.float32
_LINE = CACHE_LINE // 4


class Adam(NamedTuple):
    """The arrays that Adam works on."""

    parameters: Floats
    targets: Floats
    """The parameters of target networks, which are slow copies of the first `parameters`."""
    moments: Floats
    gradients: Floats
    """A row for each part of a minibatch. They are summed in order, so results don't depend on timing."""
    squares: Doubles
    """Each part's share of the gradient's squared norm, a cache line apart."""


def new_adam(parameters: Floats, targets: Floats, most_parts: int) -> Adam:
    """Returns fresh moments and gradients for these parameters."""
    padded = -(-len(parameters) // _LINE) * _LINE
    moments, gradients = aligned_zeros((2, padded), np.float32), aligned_zeros((most_parts, padded), np.float32)
    return Adam(parameters, targets, moments, gradients, aligned_zeros((most_parts, CACHE_LINE // 8), np.float64))


@Kernel
def sum_gradients(adam: Adam, part: int, parts: int) -> None:
    """Adds up all parts' gradients in this part's stretch, and notes the stretch's squared norm."""
    start, stop = _stretch(adam, part, parts)
    total = adam.gradients[part, start:stop]
    for turn in range(1, parts):
        other = adam.gradients[(part + turn) % parts, start:stop]
        for i in range(len(total)):
            total[i] += other[i]
    squares = f32(0)
    for i in range(len(total)):
        squares += total[i] * total[i]
    adam.squares[part, 0] = squares


@Kernel
def apply_gradients(adam: Adam, part: int, parts: int, step: int, rate: float, max_norm: float) -> float:
    """Takes step number `step`, and returns the gradient's norm. If that is not finite, nothing changes."""
    squares = 0.0
    for other in range(parts):
        squares += adam.squares[other, 0]
    norm = math.sqrt(squares)
    if not math.isfinite(norm):
        return norm
    start, stop = _stretch(adam, part, parts)
    parameters, gradient = adam.parameters[start:stop], adam.gradients[part, start:stop]
    first, second = adam.moments[0, start:stop], adam.moments[1, start:stop]
    scale = f32(min(1.0, max_norm / (norm + 1e-6)))
    size = f32(rate / (1 - FIRST_DECAY**step))
    correction = f32(1 / math.sqrt(1 - SECOND_DECAY**step))
    for i in range(len(parameters)):
        g = gradient[i] * scale
        mean = f32(FIRST_DECAY) * first[i] + f32(1 - FIRST_DECAY) * g
        square = f32(SECOND_DECAY) * second[i] + f32(1 - SECOND_DECAY) * g * g
        # The moments of unused weights would decay into denormal numbers, at which some processors are slow.
        first[i] = mean if abs(mean) > f32(1e-30) else f32(0)
        second[i] = square if square > f32(1e-30) else f32(0)
        parameters[i] -= size * mean / (np.sqrt(square) * correction + f32(EPSILON))
    return norm


@Kernel
def move_targets(adam: Adam, part: int, parts: int, share: float) -> None:
    """Moves the target networks this share of the way to the parameters."""
    start, stop = _stretch(adam, part, parts)
    targets, parameters = adam.targets[start:stop], adam.parameters[start:stop]
    for i in range(len(targets)):
        targets[i] = f32(share) * parameters[i] + f32(1 - share) * targets[i]


def _stretch(adam: Adam, part: int, parts: int) -> tuple[int, int]:
    lines = adam.moments.shape[1] // _LINE
    return lines * part // parts * _LINE, min(lines * (part + 1) // parts * _LINE, len(adam.parameters))
