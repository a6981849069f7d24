"""Finds the impulses that keep an island of touching bodies apart.

It uses conjugate gradients with bounds. That treats all contacts at once, so their order does not matter, and it
carries a weight down a stack in as many steps as the stack is high, whatever the masses.
"""

import math
from typing import Any

from simbridge.engine.plugins.dynamics.space import (
    ACTIVE,
    DEEP,
    PROPOSED,
    Space,
    body_at,
    edge_at,
    follow,
    header_of,
    member_at,
    pair_at,
    stands_still,
)  # fmt: skip
from simbridge.jit.compile import not_inlined

_PRECISION, _HEAP_PRECISION = 1e-5, 3e-3  # the speeds that may be left over, as a share of those to be corrected
_HEAP = 12  # pairs, above which an island is solved more roughly, and what is left is mended in the ticks that follow
_MOST_STEPS, _FEWEST_STEPS, _WORK = 64, 24, 6000  # between these two, an island's steps times its pairs are `_WORK`
_FRICTION_PASSES, _HEAP_FRICTION_PASSES = 8, 2
_CRUSH = 8  # times the island's momentum: the impulse at which a contact gives way, if its target cannot be met


def gather_island(space: Space, start: int) -> None:
    """Lists the bodies and pairs that are joined to a movable body, and makes the proposed ones among them active."""
    space.members[0], body_at(space, start).visit = start, header_of(space).visit
    done, members, edges = 0, 1, 0
    while done < members:
        link = member_at(space, done).first_link
        done += 1
        while link >= 0:
            pair, (other, following) = pair_at(space, link >> 1), follow(space, link)
            if pair.state == ACTIVE or pair.state == PROPOSED:
                if not link & 1:
                    pair.state, space.edges[edges] = ACTIVE, link >> 1
                    edges += 1
                if other >= space.massless and body_at(space, other).visit != header_of(space).visit:
                    space.members[members], body_at(space, other).visit = other, header_of(space).visit
                    members += 1
            link = following
    header_of(space).member_count, header_of(space).edge_count = members, edges


def clear_impulses(pair: Any) -> None:
    """Sets a pair's impulses to zero, so that it is solved afresh."""
    pair.push = pair.grip = pair.grip_limit = 0.0
    pair.is_warm = False


def relative_move(space: Space, pair: Any) -> tuple[float, float]:
    """Returns how far a pair's moves take its bodies apart, and how far past each other."""
    first, second = body_at(space, pair.first), body_at(space, pair.second)
    dx, dy = second.move_x - first.move_x, second.move_y - first.move_y
    return dx * pair.normal_x + dy * pair.normal_y, dy * pair.normal_x - dx * pair.normal_y


@not_inlined
def solve(space: Space) -> None:
    """Changes the island's moves until each pair parts by at least its target, with friction resisting any sliding."""
    if header_of(space).edge_count == 1:
        _solve_alone(space, edge_at(space, 0))
        return
    mass, speed, slack, has_friction = 0.0, 0.0, math.inf, False
    for place in range(header_of(space).member_count):
        mass += 1 / member_at(space, place).inv_mass
    for place in range(header_of(space).edge_count):
        pair = edge_at(space, place)
        first, second = body_at(space, pair.first), body_at(space, pair.second)
        speed = max(speed, pair.target, abs(first.vx) + abs(first.vy), abs(second.vx) + abs(second.vy))
        slack, has_friction = min(slack, first.slack + second.slack), has_friction or pair.friction > 0
    is_heap, most = header_of(space).edge_count > _HEAP, _CRUSH * _rounded(mass) * speed
    tolerance = min(_HEAP_PRECISION * speed, slack / 4) if is_heap else min(_PRECISION * speed, slack / 8)

    # The first step is to the last tick's impulses.
    for place in range(header_of(space).edge_count):
        pair = edge_at(space, place)
        pair.push_step = pair.grip_step = 0.0
        if not pair.is_warm and pair.push == 0 and pair.target >= -DEEP * slack:
            pair.push_step = min(pair.old_push, most)
            pair.grip_limit = pair.friction * pair.push_step
            pair.grip_step = _within(pair.old_grip, -pair.grip_limit, pair.grip_limit)
        pair.push_limit, pair.is_warm = max(pair.push, most), True
    _find_response(space)
    _advance(space, 1.0)

    # Friction's limits follow from the pushes, which friction in turn may change.
    for _ in range(_HEAP_FRICTION_PASSES if is_heap else _FRICTION_PASSES):
        _descend(space, tolerance)
        if not has_friction or not _limit_friction(space, tolerance):
            break


def keep_out_of_walls(space: Space, body: Any, may_slide: bool) -> None:
    """Cuts back a body's move wherever it enters a still wall, so that a crushed body is not pushed through."""
    for attempts_left in range(2 * may_slide, -1, -1):
        count, back_x, back_y, share, link = 0, 0.0, 0.0, 1.0, body.first_link
        while link >= 0:
            pair, (other, link) = pair_at(space, link >> 1), follow(space, link)
            if pair.state == ACTIVE and stands_still(body_at(space, other)):
                # A body that starts deep in a wall may stay there, but goes no deeper.
                room, approach = pair.gap * (pair.gap > -DEEP * body.slack), -relative_move(space, pair)[0]
                if approach - room > body.slack / 4:
                    count += 1
                    back_x += _rounded(pair.normal_x * (approach - room))
                    back_y += _rounded(pair.normal_y * (approach - room))
                    share = min(share, room / approach if room > 0 else 0.0)
        if count == 0:
            return
        if attempts_left:
            body.move_x, body.move_y = body.move_x - back_x / count, body.move_y - back_y / count
        else:
            body.move_x, body.move_y = body.move_x * share, body.move_y * share


def share_without_gain(space: Space) -> float:
    """Returns how much of the solved change in velocities the island can take without gaining energy from nothing.

    That is all of it, unless bodies are jammed so that their bounces cannot all be met.
    """
    released, spent = 0.0, 0.0
    for place in range(header_of(space).edge_count):
        pair = edge_at(space, place)
        first, second = body_at(space, pair.first), body_at(space, pair.second)
        x, y = (
            pair.push * pair.normal_x - pair.grip * pair.normal_y,
            pair.push * pair.normal_y + pair.grip * pair.normal_x,
        )
        released += x * (first.vx - second.vx) + y * (first.vy - second.vy)
    for place in range(header_of(space).member_count):
        body = member_at(space, place)
        x, y = body.move_x - body.vx, body.move_y - body.vy
        spent += (x * x + y * y) / body.inv_mass / 2
    return _rounded(max(released, 0.0) / spent) if spent > max(released, 0.0) else 1.0


def _solve_alone(space: Space, pair: Any) -> None:
    """Solves an island of one pair, which is by far the most common, in one step."""
    parting, sliding = relative_move(space, pair)
    push = max((pair.target - parting) * pair.mass, -pair.push)
    pair.push += push
    pair.grip_limit = pair.friction * pair.push
    grip = _within(pair.grip - sliding * pair.mass, -pair.grip_limit, pair.grip_limit) - pair.grip
    pair.grip += grip
    x, y = push * pair.normal_x - grip * pair.normal_y, push * pair.normal_y + grip * pair.normal_x
    first, second = body_at(space, pair.first), body_at(space, pair.second)
    first.move_x, first.move_y = first.move_x - x * first.inv_mass, first.move_y - y * first.inv_mass
    second.move_x, second.move_y = second.move_x + x * second.inv_mass, second.move_y + y * second.inv_mass


def _descend(space: Space, tolerance: float) -> None:
    """Takes conjugate gradient steps until every error is within the tolerance, or the steps run out."""
    previous = math.inf
    for _ in range(min(max(_WORK // header_of(space).edge_count, _FEWEST_STEPS), _MOST_STEPS)):
        size, worst = _measure_errors(space)
        if not worst > tolerance:
            return
        slope = _choose_direction(space, _rounded(size / previous))
        step, previous = _rounded(slope / _find_response(space)), size
        if not step > 0:
            previous = math.inf
            continue
        if _oversteps(space, step):
            # It aims instead at where that step would end with each impulse held within its limits.
            slope = _clip(space, step)
            step, previous = _rounded(slope / _find_response(space)), math.inf
            step = 1.0 if step > 0.5 else max(step, 0.0)
        _advance(space, step)


def _measure_errors(space: Space) -> tuple[float, float]:
    """Notes the errors that an impulse can still lessen. Returns the sum of their weighted squares, and the worst."""
    size, worst = 0.0, 0.0
    for place in range(header_of(space).edge_count):
        pair = edge_at(space, place)
        parting, sliding = relative_move(space, pair)
        # This has no branch, since in a heap the processor would guess it wrongly half of the time.
        is_short = pair.target > parting
        may_push = (is_short & (pair.push < pair.push_limit)) | ((not is_short) & (pair.push > 0))
        may_grip = -math.copysign(1.0, sliding) * pair.grip < pair.grip_limit * (1 - 1e-12)
        pair.push_error, pair.push_step = (pair.target - parting) * may_push, pair.push_step * may_push
        pair.grip_error, pair.grip_step = -sliding * may_grip, pair.grip_step * may_grip
        size += (pair.push_error * pair.push_error + pair.grip_error * pair.grip_error) * pair.mass
        worst = max(worst, abs(pair.push_error), abs(pair.grip_error))
    return size, worst


def _choose_direction(space: Space, momentum: float) -> float:
    """Chooses the direction of the next step, and returns the slope along it."""
    slope = 0.0
    for place in range(header_of(space).edge_count):
        pair = edge_at(space, place)
        pair.push_step = pair.push_error * pair.mass + momentum * pair.push_step
        pair.grip_step = pair.grip_error * pair.mass + momentum * pair.grip_step
        slope += pair.push_error * pair.push_step + pair.grip_error * pair.grip_step
    return slope


def _oversteps(space: Space, step: float) -> bool:
    """Returns whether a step of this size would take any impulse past its limits."""
    for place in range(header_of(space).edge_count):
        pair = edge_at(space, place)
        push, grip = pair.push + step * pair.push_step, pair.grip + step * pair.grip_step
        if push < 0 or push > pair.push_limit or abs(grip) > pair.grip_limit:
            return True
    return False


def _clip(space: Space, step: float) -> float:
    """Turns the direction into a whole step that ends within every impulse's limits, and returns the slope along it."""
    slope = 0.0
    for place in range(header_of(space).edge_count):
        pair = edge_at(space, place)
        pair.push_step = _within(pair.push + step * pair.push_step, 0.0, pair.push_limit) - pair.push
        pair.grip_step = _within(pair.grip + step * pair.grip_step, -pair.grip_limit, pair.grip_limit) - pair.grip
        slope += pair.push_error * pair.push_step + pair.grip_error * pair.grip_step
    return slope


@not_inlined
def _find_response(space: Space) -> float:
    """Notes how each body would move for one step in the chosen direction, and returns the curvature along it."""
    for place in range(header_of(space).member_count):
        body = member_at(space, place)
        body.response_x = body.response_y = 0.0
    # Adding and taking away a large number rounds the terms so that they add up exactly, and so in any order.
    largest = 0.0
    for place in range(header_of(space).edge_count):
        largest = max(largest, abs(edge_at(space, place).push_step) + abs(edge_at(space, place).grip_step))
    large = math.ldexp(1.5, math.frexp(largest)[1] + 6)
    for place in range(header_of(space).edge_count):
        pair = edge_at(space, place)
        x = pair.push_step * pair.normal_x - pair.grip_step * pair.normal_y + large - large
        y = pair.push_step * pair.normal_y + pair.grip_step * pair.normal_x + large - large
        first, second = body_at(space, pair.first), body_at(space, pair.second)
        first.response_x, first.response_y = first.response_x - x, first.response_y - y
        second.response_x, second.response_y = second.response_x + x, second.response_y + y
    curvature = 1e-100  # never 0, though opposite impulses may cancel
    for place in range(header_of(space).member_count):
        body = member_at(space, place)
        x, y = body.response_x, body.response_y
        body.response_x, body.response_y = x * body.inv_mass, y * body.inv_mass
        curvature += (x * x + y * y) * body.inv_mass
    return curvature


def _advance(space: Space, step: float) -> None:
    """Takes a step of this size in the chosen direction, which changes the impulses and the bodies' moves."""
    for place in range(header_of(space).edge_count):
        pair = edge_at(space, place)
        pair.push = _within(pair.push + step * pair.push_step, 0.0, pair.push_limit)
        pair.grip = _within(pair.grip + step * pair.grip_step, -pair.grip_limit, pair.grip_limit)
    for place in range(header_of(space).member_count):
        body = member_at(space, place)
        body.move_x, body.move_y = body.move_x + step * body.response_x, body.move_y + step * body.response_y


def _limit_friction(space: Space, tolerance: float) -> bool:
    """Sets friction's limits, and takes back any impulse past them. Returns whether they have changed much."""
    has_changed = False
    for place in range(header_of(space).edge_count):
        pair = edge_at(space, place)
        limit = pair.friction * pair.push
        has_changed |= abs(limit - pair.grip_limit) > tolerance * pair.mass + 1e-3 * limit
        pair.grip_limit, pair.push_step, pair.grip_step = limit, 0.0, _within(pair.grip, -limit, limit) - pair.grip
    _find_response(space)
    _advance(space, 1.0)
    return has_changed


def _within(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def _rounded(number: float) -> float:
    """Rounds to 24 bits, which drops those that depend on the order in which numbers were added."""
    scaled = number * (2.0**29 + 1)
    return scaled - (scaled - number)
