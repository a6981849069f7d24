"""Starts a new game from a small working one."""

import importlib.util
import keyword
from pathlib import Path
from string import Template

from simbridge.core.errors import UsageError

_STARTER = Path(__file__).with_name("starter")


def new(folder: str | Path) -> list[Path]:
    """Writes a small working game to start from, with its test, and returns the two files' paths.

    Args:
        folder: A new folder. The game is named after it, as `NAME/NAME.py`.
    """
    folder = Path(folder)
    name = folder.name.replace("-", "_")
    if not name.isidentifier() or keyword.iskeyword(name):
        raise UsageError(f"A game's name is made of letters, digits and underscores, not {folder.name!r}.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} exists already. Choose another name.")
    if (taken := importlib.util.find_spec(name)) and taken.origin:
        raise UsageError(f"Python already has a module called {name!r}. Choose another name.")
    folder.mkdir(parents=True, exist_ok=True)
    files = {folder / f"{name}.py": "game.py.template", folder / f"test_{name}.py": "test_game.py.template"}
    for file, template in files.items():
        file.write_text(Template((_STARTER / template).read_text("utf-8")).substitute(name=name), "utf-8")
    return list(files)
