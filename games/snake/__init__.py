"""The plugin that joins Snake's rules to its drawing and its tuned settings."""

from simbridge import App

from .. import bundle
from .rules import rules


def snake(app: App) -> None:
    """Four snakes race for food, and try not to crash."""
    app.title = "Snake"
    app.add_plugins(rules)
    bundle(app, __name__)
