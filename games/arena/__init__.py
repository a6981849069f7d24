"""The plugin that joins Arena's rules to its drawing and its tuned settings."""

from simbridge import App

from .. import bundle
from .rules import rules


def arena(app: App) -> None:
    """A wave shooter in which the player and the enemies both learn."""
    app.title = "Arena"
    app.add_plugins(rules)
    bundle(app, __name__)
