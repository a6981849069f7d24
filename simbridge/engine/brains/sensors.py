"""A sensor is a function of one entity, and of whatever else it asks for, that gives numbers to see."""

import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from simbridge.core.encoder import parts_returned_by
from simbridge.core.errors import GameError, UsageError
from simbridge.core.specs import Part
from simbridge.engine.ecs.app import App, as_tuple
from simbridge.engine.ecs.components import Kind
from simbridge.engine.ecs.schedule import System


@dataclass(frozen=True, init=False)
class Sensor:
    """A sensor that fills an array, for observations that are too many to return as a tuple.

    Args:
        function: A function that takes the entity, whatever else it needs, and `out: Array[float]`, which starts as
            zeros. With a tuple of functions, each fills one channel, which is one index of the first axis.
        shape: The array's length, or its size in each dimension.
        name: The name of this part of the observation. By default it is the function's.
        rays: For the overlay to draw, the angle and length of each ray whose closeness is in the array's first row.
        fills_all: A promise that the function always writes every number, which saves clearing them.

    Example:
        ```python
        def see_enemies(me: Paddle, enemies: Query[Enemy], out: Array[float]) -> None:
            for row, enemy in enumerate(enemies):
                out[row, 0], out[row, 1] = enemy.x - me.x, enemy.y - me.y


        sensor = Sensor(see_enemies, (8, 2))
        ```
    """

    function: System | tuple[System, ...]
    shape: tuple[int, ...]
    name: str
    rays: tuple[tuple[float, float], ...]
    fills_all: bool

    def __init__(
        self, function: System | tuple[System, ...], shape: int | Sequence[int], name: str = "",
        rays: tuple[tuple[float, float], ...] = (), fills_all: bool = False,
    ) -> None:  # fmt: skip
        sizes = as_tuple(shape)
        are_sizes = sizes and all(isinstance(size, int | np.integer) and size > 0 for size in sizes)
        if not are_sizes or (isinstance(function, tuple) and (len(function),) != sizes[:-1][:1]):
            raise GameError(f"A Sensor needs a shape of whole sizes above 0 that fits its functions, not {shape!r}.")
        vars(self).update(function=function, shape=tuple(map(int, sizes)), name=name, rays=rays, fills_all=fills_all)

    @property
    def functions(self) -> tuple[System, ...]:
        """The sensor's one function or its several, as a tuple."""
        return self.function if isinstance(self.function, tuple) else (self.function,)


@dataclass(frozen=True)
class SensorRecipe:
    """A sensor that can be made only once the game is fully declared, from the app and the kind that will see."""

    make: Callable[[App, type[Kind]], "AnySensor"]


@dataclass(frozen=True)
class Stack:
    """Sensors together with the number of decisions for which their numbers are kept. `stacked` makes one."""

    sensors: tuple["AnySensor", ...]
    frames: int


AnySensor = System | Sensor | SensorRecipe | Stack


def stacked(frames: int, *sensors: AnySensor) -> Stack:
    """Returns a sensor that gives what other sensors gave at the latest `frames` decisions, oldest first.

    This lets a brain see motion. A new life starts with copies of its first frame, so nothing crosses a reset.

    Example:
        ```python
        sensor = stacked(4, fields("x", "y"))
        ```
    """
    if frames < 1 or not sensors:
        raise GameError("stacked takes a number of frames above 0, and then sensors.")
    return Stack(sensors, frames)


def resolve_recipes(sensors: Sequence[AnySensor], app: App, kind: type[Kind]) -> tuple[AnySensor, ...]:
    """Returns the sensors with each recipe replaced by the sensor that it makes."""
    results: list[AnySensor] = []
    for sensor in sensors:
        if isinstance(sensor, SensorRecipe):
            results += resolve_recipes([sensor.make(app, kind)], app, kind)
        elif isinstance(sensor, Stack):
            inner = resolve_recipes(sensor.sensors, app, kind)
            if any(isinstance(one, Stack) for one in inner):
                raise GameError("A stacked sensor cannot be stacked again.")
            results.append(Stack(inner, sensor.frames))
        else:
            results.append(sensor)
    return tuple(results)


def parts_of(sensor: AnySensor) -> tuple[Part, ...]:
    """Returns the named parts that a sensor adds to an observation."""
    if isinstance(sensor, Sensor):
        return (Part(sensor.name or sensor.functions[0].__name__, sensor.shape),)
    if isinstance(sensor, Stack):
        inner = [part for one in sensor.sensors for part in parts_of(one)]
        frame = inner[0].shape if len(inner) == 1 else (sum(part.size for part in inner),)
        return (Part("+".join(part.name for part in inner), (sensor.frames, *frame)),)
    if not hasattr(sensor, "__code__"):
        raise GameError(f"A sensor is a function, a Sensor or a ready-made one, not {sensor!r}.")
    try:
        return parts_returned_by(typing.cast(System, sensor))
    except UsageError as error:
        raise GameError(f"The sensor {error}") from None
