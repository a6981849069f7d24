"""The parts of speed.py that have no peer."""

import functools
import math
import statistics
import tempfile

from workloads import short

import simbridge
from simbridge import Body, Kind, Query, Reset, Rng
from simbridge.api.games import installed_games

SIZES = 16, 4096


def games(rounds):
    def simulation(name, worlds):
        return simbridge.bench(name, num_envs=worlds, seconds=0.5)["world_steps_per_second"]

    def training(name, worlds):
        # Whole rollouts, however long they take, so that each has its update.
        steps = 100_000 if worlds == SIZES[0] else 1_000_000
        with tempfile.TemporaryDirectory() as folder:
            return simbridge.train(name, num_envs=worlds, steps=steps, out=folder, progress=False).steps_per_second

    print("| Game | World-ticks/s, 16 worlds | 4,096 worlds | Training steps/s, 16 worlds | 4,096 worlds |")
    print("|---|---|---|---|---|")
    for name in installed_games():
        measures = [functools.partial(measure, name, size) for measure in (simulation, training) for size in SIZES]
        medians = (statistics.median(measure() for _ in range(rounds)) for measure in measures)
        print(f"| {name} | {' | '.join(map(short, medians))} |", flush=True)


class Marble(Kind, Body):
    radius: float = 0.5
    bounce: float = 1.0


def marbles(count):
    """They cover a fifth of the floor, whatever their number."""
    half = math.sqrt(count)

    def scatter(things: Query[Marble], rng: Rng):
        for thing in things:
            thing.x, thing.y = rng.uniform(-half, half), rng.uniform(-half, half)
            thing.vx, thing.vy = rng.normal(0, 0.05), rng.normal(0, 0.05)

    def room(app):
        app.time_limit = 1000
        app.spawn(*(Marble() for _ in range(count)), *simbridge.walls_around(half, half))
        app.add_systems(Reset, scatter)
        app.add_plugins(simbridge.physics())

    return room


def physics(rounds):
    print("| Moving bodies a world | Nanoseconds a body and tick |\n|---|---|")
    for count in 10, 30, 100, 300, 1000:
        rates = [simbridge.bench(marbles(count), num_envs=16, threads=1, seconds=0.5) for _ in range(rounds)]
        rate = statistics.median(result["world_steps_per_second"] for result in rates)
        print(f"| {count:,} | {1e9 / rate / count:.0f} |", flush=True)
