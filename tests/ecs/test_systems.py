from enum import IntEnum
from typing import ClassVar

import numpy as np
import pytest

from simbridge import (
    Array,
    Batch,
    Component,
    Episode,
    GameError,
    Kind,
    Query,
    Reset,
    Resource,
    Rng,
    TickError,
    Update,
    With,
    Without,
    Worlds,
    array,
)  # fmt: skip
from tiny import after, game


class Position(Component):
    x: float


class Velocity(Component):
    vx: float = 1.0


class Mood(IntEnum):
    CALM, CROSS = 3, 7


class Rock(Kind, Position): ...


class Bird(Kind, Position, Velocity):
    WINGS: ClassVar[int] = 2
    mood: Mood
    flying: bool

    def flap(self, times=1):
        self.vx += times * self.WINGS

    @property
    def doubled(self):
        return 2 * self.x


class Fish(Kind, Velocity, Position): ...


class Log(Resource):
    digits: int
    grid: Array[int] = array(2, 3)


def test_a_query_visits_every_kind_that_has_its_components(debug):
    def drift(bodies: Query[Position, Velocity]):
        for position, velocity in bodies:
            position.x += velocity.vx

    entities = [Bird(vx=2), Rock(x=5), *(Fish(x=k) for k in range(10))]
    world = after(3, game(drift, spawn=entities), 70, debug=debug)[69]
    assert [position.x for position in world.query(Position)] == [6, 5, *range(3, 13)]


def test_filters_length_index_and_identity(debug):
    def count(still: Query[Position, Without[Velocity]], moving: Query[Position, With[Velocity]], bird: Bird, log: Log):
        log.digits = 100 * len(still) + 10 * len(moving) + int(moving[-1].x)
        for other in moving:
            log.grid[0, 0] += other is bird
            log.grid[0, 1] += other != bird
            log.grid[0, 2] += other.has(Fish)
        if found := moving.get(bird.entity_id):
            log.grid[1, 0] = found is bird and still.get(bird.entity_id) is None and moving.get(-5) is None

    log = after(1, game(count, spawn=[Rock(), Bird(), Fish(), Fish(x=7)]), debug=debug)[0].resource(Log)
    assert log.digits == 137
    assert np.asarray(log.grid).tolist() == [[1, 2, 2], [1, 0, 0]]


def test_field_types_methods_and_properties(debug):
    def stir(bird: Bird):
        bird.flying = bird.mood == Mood.CALM
        bird.mood = Mood(bird.mood + 4)
        bird.flap()
        bird.flap(times=3)
        bird.x = bird.doubled + 0.1

    bird = after(1, game(stir, spawn=[Bird(x=1)]), debug=debug)[0].single(Bird)
    assert (bird.flying, bird.mood, bird.vx, bird.x) == (True, Mood.CROSS, 9, float(np.float32(2.1)))
    assert bird.mood is Mood.CROSS


def test_overrides_hold_through_a_query_of_the_base(debug):
    class Foe(Component):
        SPEED = 1

        def damage(self, times):
            return times

        @staticmethod
        def twice(number):
            return 2 * number

    class Grunt(Kind, Foe): ...

    class Boss(Kind, Foe):
        SPEED = 3
        rage: int = 4

        def damage(self, times):
            return times * self.rage

    def add_up(foes: Query[Foe], log: Log):
        for foe in foes:
            log.digits = 1000 * log.digits + 100 * foe.SPEED + 10 * foe.damage(2) + foe.twice(1)

    assert after(1, game(add_up, spawn=[Grunt(), Boss()]), debug=debug)[0].resource(Log).digits == 122_382


def test_a_negative_whole_power_is_an_error_and_not_zero():
    def halve(rock: Rock, log: Log):
        rock.x = 2 ** (log.digits - 1)

    with pytest.raises(TickError, match=r"2\.0 \*\* -level"):
        after(1, game(halve, spawn=[Rock()]))


def test_what_would_be_ignored_is_refused():
    class Built(Kind):
        def __init__(self):
            super().__init__()

    with pytest.raises(GameError, match=r"Built\.__init__ would never run"):
        Worlds(game(spawn=[Built()]))
    with pytest.raises(GameError, match="Did you mean 'tick_rate'"):
        Worlds(game(plugins=[lambda app: setattr(app, "tickrate", 30)]))


def test_spawn_takes_the_values_as_they_are_then():
    def twins(app):
        rock = Rock()
        for rock.x in 1, 2:
            app.spawn(rock)

    assert [rock.x for rock in Worlds(game(plugins=[twins]))[0].query(Rock)] == [1, 2]


def test_arrays_index_like_lists(debug):
    def write(log: Log):
        log.grid.fill(1)
        log.grid[-1, -1] = 5
        log.grid[0][1] += len(log.grid) * log.grid.shape[1]
        for row in log.grid:
            for cell in row:
                log.digits = 10 * log.digits + cell

    assert after(1, game(write), debug=debug)[0].resource(Log).digits == 171115


def digit(value):
    def append(log: Log):
        log.digits = 10 * log.digits + value

    return append


def test_order_sets_and_run_conditions(debug):
    one, two, three, four, five, six = map(digit, range(1, 7))

    def never(log: Log):
        return log.digits < 0

    def ordered(app):
        app.add_systems(Update, five, after="end")
        app.add_systems(Update, one)
        app.add_systems(Update, three, four, in_set="end")
        app.add_systems(Update, two, before=three)
        app.add_systems(Update, six, run_if=never)

    assert after(1, game(plugins=[ordered]), debug=debug)[0].resource(Log).digits == 12345


def test_an_impossible_order_is_refused():
    one, two = digit(1), digit(2)
    with pytest.raises(GameError, match="circle"):
        Worlds(game(one, plugins=[lambda app: app.add_systems(Update, two, before=one, after=one)]))
    with pytest.raises(GameError, match="Unknown set 'physics'"):
        Worlds(game(plugins=[lambda app: app.add_systems(Update, two, before="physics")]))


def test_a_reset_restores_the_starting_values_and_then_runs_its_systems(debug):
    def shift(rock: Rock, log: Log):
        rock.x += 10
        log.grid[1, 1] += 1

    def roll(rock: Rock, log: Log):
        rock.x += 1
        log.grid[1, 1] += 1

    plugin = game(
        roll, reset=[shift], spawn=[Rock(x=5)], time_limit=3, plugins=[lambda a: a.insert_resource(Log(digits=4))]
    )
    world = after(4, plugin, debug=debug)[0]
    assert (world.single(Rock).x, world.resource(Episode).tick) == (16, 1)
    assert (world.resource(Log).digits, world.resource(Log).grid[1, 1]) == (4, 2)


def test_python_systems_run_between_compiled_ones_on_all_worlds(debug):
    def number(fish: Batch[Fish]):
        fish.x = fish.worlds[:, None]

    def add_one(school: Query[Fish]):
        for fish in school:
            fish.x += 1

    def scale(fish: Batch[Fish], log: Batch[Log]):
        fish.x *= [10, 100]
        log.digits = fish.alive.sum(axis=1)

    def end_the_first(school: Query[Fish], episode: Episode):
        if school[0].x < 15:
            episode.end()

    worlds = after(
        1, game(add_one, scale, add_one, end_the_first, reset=[number], spawn=[Fish(), Fish()]), 66, debug=debug
    )
    assert [fish.x for fish in worlds[65].query(Fish)] == [661, 6601]
    assert [fish.x for fish in worlds[0].query(Fish)] == [0, 0]
    assert worlds[65].resource(Log).digits == 2


TABLE = np.arange(3)


def read_past_a_global_table(rock: Rock):
    rock.x = TABLE[int(rock.x)]


def write_past_an_array(rock: Rock, log: Log):
    log.grid[0, int(rock.x)] = 1


def divide_by_zero(rock: Rock, log: Log):
    log.digits = 1 // (int(rock.x) - 9)


def use_what_was_not_found(rock: Rock, log: Log, rocks: Query[Rock]):
    for other in rocks:
        if other.x < 9:
            found = other
    found.x = log.digits


def divide_a_float_by_zero(rock: Rock):
    rock.x = 1 / (rock.x - 9)


@pytest.mark.parametrize(
    ("system", "cause"),
    [
        (read_past_a_global_table, "IndexError"),
        (write_past_an_array, "IndexError"),
        (use_what_was_not_found, "UnboundLocalError"),
        (divide_by_zero, "ZeroDivisionError"),
        (divide_a_float_by_zero, "ZeroDivisionError"),
    ],
)
def test_an_error_names_its_system_and_world_and_harms_no_other(system, cause, debug):
    def count(bird: Bird):
        bird.x += 1

    worlds = Worlds(game(count, system, count, spawn=[Rock(), Bird()]), 70, debug=debug)
    worlds[66].single(Rock).x = 9
    with pytest.raises(TickError, match=f"{system.__name__} .*test_systems.py.* world 66. {cause}") as caught:
        worlds.step()
    assert (caught.value.system, caught.value.world) == (system.__name__, 66)
    assert {world.single(Bird).x for world in worlds} == {2}
    worlds.reset(worlds=[66])
    worlds.step()


def test_an_error_on_a_worker_thread_with_the_cache_cold_and_warm(python, tmp_path):
    (tmp_path / "fails.py").write_text("""
import numpy as np, threading
from simbridge import Kind, TickError, Update, Worlds
TABLE = np.zeros(3)
class Rock(Kind):
    at: int
    total: float
def look_up(rock: Rock):
    assert rock.at >= 0, "before the start"
    for _ in range(300):
        rock.total = 0.5 * rock.total + TABLE[rock.at] + 1
def game(app):
    app.time_limit = 99
    app.spawn(Rock())
    app.add_systems(Update, look_up)
worlds = Worlds(game, 4096, threads=2)
for at in 0, 3, -1:
    worlds[4000].single(Rock).at = at
    try:
        worlds.step()
    except TickError as error:
        print(error.system, error.world, str(error).split(". ")[-1], worlds[4001].single(Rock).total)
print(threading.active_count())
""")
    for _ in range(2):
        assert python("fails.py", SIMBRIDGE_CACHE=str(tmp_path / "cache")).stdout.splitlines() == [
            "look_up 4000 IndexError: index is out of bounds 2.0",
            "look_up 4000 AssertionError: before the start 2.0",
            "2",
        ]


class Draws(Resource):
    first: Array[float] = array(4)
    whole: int
    normal: float


def draw(draws: Draws, rng: Rng):
    for k in range(4):
        draws.first[k] = rng.random()
    draws.whole, draws.normal = rng.integer(-2, 3), rng.normal(5, 2)


def streams(worlds):
    return [tuple(world.resource(Draws).first) for world in worlds]


def test_no_two_seeds_worlds_or_episodes_share_a_stream():
    plugin = game(reset=[draw], time_limit=1)
    found = [stream for seed in (0, 1) for ticks in (0, 1) for stream in streams(after(ticks, plugin, 64, seed=seed))]
    assert len(set(found)) == 256
    assert len({number for stream in found for number in stream}) > 1020


def test_a_world_does_not_depend_on_the_number_of_worlds_or_on_compiling():
    plugin = game(draw, time_limit=3)
    few = streams(after(5, plugin, 3, seed=7, debug=True))
    assert streams(after(5, plugin, 200, seed=7, threads=2))[:3] == few


def test_draws_have_their_distributions():
    draws = [world.resource(Draws) for world in Worlds(game(plugins=[lambda a: a.add_systems(Reset, draw)]), 4000)]
    uniform, normal = np.array([np.asarray(d.first) for d in draws]), np.array([d.normal for d in draws])
    assert np.histogram(uniform, 4, (0, 1))[0] == pytest.approx([4000] * 4, rel=0.05)
    assert abs(np.corrcoef(uniform.T) - np.eye(4)).max() < 0.05
    assert np.bincount([d.whole + 2 for d in draws]) == pytest.approx([800] * 5, rel=0.1)
    assert (normal.mean(), normal.std()) == pytest.approx((5, 2), abs=0.1)
