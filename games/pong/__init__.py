"""The plugin that joins Pong's rules to its drawing and its tuned settings."""

from simbridge import App

from .. import bundle
from .rules import rules


def pong(app: App) -> None:
    """First to five points. One brain plays both paddles."""
    app.title = "Pong"
    app.add_plugins(rules)
    bundle(app, __name__)
