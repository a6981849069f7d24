"""Gives every kind of game one interface, through which the commands open it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simbridge.core.errors import UsageError
from simbridge.core.protocols import BatchedEnv
from simbridge.engine.brains.brain import brains_of
from simbridge.engine.ecs.app import App, Plugin
from simbridge.engine.worlds import Worlds
from simbridge.runs.settings_dicts import SettingsDict, read_file, with_algo_beside

if TYPE_CHECKING:  # opening a game's worlds need not wait for the learner's modules
    from simbridge.rl.registry import Algorithm
    from simbridge.runs.folder import Run

GameLike = Any
"""A name or a path, a plugin, a `PythonGame`, a function that makes an environment, or a Gymnasium `VectorEnv`."""
Settings = Mapping[str, Any]

GYM, PETTINGZOO = "gym:", "pettingzoo:"


@dataclass(frozen=True)
class GameSummary:
    """Holds what is known of a game before any world is made."""

    title: str
    control: Mapping[str, tuple[str, ...]]
    """Each brain's usual lineups in training."""
    tuned: SettingsDict
    """The training settings that the game's author chose."""
    trained: Path | None = None
    """The run that the game ships."""
    defaults_for: Callable[["Algorithm"], SettingsDict] = lambda algorithm: {}
    """Returns the settings that suit this game better than an algorithm's own defaults do."""


class Game(ABC):
    """Opens the worlds of one game, be it written for simbridge or imported, and tells what settings it has."""

    source: str
    """How a run finds the game again. Empty if it has no name to import it by."""
    is_compiled = False
    most_worlds = 2**14
    """The most worlds that an evaluation opens. It plays further episodes in further rounds."""

    @abstractmethod
    def summary(self, settings: Settings) -> GameSummary:
        """Returns the game's title, brains and tuned training settings, given these settings of its own."""

    @abstractmethod
    def open(
        self, settings: Settings, num_envs: int, seed: int, *, threads: int | None = None, debug: bool = False,
        drawing: bool = False,
    ) -> BatchedEnv:  # fmt: skip
        """Makes worlds of the game. With `drawing` they can be drawn, and with `debug` they run uncompiled."""

    def all_settings(self, given: Settings) -> dict[str, Any]:
        """Adds the game's defaults, so that editing one later changes nothing that was stored."""
        return dict(given)

    def takes(self, settings: Settings) -> Collection[str]:
        """Returns the names among these settings that the game has."""
        return settings

    def with_brains(self, names: Collection[str]) -> "Game":
        """Returns the game with its players grouped into these brains, as a stored run or replay has them."""
        return self

    def as_trained_in(self, run: "Run") -> "Game":
        """Returns the game with its observations read, and its sides arranged, as when the run was trained."""
        return self

    def app(self, settings: Settings, *, drawing: bool = False) -> App:
        """Builds the game's `App`, which only a game that was written for simbridge has."""
        raise UsageError(f"This works on games written for simbridge, and {self.summary(settings).title} is imported.")

    def _tuned_in(self, training: SettingsDict | str | os.PathLike[str] | None) -> SettingsDict:
        """Reads a game's tuned settings. An algorithm's file is found from the file that holds them."""
        if isinstance(training, str | os.PathLike):
            return with_algo_beside(read_file(Path(training)), training)
        return with_algo_beside(training or {}, self.source.rpartition(":")[0])


class CompiledGame(Game):
    """Opens a game that was written for simbridge, as a plugin."""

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
