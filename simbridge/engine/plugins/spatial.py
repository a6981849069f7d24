"""The components that physics and the ready sensors understand."""

import math

from simbridge.engine.ecs.components import Component


class Position(Component):
    x: float
    y: float


class Velocity(Component):
    """In units a tick."""

    vx: float
    vy: float


class Heading(Component):
    """Ready sensors turn with an entity that has this, so that their first axis points ahead."""

    angle: float


class Shape(Position):
    """A circle if it has a radius, and otherwise a box, whose width lies along the unit vector `axis`."""

    radius: float
    half_width: float
    half_height: float
    axis_x: float = 1.0
    axis_y: float

    def stretch(self, x1: float, y1: float, x2: float, y2: float) -> None:
        """Makes this box reach from one point to another. Its height is then its thickness."""
        length = math.sqrt((x2 - x1) ** 2 + (y2 - y1) ** 2)
        self.x, self.y, self.half_width = (x1 + x2) / 2, (y1 + y2) / 2, length / 2
        self.axis_x, self.axis_y = (x2 - x1) / length, (y2 - y1) / length

    def reach(self, direction_x: float, direction_y: float) -> float:
        """How far the shape extends from its centre along a unit vector."""
        along, across = rotated(direction_x, direction_y, self.axis_x, -self.axis_y)
        return self.radius + abs(along) * self.half_width + abs(across) * self.half_height


def rotated(x: float, y: float, cos: float, sin: float) -> tuple[float, float]:
    return x * cos - y * sin, x * sin + y * cos


def distance(first: Position, second: Position) -> float:
    return math.sqrt((first.x - second.x) ** 2 + (first.y - second.y) ** 2)
