"""What a system can ask for in its signature, besides a single entity or a resource."""

# The first overload that fits a query is the one meant, though later ones overlap it.
# mypy: disable-error-code="overload-overlap, overload-cannot-match"

import functools
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar, TypeVarTuple, overload

from numpy.typing import NDArray

from simbridge.engine.ecs.components import Event

A = TypeVar("A")
B = TypeVar("B")
F = TypeVar("F")
G = TypeVar("G")
E = TypeVar("E", bound=Event)
Parts = TypeVarTuple("Parts")

NO_SUCH_ENTITY = "the query has no entity at this index"


class With(Generic[F]):
    """Filters a query to the entities that also have a component, as in `Query[Position, With[Enemy]]`."""


class Without(Generic[F]):
    """Filters a query to the entities that lack a component, as in `Query[Enemy, Without[Frozen]]`."""


class Query(Generic[*Parts]):
    """A system's parameter that gives every living entity with certain components, in a fixed order.

    `Query[Enemy]` yields the entities of one kind, or of any kind with that component. `Query[Position, Velocity]`
    yields a tuple for each entity that has both. `With` and `Without` filters come last. A query also has `len`,
    `[index]` and `get(entity_id)`, and is false when it is empty.

    Example:
        ```python
        def move(movers: Query[Position, Velocity, Without[Frozen]]) -> None:
            for position, velocity in movers:
                position.x += velocity.vx
        ```
    """

    if TYPE_CHECKING:
        # Filters come last, and are not among what is yielded.
        @overload
        def __iter__(self: "Query[A]") -> Iterator[A]: ...
        @overload
        def __iter__(self: "Query[A, With[F]]") -> Iterator[A]: ...
        @overload
        def __iter__(self: "Query[A, Without[F]]") -> Iterator[A]: ...
        @overload
        def __iter__(self: "Query[A, With[F], Without[G]]") -> Iterator[A]: ...
        @overload
        def __iter__(self: "Query[A, B, With[F]]") -> Iterator[tuple[A, B]]: ...
        @overload
        def __iter__(self: "Query[A, B, Without[F]]") -> Iterator[tuple[A, B]]: ...
        @overload
        def __iter__(self: "Query[A, B, With[F], Without[G]]") -> Iterator[tuple[A, B]]: ...
        @overload
        def __iter__(self) -> Iterator[tuple[*Parts]]: ...
        def __iter__(self) -> Iterator[Any]: ...

        def get(self: "Query[A]", entity_id: int) -> A | None:
            """Returns the entity with this `entity_id`, or None unless it lives and matches the query."""

    def __len__(self) -> int:
        return len(self._entities)

    def __getitem__(self: "Query[A]", index: int) -> A:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(NO_SUCH_ENTITY)
        found: A = self._entities[index]
        return found

    @functools.cached_property
    def _entities(self) -> list[Any]:
        """The entities as a list. A query lasts for one call of a system, in which none joins or leaves it."""
        return list(iter(self))


class Events(Generic[E]):
    """A system's parameter that sends one class of event, and yields those that the system has not yet read.

    Each system reads each event once. Systems that run after the sender read it in the same tick, and the sender and
    earlier systems in the next. Sensors, scripts and metrics read the events of the latest tick.

    Example:
        ```python
        class Bounced(Event):
            speed: float


        def bounce(ball: Ball, bounces: Events[Bounced]) -> None:
            if ball.y < 0:
                ball.vy = abs(ball.vy)
                bounces.send(Bounced(speed=ball.vy))


        def count_hard_bounces(bounces: Events[Bounced], score: Score) -> None:
            for event in bounces:
                score.points += event.speed > 0.05


        app.add_event(Bounced)
        ```
    """

    if TYPE_CHECKING:
        _sent: int
        _read: int
        _stop: int
        _sent_before_tick: int
        _capacity: int

        def _numbered(self, number: int) -> E: ...
        def __iter__(self) -> Iterator[E]: ...

    def __len__(self) -> int:
        return self._stop - self._read

    def send(self, event: E) -> None:
        """Sends an event. It is an error to send more in one tick than the capacity given to `app.add_event`."""
        if self._sent - self._sent_before_tick >= self._capacity:
            raise OverflowError("too many events in one tick: raise app.add_event's capacity, or contacts_per_body")
        self._numbered(self._sent)._assign(event)
        self._sent += 1


class WaitingEvents(Events[E]):
    """Events as a system with a `run_if` sees them: all that were sent since it last ran."""

    if TYPE_CHECKING:
        _oldest: int

    @property
    def _read(self) -> int:  # type: ignore[override]
        # Checked on reading, since a system that only sends has lost nothing.
        if self._sent_before_tick - self._oldest > self._capacity:
            raise OverflowError(
                "more events waited for this system's run_if than there is room for: raise app.add_event's capacity "
                "(or contacts_per_body), or drop the run_if and return early to ignore them"
            )
        return self._oldest


class Batch(Generic[A]):
    """A parameter that gives a kind or a resource in all worlds at once, with each field as a NumPy array.

    A system that takes these is a Python system: it is not compiled, so it can use any library. The arrays are indexed
    [world, entity] for a kind and [world] for a resource, and changes to them are stored. A Python system cannot
    spawn, follow references or have a `run_if`.

    Example:
        ```python
        def drift(enemies: Batch[Enemy]) -> None:
            enemies.x += 0.01 * enemies.alive
        ```
    """

    worlds: NDArray[Any]
    """The number of the world in each row. In the Reset schedule there are rows only for worlds that are starting."""
    alive: NDArray[Any]
    """For a kind, whether each [world, entity] place holds a living entity."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> NDArray[Any]: ...
        def __setattr__(self, name: str, value: Any) -> None: ...
