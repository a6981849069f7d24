"""Runs a compiled game's drawing systems."""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pygame

from simbridge.core.errors import GameError
from simbridge.core.state import State
from simbridge.engine.ecs.binding import annotations, bind, conditional
from simbridge.engine.ecs.components import Kind, field_owners, is_subclass
from simbridge.engine.ecs.fields import Array
from simbridge.engine.ecs.resources import Episode
from simbridge.engine.ecs.schedule import GameOver, Render, Schedule, System, Title, in_order
from simbridge.engine.ecs.stages import ByWorld, EventRing, Stage
from simbridge.engine.worlds import Worlds
from simbridge.viewer.assets import Assets, DrawingState, Frame

_MOST_WAITING_EVENTS = 10_000  # for a system in a world that is hardly ever drawn
_SMOOTHED_FIELDS = "x", "y", "angle"


class Drawing:
    """Runs the Render, Title and GameOver systems of compiled worlds, on one surface.

    It copies each tick's events as they happen, since any number of ticks may pass between two frames.
    """

    def __init__(self, worlds: Worlds) -> None:
        app, layout = worlds.app, worlds.layout
        if not app.schedules[Render]:
            raise GameError(f"{app.title} draws nothing. Add a Render system, which takes `screen: pygame.Surface`.")
        self._worlds, self.screen, self.assets, self.frame = (
            worlds,
            pygame.Surface(app.window_size),
            Assets(app.folder),
            Frame(),
        )
        self._states: dict[tuple[type, int], DrawingState] = {}
        self.asks_for_assets = False
        self._event_queues: dict[type, _EventQueues] = {}
        self.stages = {
            schedule: [
                conditional(layout, self._bind(system), group) for system, group in in_order(app.schedules[schedule])
            ]
            for schedule in (Render, Title, GameOver)
        }
        self._all_worlds = np.arange(worlds.num_envs)
        kinds = layout.tables_with(Kind) if app.smoothing else []
        columns = [table.columns[name] for table in kinds for name in _SMOOTHED_FIELDS if name in table.columns]
        self._smoothed = [column for column in columns if column.field.type is float and not column.field.shape]
        self._final: State | None = None
        self.forget()
        worlds.before_resets = self._note_tick

    def forget(self) -> None:
        """Drops the drawing states, waiting events and earlier positions. Call it after a jump in time."""
        self._states.clear()
        self._earlier: list[Any] = []
        self._clock = self._ticks()
        self._undrawn_ticks = np.zeros(self._worlds.num_envs)
        for queues in self._event_queues.values():
            queues.skip(self._clock > 0)

    @contextmanager
    def skipping(self) -> Iterator[None]:
        """Stops the copying of events for one block, whose ticks are skipped over and never drawn."""
        self._worlds.before_resets = None
        try:
            yield
        finally:
            self._worlds.before_resets = self._note_tick

    def before_tick(self) -> None:
        """Remembers the positions and angles, so that frames can be drawn between this tick and the next."""
        if self._worlds.before_resets:
            self._earlier = [self._worlds.memory.cells(column, self._all_worlds) for column in self._smoothed]

    def draw(self, world: int, schedule: Schedule = Render) -> pygame.Surface:
        """Runs a schedule's systems for one world, and returns the surface. The next call draws over it."""
        if schedule is Render:
            self.screen.fill("black")
            self.frame.seconds, self._undrawn_ticks[world] = self._undrawn_ticks[world] / self._worlds.tick_rate, 0
        for stage in self.stages[schedule]:
            self._worlds.host.run(stage, world)
        return self.screen

    @contextmanager
    def as_of(self, *, final: bool = False, share: float = 1.0) -> Iterator[None]:
        """Puts the worlds into an earlier state for one block, so that it can be drawn.

        Args:
            final: Whether to go back to the latest end of an episode, just before its reset.
            share: Otherwise, how far through the latest tick to place what moves, from 0 to 1.
        """
        worlds, memory = self._worlds, self._worlds.memory
        if final and self._final:
            present = worlds.snapshot()
            worlds.restore(self._final)
            try:
                yield
            finally:
                worlds.restore(present)
            return
        self._collect_events()
        now = (
            [memory.cells(column, self._all_worlds) for column in self._smoothed] if share < 1 and self._earlier else []
        )
        for column, earlier, later in zip(self._smoothed, self._earlier, now, strict=False):
            is_a_move = np.abs(later - earlier) < worlds.app.smoothing
            memory.write(column, self._all_worlds, np.where(is_a_move, earlier + share * (later - earlier), later))
        try:
            yield
        finally:
            for column, later in zip(self._smoothed, now, strict=False):
                memory.write(column, self._all_worlds, later)

    def _note_tick(self) -> None:
        self._undrawn_ticks += 1
        self._collect_events()
        if self._worlds.ended.any():
            self._final = self._worlds.snapshot()
            for queues in self._event_queues.values():
                queues.cursors[self._worlds.ended] = 0
            self._clock[self._worlds.ended] = 0

    def _collect_events(self) -> None:
        if self._event_queues:
            earlier, self._clock = self._clock, self._ticks()
            for queues in self._event_queues.values():
                queues.cursors[self._clock < earlier] = 0  # something else has reset these
                queues.collect()

    def _ticks(self) -> Any:
        return self._worlds.memory.cells(self._worlds.layout.tables[Episode].columns["tick"], self._all_worlds)[:, 0]

    def _bind(self, system: System) -> Stage:
        layout = self._worlds.layout
        given: dict[Any, Any] = {pygame.Surface: self.screen, Assets: self.assets, Frame: self.frame}
        for hint in annotations(system, layout).values():
            self.asks_for_assets |= hint is Assets
            if is_subclass(hint, DrawingState):
                given[hint] = ByWorld(lambda world, cls=hint: self._state(cls, world))  # type: ignore[misc]
        stage = bind(layout, system, given=given)
        parameters = list(stage.parameters)
        for place, ring in enumerate(parameters):
            if isinstance(ring, EventRing):
                if ring.events.cls not in self._event_queues:
                    self._event_queues[ring.events.cls] = _EventQueues(self._worlds, ring)
                parameters[place] = self._event_queues[ring.events.cls].new_reader()
        return replace(stage, parameters=tuple(parameters))

    def _state(self, cls: type, world: int) -> DrawingState:
        if (cls, world) not in self._states:
            self._states[cls, world] = cls()
        return self._states[cls, world]


class _EventQueues:
    """Queues the events of one class that each drawing system has yet to get, in each world."""

    def __init__(self, worlds: Worlds, ring: EventRing) -> None:
        self._worlds, self._events, self._sent_column = worlds, ring.events, ring.counters.spans[0].columns["_sent"]
        self._readers: list[dict[int, deque[Any]]] = []
        self.cursors = np.zeros(worlds.num_envs, np.int64)

    def new_reader(self) -> ByWorld:
        """Returns the parameter through which one more system takes its waiting events."""
        by_world: dict[int, deque[Any]] = defaultdict(lambda: deque(maxlen=_MOST_WAITING_EVENTS))
        self._readers.append(by_world)
        return ByWorld(lambda world: list(by_world.pop(world, ())))

    def skip(self, chosen: Any) -> None:
        """Drops the waiting events. The chosen worlds also skip those that they have sent so far."""
        self.cursors = self._sent() * chosen
        for by_world in self._readers:
            by_world.clear()

    def collect(self) -> None:
        """Copies the events that were sent since the last call into every reader's queue."""
        sent, span = self._sent(), self._events.spans[0]
        for world in (sent > self.cursors).nonzero()[0].tolist():
            for number in range(self.cursors[world], sent[world]):
                event = _detached(
                    self._worlds.host.entity(self._events, world, span.first_id + number % span.rows), self._events.cls
                )
                for by_world in self._readers:
                    by_world[world].append(event)
        self.cursors = sent

    def _sent(self) -> Any:
        return self._worlds.memory.cells(self._sent_column, np.arange(len(self.cursors)))[:, 0].astype(np.int64)


def _detached(event: Any, cls: type) -> Any:
    """Returns a copy of an event that stays valid when the world's memory is written again."""
    values = {name: getattr(event, name) for name in field_owners(cls)}
    return cls(**{name: np.array(value) if isinstance(value, Array) else value for name, value in values.items()})
