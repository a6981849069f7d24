"""Finds the bodies whose paths lie near each other, with a hash grid if there are many."""

import math
from typing import Any

from numba.cpython.unsafe.numbers import trailing_zeros

from simbridge.engine.plugins.dynamics.space import BOX_SIZE, BUCKETS_A_BODY, Space, body_at, box_at, header_of
from simbridge.jit.linked import all_at_most

_FEW_BODIES = 40  # for which trying every pair is quicker than a grid

Bounds = tuple[float, float, float, float]
"""Left, bottom, minus right and minus top, as in a box."""


def bounds_of_path(body: Any) -> Bounds:
    """Returns the bounding box of all that a body sweeps in its move."""
    wide = high = body.radius + body.slack
    if not body.radius > 0:
        cos, sin = abs(body.axis_x), abs(body.axis_y)
        wide = wide + cos * body.half_width + sin * body.half_height
        high = high + sin * body.half_width + cos * body.half_height
    x, y = body.x + body.move_x, body.y + body.move_y
    return min(body.x, x) - wide, min(body.y, y) - high, -max(body.x, x) - wide, -max(body.y, y) - high


def fill_grid(space: Space) -> None:
    """Sorts the bodies into `space.by_bucket` by the bucket of their lower left corner, with the large ones last."""
    if space.body_count <= _FEW_BODIES:
        return
    total, widest, last = 0.0, 1e-30, 64
    for index in range(space.body_count):
        total += _size(box_at(space, index))
    small = 3 * total / space.body_count
    for index in range(space.body_count):
        size = _size(box_at(space, index))
        widest = size if widest < size <= small else widest
    while 2 * last + 2 <= BUCKETS_A_BODY * space.body_count:
        last *= 2
    # An odd stride spreads a tall, narrow level over all the buckets too.
    header, scale, stride = header_of(space), 1 / widest, int(math.sqrt(2 * last)) | 1
    header.widest, header.scale, header.stride, header.last_bucket = 1.001 * widest, scale, stride, last
    for bucket in range(last + 2):
        space.buckets[bucket] = 0
    for index in range(space.body_count):
        box = box_at(space, index)
        bucket = (_cell(box.left * scale) + _cell(box.bottom * scale / 2) * stride) & (last - 1)
        bucket = body_at(space, index).bucket = bucket if _size(box) <= small else last
        space.buckets[bucket] += 1
    for place in range(space.body_count, space.body_count + 4):  # read past the end, and then masked out
        space.by_bucket[place] = 0
    filed = 0
    for bucket in range(last + 2):
        filed += space.buckets[bucket]
        space.buckets[bucket] = filed
    for index in range(space.body_count):  # which turns each bucket's end into its start
        bucket = body_at(space, index).bucket
        space.buckets[bucket] -= 1
        space.by_bucket[space.buckets[bucket]] = index


def find_near(space: Space, stop: int, bounds: Bounds) -> int:
    """Lists in `space.near` the bodies numbered below `stop` whose boxes touch the bounds, and returns how many."""
    found, limits = 0, (-bounds[2], -bounds[3], -bounds[0], -bounds[1])
    if space.body_count > _FEW_BODIES:
        header = header_of(space)
        margin, scale, stride, last = header.widest, header.scale, header.stride, header.last_bucket
        # Cells are twice as high as wide, since those in a row cost no more to visit than one.
        column, first_row = _cell((bounds[0] - margin) * scale), _cell((bounds[1] - margin) * scale / 2)
        columns, last_row = _cell(limits[0] * scale) - column + 1, _cell(limits[1] * scale / 2)
        # Within this many cells each way, no two share a bucket.
        if 0 < columns <= stride and (last_row - first_row + 1) * stride <= last:
            for row in range(first_row, last_row + 1):
                first = (column + row * stride) & (last - 1)
                found = _note_buckets(space, found, first, min(first + columns, last), stop, limits)
                if first + columns > last:
                    found = _note_buckets(space, found, 0, first + columns - last, stop, limits)
            return _note_buckets(space, found, last, last + 1, stop, limits)
    for other in range(stop):
        if _touches(space, other, limits):
            space.near[found], found = other, found + 1
    return found


def _note_buckets(space: Space, found: int, first: int, past: int, stop: int, limits: Bounds) -> int:
    """Adds the touching bodies of some buckets to `space.near`, and returns how many that now holds.

    It takes four bodies at a time, even if there are fewer, so that the processor can predict the loop.
    """
    start, end = space.buckets[first], space.buckets[past]
    while True:
        touched = 0
        for step in range(4):
            other = space.by_bucket[start + step]
            touched += int(_touches(space, other, limits) & (other < stop)) << step
        touched &= (1 << min(end - start, 4)) - 1
        while touched:
            space.near[found], found = space.by_bucket[start + trailing_zeros(touched)], found + 1
            touched &= touched - 1
        start += 4
        if start >= end:
            return found


def _touches(space: Space, other: int, limits: Bounds) -> Any:
    return all_at_most(space.boxes + other * BOX_SIZE, limits)


def _size(box: Any) -> Any:
    return -min(box.minus_right + box.left, box.minus_top + box.bottom)


def _cell(coordinate: float) -> int:
    """Numbers cells from a far corner, within limits that also hold for an infinity or a NaN."""
    return int(min(max(0.0, coordinate + 2.0**30), 2.0**31))
