"""A window whose ticks keep the game's fixed rate, whatever the frame rate."""

import os
import sys
import time

import pygame

from simbridge.brains.worlds import Worlds
from simbridge.core.errors import NoDisplayError
from simbridge.training.loop import AgentEnvLoop
from simbridge.viewer.keyboard import Person
from simbridge.viewer.painter import Painter
from simbridge.viewer.text import draw_text

FRAME_RATE = 60
_BAR_HEIGHT = 30
_BAR, _DIM, _BRIGHT = (12, 13, 18), (150, 156, 172), (240, 242, 248)


def require_display(command: str) -> None:
    # Asked to look for a display that is not there, SDL prints errors of its own.
    visible = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")))
    try:
        if visible:
            pygame.display.init()
            visible = pygame.display.get_driver() not in ("dummy", "offscreen")
    except pygame.error:
        visible = False
    if not visible:
        pygame.display.quit()
        raise NoDisplayError(
            f"{command} needs a display, and there is none. `simbridge watch --out FILE.gif` works without."
        )


class TickClock:
    """Says how many ticks are due. After a stall it drops the backlog, so that the game does not race."""

    LONGEST_CATCH_UP = 0.25

    def __init__(self, tick_rate: float) -> None:
        self._tick_rate = tick_rate
        self._owed = 0.0

    def advance(self, seconds: float) -> int:
        self._owed += min(seconds, self.LONGEST_CATCH_UP) * self._tick_rate
        due = int(self._owed)
        self._owed -= due
        return due


class Window:
    def __init__(self, worlds: Worlds, loop: AgentEnvLoop, painter: Painter, person: Person | None = None) -> None:
        self._worlds, self._loop, self._painter, self._person = worlds, loop, painter, person
        self._canvas = pygame.Surface((painter.size[0], painter.size[1] + _BAR_HEIGHT))
        self._canvas.blit(painter.frame())
        self._banner = ("Ready?", "Press Space to start") if person else None
        """While there is one, the game stands still behind it."""
        self._reward = 0.0
        self._won = self._someone_won = False

    def run(self) -> None:
        whole, desktop = self._canvas.get_rect(), pygame.Rect((0, 0), pygame.display.get_desktop_sizes()[0])
        screen = pygame.display.set_mode(
            (whole if desktop.contains(whole) else whole.fit(desktop)).size, pygame.RESIZABLE
        )
        pygame.display.set_caption(self._worlds.app.title)
        ticks, frames, last = TickClock(self._worlds.app.tick_rate), pygame.time.Clock(), time.perf_counter()
        try:
            while all(map(self._handle, pygame.event.get())):
                now = time.perf_counter()
                for _ in range(ticks.advance(now - last)):
                    self._tick()
                last = now
                self._show(screen)
                frames.tick(FRAME_RATE)
        finally:
            pygame.display.quit()

    def _handle(self, event: pygame.Event) -> bool:
        """Returns whether to go on."""
        if event.type == pygame.KEYUP and self._person:
            self._person.release(event.key)
        if event.type != pygame.KEYDOWN:
            return event.type != pygame.QUIT
        if self._banner and event.key in (pygame.K_SPACE, pygame.K_RETURN, pygame.K_p):
            self._banner = None
            if self._person:
                self._person.forget_taps()
        elif self._person and self._person.uses(event.key):
            self._person.press(event.key)
        elif event.key == pygame.K_p:
            self._banner = "Paused", "Press Space to go on"
        elif event.key == pygame.K_r:
            self._worlds.reset()
            self._banner, self._reward, self._won, self._someone_won = None, 0.0, False, False
        return bool(event.key != pygame.K_ESCAPE)

    def _tick(self) -> None:
        person = self._person
        if self._banner or (person and person.is_thinking):
            return
        self._loop.tick()
        if person is None:
            return
        port = person.port
        self._reward += float(port.rewards[person.seat])
        self._won |= bool(port.won[person.seat])
        self._someone_won |= any(other.won.any() for other in self._worlds.brains.values())
        if self._worlds.ended[0]:
            result = "You win" if self._won else "You lose" if self._someone_won else f"Score {self._reward:.4g}"
            self._banner = result, "Press Space to play again"
            self._reward, self._won, self._someone_won = 0.0, False, False

    def _show(self, screen: pygame.Surface) -> None:
        (width, height), canvas = self._painter.size, self._canvas
        if self._banner is None:  # the world has been reset by now, so a banner covers the last frame drawn
            canvas.blit(self._painter.frame())
        canvas.fill(_BAR, (0, height, width, _BAR_HEIGHT))
        middle = height + _BAR_HEIGHT // 2
        draw_text(canvas, self._person.describe_keys() if self._person else "", (10, middle), 19, _BRIGHT, "midleft")
        draw_text(canvas, "P: pause    R: restart    ESC: quit", (width - 10, middle), 19, _DIM, "midright")
        if self._banner:
            canvas = canvas.copy()
            canvas.fill((170, 170, 170), (0, 0, width, height), pygame.BLEND_RGB_MULT)
            panel = pygame.Rect(0, 0, 320, 104).move_to(center=(width / 2, 0.3 * height))
            pygame.draw.rect(canvas, _BAR, panel, border_radius=12)
            pygame.draw.rect(canvas, _DIM, panel, 1, border_radius=12)
            draw_text(canvas, self._banner[0], (panel.centerx, panel.top + 40), 54, _BRIGHT)
            draw_text(canvas, self._banner[1], (panel.centerx, panel.top + 80), 24, _DIM)
        place = canvas.get_rect().fit(screen.get_rect())
        screen.fill(_BAR)
        screen.blit(
            canvas if place.size == canvas.get_size() else pygame.transform.smoothscale(canvas, place.size), place
        )
        pygame.display.flip()
