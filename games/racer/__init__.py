"""The plugin that joins Racer's rules to its drawing and its tuned settings."""

from simbridge import App

from .. import bundle
from .rules import rules


def racer(app: App) -> None:
    """Drive one lap of a track that you have never seen."""
    app.title = "Racer"
    app.add_plugins(rules)
    bundle(app, __name__)
