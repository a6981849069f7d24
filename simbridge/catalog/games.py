"""Finds a game by its name, its file or its module."""

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from simbridge.bridges.inbound.python_game import PythonGame
from simbridge.catalog.registry import installed_games
from simbridge.core import code
from simbridge.core.errors import GameError, UsageError, unknown
from simbridge.core.protocols import BatchedEnv
from simbridge.engine.brains.brain import brains_of
from simbridge.engine.ecs.app import App, Plugin
from simbridge.engine.worlds import Worlds
from simbridge.rl.registry import Algorithm
from simbridge.runs.folder import Run
from simbridge.runs.settings_dicts import SettingsDict, read_file, with_algo_beside

GameLike = Any
"""A name or a path, a plugin, a `PythonGame`, a function that makes an environment, or a Gymnasium `VectorEnv`."""
Settings = Mapping[str, Any]

GYM, PETTINGZOO = "gym:", "pettingzoo:"
_FACTORY_NAMES = "parallel_env", "env", "make_env"
_SETTING_TYPES = "int", "float", "str", "bool", "list", "tuple", "dict"
_ENV_PACKAGES = "gymnasium", "gym", "pettingzoo", "simbridge"


@dataclass(frozen=True)
class GameSummary:
    """What is known of a game before any world is made."""

    title: str
    control: Mapping[str, tuple[str, ...]]
    """Each brain's usual lineups in training."""
    tuned: SettingsDict
    trained: Path | None = None
    defaults_for: Callable[[Algorithm], SettingsDict] = lambda algorithm: {}
    """Returns the settings that suit this game better than an algorithm's own defaults do."""


class Game(ABC):
    source: str
    """How a run finds the game again. Empty if it has no name to import it by."""
    is_compiled = False
    most_worlds = 2**14
    """For evaluation, which plays further rounds past this."""

    @abstractmethod
    def summary(self, settings: Settings) -> GameSummary: ...

    @abstractmethod
    def open(
        self, settings: Settings, num_envs: int, seed: int, *, threads: int | None = None, debug: bool = False,
        drawing: bool = False,
    ) -> BatchedEnv: ...  # fmt: skip

    def all_settings(self, given: Settings) -> dict[str, Any]:
        """Adds the game's defaults, so that editing one later changes nothing that was stored."""
        return dict(given)

    def takes(self, settings: Settings) -> Collection[str]:
        """Returns the names among these settings that the game has."""
        return settings

    def with_brains(self, names: Collection[str]) -> "Game":
        """Returns the game with its agents grouped into these brains, as a stored run or replay has them."""
        return self

    def as_trained_in(self, run: Run) -> "Game":
        """Returns the game with its observations read, and its agents seated, as they were when the run was trained."""
        return self

    def app(self, settings: Settings, *, drawing: bool = False) -> App:
        raise UsageError(f"This works on games written for simbridge, and {self.summary(settings).title} is imported.")

    def _tuned_in(self, training: SettingsDict | str | os.PathLike[str] | None) -> SettingsDict:
        """Reads a game's tuned settings. An algorithm's file is found from the file that holds them."""
        if isinstance(training, str | os.PathLike):
            return with_algo_beside(read_file(Path(training)), training)
        return with_algo_beside(training or {}, self.source.rpartition(":")[0])


class CompiledGame(Game):
    is_compiled = True

    def __init__(self, plugin: Plugin, source: str) -> None:
        self.plugin, self.source = plugin, source

    def summary(self, settings: Settings) -> GameSummary:
        app = self.app(settings)
        tuned = self._tuned_in(app.training)
        return GameSummary(
            app.title, {name: brain.control for name, brain in brains_of(app).items()}, tuned, app.trained
        )

    def open(
        self, settings: Settings, num_envs: int, seed: int, *, threads: int | None = None, debug: bool = False,
        drawing: bool = False,
    ) -> Worlds:  # fmt: skip
        return Worlds(self.app(settings, drawing=drawing), num_envs, seed, threads=threads, debug=debug)

    def app(self, settings: Settings, *, drawing: bool = False) -> App:
        return App.of(self.plugin, settings, drawing=drawing)

    def all_settings(self, given: Settings) -> dict[str, Any]:
        spans = {name: [getattr(end, "name", end) for end in span] for name, span in self.app(given).settings.items()}
        return {name: low if low == high else [low, high] for name, (low, high) in spans.items()}

    def takes(self, settings: Settings) -> Collection[str]:
        (app := App(settings)).add_plugins(self.plugin)
        return app.settings.keys() & settings


def find_game(game: GameLike) -> Game:
    """A name is an installed game's, `FILE.py`, `FILE.py:name`, `module:name`, `gym:ID` or `pettingzoo:module`."""
    if isinstance(game, Game):
        return game
    if not isinstance(game, str | os.PathLike):
        return _game_of(game, _source_of(game))
    text = os.fspath(game)
    if text in installed_games():
        return _game_of(installed_games()[text].load(), text)
    if text.startswith((GYM, PETTINGZOO)):
        return _game_of(text, text)
    place, _, name = (text, "", "") if text.endswith(".py") else text.rpartition(":")
    if code.looks_like_a_path(text) and not place.endswith(".py"):
        raise UsageError(f"There is no game {text}. A file is named as FILE.py, and a PettingZoo id as pettingzoo:ID.")
    if not place:
        raise UsageError(
            unknown("game", text, installed_games())
            + " A game can also be FILE.py, module:plugin, gym:ID or pettingzoo:module."
        )
    module = code.module_at(place, "game")
    name = name or _usual_name(module, place)
    if not _is_game(found := getattr(module, name, None)):
        raise UsageError(unknown(f"game in {place}", name, _candidates(module)))
    return _game_of(found, _source_of(found) or code.source_in(module, name) or text)


def load_game(name: str) -> Plugin:
    """The plugin that a command would load for this name, to give to `Worlds`."""
    game = find_game(name)
    if not isinstance(game, CompiledGame):
        raise UsageError(f"{name} is imported, and has no plugin. simbridge.make_env opens any game.")
    return game.plugin


def make_env(
    game: GameLike, num_envs: int = 1, seed: int = 0, *, settings: Settings | None = None, threads: int | None = None
) -> BatchedEnv:
    """Any game as a batch of worlds, for a loop or an evaluator."""
    return find_game(game).open(settings or {}, num_envs, seed, threads=threads)


def _game_of(found: Any, source: str) -> Game:
    if callable(found) and _takes_one_argument(found):
        return CompiledGame(found, source)
    from simbridge.catalog.imported import imported_game  # it loads Gymnasium

    return imported_game(found, source)


def _source_of(found: Any) -> str:
    if isinstance(found, PythonGame):  # an object knows no name, so it is looked for beside its functions
        module = inspect.getmodule(found.observe)
        names = [name for name, value in vars(module).items() if value is found] if module else []
        return code.source_in(module, names[0]) if module and names else ""
    source, value = code.source_of(found), f"{getattr(found, '__module__', '')}:{getattr(found, '__name__', '')}"
    return next((entry.name for entry in installed_games().values() if source and entry.value == value), source)


def _usual_name(module: ModuleType, place: str) -> str:
    candidates = _candidates(module)
    named = [name for name in ("game", Path(place).stem, *_FACTORY_NAMES) if name in candidates]
    if not named and len(candidates) != 1:
        nothing = "no function that takes `app: App`, and no environment class"
        found = f"several games ({', '.join(candidates)})" if candidates else nothing
        raise GameError(f"{place} has {found}. Name the game as {place}:NAME.")
    return (named or candidates)[0]


def _candidates(module: ModuleType) -> list[str]:
    def is_own_plugin(value: Any) -> bool:
        if not inspect.isfunction(value) or value.__module__ != module.__name__:
            return False
        parameters = list(inspect.signature(value).parameters.values())
        return len(parameters) == 1 and (parameters[0].annotation in (App, "App") or parameters[0].name == "app")

    games = [name for name, value in vars(module).items() if isinstance(value, PythonGame) or is_own_plugin(value)]
    return games or _environments_in(module)


def _environments_in(module: ModuleType) -> list[str]:
    """Lists the environment classes that the module defines, and any function with a factory's usual name."""
    own = {name: value for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__}
    classes = {
        name: value
        for name, value in own.items()
        if isinstance(value, type) and hasattr(value, "reset") and hasattr(value, "step")
        if not (inspect.isabstract(value) or any(base.__name__.endswith("Wrapper") for base in value.__mro__))
    }
    derived = [
        name
        for name, value in classes.items()
        if any(base.__module__.partition(".")[0] in _ENV_PACKAGES for base in value.__mro__)
    ]
    return [name for name in _FACTORY_NAMES if inspect.isfunction(vars(module).get(name))] + (derived or list(classes))


def _is_game(found: Any) -> bool:
    return callable(found) or isinstance(found, PythonGame)


def _takes_one_argument(function: Any) -> bool:
    """A plugin needs its app. A function that makes an environment needs nothing, or settings of other types."""
    parameters = [] if isinstance(function, type) else inspect.signature(function).parameters.values()
    needed = [p for p in parameters if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return len(needed) == 1 and getattr(needed[0].annotation, "__name__", needed[0].annotation) not in _SETTING_TYPES
