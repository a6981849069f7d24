"""The mistakes that a Python programmer is most likely to make in a first game."""

import importlib.util
import textwrap

import pytest

from simbridge import GameError, Worlds

TEMPLATE = """
import math, random, time, json
import numpy as np
from dataclasses import dataclass
from simbridge import App, Array, Batch, Brain, Commands, Component, Episode, Event, Events, Kind, Query, Resource, Rng
from simbridge import Update, With, Without, array

class Position(Component):
    x: float
class Speed(Component):
    vx: float
class Ball(Kind, Position, Speed):
    RADIUS = 2
    hits: int
    trail: Array[float] = array(3)
class Enemy(Kind, Position, Speed): ...
class Bullet(Kind, Position): ...

@dataclass
class Point:
    x: float

SCORE, HISTORY, POINTS, TABLE = 0, [1.0], {{"a": 1}}, np.zeros(3)

def helper(ball):
    return ball.speed  # HELPER

def system({parameters}):
{body}

def game(app):
    app.time_limit = 9
    app.spawn(Ball(), Enemy(), Enemy())
    app.add_pool(Enemy, 4)
    app.add_systems(Update, system)
"""

IN_THE_BODY = {
    "a misspelt field": ("ball.hit += 1", "Did you mean 'hits'"),
    "an undeclared field": ("ball.colour = 1", "Unknown field of Ball 'colour'"),
    "a mistake in a helper": ("helper(ball)", "Unknown field of Ball 'speed'"),
    "an undefined name": ("ball.x += GRAVITY", "`GRAVITY` is not defined"),
    "a global score": ("global SCORE; SCORE += 1", "Keep it in a Resource"),
    "a global list": ("HISTORY.append(ball.x)", "A global list cannot `append`"),
    "a global dict": ("ball.hits += POINTS['a']", "`POINTS` is a dict"),
    "a global array": ("TABLE[0] = ball.x", "A global array cannot be changed"),
    "the random module": ("ball.x = random.random()", "Take `rng: Rng`"),
    "numpy's random": ("ball.x = np.random.rand()", "Take `rng: Rng`"),
    "the clock": ("ball.x = time.time()", "episode.tick"),
    "another library": ("json.dumps(ball.x)", "`json.dumps` is not available.*\n.*Python system"),
    "a float in an int field": ("ball.hits = ball.hits / 2", "Ball.hits holds int.*\n.*//"),
    "text in a field": ("ball.hits = 'many'", "use an IntEnum"),
    "a query as one entity": ("enemies.x += 1", "A Query has no `x`.*\n.*for enemy in enemies"),
    "appending to a query": ("enemies.append(Enemy())", r"commands\.spawn"),
    "one entity as a query": ("for one in ball: one.x = 0", r"Ask for Query\[Ball\]"),
    "a pair not unpacked": ("for body in bodies: ball.x = body.x", "Unpack it"),
    "a generator expression": ("ball.x = sum(enemy.x for enemy in enemies)", "Write a `for` loop"),
    "an ordinary class": ("ball.x = Point(1.0).x", "cannot make a `Point`"),
    "a class as an entity": ("ball.x = Ball.RADIUS", "`Ball.RADIUS` reads from the class"),
    "two types in one variable": (
        "best = 'none' if ball.hits else 1.0; print(best)",
        "str on one path and float|float on one path and str",
    ),
    "a float as an index": ("ball.trail[ball.x] = 1", r"int\(\.\.\.\)"),
    "a list in an array field": ("ball.trail = [1.0, 2.0, 3.0]", "Set an array's elements"),
    "a formatted string": ("print(f'{ball.x:.2f}')", "--debug"),
    "a list of whole numbers": ("counts = [0] * 3; counts[1] += 0.5", r"\[0\.0\] \* n"),
    "floats added to such a list": ("counts = [1, 2]; counts += [ball.x]", r"\[0\.0\] \* n"),
    "counting in a list of bools": ("seen = [False] * 3; seen[0] += ball.hits", r"\[0\] \* n"),
    "a range of a float": ("for step in range(ball.x): ball.hits += step", r"int\(\.\.\.\)"),
    "the inverse of a bool": ("ball.hits = ~(ball.x > 0)", "Use `not`"),
    "`is` on numbers": ("ball.x = ball.hits is SCORE", "Use == or !="),
    "a float that no field can hold": ("ball.hits = ball.x == 0.1", r"never exactly 0\.1"),
    "a default of a new value": ("ball.x = Enemy(x=1.0).vx", "`vx` was not given"),
    "the order of a set": ("for number in {ball.hits, 2}: ball.x = number", "sorted"),
    "a sum of NumPy's bools": ("ball.hits = (TABLE[0] > 0) + (TABLE[1] > 0)", r"int\(\.\.\.\)"),
    "float32 arithmetic": ("ball.x = np.ones(1, np.float32)[0] * max(ball.x, TABLE[0])", r"float\(\.\.\.\)"),
    "a list and a tuple": ("ball.hits = (ball.x,) == HISTORY", "a list never equals a tuple"),
    "the type of a number": ("step = 1 if ball.hits else 0.5; ball.x = isinstance(step, int)", "one type throughout"),
    "an unchecked index": ("ball.x = TABLE.flat[ball.hits]", "ravel"),
    "a huge whole number": ("ball.hits = (ball.hits & 0xFFFFFFFFFFFFFFFF) > 0", r"below 2\*\*63"),
    "min with a key": ("ball.x = min(enemies, key=lambda enemy: enemy.x).x", "`min` takes no `key`"),
    "isinstance": ("ball.hits = isinstance(ball, Enemy)", r"entity\.has"),
    "changing a new value": ("new = Enemy(x=1.0); new.x = 2.0", "commands.spawn returns"),
    "a missing argument": ("helper()", "lacks the argument `ball`"),
    "a kind with no pool": ("commands.spawn(Bullet(x=1.0))", r"app\.add_pool\(Bullet"),
    "a misspelt field in a spawn": ("commands.spawn(Enemy(z=1.0))", "field that does not exist"),
    "a class in a spawn": ("commands.spawn(Enemy)", r"calling its class"),
}


def error_of(tmp_path, parameters, body):
    file = tmp_path / "mine.py"
    file.write_text(TEMPLATE.format(parameters=parameters, body=textwrap.indent(body, "    ")))
    spec = importlib.util.spec_from_file_location("mine", file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    with pytest.raises(GameError) as caught:
        Worlds(module.game)
    return caught, file


@pytest.mark.parametrize("mistake", IN_THE_BODY)
def test_the_message_has_the_system_the_line_the_cause_and_a_fix(mistake, tmp_path):
    line, expected = IN_THE_BODY[mistake]
    parameters = "ball: Ball, enemies: Query[Enemy], bodies: Query[Position, Speed], commands: Commands"
    caught, file = error_of(tmp_path, parameters, f"ball.vx = 1\n{line}\nball.vx = 2")
    wrong = "# HELPER" if mistake == "a mistake in a helper" else line
    number = next(n for n, text in enumerate(file.read_text().splitlines(), 1) if text.endswith(wrong))

    message = str(caught.value)
    assert message.startswith(f'The system `system` does not compile.\n  File "{file}", line {number},')
    caught.match(expected)
    assert "\nFix: " in message
    assert len(message.splitlines()) <= 10
    assert "numba" not in message.lower()
    assert caught.value.__cause__ is None


@pytest.mark.parametrize(
    ("parameters", "body", "expected"),
    [
        ("ball", "pass", "parameter `ball`.*annotate it"),
        ("enemy: Enemy", "pass", r"ask for Query\[Enemy\]"),
        ("enemies: list[Enemy]", "pass", r"takes entities, Query"),
        ("speed: float", "pass", "not float"),
        ("bullets: Query[Bullet]", "pass", r"no entity can be a Bullet.*app\.add_pool"),
        ("ball: Ball", "return ball.x", "must return nothing"),
    ],
)
def test_a_wrong_signature_is_explained(parameters, body, expected, tmp_path):
    caught, file = error_of(tmp_path, parameters, body)
    caught.match(expected)
    assert f"system ({file}:" in str(caught.value)
