import math

import numpy as np
import pytest

from simbridge.jit import trig


@pytest.mark.parametrize("reach", [1e-3, 1, 10, 1e4, 1e9])
def test_sin_and_cos_are_right_to_float32(reach):
    for angle in np.random.default_rng(0).uniform(-reach, reach, 3000).tolist():
        assert trig.sin(angle) == pytest.approx(math.sin(angle), rel=1e-8, abs=1e-13)
        assert trig.cos(angle) == pytest.approx(math.cos(angle), rel=1e-8, abs=1e-13)


def test_right_angles_are_exact():
    assert (trig.cos(0), trig.sin(math.pi / 2), trig.cos(math.pi), trig.sin(-math.pi / 2)) == (1, 1, -1, -1)
