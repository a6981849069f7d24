"""Real windows, driven by real keys."""

import re
from pathlib import Path

import numpy as np

import simbridge
from simbridge.runtime.replays import PERSON, Replay

BLUE, ORANGE, WARM = (86, 180, 250), (255, 159, 80), (250, 214, 96)
TOP, MIDDLE, BOTTOM = 20, 270, 520


def paddles_at(blue=None, orange=None):
    wanted = [(row, column, colour) for row, column, colour in [(blue, 29, BLUE), (orange, 811, ORANGE)] if row]
    return lambda screen: all(tuple(screen[row, column]) == colour for row, column, colour in wanted)


def test_keys_the_mouse_sides_and_a_replay(desktop, tmp_path):
    desktop.start("-m", "simbridge", "play", "pong", "--record", "match", "--seed", 0)
    desktop.do("key space keydown Up")
    desktop.wait_for(paddles_at(TOP))
    desktop.do("keyup Up keydown s")
    desktop.wait_for(paddles_at(BOTTOM))
    desktop.do("keyup s key r mousemove 300 15")
    desktop.wait_for(paddles_at(TOP))
    desktop.do("key p")
    desktop.wait_until_still()
    desktop.do("key r key Tab keydown Down")
    desktop.wait_for(paddles_at(orange=BOTTOM))
    desktop.do("keyup Down key r key h sleep 0.5")
    desktop.quit()

    tape = Replay(tmp_path / "match").tape_for(simbridge.make_env("pong"))
    rows = np.frombuffer(tape.data, tape.layout)
    assert list(dict.fromkeys(map(tuple, rows["paddle players"] == PERSON))) == [(1, 0), (0, 1), (0, 0)]
    assert rows["restarts"].sum() == 3


def test_two_people_share_the_keyboard(desktop):
    desktop.start("-m", "simbridge", "play", "pong", "--players", 2)
    desktop.do("key space keydown w keydown Down")
    desktop.wait_for(paddles_at(TOP, BOTTOM))
    desktop.quit()


def test_watching_pauses_steps_scrubs_and_looks_inside(desktop, tmp_path):
    simbridge.record("pong", tmp_path / "match", seconds=30, seed=0)
    desktop.start("-m", "simbridge", "watch", "match")
    desktop.do("key space key Home key Page_Down")
    at_five_seconds = desktop.wait_until_still()
    desktop.do("key Right")
    desktop.wait_for(lambda screen: not np.array_equal(screen, at_five_seconds))
    desktop.do("key End mousemove 500 555 mousedown 1 mousemove 20 555 mouseup 1 key Page_Down")
    desktop.wait_for(lambda screen: np.array_equal(screen, at_five_seconds))
    desktop.do("mousemove 40 270 click 1")
    desktop.wait_for(lambda screen: (screen[:40, 560:] == WARM).all(axis=2).any())
    desktop.quit()


def test_the_opponent_learns_while_one_plays_and_quitting_saves(desktop, tmp_path):
    desktop.start("-m", "simbridge", "play", "pong", "--learn", "--out", "run")
    desktop.do("key space")
    desktop.wait_for(lambda _: (tmp_path / "run/middle").exists())
    desktop.quit()
    scores = simbridge.load_metrics(tmp_path / "run")["eval.paddle.mean_return"]
    assert scores[0] < -4 < -2 < simbridge.evaluate(tmp_path / "run", episodes=50)["mean_return"]


def test_the_loop_of_ones_own_in_the_docs(desktop):
    page = (Path(__file__).parents[2] / "docs/playing.md").read_text("utf-8")
    desktop.start(
        "-c", next(code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "open_match" in code)
    )
    desktop.do("keydown Up")
    desktop.wait_for(paddles_at(TOP))
    desktop.do("keyup Up")
    desktop.quit()
