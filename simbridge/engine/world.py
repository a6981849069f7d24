"""Gives ordinary Python access to one of a game's worlds."""

from typing import Any, TypeVar

from simbridge.core.errors import GameError, UsageError
from simbridge.engine.brains.brain import brains_of
from simbridge.engine.ecs.components import Component, Resource
from simbridge.engine.ecs.stages import One
from simbridge.engine.ecs.views import Host

C = TypeVar("C", bound=Component)
R = TypeVar("R", bound=Resource)


class World:
    """One world's live entities and resources, to read or change from ordinary Python. `worlds[i]` gives one.

    Example:
        ```python
        world = Worlds(falling)[0]
        world.single(Ball).y = 0.5
        heights = [enemy.y for enemy in world.query(Enemy)]
        ```
    """

    def __init__(self, host: Host, index: int) -> None:
        self._host = host
        self.index = index

    def query(self, component: type[C]) -> list[C]:
        """Returns every living entity that has a component, or is of a kind."""
        return list(self._host.argument(self._host.layout.select([component]), self.index))

    def single(self, component: type[C]) -> C:
        """Returns the one living entity that has a component, or is of a kind. None or several is an error."""
        found = self.query(component)
        if len(found) != 1:
            raise UsageError(f"World {self.index} has {len(found)} of {component.__name__}, not one.")
        return found[0]

    def seated(self, brain: str, seat: int) -> Any:
        """Returns the entity in one of a brain's seats, or None while that seat is empty."""
        kind = brains_of(self._host.layout.app)[brain].kind
        return self._host.argument(self._host.layout.select([kind]), self.index).get(
            self._host.layout.tables[kind].first_id + seat
        )

    def resource(self, resource: type[R]) -> R:
        """Returns the world's resource of a class, such as `Episode`."""
        if resource not in self._host.layout.tables or not issubclass(resource, Resource):
            raise GameError(f"The game has no resource {resource.__name__}.")
        found: R = self._host.argument(One(self._host.layout.view(resource)), self.index)
        return found
