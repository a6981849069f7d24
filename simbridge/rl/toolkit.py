"""The names from other packages that an algorithm needs, which `simbridge.rl` offers as its own."""

from simbridge.core.arrays import Bools, Floats, Indices
from simbridge.jit.compile import Kernel as compiled  # noqa: N813
from simbridge.jit.streams import bits as random_bits

__all__ = ["Bools", "Floats", "Indices", "compiled", "random_bits"]
