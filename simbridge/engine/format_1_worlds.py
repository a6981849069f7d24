"""Plays replays of format 1 by the physics, the float actions and the checksum that they were recorded with.

Their checksums cover the working memory too, so nothing here may change.
"""

import inspect
import math
import zlib
from dataclasses import replace
from typing import Any, cast

import numpy as np

from simbridge.engine.brains.brain import BrainDeclaration
from simbridge.engine.ecs.app import App
from simbridge.engine.ecs.components import Event, Resource, field_owners
from simbridge.engine.ecs.fields import Array, array, as_stored
from simbridge.engine.ecs.maths import clamp
from simbridge.engine.ecs.parameters import Events, Query
from simbridge.engine.ecs.schedule import System, Update
from simbridge.engine.plugins.physics import Body, Contact, PhysicsState, most_bodies, move_bodies
from simbridge.engine.plugins.spatial import Shape, rotated
from simbridge.engine.worlds import Worlds

_FEW_BODIES = 40  # for which trying every pair is quicker than a grid
_X, _Y, _REACH_X, _REACH_Y = range(4)
_ID, _CELL_X, _CELL_Y, _NEXT = range(4)


Overlap = tuple[float, float, float]


class Format1Worlds(Worlds):
    """One world of a game, which follows the rules of format 1."""

    def __init__(self, app: App, seed: int, *, debug: bool) -> None:
        for number, group in enumerate(app.schedules[Update]):
            if move_bodies in group.systems:
                state = cast(PhysicsState, app.resources.pop(PhysicsState))
                systems = _mover(state.gravity_x, state.gravity_y), collide_bodies
                app.schedules[Update][number] = replace(group, systems=systems)
        for number, declared in enumerate(app.extensions):
            if isinstance(declared, BrainDeclaration):
                actions = {name: _as_they_were_read(choices) for name, choices in declared.actions.items()}
                app.extensions[number] = replace(declared, actions=actions, keys=())
        super().__init__(app, 1, seed, debug=debug)

    def checksum(self) -> int:
        total = 0
        for table in self.layout.tables.values():
            for name in () if issubclass(table.cls, Event) else ("_state", *_fields_of(table.cls)):
                if name in table.columns:
                    total = zlib.crc32(self.memory.cells(table.columns[name], 0).tobytes(), total)
        return total


class _RoundedChoice(float):
    """A choice that systems read after it has been rounded to 32 bits, under its own label."""

    label: str

    def __str__(self) -> str:
        return self.label


def _as_they_were_read(choices: Any) -> Any:
    def rounded(choice: float) -> float:
        number = _RoundedChoice(as_stored(choice))
        number.label = str(choice)
        return number

    if not isinstance(choices, list | tuple | np.ndarray):
        return choices
    return [rounded(choice) if isinstance(choice, float) else choice for choice in choices]


def _fields_of(cls: type) -> list[str]:
    """Lists a class's fields in the order that they had before `Body` had a friction."""
    declared = [
        name
        for base in reversed(cls.__mro__)
        for name in inspect.get_annotations(base)
        if (base, name) != (Body, "friction")
    ]
    return [name for name in dict.fromkeys(declared) if name in field_owners(cls)]


def _buckets(app: App) -> int:
    return 1 if most_bodies(app) <= _FEW_BODIES else 4 << most_bodies(app).bit_length()


class BroadPhase(Resource):
    """Working memory: the bodies' bounding boxes, and a hash grid of chains through them."""

    boxes: Array[float] = array(most_bodies, 4)
    notes: Array[int] = array(most_bodies, 4)
    heads: Array[int] = array(_buckets)


def _mover(pull_x: float, pull_y: float) -> System:
    def drift_bodies(bodies: Query[Body]) -> None:
        for body in bodies:
            body.vx = (body.vx + pull_x * (body.mass > 0)) * (1 - body.drag)
            body.vy = (body.vy + pull_y * (body.mass > 0)) * (1 - body.drag)
            body.x += body.vx
            body.y += body.vy

    return drift_bodies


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


def overlap(first: Shape, second: Shape) -> Overlap:
    """Returns how deeply two shapes overlap, and the x and y of the direction that parts them."""
    if second.radius > 0:
        return _with_circle(first, second)
    if first.radius > 0:
        depth, x, y = _with_circle(second, first)
        return depth, -x, -y
    return _of_boxes(first, second)


def _with_circle(shape: Shape, circle: Shape) -> Overlap:
    # To this, a circle is a box of no size with a rounded edge.
    along, across = rotated(circle.x - shape.x, circle.y - shape.y, shape.axis_x, -shape.axis_y)
    out_along = along - clamp(along, -shape.half_width, shape.half_width)
    out_across = across - clamp(across, -shape.half_height, shape.half_height)
    gap = math.sqrt(out_along * out_along + out_across * out_across)
    if gap > 0:
        normal = out_along / gap, out_across / gap
    elif shape.half_width - abs(along) < shape.half_height - abs(across):  # inside, so out by the nearest side
        gap, normal = abs(along) - shape.half_width, (math.copysign(1.0, along), 0.0)
    else:
        gap, normal = abs(across) - shape.half_height, (0.0, math.copysign(1.0, across))
    x, y = rotated(normal[0], normal[1], shape.axis_x, shape.axis_y)
    return shape.radius + circle.radius - gap, x, y


def _of_boxes(first: Shape, second: Shape) -> Overlap:
    """Two boxes are apart if they are apart along any of their four sides' directions."""
    least = math.inf, 1.0, 0.0
    a, b, c, d = first.axis_x, first.axis_y, second.axis_x, second.axis_y
    for x, y in (a, b), (-b, a), (c, d), (-d, c):
        apart = (second.x - first.x) * x + (second.y - first.y) * y
        depth, sign = first.reach(x, y) + second.reach(x, y) - abs(apart), math.copysign(1.0, apart)
        if depth < least[0]:
            least = depth, x * sign, y * sign
    return least
