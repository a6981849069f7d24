"""Ready sensors. Give a brain a list of them, and of your own. Those that look around turn with a `Heading`."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np

from simbridge.core.errors import GameError, unknown
from simbridge.engine.brains.brain import Brain
from simbridge.engine.brains.sensors import Sensor, SensorRecipe
from simbridge.engine.ecs.app import App
from simbridge.engine.ecs.components import ALIVE, Component, Kind, Resource, field_owners
from simbridge.engine.ecs.fields import Array, ArrayShape
from simbridge.engine.ecs.parameters import Query
from simbridge.engine.ecs.schedule import System
from simbridge.engine.plugins.spatial import Heading, Shape, rotated

Channel = type[Component] | tuple[type[Resource], str]


def fields(*names: str) -> SensorRecipe:
    """Returns a sensor that gives some of the entity's own fields, as in `fields("x", "y", "health")`."""

    def make(_: App, kind: type[Kind]) -> Sensor:
        copy = _copier(kind, names, 0)

        def own_fields(me: Brain, out: Array[float]) -> None:
            copy(me, out)

        return Sensor(own_fields, len(names), "+".join(names))

    return _recipe(names, make)


def one_hot(name: str, choices: int | Iterable[int]) -> SensorRecipe:
    """Returns a sensor with a number for each choice: 1 if the entity's field `name` holds that choice, or else 0.

    Args:
        name: A field of the entity.
        choices: The values that it can hold: a count, an `IntEnum` or a list.
    """
    values = np.array(range(choices) if isinstance(choices, int) else list(choices), np.int64)

    def one_hot_field(me: Brain, out: Array[float]) -> None:
        for index in range(len(values)):
            out[index] = getattr(me, name) == values[index]

    return _recipe([name], lambda *_: Sensor(one_hot_field, values.shape, name))


def alive(kind: type[Kind]) -> SensorRecipe:
    """Returns a sensor with a number for each row of a kind's pool: 1 if an entity lives there, or else 0.

    The entities that were given to `app.spawn` keep their order, so `alive(Brick)` shows which bricks are left.
    """

    def living(entities: Any, out: Array[float]) -> None:
        for row in range(len(out)):
            out[row] = entities._nth(row)._state >= ALIVE

    function = _with_annotations(living, entities=_query(kind))
    return _recipe([], lambda app, _: Sensor(function, (app.capacity(kind),), f"alive {kind.__name__}", fills_all=True))


def nearest(
    component: type[Component], k: int, *, velocity: bool = False, extra: Sequence[str] = (),
    where: Callable[[Any, Any], bool] | None = None,
) -> SensorRecipe:  # fmt: skip
    """Returns a sensor that describes the `k` nearest other entities that have a component, nearest first.

    Each gets a row: a 1, its distance, its offset (two numbers), its velocity if asked for (two), and its `extra`
    fields. A row with no entity is all zeros. Offsets and velocities turn with the seeing entity's `Heading`.

    Args:
        component: The kind or component to look for. It needs `x` and `y`, as does the entity that sees.
        k: The number of rows.
        velocity: Whether to give each one's `vx` and `vy`.
        extra: More of each one's fields to give.
        where: A function `where(me, other)` that returns False for those to leave out, such as one's own team.

    Example:
        ```python
        sensor = nearest(Enemy, 3, velocity=True, extra=["health"])
        ```
    """
    _require_fields(component, ["x", "y", *extra, *(["vx", "vy"] * velocity)])
    first_extra = 4 + 2 * velocity
    width, wanted, copy = first_extra + len(extra), where or _anyone, _copier(component, extra, first_extra)
    add_velocity = _add_velocity if velocity else _add_nothing

    def make(_: App, kind: type[Kind]) -> Sensor:
        facing = _facing_of(kind)

        def nearest_others(me: Any, others: Any, out: Any) -> None:
            cos, sin = facing(me)
            for other in others:
                gap = math.sqrt((other.x - me.x) ** 2 + (other.y - me.y) ** 2)
                if other is me or not wanted(me, other) or (out[k - 1, 0] and out[k - 1, 1] <= gap):
                    continue
                place = k - 1
                while place > 0 and (not out[place - 1, 0] or out[place - 1, 1] > gap):
                    for column in range(width):
                        out[place, column] = out[place - 1, column]
                    place -= 1
                row = out[place]
                row[0], row[1] = 1.0, gap
                row[2], row[3] = rotated(other.x - me.x, other.y - me.y, cos, -sin)
                add_velocity(other, row, cos, sin)
                copy(other, row)

        function = _with_annotations(nearest_others, me=kind, others=_query(component), out=Array[float])
        return Sensor(function, (k, width), f"nearest {component.__name__}")

    return _recipe(["x", "y"], make)


def rays(
    count: int, length: float, *, spread: float = math.tau, sees: Sequence[type[Shape]] = (Shape,)
) -> SensorRecipe:
    """Returns a sensor that casts a fan of rays from the entity, each of which stops at the first shape that it hits.

    The first row holds each ray's closeness, from 1 at the entity to 0 at `length`. If `sees` has several classes, a
    row for each follows, with a 1 for the rays that hit one of that class. The fan turns with the entity's `Heading`.

    Args:
        count: The number of rays. They run from right to left, in the directions that `ray_angles` gives.
        length: How far each ray reaches.
        spread: The angle that the fan covers, in radians. By default it is the full circle.
        sees: The kinds or components that stop a ray. Each must have `Shape`.

    Example:
        ```python
        sensor = rays(9, 0.5, spread=2.0, sees=[Wall])
        ```
    """
    if count < 1 or not length > 0 or not all(issubclass(cls, Shape) for cls in sees):
        raise GameError("rays takes a count and a length above 0, and sees classes that have the Shape component.")
    angles = ray_angles(count, spread)
    forward, sideways = np.cos(angles), np.sin(angles)
    rows, class_of = 1 + len(sees) * (len(sees) > 1), _classifier(sees)

    def make(_: App, kind: type[Kind]) -> Sensor:
        facing = _facing_of(kind)

        def cast_rays(me: Any, shapes: Query[Shape], out: Any) -> None:
            cos, sin = facing(me)
            for shape in shapes:
                x, y, reach = (
                    me.x - shape.x,
                    me.y - shape.y,
                    length + shape.radius + shape.half_width + shape.half_height,
                )
                if x * x + y * y > reach * reach or shape is me or class_of(shape) == 0:
                    continue
                x, y = rotated(x, y, shape.axis_x, -shape.axis_y)
                turn_cos, turn_sin = rotated(cos, sin, shape.axis_x, -shape.axis_y)
                for ray in range(count):
                    dx, dy = rotated(forward[ray], sideways[ray], turn_cos, turn_sin)
                    closeness = 1 - _ray_distance(shape, x, y, dx, dy) / length
                    if closeness > out[0, ray]:
                        out[0, ray] = closeness
                        for row in range(1, rows):
                            out[row, ray] = row == class_of(shape)

        return Sensor(
            _with_annotations(cast_rays, me=kind, out=Array[float]),
            (rows, count),
            "rays",
            tuple((angle, length) for angle in angles.tolist()),
        )

    return _recipe(["x", "y"], make)


def ray_angles(count: int, spread: float = math.tau) -> Any:
    """Returns the directions of the rays of `rays`, in radians from straight ahead. A full circle starts at 0."""
    if spread >= math.tau or count == 1:
        return np.arange(count) * math.tau / count
    return np.linspace(-spread / 2, spread / 2, count)


def grid(radius: int, *channels: Channel, cell: float = 1.0, outside: float = 1.0) -> SensorRecipe:
    """Returns a sensor that shows a square of cells around the entity, indexed [channel, x, y].

    The square turns with the entity's `Heading`.

    Args:
        radius: The number of cells to each side of the entity's own.
        *channels: What each channel shows. A kind or a component gives a 1 in each cell where such an entity is.
            `(Resource, "field")` gives a window on a 2D array of that resource, which is indexed [x, y] in cells.
        cell: The size of a cell, in the units of `x` and `y`.
        outside: The number that is shown past the edges of an array.

    Example:
        ```python
        sensor = grid(4, Enemy, Ball, cell=0.1)
        ```
    """
    side = 2 * radius + 1

    def entity_channel(component: type[Component], kind: type[Kind]) -> System:
        _require_fields(component, ["x", "y"])
        facing = _facing_of(kind)

        def mark_entities(me: Any, others: Any, out: Any) -> None:
            cos, sin = facing(me)
            for other in others:
                x, y = rotated((other.x - me.x) / cell, (other.y - me.y) / cell, cos, -sin)
                column, row = math.floor(x + 0.5) + radius, math.floor(y + 0.5) + radius
                if 0 <= column < side and 0 <= row < side and other is not me:
                    out[column, row] = 1.0

        return _with_annotations(mark_entities, me=kind, others=_query(component), out=Array[float])

    def array_channel(resource: type[Resource], name: str, kind: type[Kind]) -> System:
        _require_fields(resource, [name])
        facing = _facing_of(kind)

        def copy_window(me: Any, source: Any, out: Any) -> None:
            cells, (cos, sin) = getattr(source, name), facing(me)
            for column in range(side):
                for row in range(side):
                    dx, dy = rotated(float(column - radius), float(row - radius), cos, sin)
                    x, y = math.floor(me.x / cell + dx + 0.5), math.floor(me.y / cell + dy + 0.5)
                    out[column, row] = cells[x, y] if 0 <= x < cells.shape[0] and 0 <= y < cells.shape[1] else outside

        return _with_annotations(copy_window, me=kind, source=resource, out=Array[float])

    def make(_: App, kind: type[Kind]) -> Sensor:
        functions = [
            array_channel(*one, kind) if isinstance(one, tuple) else entity_channel(one, kind) for one in channels
        ]
        return Sensor(tuple(functions), (len(channels), side, side), "grid")

    return _recipe(["x", "y"], make)


def _ray_distance(shape: Shape, x: float, y: float, dx: float, dy: float) -> float:
    """Returns the distance to a shape from a point along a unit direction, both in its frame. It is 0 inside."""
    if shape.radius > 0:
        middle, off_line = -(x * dx + y * dy), x * dy - y * dx
        spare = shape.radius * shape.radius - off_line * off_line
        if spare < 0:
            return math.inf
        enter, leave = middle - math.sqrt(spare), middle + math.sqrt(spare)
    else:
        per_x, per_y = 1 / (dx if abs(dx) > 1e-12 else 1e-12), 1 / (dy if abs(dy) > 1e-12 else 1e-12)
        spare_x, spare_y = shape.half_width * abs(per_x), shape.half_height * abs(per_y)
        enter, leave = max(-x * per_x - spare_x, -y * per_y - spare_y), min(-x * per_x + spare_x, -y * per_y + spare_y)
    return max(enter, 0.0) if max(enter, 0.0) <= leave else math.inf


def _recipe(own_fields: Sequence[str], make: Callable[[App, type[Kind]], Sensor]) -> SensorRecipe:
    """Returns a recipe that first checks that the kind which sees has `own_fields`."""

    def checked(app: App, kind: type[Kind]) -> Sensor:
        _require_fields(kind, own_fields)
        return make(app, kind)

    return SensorRecipe(checked)


def _require_fields(cls: type, names: Sequence[str]) -> None:
    for name in names:
        if name not in field_owners(cls):
            raise GameError(
                "A sensor reads a field that is not there. "
                + unknown(f"field of {cls.__name__}", name, field_owners(cls))
            )


def _with_annotations(function: System, **annotations: Any) -> System:
    """Sets a function's annotations, and so its query, to classes that the sensor's user has chosen."""
    function.__annotations__.update(annotations)
    return function


def _query(cls: type) -> Any:
    return Query.__class_getitem__(cls)  # type: ignore[attr-defined]


def _copier(cls: type, names: Sequence[str], start: int) -> Callable[[Any, Any], None]:
    """Makes a function that copies an entity's named fields into an array, from the index `start` on."""
    for name in names:
        if isinstance(getattr(cls, name, None), ArrayShape):
            raise GameError(f"{cls.__name__}.{name} is an array. Show it with a Sensor of your own, or with grid.")
    lines = [f"out[{index}] = entity.{name}" for index, name in enumerate(names, start)]
    return _function_from_source("copy_fields", "entity, out", [*lines, "return"], {})


def _classifier(classes: Sequence[type[Component]]) -> Callable[[Any], int]:
    """Makes a function that gives the number, from 1, of the first class that an entity has, or 0 if it has none."""
    named = {f"class_{number}": cls for number, cls in enumerate(classes, 1)}
    lines = [f"if entity.has({name}): return {number}" for number, name in enumerate(named, 1)]
    return _function_from_source("classify", "entity", [*lines, "return 0"], named)


def _function_from_source(
    name: str, parameters: str, lines: Sequence[str], known: dict[str, Any]
) -> Callable[..., Any]:
    """Makes a function from lines of source, since compiled code cannot loop over names or classes."""
    scope = {"__name__": __name__, **known}
    exec("\n    ".join([f"def {name}({parameters}):", *lines]), scope)
    return cast(Callable[..., Any], scope[name])


def _facing_of(kind: type[Kind]) -> Callable[[Any], tuple[float, float]]:
    if issubclass(kind, Heading):
        return lambda me: (math.cos(me.angle), math.sin(me.angle))
    return lambda me: (1.0, 0.0)


def _anyone(me: Any, other: Any) -> bool:
    return True


def _add_velocity(other: Any, row: Any, cos: float, sin: float) -> None:
    row[4], row[5] = rotated(other.vx, other.vy, cos, -sin)


def _add_nothing(other: Any, row: Any, cos: float, sin: float) -> None:
    pass
