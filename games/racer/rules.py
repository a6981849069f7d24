"""One lap of a new track, against the clock. Touching a barrier ends the race."""

import math

from simbridge import (
    App,
    Array,
    Between,
    Brain,
    Episode,
    Heading,
    Kind,
    Position,
    Query,
    Reset,
    Resource,
    Rng,
    Settings,
    Shape,
    Update,
    array,
    brain,
    clamp,
    fields,
    rays,
    wrap_angle,
)  # fmt: skip

GATES, RAYS, RAY_LENGTH, RAY_SPREAD = 64, 9, 0.45, 2.6
ENGINE, BRAKES, AIR, TIGHTEST_TURN, GRIP = 0.00016, 0.0004, 0.01, 16.0, 0.0005


class Rules(Settings):
    """The game's settings."""

    bends: float = 1.0
    """How much the track winds, from 0 for a plain oval to 1."""
    half_width: float = 0.06


class Car(Kind, Position, Heading, Brain):
    """The car, whose brain sets `steer` and `pedal` from -1 to 1."""

    speed: float
    steer: float
    pedal: float
    gate: int
    """The number of gates that the car has passed."""


class Barrier(Kind, Shape):
    """One straight piece of the track's edge, which the car's rays see."""

    half_height: float = 0.002


class Track(Resource):
    """The points of the track's middle line, which are called gates."""

    middle: Array[float] = array(GATES, 2)


def stretch_from(track: Track, gate: int) -> tuple[float, float, float, float, float]:
    """Returns where the middle line's stretch after a gate starts, its direction, and its length."""
    x, y = track.middle[gate % GATES, 0], track.middle[gate % GATES, 1]
    dx, dy = track.middle[(gate + 1) % GATES, 0] - x, track.middle[(gate + 1) % GATES, 1] - y
    length = math.sqrt(dx * dx + dy * dy)
    return x, y, dx / length, dy / length, length


def edge_at(track: Track, gate: int, leftwards: float) -> tuple[float, float]:
    """Returns the point that lies this far to the left of the middle line at a gate."""
    _, _, before_x, before_y, _ = stretch_from(track, gate - 1)
    x, y, after_x, after_y, _ = stretch_from(track, gate)
    mitre = leftwards / (1 + before_x * after_x + before_y * after_y)
    return x - (before_y + after_y) * mitre, y + (before_x + after_x) * mitre


def lay_track(track: Track, barriers: Query[Barrier], car: Car, rules: Rules, rng: Rng) -> None:
    """Lays out an oval whose radius has three random ripples, and puts the car at its start."""
    phases = rng.uniform(0, math.tau), rng.uniform(0, math.tau), rng.uniform(0, math.tau)
    sizes = rng.uniform(0.05, 0.16), rng.uniform(0.08, 0.18), rng.uniform(0.04, 0.09)
    direction = rng.sign()
    for gate in range(GATES):
        angle, radius = direction * math.tau * gate / GATES, 1.0
        for ripple, waves in enumerate((2, 3, 5)):
            radius += rules.bends * sizes[ripple] * math.sin(waves * angle + phases[ripple])
        track.middle[gate, 0], track.middle[gate, 1] = 0.85 * radius * math.cos(angle), 0.6 * radius * math.sin(angle)
    for index, barrier in enumerate(barriers):
        side = rules.half_width if index < GATES else -rules.half_width
        (x1, y1), (x2, y2) = edge_at(track, index, side), edge_at(track, index + 1, side)
        barrier.stretch(x1, y1, x2, y2)
    car.x, car.y, ahead_x, ahead_y, _ = stretch_from(track, 0)
    car.angle = math.atan2(ahead_y, ahead_x)


def drive(car: Car) -> None:
    """Moves the car. The tyres hold only so much, so a fast car turns wide."""
    car.speed = max(0.0, car.speed * (1 - AIR) + car.pedal * (ENGINE if car.pedal > 0 else BRAKES))
    car.angle += car.steer * min(TIGHTEST_TURN * car.speed, GRIP / (car.speed + 1e-9))
    car.x += car.speed * math.cos(car.angle)
    car.y += car.speed * math.sin(car.angle)


def marshal(car: Car, track: Track, rules: Rules, episode: Episode) -> None:
    """Pays for each gate that the car passes, and ends the race at the finish or when the car leaves the track."""
    x, y, ahead_x, ahead_y, length = stretch_from(track, car.gate)
    along, across = (car.x - x) * ahead_x + (car.y - y) * ahead_y, (car.y - y) * ahead_x - (car.x - x) * ahead_y
    next_x, next_y, after_x, after_y, _ = stretch_from(track, car.gate + 1)
    if (car.x - next_x) * (ahead_x + after_x) + (car.y - next_y) * (ahead_y + after_y) > 0:
        car.gate += 1
        car.reward += 1 / 8
    elif abs(across) > rules.half_width or along < -length - rules.half_width:
        car.reward -= 2
        episode.end()
    if car.gate == GATES:
        car.won = True
        episode.end()


def follow_the_middle(me: Car, track: Track) -> None:
    """Steers at the second gate ahead, at a speed that the sharpest of the coming bends allows."""
    x, y, _, _, _ = stretch_from(track, me.gate + 2)
    me.steer = clamp(3 * wrap_angle(math.atan2(y - me.y, x - me.x) - me.angle), -1.0, 1.0)
    sharpest = 1e-3
    for gate in range(me.gate, me.gate + 4):
        _, _, ahead_x, ahead_y, length = stretch_from(track, gate)
        _, _, after_x, after_y, _ = stretch_from(track, gate + 1)
        sharpest = max(sharpest, abs(ahead_x * after_y - ahead_y * after_x) / length)
    me.pedal = clamp((math.sqrt(GRIP / sharpest) - me.speed) / BRAKES, -1.0, 1.0)


def finished(car: Car) -> bool:
    """Measures whether the car has completed the lap."""
    return car.won


def rules(app: App) -> None:
    """Declares the game's entities, systems and brain."""
    app.time_limit = 60 * 25
    app.add_settings(Rules)
    app.spawn(Car(), *(Barrier() for _ in range(2 * GATES)))
    app.add_systems(Reset, lay_track)
    app.add_systems(Update, drive, marshal)
    app.add_metric(finished)
    app.add_plugins(
        brain(
            Car,
            sensor=(rays(RAYS, RAY_LENGTH, spread=RAY_SPREAD), fields("speed")),
            actions={"steer": Between(-1, 1), "pedal": Between(-1, 1)},
            script=follow_the_middle,
            keys={"steer": {"left": 1.0, "right": -1.0}, "pedal": {"up": 1.0, "down": -1.0}},
            period=4,
        )
    )
