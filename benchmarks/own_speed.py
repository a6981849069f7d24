"""Times the bundled games, physics, the adapters and several ranks."""

import functools
import json
import math
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import tomli_w
from workloads import NO_EVALUATION, ppo_settings, rate, short

import simbridge
from simbridge import Body, Kind, Query, Reset, Rng
from simbridge.catalog.registry import installed_games

SIZES = 16, 4096


def games(rounds):
    def simulation(name, worlds):
        return simbridge.bench(name, num_envs=worlds, seconds=0.5)["world_steps_per_second"]

    def training(name, worlds):
        # Whole rollouts, however long they take, so that each has its update.
        steps = 100_000 if worlds == SIZES[0] else 1_000_000
        with tempfile.TemporaryDirectory() as folder:
            return simbridge.train(
                name, num_envs=worlds, steps=steps, config=NO_EVALUATION, out=folder, progress=False
            ).steps_per_second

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
        speed = statistics.median(result["world_steps_per_second"] for result in rates)
        print(f"| {count:,} | {1e9 / speed / count:.0f} |", flush=True)


def adapters(rounds):
    def speed(name, worlds):
        env = gymnasium.make_vec(name, worlds) if worlds > 1 else gymnasium.make(name)
        env.reset(seed=0)
        actions = np.random.randint(2, size=(256, worlds)) if worlds > 1 else np.random.randint(2, size=256).tolist()

        def work():
            for action in actions:
                _, _, terminated, truncated, _ = env.step(action)
                if worlds == 1 and (terminated or truncated):
                    env.reset()
            return len(actions) * worlds

        return rate(work, seconds=0.7)

    print("| CartPole through | simbridge, steps/s | Gymnasium's own | Ratio |\n|---|---|---|---|")
    for label, worlds in ("`Env`", 1), ("`VectorEnv`, 16 worlds", 16), ("`VectorEnv`, 4,096 worlds", 4096):
        turns = [[speed(name, worlds) for name in ("simbridge/cartpole-v0", "CartPole-v1")] for _ in range(rounds)]
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        print(f"| {label} | {short(ours)} | {short(theirs)} | {ours / theirs:.2f}x |", flush=True)


RANK = """
import json, os, simbridge
from simbridge.training.ranks import Ranks

sent, add_up = [], Ranks.add_up
Ranks.add_up = lambda ranks, array: sent.append(array.nbytes) or add_up(ranks, array)
result = simbridge.train("cartpole", seconds=4, threads=1, config="settings.toml", progress=False)
open("result" + os.environ["RANK"], "w").write(json.dumps([result.steps_per_second, sum(sent) / result.steps]))
"""


def ranks(rounds):
    """On ppo-wide, also with a larger minibatch and so fewer exchanges. Each rank has those worlds and that size."""

    def run(count, batch_size):
        settings = ppo_settings("ppo-wide")
        settings["ppo"]["batch_size"] = batch_size
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "settings.toml").write_text(tomli_w.dumps(settings | NO_EVALUATION))
            Path(folder, "rank.py").write_text(RANK)
            command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
            subprocess.run(
                [*command, "--nproc-per-node", str(count), "rank.py"], cwd=folder, check=True, capture_output=True
            )
            speed, bytes_a_step = json.loads(Path(folder, "result0").read_text())
        return speed, bytes_a_step * count * settings["num_envs"] * settings["ppo"]["n_steps"]

    print("| Minibatch | One rank, steps/s | Two ranks | Ratio | Bytes that each rank adds up in an update |")
    print("|---" * 5 + "|")
    for batch_size in 4096, 16_384:
        (one, _), (two, size) = np.median([[run(1, batch_size), run(2, batch_size)] for _ in range(rounds)], axis=0)
        print(f"| {batch_size:,} | {short(one)} | {short(two)} | {two / one:.2f}x | {size:,.0f} |", flush=True)
