import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pygame
import pytest
from PIL import ImageGrab

from simbridge import ActMode, Worlds
from simbridge.viewer.keyboard import Person
from simbridge.viewer.window import TickClock
from simbridge_games.pong import pong

DOWN, STAY, UP = range(3)


@pytest.mark.parametrize("frame_rate", [7, 60, 144])
def test_ticks_keep_their_rate_at_any_frame_rate(frame_rate):
    clock = TickClock(50)
    assert sum(clock.advance(1 / frame_rate) for _ in range(10 * frame_rate)) in (499, 500)


def test_a_stall_is_not_made_up_for():
    assert TickClock(60).advance(30) == 15


def test_a_tap_between_decisions_is_exactly_one_action():
    person = Person(Worlds(pong).slots["paddle"], 0)

    def decide():
        return person.act_batch(None, ActMode.EXPLOIT)[0, 0]

    person.press(pygame.K_UP)
    person.release(pygame.K_UP)
    assert [decide(), decide()] == [UP, STAY]
    person.press(pygame.K_s)
    assert [decide(), decide()] == [DOWN, DOWN]
    person.release(pygame.K_s)
    assert decide() == STAY


@pytest.fixture
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "840x570x24", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


def test_real_keys_move_the_paddle_in_a_real_window(display):
    environment = {**os.environ, "DISPLAY": display, "SDL_VIDEODRIVER": "x11"}

    def keys(*words):
        subprocess.run(["xdotool", *words], env=environment, check=True)

    def wait_for(condition):
        deadline = time.monotonic() + 90
        while not condition(np.array(ImageGrab.grab(xdisplay=display))):
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def paddle_at(row):
        return lambda screen: tuple(screen[row, 29]) == (86, 180, 250)

    with subprocess.Popen([sys.executable, "-m", "simbridge", "play", "pong"], env=environment) as game:
        try:
            wait_for(lambda screen: screen.any())
            keys("mousemove", "400", "300", "key", "space")
            wait_for(paddle_at(270))
            keys("keydown", "Up")
            wait_for(paddle_at(20))
            keys("keyup", "Up", "keydown", "s")
            wait_for(paddle_at(520))
            keys("keyup", "s", "key", "Escape")
            assert game.wait(30) == 0
        finally:
            game.kill()
