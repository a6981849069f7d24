"""Runs the window in which people play."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType

import pygame

from simbridge.engine.ecs.schedule import GameOver, Schedule, Title
from simbridge.rl.policy import Policy
from simbridge.viewer import overlay, style
from simbridge.viewer.match import Match
from simbridge.viewer.person import Person
from simbridge.viewer.text import draw_text
from simbridge.viewer.window import Window

_SECONDS_TO_READ = 0.6  # a key that was meant for the game must not skip its end
_CURVE_HEIGHT = 196


@dataclass
class LearningCurve:
    """Holds what the panel of `play --learn` shows about the training in the background."""

    caption: str = "Starting to train"
    progress: str = ""
    measure: str = ""
    scores: list[float] = field(default_factory=list)
    capacity: int = 0
    """How many scores the plot has room for."""


class PlayWindow(Window):
    """Lets one or two people play a match, with a title screen, a pause and a verdict after each episode.

    `seats` are those that a person can switch to. While a banner is up, the game stands still behind it.
    """

    KEYS = MappingProxyType(
        {
            "start": (pygame.K_SPACE, pygame.K_RETURN),
            "pause": (pygame.K_p, pygame.K_F1),
            "restart": (pygame.K_r, pygame.K_F2),
            "switch": (pygame.K_TAB, pygame.K_F3),
            "hand over": (pygame.K_h, pygame.K_F4),
            "inspect": (pygame.K_o, pygame.K_F5),
            "quit": (pygame.K_ESCAPE, pygame.K_F10),
        }
    )

    def __init__(
        self, match: Match, policies: Mapping[str, Policy], seats: Sequence[tuple[str, int]],
        curve: LearningCurve | None = None, each_frame: Callable[[], object] = lambda: None,
    ) -> None:  # fmt: skip
        super().__init__(match, policies, each_frame)
        self._seats, self._curve, self._people = seats, curve, match.people
        self._show_banner(match.env.title, "start", Title)
        self._banner_seconds = _SECONDS_TO_READ
        self._last_frame: pygame.Surface
        self._begin_episode()

    def handle(self, event: pygame.event.Event) -> None:
        """Gives an event to the banner, else to the people's controls, else to the window's own commands."""
        command = self.command_in(event)
        button = event.button if event.type == pygame.MOUSEBUTTONDOWN else None
        if self._banner and (command in ("start", "pause") or button == pygame.BUTTON_LEFT):
            if self._screen is not GameOver or self._banner_seconds >= _SECONDS_TO_READ:
                self._take_down_banner()
        elif self.match.handle(event, paused=bool(self._banner)):
            return
        elif command == "pause":
            self._show_banner("Paused", "go on")
        elif command == "restart":
            self.match.restart()
            self._begin_episode()
            self._take_down_banner()
        elif command == "hand over":
            self.match.set_people(
                [] if self.match.people else self._people_in([(p.brain, p.seat) for p in self._people])
            )
        elif command == "switch":
            self._switch_sides()
        elif command == "inspect":
            self.overlay.choose_next()
        elif button == pygame.BUTTON_RIGHT:
            self.overlay.click(event.pos)

    def advance(self, seconds: float) -> None:
        """Runs the ticks that are due, unless a banner is up."""
        self._banner_seconds += seconds
        for _ in range(0 if self._banner else self.match.clock.advance(seconds)):
            if not self._banner and self.match.tick():
                self.overlay.note_tick(self.match.ticks)
                self._keep_score()

    def paint_game(self, screen: pygame.Surface, area: pygame.Rect) -> None:
        """Draws the game, under its own Title or GameOver screen or a plain banner if one is up."""
        match, drawing, is_over = self.match, self.match.painter.drawing, self._screen is GameOver
        if self._banner and drawing and self._screen and drawing.stages[self._screen]:
            drawing.frame.verdict = self._banner[0]
            with drawing.as_of(final=is_over):
                drawing.draw(0)
                match.show(screen, drawing.draw(0, self._screen), area)
        elif self._banner:
            # An imported game has been reset by now, so its last frame stays.
            frame = match.painter.frame(final=is_over) if drawing or not is_over else self._last_frame
            style.draw_banner(screen, match.show(screen, frame, area), *self._banner)
        else:
            self._last_frame = match.painter.frame(share=match.clock.share)
            match.show(screen, self._last_frame, area)
            self._point_out_people(screen)

    def panel_width(self) -> int:
        """Returns the panel's width. With a learning curve, the panel is always open."""
        return overlay.WIDTH if self._curve else super().panel_width()

    def paint_panel(self, screen: pygame.Surface, panel: pygame.Rect) -> None:
        """Draws the learning curve, if there is one, and the overlay below it."""
        if not self._curve:
            super().paint_panel(screen, panel)
            return
        screen.fill(style.PANEL, panel)
        left, top = panel.left + 14, panel.top
        draw_text(screen, self._curve.caption, (left, top + 24), 22, style.WARM, "midleft")
        draw_text(screen, self._curve.progress, (left, top + 46), 19, style.BRIGHT, "midleft")
        style.draw_curve(
            screen, pygame.Rect(left, top + 60, panel.width - 28, 110), self._curve.scores, self._curve.capacity
        )
        draw_text(screen, self._curve.measure, (left, top + 182), 17, style.DIM, "midleft")
        super().paint_panel(screen, panel.move_to(top=top + _CURVE_HEIGHT, height=max(1, panel.height - _CURVE_HEIGHT)))

    def paint_bar(self, screen: pygame.Surface, first_row: pygame.Rect, second_row: pygame.Rect) -> None:
        """Lists the people's controls in the first row, and the window's commands in the second."""
        hints: list[tuple[str, str]] = []
        for number, person in enumerate(self.match.people, 1):
            hints += [
                ("", f"Player {number}:" if len(self._people) > 1 else f"You: {self._name_of(person)}"),
                *((self._labels_of(keys), meaning) for keys, meaning in person.controls.hints),
            ]
        style.draw_hints(screen, hints or [("", "The brain is playing for you")], first_row, style.BRIGHT)
        meanings = {"pause": "pause", "restart": "restart"} | ({"switch": "switch sides"} if self._seats[1:] else {})
        meanings["hand over"] = "hand to the brain" if self.match.people else "take back"
        style.draw_hints(screen, self.hints_for(meanings | {"inspect": "see inside", "quit": "quit"}), second_row)

    def _labels_of(self, keys: Sequence[int]) -> str:
        return " ".join(filter(None, map(self.label_of, keys))) if keys else "MOUSE"

    def _name_of(self, person: Person) -> str:
        return f"{person.brain} {person.seat}" if person.port.per_world > 1 else person.brain

    def _show_banner(self, heading: str, verb: str, screen: Schedule | None = None) -> None:
        self._banner: tuple[str, str] | None = heading, f"Press Space to {verb}"
        self._screen, self._banner_seconds = screen, 0.0

    def _take_down_banner(self) -> None:
        if self._screen is GameOver:
            self.match.after_jump()
        self._banner, self._screen, self._banner_seconds = None, None, 0.0

    def _begin_episode(self) -> None:
        self._reward, self._winners = 0.0, set[tuple[str, int]]()
        self._last_frame = self.match.painter.frame()

    def _keep_score(self) -> None:
        """Adds up the first person's rewards and notes who won. At the episode's end it shows the verdict."""
        env, first = self.match.env, self._people[0]
        self._reward += float(first.port.rewards[first.seat])
        self._winners |= {(name, seat) for name, port in env.brains.items() for seat in port.won.nonzero()[0].tolist()}
        if env.ended[0]:
            winners = [number for number, p in enumerate(self._people, 1) if (p.brain, p.seat) in self._winners]
            verdict = "You lose" if self._winners else f"Score {self._reward:.4g}"
            if winners:
                verdict = "You win" if len(winners) == len(self._people) else f"Player {winners[0]} wins"
            self._show_banner(verdict, "play again", GameOver)
            self._reward, self._winners = 0.0, set()

    def _people_in(self, seats: Sequence[tuple[str, int]]) -> list[Person]:
        self._people = [
            Person(self.match.env, *seat, person.number) for person, seat in zip(self._people, seats, strict=True)
        ]
        self._banner_seconds = 0.0
        return self._people

    def _switch_sides(self) -> None:
        """Swaps two people of one brain, or moves a lone person to the next seat that is in play."""
        own = [(person.brain, person.seat) for person in self._people]
        place = self._seats.index(own[0]) + 1
        later = [seat for seat in [*self._seats[place:], *self._seats[:place]] if self.overlay.is_in_play(*seat)]
        if len(own) == 1 or own[0][0] == own[1][0]:
            self.match.set_people(self._people_in(own[::-1] if len(own) > 1 else later[:1] or own))
            self._reward = 0.0

    def _point_out_people(self, screen: pygame.Surface) -> None:
        """Draws a tag over each person's entity, for a moment after a start or a switch."""
        for number, person in enumerate(
            self.match.people if self._banner_seconds < 2 and len(self._seats) > 1 else (), 1
        ):
            if (place := self.overlay.place_of(person.brain, person.seat)) is not None:
                tag = pygame.Rect(0, 0, 44, 22).move_to(midbottom=place - (0, 30)).clamp(self.match.place_of(0))
                pygame.draw.rect(screen, style.WARM, tag, border_radius=6)
                draw_text(
                    screen,
                    "YOU" if len(self._people) == 1 else f"P{number}",
                    (tag.centerx, tag.centery + 1),
                    20,
                    style.BAR,
                )
