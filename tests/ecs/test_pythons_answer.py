"""The known places where numba's answer is not Python's. test_differential.py searches for others."""

import inspect
import math
import runpy
from enum import IntEnum

import numpy as np
import pytest

from simbridge import (
    Array,
    Batch,
    Brain,
    Commands,
    Component,
    Event,
    Events,
    GameError,
    Kind,
    Query,
    TickError,
    Worlds,
    array,
    brain,
)  # fmt: skip
from tiny import after, game


class Way(IntEnum):
    LEFT, RIGHT = 0, 1


class Thing(Kind):
    case: int
    two: int = 2
    half: float = 0.5
    way: Way = Way.RIGHT
    cells: Array[int] = array(2)
    out: Array[float] = array(10)


class Shot(Kind):
    power: int


class Hit(Event):
    damage: int


BYTES = np.array([3, 200], np.uint8)


def test_pythons_answers(debug):
    def calculate(thing: Thing):
        out, two, nan = thing.out, thing.two, math.inf * (thing.half - 0.5)
        out[0] = (thing.way is Way.RIGHT) + 2 * (thing.way is not Way.LEFT) + 4 * (thing.way is Way.LEFT)
        out[1] = round(2.675 * thing.half * 2, 2) == 2.67
        out[2] = round(1250.0 * thing.half * 2, -2)
        out[3] = math.isnan(max(nan, 1.0)) + 2 * math.isnan(min(1.0, nan))
        out[4] = (-two >> 100) + (two >> 64)
        out[5] = (two * 0x9E3779B97F4A7C15 * 0x7FFFFFFFFFFF + 5) & 0xFFFF
        out[6] = (-two // 2) ** (10**9 + 1)
        out[7] = BYTES[two - 2] - BYTES[two - 1]
        cells = np.arange(4.0)
        cells[1:] += cells[:-1]
        out[8] = cells[3]
        tenth = float(np.float32(thing.half / 5))
        out[9] = tenth * tenth == 0.10000000149011612**2

    out = after(1, game(calculate, spawn=[Thing()]), debug=debug)[0].single(Thing).out
    assert list(out) == [3, 1, 1200, 1, -1, 2011, -1, -197, 5, 1]


def test_narrow_arrays_and_large_bounds_work_as_in_python(debug):
    def calculate(thing: Thing):
        out, heat, board = thing.out, np.full(2, 0.1, np.float32), np.full(2, 100, np.int8)
        heat[1] += thing.half
        heat *= 3
        out[0] = heat[0] == 0.3
        out[1] = float(heat[1] / 7) == 0.2571428716182709
        out[2] = math.sqrt(heat[0]) == math.sqrt(0.30000001192092896)
        out[3] = (board * thing.two // 3).sum()
        out[4] = (2 ** (np.arange(1, 4) - 1)).sum() + (np.full(1, 3, np.int8) ** thing.two).sum()
        seen, nearest, furthest = [False] * 3, 10**18, -(10**18)
        seen[1] = 1
        for step in range(thing.two):
            nearest = min(nearest, step + thing.half)
            furthest = thing.half if step > 5 else furthest
        out[5], out[6], out[7] = sum(seen), nearest, furthest == -(10**18)
        out[8] = np.full(1, -1).astype(np.uint64)[0] % np.uint64(10)
        out[9] = int(board[0]) * 1000 + (heat[0] * float(thing.two) > int(thing.half))

    out = after(1, game(calculate, spawn=[Thing()]), debug=debug)[0].single(Thing).out
    assert list(out) == [1, 1, 1, -38, 16, 1, 0.5, 1, 5, 100_001]


def test_each_of_many_kinds_can_override_a_constant():
    class Monster(Component):
        LOOT = 0

    def collect(monsters: Query[Monster], thing: Thing):
        for monster in monsters:
            thing.case += monster.LOOT

    kinds = [type(f"Monster{n}", (Kind, Monster), {"LOOT": n * n} if n % 9 else {}) for n in range(56)]
    worlds = after(1, game(collect, spawn=[Thing(), *(kind() for kind in kinds)]))
    assert worlds[0].single(Thing).case == sum(n * n for n in range(56) if n % 9)


def cube(number):
    return number**3


def fail(thing: Thing, commands: Commands, hits: Events[Hit]):
    case, big, half = thing.case, thing.two * 2**30, thing.half
    if case == 1:
        thing.two = big  # FieldOverflowError: Thing.two
    elif case == 2:
        thing.cells[1] -= big + 1  # FieldOverflowError
    elif case == 3:
        thing.cells.fill(big)  # FieldOverflowError
    elif case == 4:
        commands.spawn(Shot(power=big))  # FieldOverflowError: Shot.power
    elif case == 5:
        hits.send(Hit(damage=big))  # FieldOverflowError: Hit.damage
    elif case == 6:
        thing.half = math.sqrt(-half)  # ValueError
    elif case == 7:
        thing.half = math.log(half - 0.5)  # ValueError
    elif case == 8:
        thing.two = math.floor(math.inf * half)  # OverflowError
    elif case == 9:
        thing.half = (half * 1e300) ** 2  # OverflowError
    elif case == 10:
        thing.two = 1 << -thing.two  # ValueError
    elif case == 11:
        thing.two = [1, 2][thing.two]  # IndexError
    elif case == 12:
        np.zeros(2, np.int8)[0] = big  # OverflowError
    elif case == 13:  # From here on, Python has an answer.
        thing.half = big * big * 2  # OverflowError
    elif case == 14:
        thing.half = (-big * big * 2) // -1  # OverflowError
    elif case == 15:
        thing.half = abs(-big * big * 2)  # OverflowError
    elif case == 16:
        thing.half = pow(thing.two, -thing.two)  # ValueError
    elif case == 17:
        thing.half = abs((-half) ** half)  # ValueError
    elif case == 18:
        thing.half = np.full(2, 200, np.uint8)[0] + thing.two + 100  # OverflowError
    elif case == 19:
        thing.half = big * big + 1 == 2.0**62  # OverflowError
    elif case == 20:
        thing.half = sum([big * big, big * big])  # OverflowError
    elif case == 21:
        thing.half = math.sin(big)  # ValueError
    elif case == 22:
        thing.half = max(range(big * big))  # OverflowError
    elif case == 23:
        thing.half = len(range(-big * big, big * big))  # OverflowError
    elif case == 24:
        thing.half = (np.arange(1, 3) ** -thing.two).sum()  # ValueError
    elif case == 25:
        try:
            thing.half = cube(big)
        except Exception:
            thing.half = 0


def test_an_error_names_the_line_that_failed(debug):
    plugin = game(fail, spawn=[Thing()], pools={Shot: 1}, plugins=[lambda app: app.add_event(Hit, 1)])
    worlds = Worlds(plugin, 70, debug=debug)
    lines, first = inspect.getsourcelines(fail)
    marked = [(first + n, line.split("# ")[1].strip()) for n, line in enumerate(lines) if "Error" in line]
    marked.append((f"{cube.__code__.co_firstlineno + 1}, in cube", "OverflowError"))
    assert len(marked) == 25
    for case, (line, cause) in enumerate(marked[:12] if debug else marked, 1):
        worlds.reset()
        worlds[66].single(Thing).case = case
        with pytest.raises(TickError, match=rf"fail \(.*test_pythons_answer.py:{line}\) failed in world 66. {cause}"):
            worlds.step()


def test_an_int_that_is_too_large_is_refused_from_python_too():
    def double(things: Batch[Thing]):
        things.two *= 2

    worlds = Worlds(game(double, spawn=[Thing()]))
    thing = worlds[0].single(Thing)
    thing.two = -(2**30)
    with pytest.raises(GameError, match=r"Thing\.two holds whole numbers from -2,147,483,648 to 2,147,483,647"):
        thing.two = 2**31
    worlds.step()
    assert thing.two == -(2**31)
    with pytest.raises(GameError, match=r"double .* Thing\.two holds"):
        worlds.step()


def test_a_float_action_reads_as_exactly_its_choice(debug):
    class Car(Kind, Brain):
        turn: float
        seen: int

    def drive(car: Car):
        car.seen = (car.turn == 0.1) + 2 * (abs(car.turn) <= 0.1) + 4 * (car.turn in (-0.1, 0.0))

    def see(me: Car) -> float:
        return me.turn

    def steer_right(me: Car):
        me.turn = 0.1

    plugins = [brain(Car, sensor=see, actions={"turn": [-0.1, 0.0, 0.1]}, script=steer_right)]
    worlds = Worlds(game(drive, spawn=[Car()], plugins=plugins), 4, debug=debug)
    worlds.port().scripted[3] = True
    worlds.step([0, 1, 2, 0])
    assert [(world.single(Car).turn, world.single(Car).seen) for world in worlds] == [
        (-0.1, 6),
        (0, 6),
        *[(0.1, 3)] * 2,
    ]


@pytest.mark.parametrize("wrap", [lambda n: (n, n), lambda n: np.array([n])], ids=["tuple", "array"])
def test_an_edit_to_a_kinds_constant_is_noticed(wrap):
    def loot_with(number):
        class Monster(Component):
            LOOT, BONUS = wrap(0), 0

        class Dragon(Kind, Monster):
            LOOT, BONUS = wrap(number // 10), np.int64(number % 10)

        def collect(monsters: Query[Monster], thing: Thing):
            for monster in monsters:
                thing.two = 10 * monster.LOOT[0] + monster.BONUS

        return after(1, game(collect, spawn=[Dragon(), Thing()]))[0].single(Thing).two

    assert [loot_with(number) for number in (11, 21, 22)] == [11, 21, 22]


MOVED = """
from simbridge import Kind
class Ball(Kind):
    hits: int
def share(ball: Ball):{gap}
    ball.hits = 1 // ball.hits
"""


def test_the_line_is_right_when_cached_code_has_moved(tmp_path):
    for gap in 0, 3:
        file = tmp_path / f"moved_{gap}.py"
        file.write_text("\n" * gap + MOVED.format(gap="\n" * gap), "utf-8")
        module = runpy.run_path(str(file), run_name="moved")
        with pytest.raises(TickError, match=rf"{file.name}:{6 + 2 * gap}\) failed"):
            after(1, game(module["share"], spawn=[module["Ball"]()]))
