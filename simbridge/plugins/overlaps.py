"""How two shapes overlap: the depth, which is negative if they are apart, and the direction from first to second."""

import math

from simbridge.ecs.maths import clamp
from simbridge.plugins.spatial import Shape, rotated

Overlap = tuple[float, float, float]


def overlap(first: Shape, second: Shape) -> Overlap:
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
