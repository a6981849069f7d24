"""Finds the contacts that lie on the bodies' paths, one round at a time.

A round takes only each body's earliest contact, since that changes the rest of its path. This is why a body on a floor
of tiles never meets the side of the next tile: by then, the floor has levelled its path.
"""

import math
from typing import Any

from simbridge.engine.plugins.dynamics.broad_phase import bounds_of_path, find_near
from simbridge.engine.plugins.dynamics.overlaps import reach, separation, time_of_impact
from simbridge.engine.plugins.dynamics.solver import clear_impulses
from simbridge.engine.plugins.dynamics.space import (
    DEEP,
    PROPOSED,
    TRIGGERED,
    WAITING,
    Space,
    body_at,
    box_at,
    follow,
    header_of,
    hit_at,
    kept_at,
    pair_at,
    stands_still,
)  # fmt: skip
from simbridge.engine.plugins.dynamics.warm_start import find_kept
from simbridge.jit.compile import not_inlined

LAST_ROUND = 12
"""A tick follows this many changes of course. After them, a body just stops at any wall in its way."""
TRIGGER_ROUND = LAST_ROUND + 1
"""The round for bodies that are not solid, which comes once all paths are final."""

_STILL_TOUCHING = 30  # slacks, within which a pair that was resting is taken up at once, which saves heaps many rounds
_MISS = math.inf, 0.0, 0.0, 0.0


def search(space: Space, round_no: int, is_fresh: bool) -> float:
    """Proposes contacts for the bodies that are due in this round, and returns the time of the earliest.

    The time is negative for a body that starts inside a wall. While the boxes are fresh, each pair is tried once.
    """
    soonest = math.inf
    for index in range(space.massless, 0 if is_fresh else space.body_count):
        body_at(space, index).earliest = math.inf
    for index in range(space.massless, space.body_count):
        body, box = body_at(space, index), box_at(space, index)
        if body.searches >> round_no & 1:
            bounds = (box.left, box.bottom, box.minus_right, box.minus_top) if is_fresh else bounds_of_path(body)
            near = find_near(space, index if is_fresh else space.body_count, bounds)
            if near:
                soonest = min(soonest, _try_near(space, index, near, round_no))
    for number in range(header_of(space).pair_count):
        pair = pair_at(space, number)
        earliest = min(body_at(space, pair.first).earliest, body_at(space, pair.second).earliest)
        if pair.state == PROPOSED and pair.time > earliest:
            pair.state = WAITING
    return soonest


def _try_near(space: Space, index: int, near: int, round_no: int) -> float:
    """Tests a body against those near it, proposes its earliest contacts, and returns their time."""
    body, found, soonest = body_at(space, index), 0, math.inf
    for place in range(near):
        other = space.near[place]
        partner = body_at(space, other)
        if other == index or _are_far_circles(body, partner) or not _may_meet(body, partner):
            continue
        if (body.solid & partner.solid) == (round_no == TRIGGER_ROUND):
            body.searches |= 1 << TRIGGER_ROUND
            continue
        number = _pair_of(space, body, other)
        if (number >= 0 and pair_at(space, number).state != WAITING) or (
            round_no == LAST_ROUND and not stands_still(partner)
        ):
            continue
        time, gap, x, y = _first_contact(body, partner, find_kept(space, body, partner) >= 0)
        if time < 0 and _is_seam(space, near, body, partner, x, y):
            across = (partner.y - body.y) * x - (partner.x - body.x) * y
            sign = math.copysign(1.0, across) if across else math.copysign(1.0, -x if x else -y)
            x, y = -y * sign, x * sign
            time = gap = abs(across) - (reach(body, x, y) + reach(partner, x, y))
        if time < math.inf:
            hit = hit_at(space, found)
            hit.other, hit.time, hit.gap, hit.normal_x, hit.normal_y = other, time, gap, x, y
            found, soonest = found + 1, min(soonest, time)
            body.earliest, body.searches = min(body.earliest, time), body.searches | 2 << round_no
            if other >= space.massless:
                partner.earliest, partner.searches = min(partner.earliest, time), partner.searches | 2 << round_no
    for place in range(found):
        if round_no == TRIGGER_ROUND or hit_at(space, place).time == soonest:
            _propose(space, index, hit_at(space, place), TRIGGERED if round_no == TRIGGER_ROUND else PROPOSED)
    return soonest


def _may_meet(body: Any, partner: Any) -> bool:
    return bool(body.layer & partner.touches and partner.layer & body.touches)


@not_inlined
def _is_seam(space: Space, near: int, body: Any, tile: Any, x: float, y: float) -> bool:
    """Returns whether a tile's side that faces against (x, y) is joined to another tile, and so is no way out."""
    for place in range(near):
        other = body_at(space, space.near[place])
        if other.inv_mass == 0 and other.radius + tile.radius == 0 and other.solid and _may_meet(body, other):
            dx, dy = tile.x - other.x, tile.y - other.y
            out_of_line = abs(dy * x - dx * y) + abs(reach(tile, -y, x) - reach(other, -y, x))
            if out_of_line <= body.slack and 0 < dx * x + dy * y <= reach(tile, x, y) + reach(other, x, y) + body.slack:
                return True
    return False


def _are_far_circles(body: Any, partner: Any) -> bool:
    """Returns whether both bodies are circles that stay well apart, which is the commonest miss."""
    x, y, dx, dy = partner.x - body.x, partner.y - body.y, partner.move_x - body.move_x, partner.move_y - body.move_y
    within = (body.radius + partner.radius) + _STILL_TOUCHING * (body.slack + partner.slack)
    nearest = x * x + y * y + 2 * min(x * dx + y * dy, 0.0)  # at most the least squared distance along the path
    return bool((body.radius > 0) & (partner.radius > 0) & (nearest > within * within))


def _first_contact(body: Any, partner: Any, was_resting: bool) -> tuple[float, float, float, float]:
    """Finds when a movable body meets another, the gap between them at the tick's start, and the normal."""
    x, y, dx, dy = partner.x - body.x, partner.y - body.y, partner.move_x - body.move_x, partner.move_y - body.move_y
    slack, is_solid = body.slack + partner.slack, body.solid & partner.solid
    touching = slack * (_STILL_TOUCHING if was_resting else 1)
    if x == 0 and y == 0:  # no side is the nearest, so they part the way that they are going
        x, y = dx * 1e-9, dy * 1e-9
    gap, normal_x, normal_y, is_corner = separation(body, partner, x, y, touching)
    is_corner &= not (was_resting and partner.inv_mass > 0 and body.radius + partner.radius > 0)
    approach = -(dx * normal_x + dy * normal_y)
    if is_solid and not is_corner and -DEEP * slack <= gap <= touching:
        return 0.0, gap * (abs(gap) > slack / 2), normal_x, normal_y
    if gap > 0 and gap > approach:
        return _MISS

    starts_inside = gap < -slack
    time = 1.0 if starts_inside else time_of_impact(body, partner, x, y, dx, dy, slack)
    if not time <= 1:
        return _MISS
    later_gap, later_x, later_y, is_corner = separation(body, partner, x + dx * time, y + dy * time, slack)
    if not starts_inside:
        # A corner loses a tie with a side, as where two tiles join.
        delay = is_corner * (1e-5 * time + 1e-9)
        return time + delay, later_gap - (dx * later_x + dy * later_y) * time, later_x, later_y
    if not is_solid:
        return (0.0, later_gap, later_x, later_y) if later_gap < -slack else _MISS
    if later_gap >= -slack and approach <= slack:
        return _MISS
    is_in_wall = gap < -DEEP * slack and partner.inv_mass == 0
    return (gap if is_in_wall else 0.0), gap, normal_x, normal_y


def _pair_of(space: Space, body: Any, wanted: int) -> int:
    """Returns the number of a body's pair with another, or -1."""
    link: int = body.first_link
    while link >= 0:
        other, following = follow(space, link)
        if other == wanted:
            break
        link = following
    return link >> 1


def _propose(space: Space, index: int, hit: Any, state: int) -> None:
    """Records a hit in the two bodies' pair, which it adds if they have none yet."""
    number = _pair_of(space, body_at(space, index), hit.other)
    if number < 0:
        number = header_of(space).pair_count
        if number == space.most_pairs:
            header_of(space).is_full = True
            return
        is_swapped = (
            hit.other >= space.massless and body_at(space, hit.other).entity_id < body_at(space, index).entity_id
        )
        _add_pair(space, hit.other if is_swapped else index, index if is_swapped else hit.other)
    pair = pair_at(space, number)
    sign = 1.0 if pair.first == index else -1.0
    pair.state, pair.time, pair.gap = state, hit.time, hit.gap
    pair.pressed |= state == TRIGGERED
    pair.normal_x, pair.normal_y = hit.normal_x * sign, hit.normal_y * sign


def _add_pair(space: Space, index: int, other: int) -> None:
    number, first, second = header_of(space).pair_count, body_at(space, index), body_at(space, other)
    pair, header_of(space).pair_count = pair_at(space, number), number + 1
    pair.first, pair.next_of_first, first.first_link = index, first.first_link, 2 * number
    pair.second, pair.next_of_second, second.first_link = other, second.first_link, 2 * number + 1
    pair.mass, pair.friction = 1 / (first.inv_mass + second.inv_mass), max(first.friction, second.friction, 0.0)
    pair.pressed = False
    clear_impulses(pair)
    kept = find_kept(space, first, second)
    pair.old_push, pair.old_grip = (kept_at(space, kept).push, kept_at(space, kept).grip) if kept >= 0 else (0.0, 0.0)
