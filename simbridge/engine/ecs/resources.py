"""The resources that every world has."""

from typing import TYPE_CHECKING, Any, TypeVar

from simbridge.engine.ecs.components import ALIVE, BORN, CANCELLED, DYING, FREE, Component, Kind, Resource
from simbridge.jit import streams

K = TypeVar("K", bound=Kind)

KEEP, INSERT, REMOVE = range(3)
"""What the tick's end does to an optional component."""


class Episode(Resource):
    """The clock of a world's episode, and the way to end it. Any system can take it.

    Example:
        ```python
        def end_when_down(ball: Ball, episode: Episode) -> None:
            if ball.y < 0:
                episode.end()
        ```
    """

    tick: int
    """The number of ticks that this episode has completed."""
    time_limit: int
    """The number of ticks after which the engine truncates the episode."""
    terminated: bool
    """Whether the game has ended the episode."""
    truncated: bool
    """Whether the episode's time has run out."""

    def end(self) -> None:
        """Ends the episode when this tick is over. The engine then resets the world."""
        self.terminated = True


class Rng(Resource):
    """A world's own stream of random numbers. Systems take this in place of Python's or NumPy's `random`.

    The stream depends only on the seed, the world's number and the episode's, so every run can be repeated exactly.

    Example:
        ```python
        def serve(ball: Ball, rng: Rng) -> None:
            ball.vx, ball.vy = 0.02 * rng.sign(), rng.uniform(-0.01, 0.01)
        ```
    """

    _key: int
    _second_key: int
    _draws: int

    def random(self) -> float:
        """Returns a number between 0 and 1, which is never exactly either of them."""
        self._draws += 1
        return streams.unit(self._key, self._second_key, self._draws)

    def uniform(self, low: float, high: float) -> float:
        """Returns a number between `low` and `high`, with all equally likely."""
        return low + (high - low) * self.random()

    def integer(self, low: int, high: int) -> int:
        """Returns a whole number from `low` up to, but not including, `high`."""
        if not 0 < high - low < 2**31:
            raise ValueError("rng.integer(low, high) needs low < high, less than 2**31 apart")
        self._draws += 1
        return low + ((streams.bits(self._key, self._second_key, self._draws) * (high - low)) >> 32)

    def chance(self, probability: float) -> bool:
        """Returns True with the given probability."""
        return self.random() < probability

    def sign(self) -> float:
        """Returns 1.0 or -1.0, each half of the time."""
        return 1.0 if self.random() < 0.5 else -1.0

    def normal(self, mean: float = 0.0, deviation: float = 1.0) -> float:
        """Returns a number from the normal distribution with this mean and standard deviation."""
        return mean + deviation * streams.gaussian(self.random(), self.random())


class Commands(Resource):
    """Spawns and despawns entities, and inserts and removes components. Reset and Update systems can take it.

    Commands take effect when the schedule's last system has run. Until then, a new entity is in no query, and a
    despawned one is still seen. Only a kind that was given to `app.add_pool` can spawn or despawn.

    Example:
        ```python
        def replace_fallen(enemies: Query[Enemy], commands: Commands) -> None:
            for enemy in enemies:
                if enemy.y < 0:
                    commands.despawn(enemy)
                    commands.try_spawn(Enemy(y=1.0))
        ```
    """

    if TYPE_CHECKING:

        def _rows_of(self, entity: K) -> Any: ...

    def try_spawn(self, entity: K) -> K | None:
        """Spawns an entity and returns it, so that more fields can be set. Returns None if its pool is full."""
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
        """Spawns an entity and returns it, so that more fields can be set. A full pool is an error."""
        spawned = self.try_spawn(entity)
        if spawned is None:
            raise OverflowError("the pool is full: raise its capacity in app.add_pool, or use commands.try_spawn")
        return spawned

    def despawn(self, entity: Component) -> None:
        """Takes an entity out of the world. Despawning it twice is harmless."""
        if not entity._pooled:
            raise TypeError("this kind has no pool, so it cannot despawn: declare one with app.add_pool(Kind)")
        entity._changed = True
        if entity._state == ALIVE:
            entity._state = DYING
        elif entity._state == BORN:
            entity._state = CANCELLED

    def insert(self, entity: Component, component: Component) -> None:
        """Gives an entity a component that its kind lists in `may_have`, or replaces the one that it has."""
        pending = entity._pending(component)
        if pending is None:
            raise TypeError("only a component in the kind's may_have=[...] can be inserted")
        pending._assign(component)
        pending._command = INSERT
        entity._changed = True

    def remove(self, entity: Component, component: type[Component]) -> None:
        """Takes from an entity a component that its kind lists in `may_have`, if the entity has it."""
        pending = entity._pending(component)
        if pending is None:
            raise TypeError("only a component in the kind's may_have=[...] can be removed")
        pending._command = REMOVE
        entity._changed = True
