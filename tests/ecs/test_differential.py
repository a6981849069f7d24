"""Random systems must give Python's answer when compiled, or else an error.

For a longer search, set SIMBRIDGE_TEST_SEEDS to the number of seeds.
"""

import contextlib
import math
import os
import random
import runpy

import numpy as np
import pytest
from random_systems import Writer, module_of

from simbridge import TickError, Worlds
from tiny import game

SNIPPETS, INPUTS = 12, 24
ODD_INTS = [0, 1, -1, 63, 64, 2**31 - 1, -(2**31), 2**30, 46341]
ODD_FLOATS = [0.0, -0.0, 0.5, -1.5, 2.5, 0.125, 3e38, -1e19, 1e-40, math.inf, -math.inf, math.nan]


def random_inputs(rng, odd):
    """Ordinary numbers or, with `odd`, mostly those at which arithmetic has its special cases."""
    ints = [rng.choice(ODD_INTS) if odd and rng.random() < 0.7 else rng.randint(-9, 30) for _ in range(2)]
    floats = [rng.choice(ODD_FLOATS) if odd and rng.random() < 0.7 else rng.uniform(-2, 5) for _ in range(2)]
    return dict(zip("ijxy", ints + floats, strict=True), flag=rng.random() < 0.5, way=rng.randint(-1, 1))


def outcomes(module, inputs, debug):
    """For each of the inputs, all that the system left in its world, or None if it failed."""
    worlds = Worlds(game(module["system"], spawn=[module["Case"]()]), len(inputs), threads=1, debug=debug)
    cases = [world.single(module["Case"]) for world in worlds]
    for case, values in zip(cases, inputs, strict=True):
        for name, value in values.items():
            setattr(case, name, value)
    with contextlib.suppress(TickError), np.errstate(all="ignore"):
        worlds.step()
    return [(case.stored, *case.cells, *case.results) if case.finished else None for case in cases]


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("seed", range(int(os.environ.get("SIMBRIDGE_TEST_SEEDS", "5"))))
def test_compiled_code_gives_pythons_answer_or_an_error(seed, tmp_path):
    writer, rng = Writer(seed), random.Random(seed)
    snippets = [writer.snippet() for _ in range(SNIPPETS)]
    (tmp_path / "generated.py").write_text(module_of(snippets), "utf-8")
    module = runpy.run_path(str(tmp_path / "generated.py"), run_name="generated")
    inputs = [{"number": n, **random_inputs(rng, odd=k % 2)} for n in range(SNIPPETS) for k in range(INPUTS)]

    python, compiled = outcomes(module, inputs, debug=True), outcomes(module, inputs, debug=False)
    for values, expected, found in zip(inputs, python, compiled, strict=True):
        assert found in (expected, None), f"with {values}:\n{snippets[values['number']]}"
    answered = [found is not None for expected, found in zip(python[::2], compiled[::2], strict=True) if expected]
    assert len(answered) > 30
    assert np.mean(answered) > 0.7, "ordinary numbers should seldom be refused"
