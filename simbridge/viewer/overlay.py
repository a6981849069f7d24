"""Draws the panel that shows one agent: what its policy makes of each action, its value, its senses and its fields."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pygame

from simbridge.core.specs import Part
from simbridge.engine.brains.sensors import Sensor
from simbridge.engine.ecs.components import field_owners
from simbridge.engine.plugins.spatial import Heading
from simbridge.engine.worlds import Worlds
from simbridge.rl.policy import Policy
from simbridge.viewer import style
from simbridge.viewer.match import Match
from simbridge.viewer.text import draw_text

WIDTH = 280
_ROW, _MARGIN, _VALUES_KEPT, _MOST_CHOICES = 17, 14, 240, 9


class Overlay:
    """Lets a person choose an agent, and draws what that agent sees and would do.

    `policies` holds each brain's trained policy. It is asked about the slots that no policy drives, as in a replay.
    """

    def __init__(self, match: Match, policies: Mapping[str, Policy]) -> None:
        self._match, self._env, self._policies = match, match.env, policies
        self.chosen: tuple[str, int] | None = None
        """The brain and the slot of the agent that is shown, if any."""
        self._values: dict[int, float] = {}

    def click(self, position: tuple[int, int]) -> None:
        """Chooses the agent nearest to a click. Where agents have no place on the screen, it takes the next one."""
        world = next((w for w in range(self._env.num_envs) if self._match.place_of(w).collidepoint(position)), None)
        if world is not None:
            places = {agent: self.place_of(*agent) for agent in self._agents(world)}
            gaps = {agent: place.distance_to(position) for agent, place in places.items() if place is not None}
            nearest = min(gaps, key=gaps.__getitem__) if gaps else self._after_chosen(world)
            self._choose(None if nearest == self.chosen else nearest)

    def choose_next(self) -> None:
        """Chooses the next agent of the same world. After the last one, the panel closes."""
        self._choose(self._after_chosen(self._world if self.chosen else 0))

    def note_tick(self, tick: int) -> None:
        """Adds the chosen agent's value at this tick to its curve, and drops the values of any later ticks."""
        if self.chosen and (found := self._policy_to_ask()) and found[0].has_critic:
            port, row = self._env.brains[self.chosen[0]], slice(self.chosen[1], self.chosen[1] + 1)
            self._values = {
                when: value for when, value in list(self._values.items())[1 - _VALUES_KEPT :] if when < tick
            }
            if port.deciding[row] and np.isfinite(port.observations[row]).all():
                masks = None if port.masks is None else port.masks[row]
                self._values[tick] = float(found[0].values(port.observations[row], [found[1]], masks)[0])

    def is_in_play(self, brain: str, slot: int) -> bool:
        """Says whether a slot has an entity now. An imported game's slots always count as having one."""
        return not isinstance(self._env, Worlds) or self._entity(brain, slot) is not None

    def place_of(self, brain: str, slot: int) -> pygame.Vector2 | None:
        """Returns where a slot's entity is on the screen, or None if that is not known."""
        entity, world = self._entity(brain, slot), slot // self._env.brains[brain].per_world
        return self._match.to_screen(world, entity.x, getattr(entity, "y", 0.0)) if hasattr(entity, "x") else None

    def draw(self, screen: pygame.Surface, panel: pygame.Rect) -> None:
        """Marks the chosen agent in the game's picture, and fills the panel."""
        assert self.chosen
        (brain, slot), port = self.chosen, self._env.brains[self.chosen[0]]
        entity, is_gone = self._entity(brain, slot), not self.is_in_play(brain, slot)
        edges = np.cumsum([part.size for part in port.encoder.spec.parts])[:-1]
        parts = list(zip(port.encoder.spec.parts, np.split(port.observations[slot], edges), strict=True))
        if not is_gone:
            self._mark(screen, entity, parts)
        screen.fill(style.PANEL, panel)
        screen.set_clip(panel)
        self._screen, self._area, self._y = screen, panel.inflate(-2 * _MARGIN, 0), panel.top + 12
        where = f"world {self._world}" if self._env.num_envs > 1 else ""
        self._line(
            f"{brain} {slot % port.per_world}" if port.per_world > 1 else brain, "not in play" if is_gone else where, 26
        )
        if not is_gone:
            self._draw_policy_outputs(slot)
            for part, numbers in parts:
                if part.is_grid:
                    self._draw_grid(part, numbers)
            self._draw_fields(entity, parts)
        screen.set_clip(None)

    @property
    def _world(self) -> int:
        assert self.chosen
        return self.chosen[1] // self._env.brains[self.chosen[0]].per_world

    def _choose(self, agent: tuple[str, int] | None) -> None:
        self.chosen, self._values = agent, {}

    def _agents(self, world: int) -> list[tuple[str, int]]:
        slots = [
            (name, world * port.per_world + seat)
            for name, port in self._env.brains.items()
            for seat in range(port.per_world)
        ]
        return [agent for agent in slots if self.is_in_play(*agent)]

    def _after_chosen(self, world: int) -> tuple[str, int] | None:
        agents = self._agents(world)
        return next(iter(agents[agents.index(self.chosen) + 1 :] if self.chosen in agents else agents), None)

    def _entity(self, brain: str, slot: int) -> Any:
        world, seat = divmod(slot, self._env.brains[brain].per_world)
        return self._env[world].seated(brain, seat) if isinstance(self._env, Worlds) else None

    def _policy_to_ask(self) -> tuple[Policy, int, bool] | None:
        """Returns a policy for the chosen agent, the slot by which it knows the agent, and whether it drives it."""
        assert self.chosen
        brain, slot = self.chosen
        drivers = [d for d in self._match.driven.drivers if d.port is self._env.brains[brain] and slot in d.rows]
        if drivers and isinstance(drivers[-1].actor, Policy):
            return drivers[-1].actor, drivers[-1].rows.tolist().index(slot), True
        return (self._policies[brain], 0, False) if brain in self._policies else None

    def _mark(self, screen: pygame.Surface, entity: Any, parts: list[tuple[Part, Any]]) -> None:
        """Rings the chosen agent in the game's picture, and draws its rays."""
        assert self.chosen
        screen.set_clip(cell := self._match.place_of(self._world))
        if self._env.num_envs > 1:
            pygame.draw.rect(screen, style.WARM, cell, 2)
        if (centre := self.place_of(*self.chosen)) is not None and isinstance(self._env, Worlds):
            for sensor, (_, numbers) in zip(self._env.slots[self.chosen[0]].sensors, parts, strict=False):
                for x, y, has_hit in _ray_ends(sensor, entity, numbers):
                    end: Any = self._match.to_screen(self._world, x, y)
                    pygame.draw.aaline(screen, style.WARM if has_hit else style.LINE, centre, end)
                    if has_hit:
                        pygame.draw.aacircle(screen, style.WARM, end, 3)
            pygame.draw.aacircle(screen, style.WARM, centre, max(8, cell.width / 28), 2)
        screen.set_clip(None)

    def _draw_policy_outputs(self, slot: int) -> None:
        assert self.chosen
        port, found = self._env.brains[self.chosen[0]], self._policy_to_ask()
        if not found or not np.isfinite(port.observations[slot]).all():
            self._heading("No trained brain to ask")
            return
        (policy, its_slot, is_driving), spec = found, port.action_mapper.spec
        mask = None if port.masks is None or not port.deciding[slot] else port.masks[slot]
        preferences, numbers = policy.preferences(port.observations[slot], its_slot, mask)
        self._heading(policy.head.label + ("" if is_driving else " of the trained brain"))
        for branch, own in zip(spec.branches, preferences, strict=True):
            self._draw_branch(branch.name * (len(spec.branches) > 1), branch.labels, own, policy.head.has_q_values)
        for span, number in zip(spec.ranges, numbers, strict=True):
            share = (number - span.low) / (span.high - span.low) if math.isfinite(span.high - span.low) else 0.5
            self._bar(span.name, f"{number:+.2f}", min(share, 0.5), max(share, 0.5), True)
        if policy.has_critic:
            self._heading("Value", f"{next(reversed(self._values.values())):.3g}" if self._values else "")
            style.draw_curve(self._screen, self._next_row(62), list(self._values.values()), 20)

    def _draw_branch(self, name: str, labels: tuple[str, ...], numbers: Any, are_values: bool) -> None:
        allowed = np.isfinite(numbers)
        lengths = np.where(allowed, numbers - numbers[allowed].min() * are_values, 0)
        lengths = lengths / (lengths.max() or 1) if are_values else lengths
        for k in sorted(np.argsort(-numbers)[:_MOST_CHOICES].tolist()):
            shown = "masked" if not allowed[k] else f"{numbers[k]:.3g}" if are_values else f"{numbers[k]:.0%}"
            self._bar(f"{name} {labels[k]}".strip(), shown, 0, float(lengths[k]), k == numbers.argmax())

    def _draw_grid(self, part: Part, numbers: Any) -> None:
        self._heading(f"Sees: {part.name}")
        layers = numbers.reshape(-1, *part.shape[-2:])[:4]
        # A game's grids are [x, y], and are drawn the way round that it draws. An imported picture is [row, column].
        axes = self._match.axes()[1] if isinstance(self._env, Worlds) else np.eye(2)[::-1]
        if abs(axes[0, 1]) > abs(axes[0, 0]):
            layers, axes = layers.transpose(0, 2, 1), axes[::-1]
        layers = layers[:, :: -1 if axes[0, 0] < 0 else 1, :: -1 if axes[1, 1] < 0 else 1]
        zoom = min(90, self._area.width / len(layers) - 6) / max(layers.shape[1:])
        place = self._next_row(int(zoom * layers.shape[2]))
        shades = np.nan_to_num(np.abs(layers) / (np.abs(layers).max() or 1))[..., None]
        for k, pixels in enumerate((shades * style.WARM + (1 - shades) * style.BAR).astype(np.uint8)):
            picture = pygame.transform.scale_by(pygame.surfarray.make_surface(pixels), zoom)
            pygame.draw.rect(
                self._screen, style.LINE, self._screen.blit(picture, place.move(k * (picture.width + 6), 0)), 1
            )

    def _draw_fields(self, entity: Any, parts: list[tuple[Part, Any]]) -> None:
        if entity is None:
            self._heading("Sees")
            fields = [
                (f"{part.name[:8] * (len(parts) > 1)}[{k}]", number)
                for part, row in parts
                if not part.is_grid
                for k, number in enumerate(row[:40].tolist())
            ]
        else:
            self._heading("Components")
            owners = field_owners(type(entity))
            names = sorted(owners, key=lambda name: type(entity).__mro__.index(owners[name]))  # its own first
            fields = [(name, getattr(entity, name)) for name in names if name[0] != "_"]
        shown = [(name, value) for name, value in fields if isinstance(value, int | float)]
        for k, (name, value) in enumerate(shown):
            row = (
                self._next_row(_ROW - 2)
                if k % 2 == 0
                else pygame.Rect(self._area.left, self._y - _ROW + 2, self._area.width, _ROW - 2)
            )
            left, text = (
                row.left + k % 2 * (row.width // 2 + 6),
                f"{value:.3g}" if isinstance(value, float) else getattr(value, "name", str(value)),
            )
            draw_text(self._screen, name[:11], (left, row.centery), 17, style.DIM, "midleft")
            draw_text(self._screen, text, (left + row.width // 2 - 6, row.centery), 17, style.BRIGHT, "midright")

    def _bar(self, label: str, shown: str, start: float, stop: float, is_best: bool) -> None:
        row = self._next_row(_ROW - 2)
        track = pygame.Rect(row.left + 88, row.top + 3, row.width - 136, 8)
        pygame.draw.rect(self._screen, style.BAR, track, border_radius=3)
        filled = track.move_to(left=track.left + start * track.width, width=max(1, (stop - start) * track.width))
        pygame.draw.rect(self._screen, style.ACCENT if is_best else style.LINE, filled, border_radius=3)
        draw_text(self._screen, label[:13], row.midleft, 17, style.BRIGHT if is_best else style.DIM, "midleft")
        draw_text(self._screen, shown, row.midright, 17, style.DIM, "midright")

    def _heading(self, left: str, right: str = "") -> None:
        self._y += 8
        self._line(left, right, 19)

    def _line(self, left: str, right: str, size: int) -> None:
        row = self._next_row(size)
        draw_text(self._screen, left, row.midleft, size, style.WARM, "midleft")
        draw_text(self._screen, right, row.midright, 19, style.BRIGHT, "midright")

    def _next_row(self, height: int) -> pygame.Rect:
        """Returns the panel's next free row, of this height."""
        self._y += height
        return pygame.Rect(self._area.left, self._y - height, self._area.width, height)


def _ray_ends(sensor: Any, entity: Any, closeness: Any) -> Iterator[tuple[float, float, bool]]:
    """Yields where each ray of a ray sensor ends in the world, and whether it hit something."""
    if isinstance(sensor, Sensor) and sensor.rays:
        heading = entity.angle if isinstance(entity, Heading) else 0.0
        for (angle, length), near in zip(sensor.rays, closeness.tolist(), strict=False):
            reach = length * (1 - near)
            yield entity.x + reach * math.cos(heading + angle), entity.y + reach * math.sin(heading + angle), near > 0
