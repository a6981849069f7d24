"""The plugin that gives a kind of entity a brain."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from simbridge.core.errors import GameError
from simbridge.core.mappers import Choices
from simbridge.engine.brains.sensors import AnySensor
from simbridge.engine.ecs.app import App, Plugin, as_tuple
from simbridge.engine.ecs.components import Component, Kind, is_subclass
from simbridge.engine.ecs.schedule import System


class Brain(Component):
    """The component that a kind needs in order to have a `brain`. The game's systems reward an entity through it.

    Example:
        ```python
        def reward_height(paddles: Query[Paddle]) -> None:
            for paddle in paddles:
                paddle.reward += 0.01 * paddle.y
        ```
    """

    reward: float
    """Systems add rewards to this. The engine hands it over, and clears it, at the entity's next decision or end."""
    won: bool
    """Whether the entity has won. If a game sets this by the end of the episode, evaluation reports a win rate."""
    decided: bool
    """Whether the action fields hold a decision that was made for this very tick."""
    _wants_decision: bool

    def request_decision(self) -> None:
        """Makes the entity decide before the next tick, whatever its period. A game of turns calls this."""
        self._wants_decision = True


@dataclass(frozen=True)
class Between:
    """The bounds of a continuous action, as in `actions={"steer": Between(-1, 1)}`. Actions are clipped to them."""

    low: float
    high: float


@dataclass(frozen=True)
class Mouse:
    """The state of the pointer, which a brain's `mouse` function gets while a person plays.

    `x` and `y` are in the game's own coordinates. For a click, they are where the click was made.
    """

    x: float
    y: float
    held: bool = False
    """Whether the button is down."""
    clicked: bool = False
    """Whether a click was made. It is true once for each click."""


Keys = Mapping[str, Mapping[Any, Any]]
"""Maps each action field to its keys, and each key's pygame name or constant to the value that it gives."""


@dataclass(frozen=True)
class BrainDeclaration:
    """The arguments of one call to `brain`, checked, as the app keeps them."""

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
        """Returns whether every slot decides at every tick."""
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
    """Returns a plugin that lets the entities of a kind see and act, so that they can be trained or played.

    Before a decision, the engine runs the sensors. It writes the action into the entity's fields, where the game's
    systems read it. Sensors, masks and the script take the entity first, and then anything that a system can,
    except `Commands`.

    Args:
        kind: A kind that has the `Brain` component.
        sensor: What the entity sees: a function that returns numbers, a `Sensor`, or a ready one such as `nearest`.
            Several sensors are laid end to end.
        actions: The fields that a decision writes. Each has an `IntEnum`, `bool`, a count or a list of values for
            its choices, or a `Between` if it is continuous.
        masks: For some of those fields, a function that clears the illegal choices in its `Array[bool]` parameter.
        script: A hand-written player, which sets the action fields. Evaluation compares the brain with it.
        keys: For some of the fields, the value that each key gives while a person holds it, or a function of the
            entity that returns that value. A list of two such sets lets two people share the keyboard.
        mouse: A function of the entity and a `Mouse`, which returns values for some of the fields, or None. It is
            not compiled.
        team: The field whose starting value tells which side an entity plays on.
        period: The ticks from one decision to the next. The action fields keep their values in between.
        on_demand: Whether the entity decides only after `request_decision()`, as in a game of turns.
        control: Who drives the brain in training, unless `--control` says otherwise.
        name: The brain's name in commands and runs. By default it is the kind's, in snake case.

    Example:
        ```python
        class Catcher(Kind, Position, Brain):
            move: int


        def see(me: Catcher, ball: Ball) -> tuple[float, float]:
            return ball.x - me.x, ball.y


        app.spawn(Catcher())
        app.add_plugins(brain(Catcher, sensor=see, actions={"move": [-1, 0, 1]}))
        ```
    """
    if not is_subclass(kind, Kind) or not issubclass(kind, Brain):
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
        as_tuple(sensor),
        actions,
        masks or {},
        script,
        as_tuple(keys),
        mouse,
        team,
        period,
        on_demand,
        as_tuple(control),
    )

    def add_brain(app: App) -> None:
        for other in brains_of(app).values():
            if other.kind is kind or other.name == name:
                raise GameError(f"{kind.__name__} has a brain already, or another brain is called {name!r}.")
        app.extensions.append(declaration)

    return add_brain


def brains_of(app: App) -> dict[str, BrainDeclaration]:
    """Returns the brains that an app's plugins have declared, by name."""
    return {found.name: found for found in app.extensions if isinstance(found, BrainDeclaration)}
