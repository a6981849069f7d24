"""The plugin that joins Pendulum's rules to its drawing and its tuned settings."""

from simbridge import App

from .. import bundle
from .rules import rules


def pendulum(app: App) -> None:
    """Swing a weak pendulum up and hold it there."""
    app.title = "Pendulum"
    app.add_plugins(rules)
    bundle(app, __name__)
