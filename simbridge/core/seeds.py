"""Turns the seed that a user gives into keys for random streams."""

import numpy as np

from simbridge.core.errors import UsageError

IMPORTED_SEEDS = 2**31  # some environments pass theirs to generators that take no more


def seed_words(seed: int, purpose: str, count: int) -> list[int]:
    """Spreads a user's seed into 32-bit keys. Each purpose gets unrelated ones."""
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise UsageError(f"A seed is a whole number from 0 to 2**63 - 1, not {seed!r}.")
    words: list[int] = np.random.SeedSequence([int(seed), *purpose.encode()]).generate_state(count).tolist()
    return words


def seed_or_random(seed: int | None) -> int:
    """Returns the seed or, if there is none, a new random one."""
    return int(np.random.default_rng().integers(2**62)) if seed is None else seed
