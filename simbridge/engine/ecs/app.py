"""The app collects what a game's plugins declare. It holds no world, and runs nothing."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

from simbridge.core.errors import GameError, UsageError, unknown
from simbridge.core.metric_names import RESERVED_METRICS
from simbridge.engine.ecs.components import Component, Event, Kind, Resource, Settings, declarations, is_subclass
from simbridge.engine.ecs.fields import Size
from simbridge.engine.ecs.schedule import AddedSystems, Label, Schedule, System
from simbridge.engine.ecs.settings import bounds_of

Plugin = Callable[["App"], None]
"""A function that declares things on an `App`. A game is a plugin, and so are `brain(...)` and `physics(...)`."""
S = TypeVar("S", bound=Settings)

MAX_CAPACITY = 2**16


@dataclass(frozen=True)
class Metric:
    """A system that returns a number, and the way in which its numbers are combined over an episode."""

    measure: System
    over_episode: str


class App:
    """Collects what a game declares: its entities, resources, events, settings, systems and metrics.

    A game is a plugin, which is a function that takes an `App` and declares things on it. The app holds no world and
    runs nothing: `Worlds` and the commands build their worlds from it.

    Example:
        ```python
        def falling(app: App) -> None:
            app.time_limit = 600
            app.spawn(Ball(y=1.0))
            app.add_systems(Update, fall)
        ```
    """

    time_limit: int = 0
    """The number of ticks after which the engine truncates an episode. Every game must set it."""
    tick_rate: float = 60
    """The ticks in a second, in a window. Without a window, a game runs as fast as it can."""
    window_size: tuple[int, int] = (800, 600)
    """The width and height of the surface that the game draws on, in pixels."""
    to_pixel: Callable[[float, float], Any] | None = None
    """A function that returns the pixel at which the game draws the point (x, y). The mouse and the overlay need it."""
    smoothing: float = 0.0
    """An `x`, `y` or `angle` that changed by less than this in a tick is drawn between its two values."""
    folder: Path = Path()
    """The folder of the game's pictures, fonts and sounds. By default it is that of the plugin's source file."""
    title: str = ""
    """The game's name in windows and messages. By default it is the plugin function's name."""
    training: Mapping[str, Any] | Path | None = None
    """Tuned training settings, as a config file's path or contents."""
    trained: Path | None = None
    """A run folder that ships with the game. Its brains play when no other run is named."""

    def __init__(self, settings: Mapping[str, Any] | None = None, *, drawing: bool = False) -> None:
        self.drawing = drawing
        """Whether anything will be drawn. If not, a game need not import its drawing code."""
        self.entities: dict[type[Kind], list[Kind]] = {}
        """Copies of the entities that were given to `spawn`, by kind."""
        self.originals: dict[int, Kind] = {}
        """For each copy in `entities`, by its `id`, the object by which other entities refer to it."""
        self.pools: dict[type[Kind], int | None] = {}
        self.resources: dict[type[Resource], Resource] = {}
        self.events: dict[type[Event], Size] = {}
        self.schedules: dict[Schedule, list[AddedSystems]] = {schedule: [] for schedule in Schedule}
        self.metrics: dict[str, Metric] = {}
        self.extensions: list[object] = []
        """What plugins declare that the app itself does not understand, such as brains."""
        self.settings: dict[str, tuple[Any, Any]] = {}
        """The lowest and highest value of each setting."""
        self.fixed_settings: set[str] = set()
        """The names of the settings that shaped the game, and so cannot change while it runs."""
        self._given = dict(settings or {})
        self._plugins: list[Plugin] = []

    @classmethod
    def of(cls, game: Plugin, settings: Mapping[str, Any] | None = None, *, drawing: bool = False) -> "App":
        """Returns a new app with all of a game's declarations, after checking them.

        Args:
            game: The game's plugin function.
            settings: Values, or [low, high] ranges, for the game's `Settings`, by field name.
            drawing: Whether anything will be drawn. The game reads this as `app.drawing`.
        """
        app = cls(settings, drawing=drawing)
        if not callable(game):
            raise UsageError(f"A game is a plugin function, not {game!r}. simbridge.load_game finds one by its name.")
        known = [*vars(app), *App.__annotations__]
        app.folder = Path(getattr(getattr(game, "__code__", None), "co_filename", "")).resolve().parent
        app.add_plugins(game)
        for name in vars(app).keys() - known:
            raise GameError(unknown("attribute of the app", name, App.__annotations__))
        app.title = app.title or getattr(game, "__name__", "game")
        app.refuse_unknown_settings(app._given)
        if not isinstance(app.time_limit, int) or not 0 < app.time_limit < 2**31:
            raise GameError(f"{app.title} needs a time limit in whole ticks, as in `app.time_limit = 1000`.")
        if not app.tick_rate > 0:
            raise GameError(f"app.tick_rate must be above 0, not {app.tick_rate}.")
        return app

    def add_plugins(self, *plugins: Plugin) -> None:
        """Calls each plugin with this app. One that was added before is skipped, so a plugin can add what it needs.

        Example:
            ```python
            app.add_plugins(physics(gravity=(0, -0.001)))
            ```
        """
        for plugin in plugins:
            if plugin not in self._plugins:
                self._plugins.append(plugin)
                if callable(plugin(self)):
                    raise GameError(
                        f"{plugin.__name__} makes a plugin. Call it: app.add_plugins({plugin.__name__}(...))."
                    )

    def spawn(self, *entities: Kind) -> None:
        """Adds entities that every episode starts with, each with the field values that it was given.

        To add an entity during an episode, a system takes `Commands`.

        Example:
            ```python
            app.spawn(Paddle(x=-0.9), Paddle(x=0.9))
            ```
        """
        for entity in entities:
            if not isinstance(entity, Kind):
                raise GameError(f"app.spawn takes instances of a Kind, as in `app.spawn(Ball())`, not {entity!r}.")
            self.entities.setdefault(type(entity), []).append(spawned := copy.copy(entity))
            self.originals[id(spawned)] = entity

    def add_pool(self, kind: type[Kind], capacity: int | None = None) -> None:
        """Makes room for entities of a kind to spawn and despawn during an episode.

        Args:
            kind: The kind of entity.
            capacity: The most that a world can hold at once. By default, the number that was given to `spawn`.
        """
        if not is_subclass(kind, Kind):
            raise GameError(f"app.add_pool takes a Kind, not {kind!r}.")
        self.entities.setdefault(kind, [])
        self.pools[kind] = capacity

    def insert_resource(self, resource: Resource) -> None:
        """Sets the values that a resource starts every episode with, in place of its defaults.

        Example:
            ```python
            app.insert_resource(Score(points=10))
            ```
        """
        if not isinstance(resource, Resource) or isinstance(resource, Settings):
            raise GameError(f"app.insert_resource takes an instance of a Resource, not {resource!r}.")
        self.resources[type(resource)] = resource

    def add_settings(self, settings: type[S]) -> S:
        """Declares a `Settings` class, and returns an object from which the plugin can read the settings' values.

        A setting that the plugin reads from the result shapes the game. It is then fixed for the run, and another
        value makes the game compile again. Settings that only systems read can change freely.
        """
        if settings not in self.resources:
            lowest = {}
            for name, (setting_type, sizes, default) in declarations(settings, {}).items():
                if name in self.settings or sizes or default is None:
                    raise GameError(f"{settings.__name__}.{name}: a setting is one number, under a name of its own.")
                self.settings[name] = bounds_of(name, setting_type, self._given.get(name, default))
                lowest[name] = self.settings[name][0]
            self.resources[settings] = settings(**lowest)
        return cast(S, _SettingsReader(self))

    def refuse_unknown_settings(self, given: Mapping[str, Any]) -> None:
        """Raises a `UsageError` if any of the names is not a setting of this game."""
        for name in given:
            if name not in self.settings:
                raise UsageError(unknown("setting", f"game.{name}", [f"game.{known}" for known in self.settings]))

    def fixed_setting(self, name: str) -> Any:
        """Returns a setting's value, and notes that it has shaped the game and so cannot change."""
        if name not in self.settings:
            raise GameError(unknown("setting", name, self.settings))
        low, high = self.settings[name]
        if low != high:
            raise UsageError(f"game.{name} shapes the game, so it cannot be drawn from a range.")
        self.fixed_settings.add(name)
        return low

    def add_event(self, event: type[Event], capacity: Size = 16) -> None:
        """Declares a class of event, so that systems can take `Events[event]`.

        Args:
            event: A subclass of `Event`.
            capacity: The most that a world sends in one tick, and the most that may wait for a system's `run_if`.
        """
        if not is_subclass(event, Event):
            raise GameError(f"app.add_event takes an Event class, not {event!r}.")
        self.events[event] = capacity

    def add_systems(
        self,
        schedule: Schedule,
        *systems: System,
        in_set: str | None = None,
        before: Label | Sequence[Label] = (),
        after: Label | Sequence[Label] = (),
        run_if: System | Sequence[System] = (),
    ) -> None:
        """Adds systems to a schedule. They run in the order in which they were added, unless told otherwise.

        A system is a plain function whose annotations say what it gets: the one entity of a kind, a `Query`, a
        resource, `Events`, `Rng`, `Episode` or `Commands`. It is written for one world, and compiled for many.

        Args:
            schedule: `Reset`, `Update`, `Render`, `Title` or `GameOver`.
            *systems: The functions to run.
            in_set: A name for these systems, which others can give as `before` or `after`.
            before: The sets or systems that these must run before.
            after: The sets or systems that these must run after.
            run_if: Systems that return a bool. They are asked before each of these, which runs if all say yes.

        Example:
            ```python
            def is_early(episode: Episode) -> bool:
                return episode.tick < 100


            app.add_systems(Update, fall, in_set="motion", run_if=is_early)
            ```
        """
        if not isinstance(schedule, Schedule):
            raise GameError("app.add_systems takes a schedule first: Reset, Update, Render, Title or GameOver.")
        for system in systems:
            if not callable(system):
                raise GameError(f"app.add_systems takes functions, without calling them, but got {system!r}.")
        self.schedules[schedule].append(
            AddedSystems(systems, in_set, as_tuple(before), as_tuple(after), as_tuple(run_if))
        )

    def add_metric(self, measure: System, over_episode: Literal["sum", "mean", "last"] = "last") -> None:
        """Adds a number to report for each episode, in training and in evaluation.

        Args:
            measure: A system that returns a number. The metric takes the function's name.
            over_episode: Whether to report the "sum" or the "mean" over the episode's ticks, or the "last" value.

        Example:
            ```python
            def height(ball: Ball) -> float:
                return ball.y


            app.add_metric(height, "mean")
            ```
        """
        if over_episode not in ("sum", "mean", "last"):
            raise GameError(unknown("way to report a metric", over_episode, ("sum", "mean", "last")))
        if not inspect.isfunction(measure):
            raise GameError(f"app.add_metric takes a function, without calling it, but got {measure!r}.")
        name = measure.__name__
        if name in RESERVED_METRICS:
            raise GameError(f"A metric cannot be called `{name}`, which simbridge reports itself. Rename the function.")
        if name in self.metrics:
            raise GameError(
                f"The game has two metrics called `{name}`. A metric takes its function's name, "
                "so give each a function with a name of its own."
            )
        self.metrics[name] = Metric(measure, over_episode)

    def capacity(self, component: type[Component]) -> int:
        """Returns the most entities with a component that a world can hold, as the game is declared so far."""
        kinds = [kind for kind in self.entities if issubclass(kind, component) or component in kind.optional_components]
        return sum(map(self.rows, kinds))

    def rows(self, kind: type[Kind]) -> int:
        """Returns the number of rows in a kind's table: its pool's capacity, or else the number spawned."""
        spawned = len(self.entities[kind])
        rows = spawned if (capacity := self.pools.get(kind)) is None else capacity
        if not max(1, spawned) <= rows <= MAX_CAPACITY:
            raise GameError(f"{kind.__name__} needs a capacity from {max(1, spawned)} to {MAX_CAPACITY}, not {rows}.")
        return rows


class _SettingsReader:
    """What `add_settings` returns. Reading a setting from it marks that setting as fixed."""

    def __init__(self, app: App) -> None:
        self._app = app

    def __getattr__(self, name: str) -> Any:
        if name not in self._app.settings:
            raise AttributeError(unknown("setting", name, self._app.settings))
        return self._app.fixed_setting(name)


def as_tuple(given: Any) -> tuple[Any, ...]:
    """Returns a list or a tuple as a tuple, and anything else as a tuple of one."""
    return tuple(given) if isinstance(given, list | tuple) else (given,)
