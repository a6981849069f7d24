"""Counter-based random numbers: draw number `n` of a stream is a hash of its key and `n`.

Streams need no shared state, so worlds and threads never affect each other. All arithmetic is masked to 32 bits,
which makes it the same in Python and compiled.
"""

import math

_LOW_BITS = 0xFFFFFFFF


def bits(key: int, second_key: int, counter: int) -> int:
    """Returns draw number `counter` of the stream that has these two keys, as 32 random bits."""
    return _scramble(_scramble(counter + key) ^ second_key)


def unit(key: int, second_key: int, counter: int) -> float:
    """Returns a stream's draw as a uniform number in (0, 1), which is never 1 even when rounded to float32."""
    return ((bits(key, second_key, counter) >> 9) + 0.5) * 2.0**-23


def gaussian(first: float, second: float) -> float:
    """Makes a standard normal number from two `unit` draws, by the Box-Muller transform."""
    return math.sqrt(-2.0 * math.log(first)) * math.cos(math.tau * second)


def _scramble(value: int) -> int:
    # The multipliers and shifts are those of MurmurHash3's finaliser.
    value &= _LOW_BITS
    value = ((value ^ (value >> 16)) * 0x85EBCA6B) & _LOW_BITS
    value = ((value ^ (value >> 13)) * 0xC2B2AE35) & _LOW_BITS
    return value ^ (value >> 16)
