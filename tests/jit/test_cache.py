from concurrent.futures import ThreadPoolExecutor

import numba
import pytest

from simbridge import Kind, Update, Worlds
from tiny import after, game

GAME = """
import logging, sys
import helpers
from helpers import boost
from simbridge import Kind, Update, Worlds

class Dot(Kind):
    x: float
    y: float

def move(dot: Dot):
    dot.x += boost(1.0) + helpers.BONUS + helpers.TABLE[int(dot.y)]

def climb(dot: Dot):
    dot.y += 1

def game(app):
    app.time_limit = 9
    app.spawn(Dot())
    app.add_systems(Update, move, climb)

logging.basicConfig(stream=sys.stderr, format="%(message)s")
logging.getLogger("simbridge").setLevel(logging.DEBUG)
worlds = Worlds(game)
worlds.step()
print(worlds[0].single(Dot).x)
"""
HELPERS = """
import numpy as np
BONUS, FACTOR = {bonus}, {factor}
TABLE = np.full(400_000, {table})
def boost(x):
    return {body}
"""


@pytest.fixture
def start(python, tmp_path):
    (tmp_path / "game.py").write_text(GAME)

    def run(**edits):
        if edits:
            values = {"bonus": 0.0, "factor": 2.0, "table": 0.0, "body": "x * FACTOR", **edits}
            (tmp_path / "helpers.py").write_text(HELPERS.format(**values))
        done = python("-B", "game.py", SIMBRIDGE_CACHE=str(tmp_path / "cache"))
        return float(done.stdout), done.stderr.replace("Compiling ", "").split()

    return run


def test_edits_in_another_file_are_seen_and_nothing_else_recompiles(start):
    assert start(factor=2.0)[0] == 2
    assert start() == (2, [])
    assert start(factor=3.0) == (3, ["game", "move"])
    assert start(body="x + FACTOR + 2")[0] == 5
    assert start(bonus=10.0)[0] == 12
    assert start(table=100.0)[0] == 102
    assert start(body="x * FACTOR  # only a comment, and then a line\n") == (2, [])


def test_two_cold_starts_at_once_and_then_a_damaged_cache(start, tmp_path):
    (tmp_path / "helpers.py").write_text(HELPERS.format(bonus=0.0, factor=2.0, table=0.0, body="x * FACTOR"))
    with ThreadPoolExecutor(2) as pool:
        assert [result[0] for result in pool.map(lambda _: start(), range(2))] == [2, 2]
    assert start() == (2, [])
    for file in (tmp_path / "cache").iterdir():
        file.write_bytes(file.read_bytes()[:-9])
    assert start()[0] == 2


def test_two_games_and_two_parameter_values_in_one_process(python, tmp_path):
    (tmp_path / "both.py").write_text("""
import sys
from simbridge import Kind, Update, Worlds

def make(step, swapped):
    class Dot(Kind):
        __annotations__ = {"y": float, "x": float} if swapped else {"x": float, "y": float}
    def move(dot: Dot):
        dot.x += step
    def game(app):
        app.time_limit = 9
        app.spawn(Dot())
        app.add_systems(Update, move)
    return Worlds(game), Dot

made = [make(*eval(argument)) for argument in sys.argv[1:]]
for worlds, Dot in made:
    worlds.step()
print([(worlds[0].single(Dot).x, worlds[0].single(Dot).y) for worlds, Dot in made])
""")
    cache = {"SIMBRIDGE_CACHE": str(tmp_path / "cache")}
    python("both.py", "2, False", **cache)  # cached by another process than the rest
    for _cold_then_warm in range(2):
        printed = python("both.py", "1, False", "2, False", "1, True", **cache).stdout
        assert printed.strip() == "[(1.0, 0.0), (2.0, 0.0), (1.0, 0.0)]"


def test_mixins_and_numbas_own_helpers_are_in_the_key():
    def moved(constant=0.0, method=0.0, vectorised=0.0):
        class Tuning:
            SPEED = constant

            def boost(self):
                return method

        class Spot(Kind, Tuning):
            x: float

        extra = numba.vectorize(lambda x: x + vectorised)

        def move(spot: Spot):
            spot.x = extra(spot.SPEED + spot.boost())

        return after(1, game(move, spawn=[Spot()]))[0].single(Spot).x

    assert [moved(), moved(constant=1.0), moved(method=2.0), moved(vectorised=3.0)] == [0, 1, 2, 3]


class Dot(Kind):
    x: float


def test_defaults_namespaces_lists_and_recursion_compile(debug):
    class Tuning:
        step = 0.5

    levels = [1.0, 10.0]

    def factorial(n, one=1):
        return one if n < 2 else n * factorial(n - 1, one)

    def move(dot: Dot):
        dot.x += Tuning.step + levels[1] + factorial(4, 1)

    assert after(1, game(move, spawn=[Dot()]), debug=debug)[0].single(Dot).x == 34.5


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def test_helpers_may_call_each_other():
    def move(dot: Dot):
        dot.x = is_even(int(dot.x))

    assert after(1, game(move, spawn=[Dot(x=6)]))[0].single(Dot).x == 1


def test_a_plugin_is_added_once():
    def move(dot: Dot):
        dot.x += 1

    def moving(app):
        app.add_systems(Update, move)

    worlds = Worlds(game(spawn=[Dot()], plugins=[moving, lambda app: app.add_plugins(moving)]))
    worlds.step()
    assert worlds[0].single(Dot).x == 1
