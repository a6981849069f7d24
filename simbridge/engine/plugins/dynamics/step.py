"""Runs one tick of physics: finds how far each body can go, and then the velocity with which it leaves its contacts."""

import math
from typing import Any

from simbridge.engine.plugins.dynamics.broad_phase import bounds_of_path, fill_grid
from simbridge.engine.plugins.dynamics.narrow_phase import LAST_ROUND, TRIGGER_ROUND, search
from simbridge.engine.plugins.dynamics.solver import (
    clear_impulses,
    gather_island,
    keep_out_of_walls,
    relative_move,
    share_without_gain,
    solve,
)
from simbridge.engine.plugins.dynamics.space import (
    ACTIVE,
    PROPOSED,
    WAITING,
    Space,
    body_at,
    box_at,
    edge_at,
    header_of,
    member_at,
    pair_at,
    space_at,
    stands_still,
)  # fmt: skip
from simbridge.engine.plugins.dynamics.warm_start import index_kept, keep
from simbridge.jit.compile import not_inlined
from simbridge.jit.linked import LinkedRoutine

_RESTING_TICKS = 2  # of gravity: a body that lands no faster than this does not bounce
_SPRINGY = 0.8  # the bounce from which a blow travels through touching bodies, as in billiards
_MOST_WAVES = 32
_ANY_SPEED = -1e100  # the target of a pair that is apart


@LinkedRoutine
def physics_step(address: int, count: int, massless: int, most_pairs: int) -> int:
    """Moves the bodies in a block, and lists their contacts as its edges. Returns how many, or -1 for too many."""
    space = space_at(address, count, massless, most_pairs)
    has_triggers = _prepare(space)
    index_kept(space)
    fill_grid(space)
    _travel(space, has_triggers)
    if header_of(space).pair_count == 0:
        header_of(space).kept_count = 0
        return 0
    _rebound(space)
    keep(space)
    return -1 if header_of(space).is_full else _list_contacts(space)


def _prepare(space: Space) -> bool:
    """Sends each body along its velocity, and returns whether any is a trigger, which is one that is not solid."""
    header, has_triggers = header_of(space), False
    header.pair_count = header.is_full = header.visit = 0
    for index in range(space.body_count):
        body, box = body_at(space, index), box_at(space, index)
        body.inv_mass = body.slack = 0.0
        if index >= space.massless:
            size = body.radius + min(body.half_width, body.half_height)
            body.inv_mass, body.slack = max(1 / body.mass, 1e-30), 5e-7 * (abs(body.x) + abs(body.y)) + 1e-4 * size
        body.move_x, body.move_y, body.earliest = body.vx, body.vy, math.inf
        body.first_link, body.first_kept, body.searches, body.visit = -1, -1, 1, 0
        box.left, box.bottom, box.minus_right, box.minus_top = bounds_of_path(body)
        has_triggers |= not body.solid
    return has_triggers


def _travel(space: Space, has_triggers: bool) -> None:
    """Moves the bodies as far as their contacts allow.

    If any starts inside a wall, they are first moved with no velocities at all, which only pushes them out.
    """
    round_no, is_fresh, is_freeing = 0, True, False
    while round_no < TRIGGER_ROUND + has_triggers:
        if search(space, round_no, is_fresh) < 0 and is_fresh:
            is_freeing = True
            _start_again(space, False)
        else:
            round_no = round_no + 1 if round_no == TRIGGER_ROUND or _correct_paths(space, round_no) else TRIGGER_ROUND
        if round_no == TRIGGER_ROUND and is_freeing:
            round_no, is_freeing = 0, False
            _apply_moves(space)
            _start_again(space, True)
        is_fresh = False
    _apply_moves(space)


def _start_again(space: Space, is_moving: bool) -> None:
    """Sends every body along its velocity, or nowhere, and has all of them search anew."""
    for number in range(header_of(space).pair_count):
        pair = pair_at(space, number)
        pair.state, pair.time = WAITING, 0.0
        clear_impulses(pair)
    for index in range(space.body_count):
        body = body_at(space, index)
        body.move_x, body.move_y, body.searches = body.vx * is_moving, body.vy * is_moving, 1


def _correct_paths(space: Space, round_no: int) -> bool:
    """Solves each island that has a new contact, and has its bodies search again. Returns whether there was one."""
    header_of(space).visit += 1
    has_changed = False
    for number in range(header_of(space).pair_count):
        if pair_at(space, number).state != PROPOSED:
            continue
        has_changed = True
        gather_island(space, pair_at(space, number).first)
        for place in range(header_of(space).edge_count):
            edge_at(space, place).target = -edge_at(space, place).gap
        if round_no < LAST_ROUND:
            solve(space)
        for place in range(header_of(space).edge_count):
            pair = edge_at(space, place)
            pair.pressed |= pair.push > 0 or (round_no == LAST_ROUND and pair.time > 0)
        for place in range(header_of(space).member_count):
            body = member_at(space, place)
            if header_of(space).edge_count > 1 or round_no == LAST_ROUND:
                keep_out_of_walls(space, body, round_no < LAST_ROUND)
            body.searches |= 2 << round_no | 1 << TRIGGER_ROUND
    return has_changed


def _apply_moves(space: Space) -> None:
    for index in range(space.body_count):
        body = body_at(space, index)
        body.x, body.y = body.x + body.move_x, body.y + body.move_y


def _rebound(space: Space) -> None:
    """Gives the bodies that have ended up touching their new velocities."""
    for number in range(header_of(space).pair_count):
        pair = pair_at(space, number)
        first, second = body_at(space, pair.first), body_at(space, pair.second)
        pair.is_touching = pair.push > 0 or not pair.gap + relative_move(space, pair)[0] > first.slack + second.slack
        pair.closing = max(_set_target(space, pair), 0.0)
    header_of(space).visit += 1
    for number in range(header_of(space).pair_count):
        pair = pair_at(space, number)
        if pair.state == ACTIVE and body_at(space, pair.first).visit != header_of(space).visit:
            gather_island(space, pair.first)
            _rebound_island(space)


def _set_target(space: Space, pair: Any) -> float:
    """Sets the speed at which a pair is to part, and returns that at which it is closing."""
    first, second = body_at(space, pair.first), body_at(space, pair.second)
    closing: float = (first.vx - second.vx) * pair.normal_x + (first.vy - second.vy) * pair.normal_y
    pull = abs(header_of(space).gravity_x * pair.normal_x + header_of(space).gravity_y * pair.normal_y)
    rebound = closing * max(first.bounce, second.bounce) * (abs(closing) > _RESTING_TICKS * pull)
    pair.target = rebound if pair.is_touching else _ANY_SPEED
    return closing


def _rebound_island(space: Space) -> None:
    """Solves for velocities in place of moves. Where no pair had a gap to close and none bounces, they are the same."""
    is_steady = not (header_of(space).edge_count > 1 and _is_springy(space) and _pass_on_blow(space))
    for place in range(header_of(space).edge_count):
        is_steady &= edge_at(space, place).target == 0 and edge_at(space, place).gap == 0
    if not is_steady:
        _solve_velocities(space)
    _take_velocities(space)


def _is_springy(space: Space) -> bool:
    """Returns whether an island's bodies are all bouncy, with no gravity or moving platform to press them together."""
    is_springy = header_of(space).gravity_x == 0 and header_of(space).gravity_y == 0
    for place in range(header_of(space).edge_count):
        first, second = body_at(space, edge_at(space, place).first), body_at(space, edge_at(space, place).second)
        is_springy &= first.bounce >= _SPRINGY and (
            second.bounce >= _SPRINGY if second.inv_mass else stands_still(second)
        )
    return bool(is_springy)


@not_inlined
def _pass_on_blow(space: Space) -> bool:
    """Bounces only the pairs that are closing, then those that this makes close, and so on. Returns whether it did.

    It leaves each pair with the target for a last bounce of them all together.
    """
    for wave in range(_MOST_WAVES + 1):
        closing_count = touching_count = 0
        for place in range(header_of(space).edge_count):
            pair = edge_at(space, place)
            _set_target(space, pair)
            touching_count += pair.is_touching
            closing_count += _is_closing(space, pair)
        if closing_count == 0 or closing_count == touching_count or wave == _MOST_WAVES:
            return wave > 0
        for place in range(header_of(space).edge_count):
            pair = edge_at(space, place)
            pair.target = pair.target if _is_closing(space, pair) else _ANY_SPEED
        _solve_velocities(space)
        _take_velocities(space)
    return True


def _is_closing(space: Space, pair: Any) -> bool:
    return bool(pair.target > body_at(space, pair.first).slack + body_at(space, pair.second).slack)


def _solve_velocities(space: Space) -> None:
    """Solves the island afresh with its bodies' velocities as their moves."""
    for place in range(header_of(space).member_count):
        body = member_at(space, place)
        body.move_x, body.move_y = body.vx, body.vy
    for place in range(header_of(space).edge_count):
        clear_impulses(edge_at(space, place))
    solve(space)


def _take_velocities(space: Space) -> None:
    """Makes the island's solved moves its bodies' velocities, as far as that adds no energy."""
    share = share_without_gain(space) if header_of(space).edge_count > 1 else 1.0
    for place in range(header_of(space).member_count):
        body = member_at(space, place)
        body.vx, body.vy = body.move_x * share + body.vx * (1 - share), body.move_y * share + body.vy * (1 - share)


def _list_contacts(space: Space) -> int:
    """Lists the contacts in the order in which they came about, so that a bullet's first is what it hit first."""
    count = 0
    for is_late in range(2):
        for number in range(header_of(space).pair_count):
            pair = pair_at(space, number)
            if pair.pressed and (pair.time > 0) == is_late:
                place, count = count, count + 1
                while is_late and place > 0 and edge_at(space, place - 1).time > pair.time:
                    space.edges[place], place = space.edges[place - 1], place - 1
                space.edges[place] = number
    return count
