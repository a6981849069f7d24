"""Keep a pole upright by pushing its cart. The dynamics are those of Gymnasium's CartPole-v1."""

import math
from enum import IntEnum
from typing import NamedTuple

from simbridge import App, Brain, Episode, Kind, Reset, Rng, Update, brain

GRAVITY, FORCE, SECONDS_A_TICK = 9.8, 10.0, 0.02
POLE_MASS, TOTAL_MASS, HALF_POLE = 0.1, 1.1, 0.5
TRACK_END, FALLEN = 2.4, math.radians(12)


class Push(IntEnum):
    """The way in which the cart is pushed. It cannot be left alone."""

    LEFT, RIGHT = 0, 1


class Cart(Kind, Brain):
    """The cart and its pole. `angle` is 0 when the pole is upright, and `spin` is how fast that changes."""

    x: float
    speed: float
    angle: float
    spin: float
    push: Push


def nudge(cart: Cart, rng: Rng) -> None:
    """Starts the cart and the pole a little away from rest."""
    cart.x, cart.speed = rng.uniform(-0.05, 0.05), rng.uniform(-0.05, 0.05)
    cart.angle, cart.spin = rng.uniform(-0.05, 0.05), rng.uniform(-0.05, 0.05)


def swing(cart: Cart) -> None:
    """Advances the cart and the pole by one step of Euler's method."""
    sin, cos = math.sin(cart.angle), math.cos(cart.angle)
    force = FORCE if cart.push == Push.RIGHT else -FORCE
    shove = (force + POLE_MASS * HALF_POLE * cart.spin * cart.spin * sin) / TOTAL_MASS
    twist = (GRAVITY * sin - cos * shove) / (HALF_POLE * (4 / 3 - POLE_MASS / TOTAL_MASS * cos * cos))
    cart.x += SECONDS_A_TICK * cart.speed
    cart.speed += SECONDS_A_TICK * (shove - POLE_MASS * HALF_POLE / TOTAL_MASS * twist * cos)
    cart.angle += SECONDS_A_TICK * cart.spin
    cart.spin += SECONDS_A_TICK * twist


def judge(cart: Cart, episode: Episode) -> None:
    """Pays 1 for each tick, and ends the episode if the pole has fallen or the cart has left the track."""
    cart.reward += 1
    if abs(cart.x) > TRACK_END or abs(cart.angle) > FALLEN:
        episode.end()


class Sight(NamedTuple):
    """The numbers that the brain sees, by name."""

    x: float
    speed: float
    angle: float
    spin: float


def see(me: Cart) -> Sight:
    """Returns the whole state of the cart and the pole."""
    return Sight(me.x, me.speed, me.angle, me.spin)


def lean_into_the_fall(me: Cart) -> None:
    """Pushes the cart the way that the pole is falling."""
    me.push = Push.RIGHT if me.angle + 0.3 * me.spin + 0.02 * me.x + 0.05 * me.speed > 0 else Push.LEFT


def rules(app: App) -> None:
    """Declares the game's entities, systems and brain."""
    app.time_limit = 500
    app.tick_rate = 1 / SECONDS_A_TICK
    app.spawn(Cart())
    app.add_systems(Reset, nudge)
    app.add_systems(Update, swing, judge)
    keys = {"push": {"left": Push.LEFT, "right": Push.RIGHT}}
    app.add_plugins(brain(Cart, sensor=see, actions={"push": Push}, script=lean_into_the_fall, keys=keys))
