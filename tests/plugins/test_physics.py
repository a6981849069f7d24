import itertools
import math

import numpy as np
import pytest

from simbridge import Body, Contact, Events, GameError, Kind, Resource, Update, Wall, physics, wall, walls_around
from simbridge.engine.ecs.binding import event_counters
from simbridge.engine.format_1_worlds import overlap
from tiny import after, game


class Thing(Kind, Body): ...


class Bumps(Resource):
    count: int
    speed: float
    walls: int


def listen(contacts: Events[Contact], bumps: Bumps):
    for contact in contacts:
        bumps.count += 1
        bumps.speed = contact.speed
        hit, thing = contact.between(Wall, Thing)
        bumps.walls += hit is not None and thing is not None


def scene(*bodies, **options):
    return game(spawn=bodies, plugins=[physics(**options), lambda app: app.add_systems(Update, listen)], time_limit=999)


def test_an_elastic_collision_keeps_momentum_and_energy(debug):
    pair = Thing(radius=0.5, vx=0.3, mass=1, bounce=1), Thing(x=1.2, radius=0.5, mass=2)
    world = after(3, scene(*pair, wall(9, 9, 9, 10)), debug=debug)[0]
    assert [thing.vx for thing in world.query(Thing)] == pytest.approx([-0.1, 0.2])
    bumps = world.resource(Bumps)
    assert (bumps.count, bumps.speed, bumps.walls) == (1, pytest.approx(0.3), 0)


def test_a_ball_bounces_off_a_slanted_wall(debug):
    world = after(12, scene(Thing(x=-1, radius=0.1, vx=0.1, bounce=1), wall(-1, -1, 1, 1, 0.2)), debug=debug)[0]
    assert (world.single(Thing).vx, world.single(Thing).vy) == pytest.approx((0, 0.1), abs=1e-6)
    assert world.resource(Bumps).walls == 1


def test_a_box_comes_to_rest_on_the_floor(debug):
    box = Thing(half_width=0.3, half_height=0.2, bounce=0.3)
    thing = after(150, scene(box, *walls_around(1, 1), gravity=(0, -0.002)), debug=debug)[0].single(Thing)
    assert (thing.x, thing.y) == pytest.approx((0, -0.8), abs=0.003)


def test_a_small_crowd_on_one_spot_has_room_for_all_its_contacts():
    assert (
        after(1, scene(*(Thing(radius=1, solid=False) for _ in range(16)), wall(9, 9, 9, 10)))[0].resource(Bumps).count
        == 120
    )


def test_physics_that_two_plugins_add_runs_once():
    assert after(2, game(spawn=[Thing(vx=1)], plugins=[physics(), physics()]))[0].single(Thing).x == 2


def test_layers_and_bodies_that_are_not_solid():
    def crossing(**options):
        world = after(1, scene(Thing(radius=1, vx=0.1, **options), Thing(x=1, radius=1, layer=2), wall(9, 9, 9, 10)))[0]
        return world.query(Thing)[1].vx > 0, world.resource(Bumps).count

    assert [crossing(), crossing(solid=False), crossing(touches=1)] == [(True, 1), (False, 1), (False, 0)]


@pytest.mark.parametrize("count", [20, 400])
def test_the_broad_phase_finds_exactly_the_pairs_that_overlap(count):
    random, side = np.random.default_rng(count), math.sqrt(count)
    things = []
    for number in range(count):
        (x, y), size, turn = random.uniform(-side, side, 2), random.uniform(0.1, 0.9), random.uniform(0, 7)
        size *= 6 if number % 40 == 0 else 1
        box = {"half_width": size, "half_height": size / 2, "axis_x": math.cos(turn), "axis_y": math.sin(turn)}
        things.append(Thing(x=x, y=y, solid=False, **({"radius": size} if number % 2 else box)))
    worlds = after(1, scene(*things, wall(99, 99, 99, 100)))

    events = worlds.host.argument(event_counters(worlds.layout, worlds.layout.tables[Contact]), 0)
    found = sorted(tuple(sorted((contact.first.entity_id, contact.second.entity_id))) for contact in events)
    plain = [
        (t.entity_id, Thing(**{name: getattr(t, name) for name in t._view.fields if name[0] != "_"}))
        for t in worlds[0].query(Thing)
    ]
    expected = [(a, b) for (a, first), (b, second) in itertools.combinations(plain, 2) if overlap(first, second)[0] > 0]
    assert found == expected
    assert len(expected) > count / 10


def test_boxes_overlap_only_where_their_corners_reach():
    def diamond_at(x):
        diamond = Thing(x=x, half_width=1, half_height=1, axis_x=0.5**0.5, axis_y=0.5**0.5)
        world = after(1, scene(Thing(half_width=1, half_height=1), diamond, wall(9, 9, 9, 10)))[0]
        first, second = world.query(Thing)
        return second.x - first.x, second.y - first.y, world.resource(Bumps).count

    assert diamond_at(2.0) == pytest.approx((1 + 2**0.5, 0, 1))
    assert diamond_at(2.5) == (2.5, 0, 0)


def test_a_friction_of_another_type_is_refused():
    class Sled(Kind, Body):
        friction: bool = True

    with pytest.raises(GameError, match=r"Sled.friction.*rename"):
        after(0, scene(Sled(), wall(9, 9, 9, 10)))
