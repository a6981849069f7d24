import math
from enum import IntEnum

import numpy as np
import pytest

from simbridge import (
    Array,
    Brain,
    Commands,
    GameError,
    Heading,
    Kind,
    Query,
    Resource,
    Sensor,
    Shape,
    Velocity,
    Worlds,
    alive,
    array,
    brain,
    fields,
    grid,
    nearest,
    one_hot,
    rays,
    stacked,
)  # fmt: skip
from tiny import after, game


class Gear(IntEnum):
    REVERSE, NEUTRAL, FIRST = -1, 0, 1


class Scout(Kind, Shape, Heading, Brain):
    radius: float = 0.1
    gear: Gear


class Tree(Kind, Shape, Velocity):
    height: int


class Crate(Kind, Shape): ...


class Map(Resource):
    depth: Array[int] = array(3, 2)


def seen(sensor, *entities, debug=False, angle=0.0, plugins=()):
    spawn = [Scout(x=1, y=1, angle=angle, gear=Gear.FIRST), *entities]
    port = Worlds(
        game(spawn=spawn, plugins=[brain(Scout, sensor=sensor, actions={"gear": Gear}), *plugins]), debug=debug
    ).port()
    parts = port.encoder.spec.parts
    return port.observations[0].reshape(parts[0].shape if len(parts) == 1 else -1)


def test_sensors_are_laid_end_to_end(debug):
    sensors = [fields("y", "gear"), one_hot("gear", Gear), stacked(2, fields("radius"), one_hot("gear", 2))]
    assert seen(sensors, debug=debug) == pytest.approx([1, 1, 0, 0, 1, 0.1, 0, 1, 0.1, 0, 1])


def test_nearest_sorts_filters_and_turns(debug):
    trees = Tree(x=1, y=6, height=5), Tree(x=4, y=5, height=9), Tree(x=1, y=3, vy=2, height=2), Tree(x=0, y=1, height=1)
    sensor = nearest(Tree, 2, velocity=True, extra=["height"])
    expected = [[1, 1, 0, 1, 0, 0, 1], [1, 2, 2, 0, 2, 0, 2]]
    np.testing.assert_allclose(seen(sensor, *trees, angle=math.pi / 2, debug=debug), expected, atol=1e-6)
    tall = nearest(Tree, 2, where=lambda me, other: other.height > 5)
    assert seen(tall, *trees, debug=debug).tolist() == [[1, 5, 3, 4], [0, 0, 0, 0]]
    assert seen(nearest(Scout, 1), debug=debug).tolist() == [[0, 0, 0, 0]]


def test_rays_stop_at_the_first_shape_and_tell_its_class(debug):
    diamond = Crate(x=1, y=4, half_width=0.5**0.5, half_height=0.5**0.5, axis_x=0.5**0.5, axis_y=0.5**0.5)
    things = Tree(x=4, y=1, radius=1), Crate(x=6, y=1, half_width=1, half_height=1), diamond, Tree(x=1, y=-20, radius=1)
    expected = [[0.8, 0.8, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0]]
    np.testing.assert_allclose(seen(rays(4, 10, sees=(Tree, Crate)), *things, debug=debug), expected, atol=1e-6)
    fan = rays(3, 10, spread=math.pi, sees=(Crate,))
    np.testing.assert_allclose(seen(fan, *things, angle=math.pi / 2, debug=debug), [[0.6, 0.8, 0]], atol=1e-6)


def test_a_grid_shows_entities_and_a_window_on_an_array(debug):
    def look(angle):
        charted = [lambda app: app.insert_resource(Map(depth=[[1, 2], [3, 4], [5, 6]]))]
        sensor = grid(1, Tree, (Map, "depth"), outside=-1)
        return seen(sensor, Tree(x=2, y=0.1), Tree(x=3, y=1), angle=angle, plugins=charted, debug=debug)

    assert look(0).tolist() == [[[0, 0, 0], [0, 0, 0], [1, 0, 0]], [[1, 2, -1], [3, 4, -1], [5, 6, -1]]]
    assert np.array_equal(look(math.pi / 2), np.rot90(look(0), -1, axes=(1, 2)))


def test_alive_follows_a_pool(debug):
    def fell(trees: Query[Tree], commands: Commands):
        commands.despawn(trees[1])

    plugins = [brain(Scout, sensor=alive(Tree), actions={"gear": Gear})]
    worlds = after(
        1, game(fell, spawn=[Scout(), Tree(), Tree(), Tree()], pools={Tree: 4}, plugins=plugins), debug=debug
    )
    assert worlds.port().observations.tolist() == [[1, 0, 1, 0]]


def test_a_missing_field_is_named():
    with pytest.raises(GameError, match="Did you mean 'gear'"):
        seen(fields("geer"))
    with pytest.raises(GameError, match="field of Crate 'vx'"):
        nearest(Crate, 1, velocity=True)


def test_fields_shows_hundreds_of_fields_in_order():
    names = [f"stat{number}" for number in range(200)]
    hero = type("Hero", (Kind, Brain), {"__annotations__": {"move": int, **dict.fromkeys(names, float)}})
    mind = brain(hero, sensor=fields(*reversed(names)), actions={"move": 2})
    worlds = Worlds(game(spawn=[hero(**{name: number for number, name in enumerate(names)})], plugins=[mind]))
    assert worlds.port().observations[0].tolist() == list(range(199, -1, -1))


def test_a_bare_number_is_a_shape():
    assert [Sensor(print, shape).shape for shape in (124, np.int64(3), [2, 3])] == [(124,), (3,), (2, 3)]
    with pytest.raises(GameError, match="whole sizes above 0"):
        Sensor(print, 2.5)
