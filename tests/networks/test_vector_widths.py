"""The gradient tests again, with the kernels that other processors get.

LLVM turns vectors of any width into whatever this processor has, so each of them runs on every machine.
"""

import os
import re
from pathlib import Path

import pytest

from simbridge.nn import blocks

GRADIENT_TESTS = ["networks/test_ops.py", "learners/test_gradients.py"]
PROCESSORS = [("+avx512f", 16, 4), ("+avx", 8, 3), ("+neon", 4, 4), ("+sse2", 4, 3)]
OTHER_PROCESSORS = [own for own in PROCESSORS if own[1:] != (blocks.LANES, blocks.ROWS)]

SCRIPT = """
import sys
import numba
import pytest

real, numba.config.CPU_FEATURES = numba.config.CPU_FEATURES, sys.argv[1]
from simbridge.nn import blocks
numba.config.CPU_FEATURES = real
print("blocks of", blocks.LANES, blocks.ROWS)
sys.exit(pytest.main(sys.argv[2:]))
"""


@pytest.mark.parametrize(("features", "lanes", "rows"), OTHER_PROCESSORS)
def test_the_gradients_hold_at_each_vector_width(features, lanes, rows, python):
    pytest.importorskip("torch")
    files = [Path(__file__).parents[1] / name for name in GRADIENT_TESTS]
    # Only the ops depend on the width, so the losses come from the same cache.
    same_cache = f"cache_dir={Path(os.environ['SIMBRIDGE_CACHE']).parents[1]}"
    printed = python("-c", SCRIPT, features, "-q", "-o", same_cache, *files, check=False, OMP_NUM_THREADS="1").stdout
    assert f"blocks of {lanes} {rows}" in printed
    assert re.search(r"^\d+ passed in ", printed, re.MULTILINE), printed
