"""Plays each example in the docstrings of the game API, as part of a small game."""

import re
import textwrap
from pathlib import Path

import pytest

import simbridge
from simbridge import Brain, Component, Kind, Position, Resource, Update, Velocity, Worlds, brain, fields, physics

PACKAGE = Path(simbridge.__file__).parent
NAMES = re.findall(r"from \.engine\.\S+ import (\w+)", (PACKAGE / "__init__.pyi").read_text("utf-8"))
EXAMPLES = {
    f"{file.stem} {number}": textwrap.dedent(code)
    for file in sorted((PACKAGE / "engine").rglob("*.py"))
    for number, code in enumerate(re.findall(r"```python\n(.*?) *```", file.read_text("utf-8"), re.DOTALL))
}


class Frozen(Component): ...


class Ball(Kind, Position, Velocity): ...


class Paddle(Kind, Position, Brain):
    move: int


class Enemy(Kind, Position, Velocity, may_have=[Frozen]):
    health: int


class Score(Resource):
    points: int


def fall(ball: Ball):
    ball.y -= 0.1


def falling(app):
    app.time_limit = 10
    app.spawn(Ball(), Paddle(), Enemy(), simbridge.wall(0, 0, 1, 0))
    app.add_pool(Enemy, 8)


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_runs(example):
    def game(app):
        code = EXAMPLES[example]
        app.add_plugins(falling, *([physics()] if "Contact" in code else []))
        scope = {**globals(), **{name: getattr(simbridge, name) for name in [*NAMES, "load_game"]}, "app": app}
        exec(code, scope)
        for function in (scope[name] for name in re.findall(r"^def (\w+)\((?!me|app).*-> None", code, re.MULTILINE)):
            app.add_systems(Update, function)
        app.add_plugins(brain(Paddle, sensor=scope.get("sensor", fields("x")), actions={"move": 3}))

    worlds = Worlds(game, debug=True)
    worlds.step()
    assert worlds[0].resource(simbridge.Episode).tick == 1
