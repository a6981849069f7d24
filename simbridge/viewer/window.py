"""Does what every window does: it runs at the display's rate, with the game above a bar and the overlay beside it."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar

import pygame

from simbridge.rl.policy import Policy
from simbridge.viewer import overlay, style
from simbridge.viewer.match import Match
from simbridge.viewer.screen import open_screen, widened

BAR_HEIGHT = 56
_SMALLEST = 640, 400
_SLOWEST_FRAME_RATE = 60


class Window(ABC):
    """The base class of the play and watch windows. It owns the event loop and the layout.

    `policies` are for the overlay. `each_frame` runs first in every frame, as for fetching a newer policy.
    """

    KEYS: ClassVar[Mapping[str, tuple[int, ...]]]
    """Each of the window's own commands, with its keys. A later key stands in where the game uses an earlier one."""

    def __init__(
        self, match: Match, policies: Mapping[str, Policy], each_frame: Callable[[], object] = lambda: None
    ) -> None:
        self.match, self.overlay, self._each_frame = match, overlay.Overlay(match, policies), each_frame

    def run(self) -> None:
        """Opens the window, and handles events and draws frames until the person quits."""
        width, height = map(max, self.match.size, _SMALLEST)
        try:
            screen = open_screen((width + (panel := self.panel_width()), height + BAR_HEIGHT), self.match.env.title)
            self._turn_on_sound()
            period = 1 / max(_SLOWEST_FRAME_RATE, pygame.display.get_current_refresh_rate())
            due = last = time.perf_counter()
            while all(map(self._handle_event, pygame.event.get())):
                now = time.perf_counter()
                self._each_frame()
                self.advance(now - last)
                last = now
                if (growth := self.panel_width() - panel) != 0:
                    screen, panel = widened(screen, growth), panel + growth
                self.paint(screen)
                pygame.display.flip()
                # By the clock and not by whole milliseconds, which would run at 62.5 frames a second.
                due = max(due + period, time.perf_counter())
                time.sleep(max(0.0, due - time.perf_counter()))
        finally:
            pygame.mixer.quit()
            pygame.display.quit()

    def paint(self, screen: pygame.Surface) -> None:
        """Draws one whole frame: the game, the panel and the bar."""
        whole = screen.get_rect()
        panel = pygame.Rect(0, 0, self.panel_width(), max(1, whole.height - BAR_HEIGHT)).move_to(right=whole.right)
        screen.fill(style.BAR)
        self.paint_game(screen, pygame.Rect(0, 0, max(1, panel.left), panel.height))
        self.paint_panel(screen, panel)
        first_row = pygame.Rect(10, panel.bottom + 3, whole.width - 20, BAR_HEIGHT // 2 - 3)
        self.paint_bar(screen, first_row, first_row.move(0, first_row.height))

    def panel_width(self) -> int:
        """Returns the width of the panel beside the game, which is 0 while it is closed."""
        return overlay.WIDTH if self.overlay.chosen else 0

    def paint_panel(self, screen: pygame.Surface, panel: pygame.Rect) -> None:
        """Draws the overlay, if an agent is chosen."""
        if self.overlay.chosen:
            self.overlay.draw(screen, panel)

    def command_in(self, event: pygame.event.Event) -> str | None:
        """Returns the command whose key this event presses, whether or not the game uses that key too."""
        commands = {key: command for command, keys in self.KEYS.items() for key in keys}
        key = self.match.keyboard.meant_by(event, commands) if event.type == pygame.KEYDOWN else None
        return commands.get(key or 0)

    def label_of(self, key: int) -> str | None:
        """Returns what to tell the person to press for a key, or None if their layout has no key for it."""
        return self.match.keyboard.label_of(key, [key for keys in self.KEYS.values() for key in keys])

    def hints_for(self, meanings: Mapping[str, str]) -> style.Hints:
        """Names, for each of these commands, its first key that the game leaves free."""
        hints = []
        for command, meaning in meanings.items():
            free = [key for key in self.KEYS[command] if not any(person.uses(key) for person in self.match.people)]
            hints += [(label, meaning) for label in map(self.label_of, free) if label][:1]
        return hints

    @abstractmethod
    def handle(self, event: pygame.event.Event) -> None:
        """Responds to one pygame event."""

    @abstractmethod
    def advance(self, seconds: float) -> None:
        """Moves the match on by the seconds that have passed since the last frame."""

    @abstractmethod
    def paint_game(self, screen: pygame.Surface, area: pygame.Rect) -> None:
        """Draws the game into its area of the window."""

    @abstractmethod
    def paint_bar(self, screen: pygame.Surface, first_row: pygame.Rect, second_row: pygame.Rect) -> None:
        """Draws the two rows of the bar below the game."""

    def _handle_event(self, event: pygame.event.Event) -> bool:
        """Handles one event, and returns whether the window stays open."""
        if event.type == pygame.QUIT or (self.command_in(event) == "quit" and not self.match.keyboard.meant_by(event)):
            return False
        self.handle(event)
        return True

    def _turn_on_sound(self) -> None:
        if (drawing := self.match.painter.drawing) and drawing.asks_for_assets and self.match.env.num_envs == 1:
            with contextlib.suppress(pygame.error):  # there is no sound device
                pygame.mixer.init()
                drawing.assets.is_audible = True
