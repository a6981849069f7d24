"""The plugin that joins Breakout's rules to its drawing and its tuned settings."""

from simbridge import App

from .. import bundle
from .rules import rules


def breakout(app: App) -> None:
    """Clear a wall of 108 bricks with three balls."""
    app.title = "Breakout"
    app.add_plugins(rules)
    bundle(app, __name__)
