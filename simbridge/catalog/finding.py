"""Finds a game by its name, its file or its module."""

import inspect
import os
from pathlib import Path
from types import ModuleType
from typing import Any

from simbridge.bridges.inbound.python_game import PythonGame
from simbridge.catalog.games import GYM, PETTINGZOO, CompiledGame, Game, GameLike, Settings
from simbridge.catalog.registry import installed_games
from simbridge.core import code
from simbridge.core.errors import GameError, UsageError, unknown
from simbridge.core.protocols import BatchedEnv
from simbridge.engine.ecs.app import App, Plugin

_FACTORY_NAMES = "parallel_env", "env", "make_env"
_SETTING_TYPES = "int", "float", "str", "bool", "list", "tuple", "dict"
_ENV_PACKAGES = "gymnasium", "gym", "pettingzoo", "simbridge"


def find_game(game: GameLike) -> Game:
    """Finds a game, given as an object or by name.

    A name is an installed game's, `FILE.py`, `FILE.py:name`, `module:name`, `gym:ID` or `pettingzoo:module`.
    """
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
    """Returns the plugin of a game that was written for simbridge, to give to `Worlds` or to build on.

    Args:
        name: An installed game's name, `FILE.py`, `FILE.py:name` or `module:name`.

    Example:
        ```python
        worlds = simbridge.Worlds(simbridge.load_game("pong"), num_envs=64)
        ```
    """
    game = find_game(name)
    if not isinstance(game, CompiledGame):
        raise UsageError(f"{name} is imported, and has no plugin. simbridge.make_env opens any game.")
    return game.plugin


def make_env(
    game: GameLike, num_envs: int = 1, seed: int = 0, *, settings: Settings | None = None, threads: int | None = None
) -> BatchedEnv:
    """Opens any game, imported ones too, as a batch of worlds for an `AgentEnvLoop` or an `Evaluator`.

    Args:
        game: A game, as `train` takes it.
        num_envs: How many worlds step side by side.
        seed: The seed of the worlds' random numbers.
        settings: The game's own settings.
        threads: How many threads or worker processes step the worlds, by default one for each core.

    Example:
        ```python
        with simbridge.make_env("gym:CartPole-v1", num_envs=8) as env:
            print(list(env.brains))
        ```
    """
    return find_game(game).open(settings or {}, num_envs, seed, threads=threads)


def _game_of(found: Any, source: str) -> Game:
    if callable(found) and _takes_one_argument(found):
        return CompiledGame(found, source)
    from simbridge.catalog.imported import imported_game  # it loads Gymnasium

    return imported_game(found, source)


def _source_of(found: Any) -> str:
    """Returns the name by which a run can find this game again, or "" if it has none."""
    if isinstance(found, PythonGame):  # an object knows no name, so it is looked for beside its functions
        module = inspect.getmodule(found.observe)
        names = [name for name, value in vars(module).items() if value is found] if module else []
        return code.source_in(module, names[0]) if module and names else ""
    source, value = code.source_of(found), f"{getattr(found, '__module__', '')}:{getattr(found, '__name__', '')}"
    return next((entry.name for entry in installed_games().values() if source and entry.value == value), source)


def _usual_name(module: ModuleType, place: str) -> str:
    """Returns the name of the module's only game, or of the one that is called as games usually are."""
    candidates = _candidates(module)
    named = [name for name in ("game", Path(place).stem, *_FACTORY_NAMES) if name in candidates]
    if not named and len(candidates) != 1:
        nothing = "no function that takes `app: App`, and no environment class"
        found = f"several games ({', '.join(candidates)})" if candidates else nothing
        raise GameError(f"{place} has {found}. Name the game as {place}:NAME.")
    return (named or candidates)[0]


def _candidates(module: ModuleType) -> list[str]:
    """Lists the module's plugins and `PythonGame`s or, if it has none, its environments."""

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
    """Returns whether a function is a plugin, which needs just its app.

    A function that makes an environment needs nothing, or settings of other types.
    """
    parameters = [] if isinstance(function, type) else inspect.signature(function).parameters.values()
    needed = [p for p in parameters if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return len(needed) == 1 and getattr(needed[0].annotation, "__name__", needed[0].annotation) not in _SETTING_TYPES
