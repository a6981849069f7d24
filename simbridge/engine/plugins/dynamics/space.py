"""Lays out the working memory of one tick of one world: a block that holds the bodies, their pairs and some lists.

A pair is two bodies that are in contact or about to be. An island is a set of movable bodies that pairs join together.
As in a graph, its bodies are called its members, and its pairs its edges.
"""

from typing import Any, NamedTuple

import numpy as np

from simbridge.jit.linked import ints_at, record_at

WAITING, PROPOSED, ACTIVE, TRIGGERED = range(4)
"""The states of a pair. Only an active one holds its bodies apart. A triggered one has a body that is not solid."""

DEEP = 4
"""The depth, as a multiple of the bodies' `slack`, from which an overlap is more than rounding."""


def _record(floats: str, ints: str) -> np.dtype[Any]:
    return np.dtype([(name, "f8") for name in floats.split()] + [(name, "i4") for name in ints.split()], align=True)


HEADER = _record(
    "gravity_x gravity_y widest scale",  # the size of the largest body in the grid, and the cells in a unit of length
    "stride last_bucket kept_count pair_count is_full "
    "visit member_count edge_count",  # members and edges are the bodies and pairs of the island that is being solved
)
BODY = _record(
    "x y vx vy radius half_width half_height axis_x axis_y mass bounce friction "
    "inv_mass "  # the inverse of the mass, or 0 for a massless body
    "slack "  # the distance within which it touches another, which covers the rounding of positions to 32 bits
    "move_x move_y "  # how far it is to go in this tick
    "earliest "  # the time of its first contact in this round
    "response_x response_y",
    "entity_id solid layer touches "
    "first_link "  # starts the chain of its pairs. A link is twice a pair's number, plus 1 for its second body
    "searches "  # has a bit for each round in which it is to look for contacts
    "first_kept visit bucket",
)
BOX = _record("left bottom minus_right minus_top", "")
"""The bounds of a body's path as it was before any contact.

With two of the bounds negated, four comparisons of one kind say whether it touches another box.
"""
HIT = _record("time gap normal_x normal_y", "other")
"""A contact that the search has found for one body, which may become a pair."""
PAIR = _record(
    "time "  # as a share of the tick
    "gap normal_x normal_y "  # the gap is measured along the normal, at the tick's start
    "closing mass friction old_push old_grip "
    "target "  # the least by which the bodies must part
    "push push_limit push_error push_step "  # the impulse along the normal
    "grip grip_limit grip_error grip_step",  # the impulse along the surface
    "first second next_of_first next_of_second state pressed is_warm is_touching",  # the first body always has a mass
)

KEPT = _record("push grip", "first_id second_id next_kept")
"""The impulses with which two entities rested on each other in the last tick."""

_KEPT_SIZE = KEPT.itemsize
_HEADER_SIZE, _BODY_SIZE, BOX_SIZE, _HIT_SIZE, _PAIR_SIZE = (one.itemsize for one in (HEADER, BODY, BOX, HIT, PAIR))
BUCKETS_A_BODY = 3  # odd, so that the lists' size keeps the pairs aligned


class Space(NamedTuple):
    """The sizes of a block, and the addresses of its parts. The massless bodies come first."""

    body_count: int
    massless: int
    most_pairs: int
    boxes: int
    header: int
    bodies: int
    hits: int
    near: Any
    """The bodies that the broad phase has found near the one that is searching."""
    members: Any
    """The bodies of the island that is being solved."""
    by_bucket: Any
    """The bodies, sorted by their bucket in the hash grid."""
    buckets: Any
    """Where each bucket starts in `by_bucket`."""
    pairs: int
    kept: int
    edges: Any
    """The pairs of the island that is being solved, and at the end those that are reported as contacts."""
    end: int


def space_at(address: int, count: int, massless: int, most_pairs: int) -> Space:
    """Divides up a block. What a tick with few contacts uses lies together, before the pairs."""
    header = address + count * BOX_SIZE  # the boxes come first, where each lies within one line of the cache
    bodies = header + _HEADER_SIZE
    hits = bodies + count * _BODY_SIZE
    near = hits + count * _HIT_SIZE
    buckets = near + 4 * (3 * count + 4)  # after `near`, `members`, and `by_bucket` with its four spare places
    pairs = buckets + 4 * count * BUCKETS_A_BODY
    kept = pairs + most_pairs * _PAIR_SIZE
    edges = kept + most_pairs * _KEPT_SIZE
    return Space(
        count, massless, most_pairs, address, header, bodies, hits, ints_at(near), ints_at(near + 4 * count),
        ints_at(near + 8 * count), ints_at(buckets), pairs, kept, ints_at(edges), edges + 4 * most_pairs,
    )  # fmt: skip


def header_of(space: Space) -> Any:
    """Returns the record of the numbers that the block has once."""
    return record_at(space.header, HEADER)


def body_at(space: Space, index: int) -> Any:
    """Returns a body's record."""
    return record_at(space.bodies + index * _BODY_SIZE, BODY)


def pair_at(space: Space, number: int) -> Any:
    """Returns a pair's record."""
    return record_at(space.pairs + number * _PAIR_SIZE, PAIR)


def box_at(space: Space, index: int) -> Any:
    """Returns the bounding box of a body's path."""
    return record_at(space.boxes + index * BOX_SIZE, BOX)


def hit_at(space: Space, place: int) -> Any:
    """Returns one of the contacts that the present search has found."""
    return record_at(space.hits + place * _HIT_SIZE, HIT)


def kept_at(space: Space, number: int) -> Any:
    """Returns the impulses of one of the contacts that are kept from tick to tick."""
    return record_at(space.kept + number * _KEPT_SIZE, KEPT)


def member_at(space: Space, place: int) -> Any:
    """Returns one of the present island's bodies."""
    return body_at(space, space.members[place])


def edge_at(space: Space, place: int) -> Any:
    """Returns one of the present island's pairs."""
    return pair_at(space, space.edges[place])


def follow(space: Space, link: int) -> tuple[int, int]:
    """Returns the body at a link's other end, and the next link, which is -1 after the last."""
    pair = pair_at(space, link >> 1)
    return (pair.first, pair.next_of_second) if link & 1 else (pair.second, pair.next_of_first)


def stands_still(body: Any) -> bool:
    """Returns whether a body is a wall, which is one with no mass and no move."""
    return bool(body.inv_mass == 0 and body.move_x == 0 and body.move_y == 0)
