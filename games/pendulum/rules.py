"""Swing a pendulum up and hold it there, with too weak a motor to lift it. The dynamics are Gymnasium's Pendulum-v1."""

import math

from simbridge import App, Between, Brain, Kind, Reset, Rng, Update, brain, clamp, wrap_angle

GRAVITY, TOP_SPIN, TOP_TORQUE, SECONDS_A_TICK = 10.0, 8.0, 2.0, 0.05


class Pendulum(Kind, Brain):
    """The pendulum, with a motor at its pivot whose `torque` the brain sets."""

    angle: float
    """The angle from straight up, in radians."""
    spin: float
    torque: float


def release(pendulum: Pendulum, rng: Rng) -> None:
    """Starts the pendulum at a random angle, turning slowly."""
    pendulum.angle, pendulum.spin = rng.uniform(-math.pi, math.pi), rng.uniform(-1, 1)


def swing(pendulum: Pendulum) -> None:
    """Charges for angle, speed and effort, and then moves the pendulum."""
    pendulum.reward -= pendulum.angle**2 + 0.1 * pendulum.spin**2 + 0.001 * pendulum.torque**2
    push = 1.5 * GRAVITY * math.sin(pendulum.angle) + 3 * pendulum.torque
    pendulum.spin = clamp(pendulum.spin + push * SECONDS_A_TICK, -TOP_SPIN, TOP_SPIN)
    pendulum.angle = wrap_angle(pendulum.angle + pendulum.spin * SECONDS_A_TICK)


def see(me: Pendulum) -> tuple[float, float, float]:
    """Returns the angle as a cosine and a sine, which have no jump at the bottom, and the spin."""
    return math.cos(me.angle), math.sin(me.angle), me.spin


def pump_and_balance(me: Pendulum) -> None:
    """Swings until it has just the energy to reach the top, and holds it there."""
    if abs(me.angle) < 0.5:
        me.torque = -10 * me.angle - 2 * me.spin
    else:
        missing_energy = 1.5 * GRAVITY * (1 - math.cos(me.angle)) - me.spin**2 / 2
        me.torque = math.copysign(1.0, me.spin) * missing_energy


def rules(app: App) -> None:
    """Declares the game's entities, systems and brain."""
    app.time_limit = 200
    app.tick_rate = 1 / SECONDS_A_TICK
    app.spawn(Pendulum())
    app.add_systems(Reset, release)
    app.add_systems(Update, swing)
    actions, keys = {"torque": Between(-TOP_TORQUE, TOP_TORQUE)}, {"torque": {"left": -TOP_TORQUE, "right": TOP_TORQUE}}
    app.add_plugins(brain(Pendulum, sensor=see, actions=actions, script=pump_and_balance, keys=keys))
