"""2D physics: circles and boxes that move, push and bounce, but do not spin."""

import math
from typing import TypeVar

from simbridge.core.errors import GameError
from simbridge.ecs.app import App, Plugin
from simbridge.ecs.components import Component, Event, Kind, Resource
from simbridge.ecs.fields import Array, array
from simbridge.ecs.parameters import Events, Query
from simbridge.ecs.schedule import Update
from simbridge.plugins.overlaps import overlap
from simbridge.plugins.spatial import Shape, Velocity

A = TypeVar("A", bound=Component)
B = TypeVar("B", bound=Component)

_FEW_BODIES = 40  # for which trying every pair is quicker than a grid
_X, _Y, _REACH_X, _REACH_Y = range(4)
_ID, _CELL_X, _CELL_Y, _NEXT = range(4)


class Body(Shape, Velocity):
    mass: float = 1.0
    """0 for a body that nothing can push."""
    bounce: float = 0.5
    """The share of their closing speed with which two bodies part. The higher of the two counts."""
    drag: float
    """The share of its speed that it loses each tick."""
    solid: bool = True
    """A body that is not solid passes through others, and only reports its contacts."""
    layer: int = 1
    touches: int = -1
    """Two bodies meet if each one's `layer` shares a bit with the other's `touches`."""


class Wall(Kind, Body):
    mass: float = 0.0
    bounce: float = 0.0


class Contact(Event):
    """Sent at every tick in which two bodies overlap, unless neither has a mass."""

    first: Body | None
    second: Body | None
    normal_x: float
    normal_y: float
    """From the first towards the second."""
    speed: float
    """At which they were closing."""

    def between(self, one: type[A], other: type[B]) -> tuple[A | None, B | None]:
        """The two bodies as these kinds or components, whichever came first. Both are None if they are not."""
        first, second = self.first, self.second
        if first is not None and second is not None:
            if first.has(one) and second.has(other):
                return first.get(one), second.get(other)
            if second.has(one) and first.has(other):
                return second.get(one), first.get(other)
        return None, None


def _most_bodies(app: App) -> int:
    return max(1, app.capacity(Body))


def _buckets(app: App) -> int:
    return 1 if _most_bodies(app) <= _FEW_BODIES else 4 << _most_bodies(app).bit_length()


class BroadPhase(Resource):
    """Working memory: the bodies' bounding boxes, and a hash grid of chains through them."""

    boxes: Array[float] = array(_most_bodies, 4)
    notes: Array[int] = array(_most_bodies, 4)
    heads: Array[int] = array(_buckets)


def physics(gravity: tuple[float, float] = (0.0, 0.0), contacts_per_body: int = 8) -> Plugin:
    """Moves every `Body` and resolves its contacts, in the set "physics". `gravity` is in units a tick squared."""
    pull_x, pull_y = map(float, gravity)

    def move_bodies(bodies: Query[Body]) -> None:
        for body in bodies:
            body.vx = (body.vx + pull_x * (body.mass > 0)) * (1 - body.drag)
            body.vy = (body.vy + pull_y * (body.mass > 0)) * (1 - body.drag)
            body.x += body.vx
            body.y += body.vy

    def most_contacts(app: App) -> int:
        bodies = _most_bodies(app)
        return max(1, min(contacts_per_body * bodies, bodies * (bodies - 1) // 2))

    def add_physics(app: App) -> None:
        choice = ("physics", pull_x, pull_y, contacts_per_body)
        if choice in app.extensions:  # by another plugin that needs it
            return
        if Contact in app.events:
            raise GameError("physics was added twice, with different arguments.")
        app.extensions.append(choice)
        app.add_event(Contact, most_contacts)
        app.add_systems(Update, move_bodies, collide_bodies, in_set="physics")

    return add_physics


def wall(x1: float, y1: float, x2: float, y2: float, thickness: float = 0.1) -> Wall:
    """For `app.spawn`. It must be thicker than what a body moves in a tick, or the body may pass through."""
    built = Wall(half_height=thickness / 2)
    built.stretch(x1, y1, x2, y2)
    return built


def walls_around(half_width: float, half_height: float, thickness: float = 1.0) -> list[Wall]:
    """Four walls whose inner faces bound a room around the origin."""
    x, y = half_width + thickness / 2, half_height + thickness / 2
    corners = [(-x, -y), (x, -y), (x, y), (-x, y)]
    return [wall(*corners[k - 1], *corners[k], thickness) for k in range(4)]


def collide_bodies(bodies: Query[Body], broad: BroadPhase, contacts: Events[Contact]) -> None:
    """Small bodies look for each other in a grid whose cells fit the largest of them. Large ones try every other."""
    movable = _list_bodies(bodies, broad, 0, True)
    count = _list_bodies(bodies, broad, movable, False)
    small, cell = -1.0, 1e-9
    if count > _FEW_BODIES:
        total = 0.0
        for index in range(count):
            total += _size(broad, index)
        small = 3 * total / count
        for index in range(count):
            cell = max(cell, _size(broad, index)) if _size(broad, index) <= small else cell
        broad.heads.fill(-1)

    for index in range(count):
        if _size(broad, index) <= small:
            _meet_neighbours(bodies, broad, contacts, index, cell, index < movable)
            continue
        for other in range(min(index, movable) if small < 0 else count if index < movable else movable):
            if _boxes_touch(broad, index, other) and (other < index or _size(broad, other) <= small):
                _meet(bodies, broad, contacts, other, index)


def _list_bodies(bodies: Query[Body], broad: BroadPhase, count: int, movable: bool) -> int:
    for body in bodies:
        if (body.mass > 0) == movable:
            broad.boxes[count, _X], broad.boxes[count, _REACH_X] = body.x, body.reach(1.0, 0.0)
            broad.boxes[count, _Y], broad.boxes[count, _REACH_Y] = body.y, body.reach(0.0, 1.0)
            broad.notes[count, _ID] = body.entity_id
            count += 1
    return count


def _size(broad: BroadPhase, index: int) -> float:
    return 2 * max(broad.boxes[index, _REACH_X], broad.boxes[index, _REACH_Y])


def _meet_neighbours(
    bodies: Query[Body], broad: BroadPhase, contacts: Events[Contact], index: int, cell: float, joins: bool
) -> None:
    """Meets the bodies that are in the grid so far, so that each pair meets once. Only movable ones join it."""
    column, row = math.floor(broad.boxes[index, _X] / cell), math.floor(broad.boxes[index, _Y] / cell)
    for y in range(row - 1, row + 2):
        for x in range(column - 1, column + 2):
            other = broad.heads[_bucket(broad, x, y)]
            while other >= 0:
                is_here = broad.notes[other, _CELL_X] == x and broad.notes[other, _CELL_Y] == y
                if is_here and _boxes_touch(broad, index, other):
                    _meet(bodies, broad, contacts, other, index)
                other = broad.notes[other, _NEXT]
    if joins:
        bucket = _bucket(broad, column, row)
        broad.notes[index, _CELL_X], broad.notes[index, _CELL_Y] = column, row
        broad.notes[index, _NEXT], broad.heads[bucket] = broad.heads[bucket], index


def _bucket(broad: BroadPhase, column: int, row: int) -> int:
    return (column + row * 2654435761) & (len(broad.heads) - 1)


def _boxes_touch(broad: BroadPhase, first: int, second: int) -> bool:
    boxes = broad.boxes
    across = abs(boxes[first, _X] - boxes[second, _X]) <= boxes[first, _REACH_X] + boxes[second, _REACH_X]
    upright = abs(boxes[first, _Y] - boxes[second, _Y]) <= boxes[first, _REACH_Y] + boxes[second, _REACH_Y]
    return across & upright


def _meet(bodies: Query[Body], broad: BroadPhase, contacts: Events[Contact], index: int, other: int) -> None:
    first, second = bodies.get(broad.notes[index, _ID]), bodies.get(broad.notes[other, _ID])
    if first is None or second is None or not (first.layer & second.touches and second.layer & first.touches):
        return
    depth, x, y = overlap(first, second)
    if depth <= 0:
        return
    closing = max(0.0, (first.vx - second.vx) * x + (first.vy - second.vy) * y)
    contacts.send(Contact(first=first, second=second, normal_x=x, normal_y=y, speed=closing))
    if first.solid and second.solid:
        share = 1.0 if second.mass == 0 else 0.0 if first.mass == 0 else second.mass / (first.mass + second.mass)
        kick = closing * (1 + max(first.bounce, second.bounce))
        _shove(first, -x * share, -y * share, depth, kick)
        _shove(second, x * (1 - share), y * (1 - share), depth, kick)


def _shove(body: Body, x: float, y: float, depth: float, kick: float) -> None:
    body.x += x * depth
    body.y += y * depth
    body.vx += x * kick
    body.vy += y * kick
