"""The plugin that joins CartPole's rules to its drawing and its tuned settings."""

from simbridge import App

from .. import bundle
from .rules import rules


def cartpole(app: App) -> None:
    """Keep a pole upright by pushing its cart."""
    app.title = "CartPole"
    app.add_plugins(rules)
    bundle(app, __name__)
