"""A sensor is a function of one entity, and of whatever else it asks for, that gives numbers to see."""

import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from simbridge.core.encoder import parts_returned_by
from simbridge.core.errors import GameError, UsageError
from simbridge.core.specs import Part
from simbridge.engine.ecs.app import App, several
from simbridge.engine.ecs.components import Kind
from simbridge.engine.ecs.schedule import System


@dataclass(frozen=True, init=False)
class Sensor:
    """A sensor that fills an array: `Sensor(see_board, (6, 7))`, where `see_board` takes `out: Array[float]`.

    The array starts as zeros. With a tuple of functions, each fills one layer of the first axis.
    """

    function: System | tuple[System, ...]
    shape: tuple[int, ...]
    name: str
    rays: tuple[tuple[float, float], ...]
    """For the overlay: the angle and length of each ray, whose closeness is in the first row."""
    fills_all: bool
    """Says that it always writes every number, so that they need not start as zeros."""

    def __init__(
        self, function: System | tuple[System, ...], shape: int | Sequence[int], name: str = "",
        rays: tuple[tuple[float, float], ...] = (), fills_all: bool = False,
    ) -> None:  # fmt: skip
        sizes = several(shape)
        are_sizes = sizes and all(isinstance(size, int | np.integer) and size > 0 for size in sizes)
        if not are_sizes or (isinstance(function, tuple) and (len(function),) != sizes[:-1][:1]):
            raise GameError(f"A Sensor needs a shape of whole sizes above 0 that fits its functions, not {shape!r}.")
        vars(self).update(function=function, shape=tuple(map(int, sizes)), name=name, rays=rays, fills_all=fills_all)

    @property
    def functions(self) -> tuple[System, ...]:
        return self.function if isinstance(self.function, tuple) else (self.function,)


@dataclass(frozen=True)
class SensorRecipe:
    """Makes a sensor once the game is fully declared, from the app and the kind that will see."""

    make: Callable[[App, type[Kind]], "AnySensor"]


@dataclass(frozen=True)
class Stack:
    sensors: tuple["AnySensor", ...]
    frames: int


AnySensor = System | Sensor | SensorRecipe | Stack


def stacked(frames: int, *sensors: AnySensor) -> Stack:
    """What the sensors gave at the latest few decisions, oldest first. A new life starts with copies of its first."""
    if frames < 1 or not sensors:
        raise GameError("stacked takes a number of frames above 0, and then sensors.")
    return Stack(sensors, frames)


def made(sensors: Sequence[AnySensor], app: App, kind: type[Kind]) -> tuple[AnySensor, ...]:
    """The same sensors, with no recipes left among them."""
    results: list[AnySensor] = []
    for sensor in sensors:
        if isinstance(sensor, SensorRecipe):
            results += made([sensor.make(app, kind)], app, kind)
        elif isinstance(sensor, Stack):
            inner = made(sensor.sensors, app, kind)
            if any(isinstance(one, Stack) for one in inner):
                raise GameError("A stacked sensor cannot be stacked again.")
            results.append(Stack(inner, sensor.frames))
        else:
            results.append(sensor)
    return tuple(results)


def parts_of(sensor: AnySensor) -> tuple[Part, ...]:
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
