"""The parts that learning algorithms share, and the toolkit from which one is written: `from simbridge import rl`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
