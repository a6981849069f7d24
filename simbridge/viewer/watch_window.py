"""Runs the window in which people watch."""

from collections.abc import Callable, Mapping
from types import MappingProxyType

import pygame

from simbridge.rl.policy import Policy
from simbridge.viewer import style
from simbridge.viewer.match import Match
from simbridge.viewer.text import draw_text
from simbridge.viewer.timeline import Timeline
from simbridge.viewer.window import Window

_SPEEDS = 0.125, 0.25, 0.5, 1, 2, 4, 8, 16
_SECONDS_FOR_CELLS = 0.006  # of a frame's 0.0167
_JUMP_SECONDS = 5


class WatchWindow(Window):
    """Shows a match or a replay, with a pause, a choice of speeds and a time bar.

    `status` is called in every frame, and gives a few words to show, such as which checkpoint is playing.
    """

    KEYS = MappingProxyType(
        {"pause": (pygame.K_SPACE, pygame.K_p), "inspect": (pygame.K_o,), "quit": (pygame.K_ESCAPE,)}
    )

    def __init__(
        self, match: Match, policies: Mapping[str, Policy], timeline: Timeline, status: Callable[[], str] = str
    ) -> None:
        super().__init__(match, policies)
        self._timeline, self._status = timeline, status
        self._speed, self._is_paused = _SPEEDS.index(1), False
        self._track = pygame.Rect(0, 0, 1, 1)
        self._dragged_to: int | None = None

    def handle(self, event: pygame.event.Event) -> None:
        """Pauses, seeks, changes the speed or chooses an agent, as a key or the mouse asks."""
        timeline = self._timeline
        if event.type == pygame.KEYDOWN:
            jump = round(_JUMP_SECONDS * self.match.env.tick_rate)
            if self.command_in(event) == "pause":
                self._is_paused = not self._is_paused
            elif event.key in (pygame.K_UP, pygame.K_DOWN):
                self._speed = min(max(self._speed + (1 if event.key == pygame.K_UP else -1), 0), len(_SPEEDS) - 1)
            elif event.key == pygame.K_RIGHT:
                self._is_paused = True
                self._tick()
            elif event.key == pygame.K_LEFT:
                self._is_paused = True
                self._seek(timeline.position - 1)
            elif event.key in (pygame.K_PAGEUP, pygame.K_PAGEDOWN, pygame.K_HOME, pygame.K_END):
                targets = {
                    pygame.K_PAGEUP: timeline.position - jump,
                    pygame.K_PAGEDOWN: timeline.position + jump,
                    pygame.K_HOME: 0,
                }
                self._seek(targets.get(event.key, len(timeline.tape)))
            elif self.command_in(event) == "inspect":
                self.overlay.choose_next()
        elif event.type == pygame.MOUSEBUTTONDOWN and self._track.inflate(16, 22).collidepoint(event.pos):
            self._dragged_to = event.pos[0]
            self._follow_drag()
        elif event.type == pygame.MOUSEBUTTONDOWN and event.button in (pygame.BUTTON_LEFT, pygame.BUTTON_RIGHT):
            self.overlay.click(event.pos)
            self.overlay.note_tick(timeline.position)
        elif event.type == pygame.MOUSEMOTION and self._dragged_to is not None:
            self._dragged_to = event.pos[0]
        elif event.type == pygame.MOUSEBUTTONUP:
            self._follow_drag()
            self._dragged_to = None

    def advance(self, seconds: float) -> None:
        """Runs the ticks that are due at the chosen speed, unless the picture is standing still."""
        self._follow_drag()
        if self._is_still:
            self.match.clock.share = 0.999
        else:
            for _ in range(self.match.clock.advance(seconds, _SPEEDS[self._speed])):
                self._tick()

    def paint_game(self, screen: pygame.Surface, area: pygame.Rect) -> None:
        """Draws the worlds. A large grid redraws only as many cells as fit in a frame's time."""
        self.match.draw(screen, area, seconds=_SECONDS_FOR_CELLS)

    def paint_bar(self, screen: pygame.Surface, first_row: pygame.Rect, second_row: pygame.Rect) -> None:
        """Draws the time, the time bar and the status in the first row, and the keys in the second."""
        timeline, tape = self._timeline, self._timeline.tape
        state = "over" if timeline.is_over else "paused" if self._is_paused else f"{_SPEEDS[self._speed]:g}x"
        minutes, seconds = divmod(timeline.position / self.match.env.tick_rate, 60)
        draw_text(screen, f"{minutes:.0f}:{seconds:04.1f}   {state}", first_row.midleft, 20, style.BRIGHT, "midleft")
        status = draw_text(screen, self._status(), first_row.midright, 19, style.WARM, "midright")
        if timeline.can_go_back:
            self._track = pygame.Rect(
                first_row.left + 124, first_row.centery - 3, max(1, status.left - first_row.left - 138), 6
            )
            done = self._track.move_to(
                width=self._track.width * (timeline.position - tape.first) / max(1, len(tape) - tape.first)
            )
            pygame.draw.rect(screen, style.LINE, self._track, border_radius=3)
            pygame.draw.rect(screen, style.ACCENT, done, border_radius=3)
            pygame.draw.aacircle(screen, style.BRIGHT, done.midright, 7)
        steps = "LEFT RIGHT" if timeline.can_go_back else "RIGHT"
        hints = [
            ("SPACE", "pause"),
            (steps, "one tick"),
            ("UP DOWN", "speed"),
            ("CLICK", "see inside an agent"),
            ("ESC", "quit"),
        ]
        style.draw_hints(screen, hints, second_row)

    @property
    def _is_still(self) -> bool:
        return self._is_paused or self._timeline.is_over or self._dragged_to is not None

    def _tick(self) -> None:
        self._timeline.tick()
        self.overlay.note_tick(self._timeline.position)

    def _seek(self, tick: int) -> None:
        if self._timeline.can_go_back and tick != self._timeline.position:
            self._timeline.seek(tick)
            self.overlay.note_tick(self._timeline.position)

    def _follow_drag(self) -> None:
        if self._dragged_to is not None:
            tape, share = self._timeline.tape, (self._dragged_to - self._track.left) / self._track.width
            self._seek(tape.first + round(min(max(share, 0), 1) * (len(tape) - tape.first)))
