"""Write a game once as components and systems, train its brains in seconds, and play against them."""

import lazy_loader

from simbridge.catalog.registry import register_with_gymnasium

# The public names are those in __init__.pyi. Each loads on first use, so a command starts only what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_with_gymnasium()
