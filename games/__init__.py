"""The games that come with simbridge. Each folder has its rules, its drawing and its tuned settings."""

import importlib
from importlib.resources import files
from pathlib import Path

from simbridge import App


def bundle(app: App, package: str) -> None:
    """Adds a game's tuned settings, trained brains and drawing. pygame loads only if something will be drawn."""
    app.training = Path(str(files(package) / "training.toml"))
    app.trained = Path(str(files("simbridge_assets") / "brains" / package.rpartition(".")[2]))
    if app.drawing:
        app.add_plugins(importlib.import_module(f"{package}.drawing").drawing)
