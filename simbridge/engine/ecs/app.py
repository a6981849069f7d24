"""The app collects what a game's plugins declare. It holds no world, and runs nothing."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

from simbridge.core.errors import GameError, UsageError, unknown
from simbridge.core.metric_names import RESERVED_METRICS
from simbridge.engine.ecs.components import Component, Event, Kind, Resource, Settings, declarations, is_a
from simbridge.engine.ecs.fields import Size
from simbridge.engine.ecs.schedule import Group, Label, Schedule, System
from simbridge.engine.ecs.settings import span_of

Plugin = Callable[["App"], None]
S = TypeVar("S", bound=Settings)

MAX_CAPACITY = 2**16


@dataclass(frozen=True)
class Metric:
    measure: System
    over_episode: str


class App:
    time_limit: int = 0
    """The ticks after which the engine truncates an episode. Every game sets it."""
    tick_rate: float = 60
    """Ticks a second in a window. Headless ticks are uncapped."""
    window_size: tuple[int, int] = (800, 600)
    to_pixel: Callable[[float, float], Any] | None = None
    """Where the game draws the point (x, y). The mouse and the overlay need it."""
    smoothing: float = 0.0
    """An `x`, `y` or `angle` that changed by less than this in a tick is drawn between its two values."""
    folder: Path = Path()
    """Where the game's pictures, fonts and sounds are. By default, beside its plugin's source."""
    title: str = ""
    training: Mapping[str, Any] | Path | None = None
    """Tuned training settings, as a config file's path or contents."""
    trained: Path | None = None
    """A run folder that ships with the game. Its brains play when no other run is named."""

    def __init__(self, settings: Mapping[str, Any] | None = None, *, drawing: bool = False) -> None:
        self.drawing = drawing
        """Whether anything will be drawn. A game imports its drawing code only then."""
        self.entities: dict[type[Kind], list[Kind]] = {}
        self.originals: dict[int, Kind] = {}
        """For each of those copies, by its `id`, the object by which other entities refer to it."""
        self.pools: dict[type[Kind], int | None] = {}
        self.resources: dict[type[Resource], Resource] = {}
        self.events: dict[type[Event], Size] = {}
        self.schedules: dict[Schedule, list[Group]] = {schedule: [] for schedule in Schedule}
        self.metrics: dict[str, Metric] = {}
        self.extensions: list[object] = []
        """What plugins declare to the layers above the ECS, such as brains."""
        self.settings: dict[str, tuple[Any, Any]] = {}
        """The lowest and highest value of each setting."""
        self.fixed_settings: set[str] = set()
        """Those that shaped the game, and so cannot change while it runs."""
        self._given = dict(settings or {})
        self._plugins: list[Plugin] = []

    @classmethod
    def of(cls, game: Plugin, settings: Mapping[str, Any] | None = None, *, drawing: bool = False) -> "App":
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
        """Calls each with the app. One that was added before is skipped, so plugins can add what they depend on."""
        for plugin in plugins:
            if plugin not in self._plugins:
                self._plugins.append(plugin)
                if callable(plugin(self)):
                    raise GameError(
                        f"{plugin.__name__} makes a plugin. Call it: app.add_plugins({plugin.__name__}(...))."
                    )

    def spawn(self, *entities: Kind) -> None:
        """Entities with which every episode starts."""
        for entity in entities:
            if not isinstance(entity, Kind):
                raise GameError(f"app.spawn takes instances of a Kind, as in `app.spawn(Ball())`, not {entity!r}.")
            self.entities.setdefault(type(entity), []).append(spawned := copy.copy(entity))
            self.originals[id(spawned)] = entity

    def add_pool(self, kind: type[Kind], capacity: int | None = None) -> None:
        """Lets a kind spawn and despawn during an episode. The capacity defaults to the number given to `spawn`."""
        if not is_a(kind, Kind):
            raise GameError(f"app.add_pool takes a Kind, not {kind!r}.")
        self.entities.setdefault(kind, [])
        self.pools[kind] = capacity

    def insert_resource(self, resource: Resource) -> None:
        """Gives a resource other starting values than its defaults."""
        if not isinstance(resource, Resource) or isinstance(resource, Settings):
            raise GameError(f"app.insert_resource takes an instance of a Resource, not {resource!r}.")
        self.resources[type(resource)] = resource

    def add_settings(self, settings: type[S]) -> S:
        """Declares settings. One that the plugin reads from the result shapes the game, and changing it recompiles."""
        if settings not in self.resources:
            lowest = {}
            for name, (setting_type, sizes, default) in declarations(settings, {}).items():
                if name in self.settings or sizes or default is None:
                    raise GameError(f"{settings.__name__}.{name}: a setting is one number, under a name of its own.")
                self.settings[name] = span_of(name, setting_type, self._given.get(name, default))
                lowest[name] = self.settings[name][0]
            self.resources[settings] = settings(**lowest)
        return cast(S, _SettingsReader(self))

    def refuse_unknown_settings(self, given: Mapping[str, Any]) -> None:
        for name in given:
            if name not in self.settings:
                raise UsageError(unknown("setting", f"game.{name}", [f"game.{known}" for known in self.settings]))

    def fixed_setting(self, name: str) -> Any:
        if name not in self.settings:
            raise GameError(unknown("setting", name, self.settings))
        low, high = self.settings[name]
        if low != high:
            raise UsageError(f"game.{name} shapes the game, so it cannot be drawn from a range.")
        self.fixed_settings.add(name)
        return low

    def add_event(self, event: type[Event], capacity: Size = 16) -> None:
        """`capacity` is the most that a world sends in one tick, and the most that may wait for a `run_if`."""
        if not is_a(event, Event):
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
        """Systems run in the order given. `run_if` is a system that returns a bool, asked before each of them."""
        if not isinstance(schedule, Schedule):
            raise GameError("app.add_systems takes a schedule first: Reset, Update, Render, Title or GameOver.")
        for system in systems:
            if not callable(system):
                raise GameError(f"app.add_systems takes functions, without calling them, but got {system!r}.")
        self.schedules[schedule].append(Group(systems, in_set, several(before), several(after), several(run_if)))

    def add_metric(self, measure: System, over_episode: Literal["sum", "mean", "last"] = "last") -> None:
        """Reports, under the function's name, the number that it returns after each tick."""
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
        """The most entities with this component that a world can hold, as declared so far."""
        kinds = [kind for kind in self.entities if issubclass(kind, component) or component in kind.optional_components]
        return sum(map(self.rows, kinds))

    def rows(self, kind: type[Kind]) -> int:
        spawned = len(self.entities[kind])
        rows = spawned if (capacity := self.pools.get(kind)) is None else capacity
        if not max(1, spawned) <= rows <= MAX_CAPACITY:
            raise GameError(f"{kind.__name__} needs a capacity from {max(1, spawned)} to {MAX_CAPACITY}, not {rows}.")
        return rows


class _SettingsReader:
    def __init__(self, app: App) -> None:
        self._app = app

    def __getattr__(self, name: str) -> Any:
        if name not in self._app.settings:
            raise AttributeError(unknown("setting", name, self._app.settings))
        return self._app.fixed_setting(name)


def several(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, list | tuple) else (given,)
