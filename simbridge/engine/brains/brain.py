"""The plugin that gives a kind of entity a brain."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from simbridge.core.errors import GameError
from simbridge.core.mappers import Choices
from simbridge.engine.brains.sensors import AnySensor
from simbridge.engine.ecs.app import App, Plugin, several
from simbridge.engine.ecs.components import Component, Kind, is_a
from simbridge.engine.ecs.schedule import System


class Brain(Component):
    reward: float
    """Add to it. The engine hands it to the agent, and clears it, at the entity's next decision or its end."""
    won: bool
    """Set it by the end of the episode, and evaluation reports a win rate."""
    decided: bool
    """Whether the action fields hold a decision that was made for this very tick."""
    _wants_decision: bool

    def request_decision(self) -> None:
        """Has the entity decide before the next tick, whatever its period."""
        self._wants_decision = True


@dataclass(frozen=True)
class Between:
    """The bounds of a continuous action."""

    low: float
    high: float


@dataclass(frozen=True)
class Mouse:
    """The pointer, in the game's own coordinates. For a click, it is where the click was made."""

    x: float
    y: float
    held: bool = False
    clicked: bool = False
    """True once for each click."""


Keys = Mapping[str, Mapping[Any, Any]]
"""Maps each action field to its keys, and each key's pygame name or constant to the value that it gives."""


@dataclass(frozen=True)
class BrainDeclaration:
    kind: type[Kind]
    name: str
    sensors: tuple[AnySensor, ...]
    actions: Mapping[str, Choices | Between]
    masks: Mapping[str, System]
    script: System | None
    keys: tuple[Keys, ...]
    mouse: System | None
    team: str | None
    period: int
    on_demand: bool
    control: tuple[str, ...]

    def is_steady(self, app: App) -> bool:
        """Whether every slot decides at every tick."""
        return self.kind not in app.pools and self.period == 1 and not self.on_demand


def brain(
    kind: type[Kind],
    *,
    sensor: AnySensor | Sequence[AnySensor],
    actions: Mapping[str, Choices | Between],
    masks: Mapping[str, System] | None = None,
    script: System | None = None,
    keys: Keys | Sequence[Keys] = (),
    mouse: System | None = None,
    team: str | None = None,
    period: int = 1,
    on_demand: bool = False,
    control: str | Sequence[str] = "learn",
    name: str | None = None,
) -> Plugin:
    """Makes every entity of a kind an agent. Sensors, masks and the script take that entity first.

    Args:
        kind: a kind that has the `Brain` component.
        sensor: what the entity sees. Several sensors are laid end to end.
        actions: the fields that a decision writes, each with its choices or its `Between`.
        masks: for some of those fields, a function that clears the illegal choices in its `Array[bool]`.
        script: a hand-written player, which sets the action fields. It is the yardstick in evaluation.
        keys: for some of the fields, the value that each key gives while a person holds it, or a function of the
            entity that returns that. A list of two such sets lets two people share the keyboard.
        mouse: takes the entity and a `Mouse`, and returns values for some of the fields, or None. It is not compiled.
        team: the field whose starting value tells which side an entity plays on.
        period: ticks from one decision to the next. The action fields hold in between.
        on_demand: decide only after `request_decision()`, as in a game of turns.
        control: who drives the brain in training, unless `--control` says otherwise.
        name: by default the kind's, in snake case.
    """
    if not is_a(kind, Kind) or not issubclass(kind, Brain):
        label = getattr(kind, "__name__", "Player")
        raise GameError(f"A brain needs a kind with the Brain component, as in `class {label}(Kind, Brain)`.")
    if not isinstance(actions, Mapping) or not actions:
        raise GameError('A brain\'s actions map fields to choices, as in `actions={"move": Move}`.')
    if not isinstance(period, int) or period < 1 or (on_demand and period > 1):
        raise GameError("A brain's period is a whole number of ticks from 1 up, and 1 if it decides on demand.")
    name = name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind.__name__).lower()
    if not name.isidentifier():
        raise GameError(f"A brain's name is made of letters, digits and underscores, not {name!r}.")
    declaration = BrainDeclaration(
        kind,
        name,
        several(sensor),
        actions,
        masks or {},
        script,
        several(keys),
        mouse,
        team,
        period,
        on_demand,
        several(control),
    )

    def add_brain(app: App) -> None:
        for other in brains_of(app).values():
            if other.kind is kind or other.name == name:
                raise GameError(f"{kind.__name__} has a brain already, or another brain is called {name!r}.")
        app.extensions.append(declaration)

    return add_brain


def brains_of(app: App) -> dict[str, BrainDeclaration]:
    return {found.name: found for found in app.extensions if isinstance(found, BrainDeclaration)}
