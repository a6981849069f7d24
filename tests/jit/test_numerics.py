import math

import numpy as np
import pytest

from simbridge.jit import trig
from simbridge.jit.threads import run_together, shares


@pytest.mark.parametrize("reach", [1e-3, 1, 10, 1e4, 1e9])
def test_sin_and_cos_are_right_to_float32(reach):
    for angle in np.random.default_rng(0).uniform(-reach, reach, 3000).tolist():
        assert trig.sin(angle) == pytest.approx(math.sin(angle), rel=1e-8, abs=1e-13)
        assert trig.cos(angle) == pytest.approx(math.cos(angle), rel=1e-8, abs=1e-13)


def test_right_angles_are_exact():
    assert (trig.cos(0), trig.sin(math.pi / 2), trig.cos(math.pi), trig.sin(-math.pi / 2)) == (1, 1, -1, -1)


def test_shares_cover_everything_once():
    assert shares(130, 2, 64) == [(0, 64), (64, 130)]
    assert shares(3, 8, 64) == [(0, 3)]


def test_an_error_on_a_worker_reaches_the_caller_after_all_finish():
    finished = []
    with pytest.raises(ZeroDivisionError):
        run_together(lambda n: finished.append(6 // n), [(1,), (0,), (2,)])
    assert sorted(finished) == [3, 6]
