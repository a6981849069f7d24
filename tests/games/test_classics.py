import gymnasium
import numpy as np
import pytest

import simbridge
from simbridge import Worlds
from simbridge_games.cartpole import cartpole
from simbridge_games.pong import pong
from simbridge_games.pong.rules import PADDLE_X, Ball, Paddle


def test_cartpole_follows_gymnasium_step_by_step():
    worlds, reference, random = Worlds(cartpole), gymnasium.make("CartPole-v1"), np.random.default_rng(0)
    port, endings = worlds.port(), []
    reference.reset()
    for step in range(3000):
        seen = port.observations[0].astype(float)
        reference.unwrapped.state = seen
        action = int(seen @ [0.02, 0.05, 1, 0.3] > 0) if step < 1000 else int(random.integers(2))
        expected, reward, terminated, truncated, _ = reference.step(action)
        worlds.step([action])
        outcome = worlds.experiences()
        np.testing.assert_allclose(outcome.next_observations[0], expected, rtol=1e-6, atol=1e-7)
        assert (outcome.rewards[0], outcome.terminated[0], outcome.truncated[0]) == (reward, terminated, truncated)
        if terminated or truncated:
            endings.append(terminated)
            assert abs(port.observations).max() <= 0.05
            reference.reset()
    assert set(endings) == {False, True}


def test_default_training_solves_gymnasiums_cartpole(tmp_path):
    policy = simbridge.load_policy(simbridge.train("cartpole", out=tmp_path, progress=False))
    reference, total = gymnasium.make("CartPole-v1"), 0
    for seed in range(10):
        (seen, _), ended = reference.reset(seed=seed), []
        while not any(ended):
            seen, reward, *ended, _ = reference.step(policy.act(seen))
            total += reward
    assert total / 10 >= 475


def rally(**ball):
    worlds = Worlds(pong)
    for name, value in {"pause": 0, "vy": 0, **ball}.items():
        setattr(worlds[0].single(Ball), name, value)
    worlds.step([1, 1])
    return worlds


def test_a_paddle_returns_the_ball_faster_and_at_an_angle():
    ball = rally(x=PADDLE_X - 0.01, y=0.06, vx=0.02)[0].single(Ball)
    assert (ball.vx, ball.vy) == pytest.approx((-0.022, 0.022 * 1.1 / 2))


def test_the_ball_bounces_off_a_wall():
    ball = rally(y=0.59, vy=0.03)[0].single(Ball)
    assert (ball.y, ball.vy) == pytest.approx((0.58, -0.03))


def test_a_miss_scores_and_the_fifth_point_wins():
    worlds = rally(x=0.99, y=0.5, vx=0.02)
    assert worlds.port().rewards.tolist() == [1, -1]
    assert [paddle.points for paddle in worlds[0].query(Paddle)] == [1, 0]
    worlds[0].query(Paddle)[0].points, worlds[0].single(Ball).x = 4, 1.5
    for _ in range(40):
        worlds.step()
    assert (worlds.port().terminated.tolist(), worlds.port().won.tolist()) == ([True, True], [True, False])


def test_pongs_script_beats_random_play():
    assert simbridge.evaluate("pong", control={"paddle": "script"}, against="random", episodes=100)["win_rate"] == 1
