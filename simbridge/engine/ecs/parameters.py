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
    """In a query: only entities that also have this component."""


class Without(Generic[F]):
    """In a query: only entities that lack this component."""


class Query(Generic[*Parts]):
    """Every living entity that has all the parts, in a fixed order. Several parts come as a tuple."""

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
            """The entity with this `entity_id`, if it lives and matches."""

    def __len__(self) -> int:
        return len(self._entities)

    def __getitem__(self: "Query[A]", index: int) -> A:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(NO_SUCH_ENTITY)
        found: A = self._entities[index]
        return found

    @functools.cached_property
    def _entities(self) -> list[Any]:
        """A query lasts for one call of a system, during which no entity joins or leaves it."""
        return list(iter(self))


class Events(Generic[E]):
    """Sends and reads one class of event. Each system reads each event once: later ones in the tick it was sent,
    earlier ones and the sender in the next. Sensors, scripts and metrics read those of the latest tick.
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
    """A kind or a resource in many worlds at once. A system that takes these is a Python system: it is not compiled.

    Each field is a NumPy array, [world] for a resource and [world, entity] for a kind. Changes to it are stored.
    """

    worlds: NDArray[Any]
    """The number of the world in each row. In the Reset schedule, only the worlds that are starting."""
    alive: NDArray[Any]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> NDArray[Any]: ...
        def __setattr__(self, name: str, value: Any) -> None: ...
