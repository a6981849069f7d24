import gymnasium
import numpy as np
import pytest
from PIL import Image

import simbridge
from simbridge import Worlds
from simbridge.catalog.finding import find_game
from simbridge.catalog.registry import installed_games
from simbridge.runs.folder import Run
from simbridge.viewer.person import Person
from simbridge_games.connect4 import connect4
from simbridge_games.connect4.rules import Board
from simbridge_games.pendulum import pendulum
from simbridge_games.pendulum.rules import Pendulum
from simbridge_games.snake import snake
from simbridge_games.snake.rules import Board as SnakeBoard
from simbridge_games.snake.rules import Snake

GAMES = list(installed_games())


@pytest.mark.parametrize("name", GAMES)
def test_the_checker_finds_no_problem(name):
    assert simbridge.check(name).problems == []


@pytest.mark.parametrize("name", GAMES)
def test_it_draws_has_keys_and_trains(name, tmp_path):
    for moment in 0, 3:
        simbridge.watch(name, out=tmp_path / f"{moment}.png", seconds=moment, seed=0)
    with Image.open(tmp_path / "0.png") as start, Image.open(tmp_path / "3.png") as later:
        assert start.tobytes() != later.tobytes()
    worlds = Worlds(simbridge.load_game(name))
    assert all(Person(worlds, brain, 0).controls.hints for brain in worlds.brains)
    assert simbridge.train(name, steps=1, num_envs=6, out=tmp_path / "run", progress=False).steps > 0


@pytest.mark.parametrize(
    ("name", "figure", "least"),
    [
        ("cartpole", "mean_return", 475),
        ("pong", "win_rate", 0.9),
        ("pendulum", "mean_return", -200),
        ("breakout", "cleared", 0.9),
        ("connect4", "win_rate", 0.7),
        ("soccer", "win_rate", 0.75),
        ("racer", "finished", 0.9),
    ],
)
def test_the_shipped_brain_is_good(name, figure, least):
    assert simbridge.evaluate(name, episodes=200)[figure] >= least


@pytest.mark.parametrize(("name", "brain"), [("snake", "snake"), ("arena", "player"), ("arena", "enemy")])
def test_the_shipped_brain_outscores_the_script(name, brain):
    script = simbridge.evaluate(name, episodes=200, control={brain: "script"})
    assert simbridge.evaluate(name, episodes=200)["brains"][brain]["mean_return"] > script["mean_return"]


@pytest.mark.parametrize("name", GAMES)
def test_the_shipped_run_is_small(name):
    folder = Run(find_game(name).app({}).trained).folder
    assert sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) < 1_000_000


def test_pendulum_follows_gymnasium_step_by_step():
    worlds, reference, random = Worlds(pendulum), gymnasium.make("Pendulum-v1"), np.random.default_rng(0)
    reference.reset()
    for _ in range(600):
        state, torque = worlds[0].single(Pendulum), random.uniform(-3, 3, 1).astype(np.float32)
        reference.unwrapped.state = np.array([state.angle, state.spin])
        expected, reward, terminated, truncated, _ = reference.step(torque)
        worlds.step(torque)
        outcome = worlds.experiences()
        np.testing.assert_allclose(outcome.next_observations[0], expected, atol=2e-6)
        assert (outcome.rewards[0], outcome.terminated[0], outcome.truncated[0]) == (
            pytest.approx(reward, rel=1e-6),
            terminated,
            truncated,
        )
        if truncated:
            reference.reset()


def play_columns(*columns):
    worlds = Worlds(connect4)
    for column in columns:
        worlds.step([column, column])
    return worlds


def scripts_reply(*columns):
    worlds = play_columns(*columns)
    worlds.port().scripted[:] = True
    worlds.step()
    return worlds[0].resource(Board).latest


def test_a_diagonal_wins_connect4_and_a_full_column_is_masked():
    worlds = play_columns(0, 1, 1, 2, 2, 3, 2, 3, 3, 6, 3, 0)
    assert sorted(worlds.port().rewards.tolist()) == [-1, 1]
    assert worlds.port().terminated.all()
    assert play_columns(*[4] * 6).action_requests().masks.tolist() == [[True] * 4 + [False] + [True] * 2]


def test_connect4s_script_takes_a_win_before_it_blocks():
    assert scripts_reply(0, 6, 0, 6, 0) == 0
    assert scripts_reply(0, 6, 0, 6, 0, 6) == 0
    assert scripts_reply(0, 6, 0, 6, 0, 6, 3) == 6


def test_the_board_holds_exactly_the_living_snakes():
    worlds = Worlds(snake, 12)
    worlds.port().scripted[:] = True
    alive = set()
    for _ in range(400):
        worlds.step()
        for world in worlds:
            living = world.query(Snake)
            assert np.asarray(world.resource(SnakeBoard).taken).sum() == sum(s.length - s.growing for s in living)
            alive.add(len(living))
    assert alive == {1, 2, 3, 4}
