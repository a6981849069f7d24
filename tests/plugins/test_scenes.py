"""Physics in scenes whose outcome is known. All share one pool of bodies, and so one compiled game."""

import math

import numpy as np
import pytest

from simbridge import Body, Contact, Kind, SimbridgeError, Worlds, physics, wall, walls_around
from simbridge.engine.ecs.binding import event_counters
from tiny import after, game

UNITS = pytest.mark.parametrize("unit", [0.03, 32], ids=["small", "pixels"])


class Thing(Kind, Body): ...


def box(x, y, half, **fields):
    return {"x": x, "y": y, "half_width": half, "half_height": half, **fields}


def ball(x, y, radius, **fields):
    return {"x": x, "y": y, "radius": radius, **fields}


def fixed(built, **fields):
    return {**vars(built), "mass": 0, "bounce": 0, **fields}


SHAPES = pytest.mark.parametrize("shape", [box, ball])


class Scene:
    def __init__(self, bodies, gravity=(0, 0), **options):
        things = [Thing(**fields) for fields in bodies]
        plugin = game(spawn=things, pools={Thing: 300}, plugins=[physics(gravity)], time_limit=10_000)
        self.worlds = Worlds(plugin, **options)
        self.things = self.worlds[0].query(Thing)

    def run(self, ticks):
        for _ in range(ticks):
            self.worlds.step()
        return self

    def state(self, count=None):
        return np.array([(thing.x, thing.y, thing.vx, thing.vy) for thing in self.things[:count]])

    def contacts(self):
        layout = self.worlds.layout
        events = self.worlds.host.argument(event_counters(layout, layout.tables[Contact]), 0)
        return [(self.things.index(contact.first), self.things.index(contact.second)) for contact in events]


@pytest.mark.parametrize("speed", [0.08, 3, 1e6])
def test_nothing_leaves_a_room_of_thin_slanted_walls(speed):
    random, corners = np.random.default_rng(0), [(1, 0), (0, 1), (-1, 0), (0, -1)]
    bodies = [(box, ball)[n % 2](n / 10 - 0.25, 0, 0.02, mass=10.0**n, bounce=1) for n in range(6)]
    bodies = [body | {"vx": random.normal(0, speed), "vy": random.normal(0, speed)} for body in bodies]
    scene = Scene(bodies + [fixed(wall(*corners[n - 1], *corners[n], 0.001)) for n in range(4)])
    for _ in range(100):
        assert abs(scene.run(1).state(6)[:, :2]).sum(axis=1).max() < 0.972


def test_an_elastic_ball_keeps_its_speed_however_fast_it_is():
    scene = Scene([ball(0, 0, 0.01, vx=30, vy=40, bounce=1), *map(fixed, walls_around(1, 1, 0.001))]).run(50)
    assert abs(scene.state()[0, 2:]) == pytest.approx([30, 40])


@SHAPES
@pytest.mark.parametrize("pusher", ["heavy", "massless", "placed by hand"])
def test_a_body_is_never_shoved_through_a_wall(shape, pusher):
    scene = Scene(
        [shape(0.8, 0.01, 0.05), box(0, 0, 0.3, mass=1e4 * (pusher == "heavy")), fixed(wall(1, -9, 1, 9, 0.002))]
    )
    shoved, ram, _ = scene.things
    furthest = 0
    for _ in range(40):
        ram.x, ram.vx = (ram.x + 0.03, 0) if pusher == "placed by hand" else (ram.x, 0.3)
        scene.run(1)
        furthest = max(furthest, shoved.x)
    assert furthest == pytest.approx(0.949, abs=1e-4)
    assert pusher != "heavy" or ram.x == pytest.approx(0.599, abs=1e-4)


@UNITS
@SHAPES
@pytest.mark.parametrize("angle", [0, 0.3, math.pi / 2, math.pi], ids=["floor", "slope", "wall", "ceiling"])
def test_tiles_act_as_one_surface(unit, shape, angle):
    cos, sin = math.cos(angle), math.sin(angle)

    def turned(x, y):
        return unit * (x * cos - y * sin), unit * (x * sin + y * cos)

    axis = {"axis_x": cos, "axis_y": sin}
    tiles = [box(*turned(column, -0.5), unit / 2, mass=0, bounce=0, **axis) for column in range(-25, 25)]
    # Resting, a little sunk, and landing with a corner exactly on a seam.
    for height, speed, fall in (0.4, 0.1, 0), (0.39, -0.5, 0), (0.3, 0.1, 0), (0.5, 0.1, 0.09), (1.3, -0.23, 0.4):
        vx, vy = turned(speed, -fall)
        scene = Scene([shape(*turned(0, height), 0.4 * unit, vx=vx, vy=vy, **axis), *tiles], turned(0, -0.01)).run(40)
        _, _, vx, vy = scene.state(1)[0]
        assert (vx * cos + vy * sin) / unit == pytest.approx(speed, rel=1e-3)


@UNITS
@SHAPES
@pytest.mark.parametrize("top_mass", [1, 1000])
def test_a_stack_of_ten_comes_to_rest_without_sinking(unit, shape, top_mass):
    stack = [shape(unit / 3, unit * (0.6 + 1.1 * n), unit / 2, mass=top_mass if n == 9 else 1) for n in range(10)]
    scene = Scene([*stack, box(0, -5 * unit, 5 * unit, mass=0, bounce=0)], (0, -0.01 * unit)).run(600)
    assert scene.state(10) / unit == pytest.approx(np.array([(1 / 3, n + 0.5, 0, 0) for n in range(10)]), abs=1e-3)
    assert len(scene.contacts()) == 10


@pytest.mark.parametrize(("count", "pull", "bounce"), [(12, -0.01, 0.5), (60, -0.01, 0.5), (60, 0, 1)])
def test_neither_order_nor_a_mirror_changes_the_result(count, pull, bounce):
    random, half = np.random.default_rng(count), math.sqrt(count)
    bodies = [
        (box, ball)[n % 2](*random.uniform(1 - half, half - 1, 2), 0.4, vx=random.normal(0, 0.1), friction=n % 3 / 4)
        for n in range(count)
    ]
    bodies = [body | {"bounce": bounce} for body in bodies]
    bodies += map(fixed, [*walls_around(half, half, 0.1), wall(-half, 0, 0, -half)])
    order = random.permutation(len(bodies))
    mirrored = [body | {name: -body[name] for name in ("x", "vx", "axis_y") if name in body} for body in bodies]
    plain, shuffled, flipped = (
        Scene(scene, (0, pull)).run(120).state() for scene in (bodies, [bodies[n] for n in order], mirrored)
    )
    assert shuffled == pytest.approx(plain[order], abs=1e-6)
    assert flipped * [-1, 1, -1, 1] == pytest.approx(plain, abs=1e-6)


def test_a_ball_that_hits_two_at_once_goes_straight_on():
    state = Scene([ball(0, -2, 0.5, vy=0.3), ball(-0.6, 0, 0.5), ball(0.6, 0, 0.5)]).run(10).state()
    assert (state[0, 0], state[0, 2]) == (0, 0)
    assert state[1].tolist() == (state[2] * [-1, 1, -1, 1]).tolist()
    assert state[:, 3].sum() == pytest.approx(0.3)


@pytest.mark.parametrize("gap", [0, 0.01])
def test_a_blow_travels_along_a_row_of_billiard_balls(gap):
    row = [ball(n * (1 + gap), 0, 0.5, bounce=1) for n in range(4)]
    state = Scene([ball(-2, 0, 0.5, vx=0.3, bounce=1), *row]).run(10).state()
    assert state[:, 2] == pytest.approx([0, 0, 0, 0, 0.3], abs=1e-5)


def test_a_break_is_symmetric_and_keeps_its_energy():
    rack = [ball(row * math.sqrt(0.75), n - row / 2, 0.5, bounce=1) for row in range(5) for n in range(row + 1)]
    state = Scene([ball(-2, 0, 0.5, vx=0.9, bounce=1), *rack]).run(10).state()
    assert (state[:, 2:] ** 2).sum() == pytest.approx(0.81, rel=0.01)
    assert state[:, 2:].sum(axis=0) == pytest.approx([0.9, 0], abs=1e-5)
    assert sorted(state[:, 3]) == pytest.approx(sorted(-state[:, 3]), abs=1e-6)


def test_bodies_that_only_touch_need_no_room_for_contacts():
    crates = [Thing(**box(n % 4, n // 4, 0.5)) for n in range(16)]
    worlds = after(2, game(spawn=crates, plugins=[physics(contacts_per_body=1)]))
    assert [(thing.x, thing.y) for thing in worlds[0].query(Thing)] == [(n % 4, n // 4) for n in range(16)]


def test_a_fast_bullet_reports_all_that_it_passes_in_order(debug):
    targets = [
        ball(70, 0, 0.1),
        fixed(wall(30, -1, 30, 1, 0.01)),
        box(10, 0, 0.1, mass=0, solid=False),
        ball(50, 1, 0.9),
    ]
    scene = Scene([ball(0, 0, 0.01, vx=100, solid=False), *targets], debug=debug).run(1)
    assert scene.contacts() == [(0, 3), (0, 2), (0, 1)]
    assert scene.things[0].x == 100


def test_a_solid_bullet_hits_only_what_comes_first():
    trigger = {"mass": 0, "solid": False}
    bodies = [
        ball(0, 0, 0.01, vx=100),
        box(10, 0, 0.1, **trigger),
        fixed(wall(30, -1, 30, 1)),
        box(50, 0, 1, **trigger),
    ]
    assert sorted(Scene([*bodies, ball(70, 0, 0.1)]).run(1).contacts()) == [(0, 1), (0, 2)]
    assert Scene([bodies[0], ball(70, 0, 0.1)]).run(1).state()[:, 2] == pytest.approx([25, 75])


@pytest.mark.parametrize("friction", [0, 0.2, 0.4])
def test_friction_on_a_slope_follows_coulombs_law(friction):
    cos, sin = math.cos(0.3), math.sin(0.3)
    crates = [
        box(-sin * height, cos * height, 0.5, axis_x=cos, axis_y=sin, friction=friction) for height in (0.55, 1.55)
    ]
    slope = fixed(wall(-99 * cos, -99 * sin, 99 * cos, 99 * sin))
    for count in 1, 2:
        speeds = np.hypot(*Scene([*crates[:count], slope], (0, -0.01)).run(100).state(count)[:, 2:].T)
        assert speeds == pytest.approx(max(sin - friction * cos, 0), abs=1e-3)


def test_a_moving_platform_carries_its_load_if_there_is_friction():
    def carried(friction):
        platform = fixed(wall(-9, 0, 9, 0), vx=0.02, vy=0.01, friction=friction)
        return Scene([box(0, 0.55, 0.5, bounce=0), platform], (0, -0.01)).run(100).state()[0, 1:]

    assert carried(0.5) == pytest.approx([1.55, 0.02, 0.01], abs=1e-4)
    assert carried(0) == pytest.approx([1.55, 0, 0.01], abs=1e-4)


def test_too_many_contacts_are_an_error():
    with pytest.raises(SimbridgeError, match="contacts_per_body"):
        Scene([ball(n / 1000, 0, 1) for n in range(100)]).run(1)


@SHAPES
def test_a_body_that_is_pushed_into_tiles_by_hand_still_crosses_their_seams(shape):
    scene = Scene([shape(0, 30, 14, bounce=0), *(box(32 * column, 0, 16, mass=0, bounce=0) for column in range(9))])
    for _ in range(60):
        scene.things[0].y, scene.things[0].vx = scene.things[0].y - 1, 3
        scene.run(1)
    assert scene.state(1)[0, :2] == pytest.approx([180, 30])


@SHAPES
@pytest.mark.parametrize("x", [16, 18, 9])
def test_a_body_that_is_placed_deep_in_a_seam_comes_out_of_the_surface(shape, x):
    for side in 1, -1:
        floor = [box(32 * column, 0, 16, mass=0, bounce=0) for column in range(-1, 3)]
        assert Scene([shape(x, 5 * side, 12), *floor]).run(2).state(1)[0] == pytest.approx([x, 28 * side, 0, 0])
        column = [tile | {"x": 0, "y": tile["x"]} for tile in floor]
        assert Scene([shape(5 * side, x, 12), *column]).run(2).state(1)[0] == pytest.approx([28 * side, x, 0, 0])


def test_a_jammed_crowd_gains_no_energy():
    random = np.random.default_rng(1)
    masses = 10 ** random.uniform(-2, 2, 30)
    bodies = [
        (box, ball)[n % 2](n % 6 - 2.5, n // 6 - 2, 0.45, mass=mass, bounce=random.uniform(), vx=random.normal(0, 20))
        for n, mass in enumerate(masses)
    ]
    scene = Scene([*bodies, *map(fixed, walls_around(3, 2.5))])
    energies = np.array([masses @ (scene.run(ticks).state(30)[:, 2:] ** 2).sum(axis=1) for ticks in [0] + [1] * 40])
    assert (energies[1:] <= energies[:-1] * 1.0001).all()
