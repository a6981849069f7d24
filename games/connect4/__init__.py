"""The plugin that joins Connect Four's rules to its drawing and its tuned settings."""

from simbridge import App

from .. import bundle
from .rules import rules


def connect4(app: App) -> None:
    """Take turns to drop discs, and get four in a row."""
    app.title = "Connect Four"
    app.add_plugins(rules)
    bundle(app, __name__)
