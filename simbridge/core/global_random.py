"""Gives each world its own state of the global `random` and `np.random`, which hand-written games draw from.

A world's numbers depend only on the seed and on its place among all worlds, so they are the same in a worker process.
The caller's own state is put back after every call.
"""

import contextlib
import itertools
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

_MARKER_BITS = 512


class GlobalRandom:
    """Swaps each world's state in as a loop reaches it: `with streams as worlds: for world in worlds: ...`.

    Saving the state of `random` takes as long as a step of a small game. So worlds that have never drawn from it run
    on one shared stream, from which a marker is drawn after each. A marker that is not the expected one shows that
    the world has drawn, and it gets a state of its own.
    """

    def __init__(self, count: int, first: int = 0) -> None:
        self._places = range(first, first + count)
        self._generators: list[np.random.MT19937] = []
        self._seed: int | None = None
        self._is_seeding = False
        self._callers: Any = None

    def seeded(self, seed: int | None) -> "GlobalRandom":
        """Makes the next loop start every world afresh from the seed, and returns self. None changes nothing."""
        if seed is not None:
            self._seed, self._is_seeding, self._may_hold_normal = seed, True, True
        return self

    def __enter__(self) -> Iterator[int]:
        if self._seed is None:
            return iter(range(len(self._places)))
        if self._is_seeding or self._callers[2] is not None:  # that is a spare normal, which goes without a draw
            self._keep_callers(random.getstate())
        elif random.getrandbits(32) != self._callers_next:  # the caller has drawn since, so that one word goes back
            version, (*words, position), spare = random.getstate()
            self._keep_callers((version, (*words, position - 1), spare))
        self._callers_generator = get_bit_generator()
        if self._may_hold_normal:  # NumPy draws normals in pairs, and a swap drops the spare. Reading it is slow.
            self._callers_numpy: Any = np.random.get_state(legacy=False)
            self._may_hold_normal = bool(self._callers_numpy["has_gauss"])
        return self._start_each(self._seed) if self._is_seeding else self._continue_each()

    def __exit__(self, *_: object) -> None:
        if self._seed is not None:
            random.setstate(self._callers)
            set_bit_generator(self._callers_generator)
            if self._may_hold_normal:
                np.random.set_state(self._callers_numpy)

    def _keep_callers(self, state: Any) -> None:
        random.setstate(state)
        self._callers, self._callers_next = state, random.getrandbits(32)

    def _start_each(self, seed: int) -> Iterator[int]:
        shared = random.Random(f"shared {seed}")
        self._shared_start = shared.getstate()
        self._markers = [shared.getrandbits(_MARKER_BITS) for _ in range(self._places.stop)][self._places.start :]
        self._generators = self._generators or [np.random.MT19937(0) for _ in self._places]
        self._states: list[Any] = [None] * len(self._places)
        self._is_seeding = False
        for world, place in enumerate(self._places):
            set_bit_generator(self._generators[world])
            _seed_both(f"world {place} of {seed}")
            before = random.getstate()
            yield world
            if (after := random.getstate()) != before:
                self._states[world] = after

    def _continue_each(self) -> Iterator[int]:
        is_at_shared_place, draw = False, random.getrandbits
        for world, generator, state, marker in zip(itertools.count(), self._generators, self._states, self._markers):
            set_bit_generator(generator)
            if state is not None:
                random.setstate(state)
                yield world
                self._states[world], is_at_shared_place = random.getstate(), False
                continue
            if not is_at_shared_place:
                random.setstate(self._shared_start)
                draw(_MARKER_BITS * self._places[world])
            yield world
            if not (is_at_shared_place := draw(_MARKER_BITS) == marker):
                self._states[world] = random.Random(f"later in world {self._places[world]} of {self._seed}").getstate()


@contextlib.contextmanager
def private_random(key: str) -> Iterator[None]:
    """Seeds `random` and `np.random` from the key for one block, and then puts the caller's state back."""
    callers, generator, numpys = random.getstate(), get_bit_generator(), np.random.get_state(legacy=False)
    try:
        _seed_both(key)
        yield
    finally:
        random.setstate(callers)
        set_bit_generator(generator)
        np.random.set_state(numpys)


def _seed_both(key: str) -> None:
    random.seed(key)
    np.random.seed([random.getrandbits(32), random.getrandbits(32)])
