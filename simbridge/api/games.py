"""Finds a game by its name, its file or its module."""

import functools
import hashlib
import importlib
import importlib.metadata
import importlib.util
import inspect
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import platformdirs

from simbridge.core.errors import GameError, UsageError, unknown
from simbridge.ecs.app import App, Plugin

GameLike = str | os.PathLike[str] | Plugin


@dataclass(frozen=True)
class Game:
    plugin: Plugin
    source: str
    """How a run finds the game again. Empty for a plugin that has no name to import it by."""

    def app(self, settings: Mapping[str, Any] | None = None, *, drawing: bool = False) -> App:
        return App.of(self.plugin, settings, drawing=drawing)


@functools.cache
def installed_games() -> dict[str, importlib.metadata.EntryPoint]:
    return {entry.name: entry for entry in sorted(importlib.metadata.entry_points(group="simbridge.games"))}


def find_game(game: GameLike) -> Game:
    """An installed game's name, `FILE.py`, `FILE.py:plugin`, `module:plugin`, or the plugin itself."""
    if callable(game):
        return Game(game, _source_of(game))
    text = os.fspath(game)
    if text in installed_games():
        return Game(installed_games()[text].load(), text)
    place, _, name = (text, "", "") if text.endswith(".py") else text.rpartition(":")
    if not place:
        raise UsageError(unknown("game", text, installed_games()) + " A game can also be FILE.py or module:plugin.")
    module = _import_file(Path(place)) if place.endswith(".py") else _import_module(place)
    plugin = _plugin_in(module, name, place)
    return Game(plugin, _source_of(plugin) or text)


def load_game(name: str) -> Plugin:
    """The plugin that a command would load for this name, to give to `Worlds`."""
    return find_game(name).plugin


def remember(game: Game) -> None:
    """Notes that this user named the game's code, so that runs may load it by themselves."""
    if game.source and game.source not in installed_games():
        try:
            _note_of(game.source).parent.mkdir(parents=True, exist_ok=True)
            _note_of(game.source).write_text(game.source, "utf-8")
        except OSError:
            return  # the user then has to name the game again, as the error will say


def game_of_run(folder: Path, source: str) -> Game:
    """A run is data, and may have come from anyone. It cannot make simbridge import code that is new to this user."""
    if not source:
        raise UsageError(f"{folder} was trained on a plugin that cannot be imported. Pass it as game=.")
    if source not in installed_games() and not _note_of(source).exists():
        raise UsageError(f"{folder} names code that you have not run here. If you trust it, add --game {source!r}.")
    return find_game(source)


def _note_of(source: str) -> Path:
    home = Path(os.environ.get("SIMBRIDGE_DATA") or platformdirs.user_data_dir("simbridge"))
    return home / "known-games" / hashlib.sha256(source.encode()).hexdigest()[:32]


def _source_of(plugin: Any) -> str:
    module = sys.modules.get(getattr(plugin, "__module__", ""))
    name = getattr(plugin, "__name__", "")
    if module is None or getattr(module, name, None) is not plugin or not getattr(module, "__file__", None):
        return ""
    for entry in installed_games().values():
        if entry.value == f"{module.__name__}:{name}":
            return entry.name
    if module.__package__:
        return f"{module.__name__}:{name}"
    return f"{Path(str(module.__file__)).resolve()}:{name}"


def _import_module(name: str) -> ModuleType:
    if "" not in sys.path:
        sys.path.append("")  # the working folder, as for `python -m`
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise UsageError(f"There is no module {name!r} to take a game from.") from None


def _import_file(file: Path) -> ModuleType:
    file = file.resolve()
    if not file.is_file():
        raise UsageError(f"There is no game file {file}.")
    name = f"simbridge_game_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"
    for module in sys.modules.get(name), sys.modules.get("__main__"), sys.modules.get(file.stem):
        if module and Path(getattr(module, "__file__", None) or "").resolve() == file:
            return module
    # Under its own name where that is free, so that the files beside it can import it.
    name = (
        name
        if not file.stem.isidentifier() or file.stem in sys.modules or importlib.util.find_spec(file.stem)
        else file.stem
    )
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _plugin_in(module: ModuleType, name: str, place: str) -> Plugin:
    functions = {key: value for key, value in vars(module).items() if inspect.isfunction(value)}
    plugins = [key for key, f in functions.items() if f.__module__ == module.__name__ and _takes_app(f)]
    if not name:
        named = [key for key in ("game", Path(place).stem) if key in plugins]
        if not named and len(plugins) != 1:
            found = f"several plugins ({', '.join(plugins)})" if plugins else "no function that takes `app: App`"
            raise GameError(f"{place} has {found}. Name the game as {place}:NAME.")
        name = (named or plugins)[0]
    plugin: Plugin | None = getattr(module, name, None)
    if not callable(plugin):
        raise UsageError(unknown(f"plugin in {place}", name, plugins))
    return plugin


def _takes_app(function: Any) -> bool:
    parameters = list(inspect.signature(function).parameters.values())
    return len(parameters) == 1 and (parameters[0].annotation in (App, "App") or parameters[0].name == "app")
