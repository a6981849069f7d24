"""Counter-based random numbers: draw number `n` of a stream is a hash of its key and `n`.

Streams need no shared state, so worlds and threads never affect each other. All arithmetic is masked to 32 bits,
which makes it the same in Python and compiled.
"""

import math

import numpy as np

from simbridge.core.errors import UsageError

_LOW_BITS = 0xFFFFFFFF


def seed_words(seed: int, purpose: str, count: int) -> list[int]:
    """Spreads a user's seed into 32-bit keys. Each purpose gets unrelated ones."""
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise UsageError(f"A seed is a whole number from 0 to 2**63 - 1, not {seed!r}.")
    words: list[int] = np.random.SeedSequence([int(seed), *purpose.encode()]).generate_state(count).tolist()
    return words


def bits(key: int, second_key: int, counter: int) -> int:
    """32 random bits."""
    return _scramble(_scramble(counter + key) ^ second_key)


def unit(key: int, second_key: int, counter: int) -> float:
    """Uniform in (0, 1), and never 1 even when rounded to float32."""
    return ((bits(key, second_key, counter) >> 9) + 0.5) * 2.0**-23


def gaussian(first: float, second: float) -> float:
    """A standard normal number from two `unit` draws, by the Box-Muller transform."""
    return math.sqrt(-2.0 * math.log(first)) * math.cos(math.tau * second)


def _scramble(value: int) -> int:
    # The multipliers and shifts are those of MurmurHash3's finaliser.
    value &= _LOW_BITS
    value = ((value ^ (value >> 16)) * 0x85EBCA6B) & _LOW_BITS
    value = ((value ^ (value >> 13)) * 0xC2B2AE35) & _LOW_BITS
    return value ^ (value >> 16)
