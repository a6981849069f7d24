"""The components that physics and the ready sensors understand."""

import math

from simbridge.engine.ecs.components import Component


class Position(Component):
    """A component for where an entity is, as `x` and `y`, in any unit of length."""

    x: float
    y: float


class Velocity(Component):
    """A component for how far an entity moves in each tick, as `vx` and `vy`. Only physics applies it by itself."""

    vx: float
    vy: float


class Heading(Component):
    """A component for the way that an entity faces, as an `angle` in radians from the x axis towards the y axis.

    `nearest`, `rays` and `grid` turn with an entity that has it, so that their first axis points ahead.
    """

    angle: float


class Shape(Position):
    """A component for an entity's outline, which physics and `rays` use. `x` and `y` are its centre.

    It is a circle if its `radius` is above 0. Otherwise it is a box, which reaches `half_width` each way along the unit
    vector (`axis_x`, `axis_y`), and `half_height` each way across it.
    """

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
        """Returns how far the shape extends from its centre along a unit vector."""
        along, across = rotated(direction_x, direction_y, self.axis_x, -self.axis_y)
        return self.radius + abs(along) * self.half_width + abs(across) * self.half_height


def rotated(x: float, y: float, cos: float, sin: float) -> tuple[float, float]:
    """Returns the vector (x, y), turned from the x axis towards the y axis by the angle with this cosine and sine."""
    return x * cos - y * sin, x * sin + y * cos


def distance(first: Position, second: Position) -> float:
    """Returns the distance between the centres of two entities."""
    return math.sqrt((first.x - second.x) ** 2 + (first.y - second.y) ** 2)
