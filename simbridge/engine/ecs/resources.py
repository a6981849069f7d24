"""The resources that every world has."""

from typing import TYPE_CHECKING, Any, TypeVar

from simbridge.engine.ecs.components import ALIVE, BORN, CANCELLED, DYING, FREE, Component, Kind, Resource
from simbridge.jit import streams

K = TypeVar("K", bound=Kind)

KEEP, INSERT, REMOVE = range(3)
"""What the tick's end does to an optional component."""


class Episode(Resource):
    tick: int
    """Ticks completed in this episode."""
    time_limit: int
    terminated: bool
    truncated: bool

    def end(self) -> None:
        """Ends the episode when this tick is over. The engine then resets the world."""
        self.terminated = True


class Rng(Resource):
    """This world's random stream, keyed by the seed, the world and the episode."""

    _key: int
    _second_key: int
    _draws: int

    def random(self) -> float:
        self._draws += 1
        return streams.unit(self._key, self._second_key, self._draws)

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.random()

    def integer(self, low: int, high: int) -> int:
        """From `low` up to, but not including, `high`."""
        if not 0 < high - low < 2**31:
            raise ValueError("rng.integer(low, high) needs low < high, less than 2**31 apart")
        self._draws += 1
        return low + ((streams.bits(self._key, self._second_key, self._draws) * (high - low)) >> 32)

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def sign(self) -> float:
        return 1.0 if self.random() < 0.5 else -1.0

    def normal(self, mean: float = 0.0, deviation: float = 1.0) -> float:
        return mean + deviation * streams.gaussian(self.random(), self.random())


class Commands(Resource):
    """Changes which entities and components exist. They take effect when the schedule's last system has run."""

    if TYPE_CHECKING:

        def _rows_of(self, entity: K) -> Any: ...

    def try_spawn(self, entity: K) -> K | None:
        """Returns the entity to come, whose fields can still be set, or None if its pool is full."""
        rows = self._rows_of(entity)
        pool = rows._nth(0)
        for index in range(pool._first_free, rows._size()):
            row = rows._nth(index)
            if row._state == FREE:
                row._assign(entity)
                if row._team != row._seat_team:
                    continue
                row._state, row._changed = BORN, True
                row._generation += 1
                return row  # type: ignore[no-any-return]
            if index == pool._first_free:
                pool._first_free += 1
        return None

    def spawn(self, entity: K) -> K:
        spawned = self.try_spawn(entity)
        if spawned is None:
            raise OverflowError("the pool is full: raise its capacity in app.add_pool, or use commands.try_spawn")
        return spawned

    def despawn(self, entity: Component) -> None:
        """Despawning twice is harmless."""
        if not entity._pooled:
            raise TypeError("this kind has no pool, so it cannot despawn: declare one with app.add_pool(Kind)")
        entity._changed = True
        if entity._state == ALIVE:
            entity._state = DYING
        elif entity._state == BORN:
            entity._state = CANCELLED

    def insert(self, entity: Component, component: Component) -> None:
        """Adds or replaces a component that the entity's kind lists in `may_have`."""
        pending = entity._pending(component)
        if pending is None:
            raise TypeError("only a component in the kind's may_have=[...] can be inserted")
        pending._assign(component)
        pending._command = INSERT
        entity._changed = True

    def remove(self, entity: Component, component: type[Component]) -> None:
        pending = entity._pending(component)
        if pending is None:
            raise TypeError("only a component in the kind's may_have=[...] can be removed")
        pending._command = REMOVE
        entity._changed = True
