import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import ImageGrab


class Desktop:
    """A virtual screen, with real keys and a real pointer."""

    def __init__(self, display, folder):
        self.display, self.folder, self.programs = display, folder, []
        self.environment = {**os.environ, "DISPLAY": display, "SDL_VIDEODRIVER": "x11", "SDL_AUDIODRIVER": "dummy"}

    def start(self, *arguments):
        command = [sys.executable, *map(str, arguments)]
        self.programs.append(subprocess.Popen(command, env=self.environment, cwd=self.folder))
        self.wait_for(lambda screen: screen.any())
        self.do("mousemove 420 5")

    def do(self, words):
        subprocess.run(["xdotool", *words.split()], env=self.environment, check=True)

    def screen(self):
        return np.array(ImageGrab.grab(xdisplay=self.display))

    def wait_for(self, condition):
        deadline = time.monotonic() + 120
        while not condition(screen := self.screen()):
            assert time.monotonic() < deadline
            assert self.programs[-1].poll() is None
            time.sleep(0.03)
        return screen

    def wait_until_still(self):
        def is_still(screen):
            time.sleep(0.3)
            return np.array_equal(screen, self.screen())

        return self.wait_for(is_still)

    def quit(self):
        self.do("key Escape")
        assert self.programs[-1].wait(60) == 0


@pytest.fixture
def desktop(tmp_path):
    """Just the size of Pong's window."""
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "840x596x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield (desktop := Desktop(f":{server.stdout.readline().strip()}", tmp_path))
        for program in desktop.programs:
            program.kill()
            program.wait()
        server.terminate()
