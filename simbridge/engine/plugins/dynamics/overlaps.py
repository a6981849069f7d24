"""Measures how far apart two shapes are, and when one that moves first reaches the other.

Swapping or mirroring the shapes changes only the signs of the results, down to the last bit.
"""

import math
from typing import Any

from simbridge.engine.plugins.spatial import rotated
from simbridge.jit.compile import not_inlined

_PARALLEL = 1e-3  # the sine of an angle below which two sides count as parallel


ShapeRecord = Any
"""A record with a shape's fields. A circle's width and height are 0."""
Separation = tuple[float, float, float, bool]
"""The gap, which is negative in an overlap; the normal, from first to second; and whether a corner decides it."""


def reach(shape: ShapeRecord, x: float, y: float) -> float:
    """Returns how far a shape extends from its centre along a unit vector."""
    along, across = rotated(x, y, shape.axis_x, -shape.axis_y)
    return float(shape.radius + abs(along) * shape.half_width + abs(across) * shape.half_height)


def separation(first: ShapeRecord, second: ShapeRecord, x: float, y: float, slack: float) -> Separation:
    """Returns the separation of two shapes, with the second's centre at (x, y) from the first's.

    A contact within `slack` of a corner counts as being at the corner.
    """
    radius = first.radius + second.radius
    if radius == 0:
        return _of_boxes(first, second, x, y, slack)
    if first.radius > 0 and second.radius > 0:
        apart = math.sqrt(x * x + y * y)
        return (apart - radius, x / apart, y / apart, False) if apart > 0 else (-radius, 0.0, 1.0, False)
    box = second if first.radius > 0 else first
    along, across = rotated(x, y, box.axis_x, -box.axis_y)
    past_end, past_side = abs(along) - box.half_width, abs(across) - box.half_height
    is_round = past_end > 0 and past_side > 0
    if is_round:
        gap = math.sqrt(past_end * past_end + past_side * past_side)
        past_end, past_side = past_end / gap, past_side / gap
    else:
        gap = max(past_end, past_side)
        past_end, past_side = (1.0, 0.0) if past_end > past_side else (0.0, 1.0)
    x, y = rotated(math.copysign(past_end, along), math.copysign(past_side, across), box.axis_x, box.axis_y)
    return gap - radius, x, y, is_round


@not_inlined
def _of_boxes(first: ShapeRecord, second: ShapeRecord, x: float, y: float, slack: float) -> Separation:
    """Returns the separation of two boxes, which is the largest along any of their four sides' directions."""
    gap, best_x, best_y, next_best = -math.inf, 0.0, 0.0, -math.inf
    for side in range(4):
        axis_x, axis_y = _side(first, second, side)
        apart = x * axis_x + y * axis_y
        here = abs(apart) - (reach(first, axis_x, axis_y) + reach(second, axis_x, axis_y))
        if abs(axis_x * best_y - axis_y * best_x) > _PARALLEL:
            next_best = max(next_best, min(here, gap))
        if here > gap or (here == gap and abs(axis_y) > abs(best_y)):
            sign = math.copysign(1.0, apart)
            gap, best_x, best_y = here, axis_x * sign, axis_y * sign
    return gap, best_x, best_y, next_best > gap - 3 * slack


def time_of_impact(
    first: ShapeRecord, second: ShapeRecord, x: float, y: float, dx: float, dy: float, slack: float
) -> float:
    """Returns the share of its move (dx, dy) after which the second shape is `slack` deep in the first.

    It is above 1 if they do not meet in this move, as with shapes that only graze each other.
    """
    radius = first.radius + second.radius
    if first.radius > 0 and second.radius > 0:
        return _time_to_circle(x, y, dx, dy, radius - min(slack, radius / 2))
    box = second if first.radius > 0 else first
    enter, leave = 0.0, 1.0
    for side in range(2 if radius > 0 else 4):
        axis_x, axis_y = _side(box, second, side)
        apart, speed = x * axis_x + y * axis_y, dx * axis_x + dy * axis_y
        extent = reach(first, axis_x, axis_y) + reach(second, axis_x, axis_y)
        extent -= min(slack, extent / 2)
        if speed != 0:
            ahead = -apart if speed > 0 else apart
            enter, leave = max(enter, (ahead - extent) / abs(speed)), min(leave, (ahead + extent) / abs(speed))
        if enter >= leave or (speed == 0 and abs(apart) >= extent):
            return math.inf
    x, y = rotated(x + dx * enter, y + dy * enter, box.axis_x, -box.axis_y)
    if radius == 0 or abs(x) <= box.half_width or abs(y) <= box.half_height:
        return enter
    # The circle has come near a corner, which it may yet miss.
    x, y = x - math.copysign(box.half_width, x), y - math.copysign(box.half_height, y)
    dx, dy = rotated(dx, dy, box.axis_x, -box.axis_y)
    return enter + _time_to_circle(x, y, dx, dy, radius - min(slack, radius / 2))


def _time_to_circle(x: float, y: float, dx: float, dy: float, radius: float) -> float:
    if x * x + y * y < radius * radius:
        return 0.0
    closing, squared_speed, off_line = -(x * dx + y * dy), dx * dx + dy * dy, x * dy - y * dx
    spare = radius * radius * squared_speed - off_line * off_line
    return (closing - math.sqrt(spare)) / squared_speed if closing > 0 and spare > 0 else math.inf


def _side(first: ShapeRecord, second: ShapeRecord, number: int) -> tuple[float, float]:
    box = first if number < 2 else second
    return (-box.axis_y, box.axis_x) if number & 1 else (box.axis_x, box.axis_y)
