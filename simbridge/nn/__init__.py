"""Neural networks: graphs of compiled ops, torch modules, and the optimiser that trains both."""

import lazy_loader

# The public names are those in __init__.pyi. Each loads on first use, so reading settings does not import numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
