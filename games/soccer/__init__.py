"""The plugin that joins Soccer's rules to its drawing and its tuned settings."""

from simbridge import App

from .. import bundle
from .rules import rules


def soccer(app: App) -> None:
    """Two against two, on a walled pitch."""
    app.title = "Soccer"
    app.add_plugins(rules)
    bundle(app, __name__)
