"""Carries the impulses of resting contacts over to the next tick, where they spare the solver most of its steps."""

from typing import Any

from simbridge.engine.plugins.dynamics.space import ACTIVE, Space, body_at, header_of, kept_at, pair_at


def index_kept(space: Space) -> None:
    """Chains each of the last tick's impulses to its first body, if that is still there."""
    for number in range(header_of(space).kept_count):
        kept, low, high = kept_at(space, number), space.massless, space.body_count
        while low < high:  # movable bodies come in the order of their ids
            middle = (low + high) // 2
            low, high = (middle + 1, high) if body_at(space, middle).entity_id < kept.first_id else (low, middle)
        if low < space.body_count and body_at(space, low).entity_id == kept.first_id:
            kept.next_kept, body_at(space, low).first_kept = body_at(space, low).first_kept, number


def find_kept(space: Space, body: Any, partner: Any) -> int:
    """Returns the number of the impulses with which a movable body rested on another in the last tick, or -1."""
    is_swapped = partner.inv_mass > 0 and partner.entity_id < body.entity_id
    number: int = partner.first_kept if is_swapped else body.first_kept
    while number >= 0 and kept_at(space, number).second_id != (body.entity_id if is_swapped else partner.entity_id):
        number = kept_at(space, number).next_kept
    return number


def keep(space: Space) -> None:
    """Notes the impulses of the pairs that rest on each other. A pair that is alone needs none."""
    count = 0
    for number in range(header_of(space).pair_count):
        pair = pair_at(space, number)
        if pair.state == ACTIVE and pair.is_warm and pair.target == 0 and pair.push > 0:
            kept, count = kept_at(space, count), count + 1
            kept.first_id, kept.second_id = body_at(space, pair.first).entity_id, body_at(space, pair.second).entity_id
            kept.push, kept.grip = pair.push, pair.grip
    header_of(space).kept_count = count
