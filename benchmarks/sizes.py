"""Each interface at sizes far from those of the peers' workloads. These are sections of speed.py."""

import functools
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from workloads import NO_EVALUATION, rate, short

import simbridge
from simbridge import Array, Batch, Brain, Kind, Query, Reset, Rng, Sensor, Update, brain

WORLDS = 1, 100, 65_536


class Walker(Kind, Brain):
    x: float
    move: int


def scatter(walkers: Query[Walker], rng: Rng):
    for walker in walkers:
        walker.x = rng.uniform(-1, 1)


def walk(walkers: Query[Walker]):
    for walker in walkers:
        walker.x += 0.1 * walker.move
        walker.reward -= abs(walker.x)


def walk_in_python(walkers: Batch[Walker]):
    walkers.x += 0.1 * walkers.move
    walkers.reward -= abs(walkers.x)


def see(me: Walker, out: Array[float]):
    for k in range(len(out)):
        out[k] = me.x * (k + 1)


def crowd(walkers=1, observations=3, system=walk):
    def game(app):
        app.time_limit = 100
        app.spawn(*(Walker() for _ in range(walkers)))
        app.add_systems(Reset, scatter)
        app.add_systems(Update, system)
        app.add_plugins(brain(Walker, sensor=Sensor(see, (observations,)), actions={"move": [-1, 0, 1]}))

    return game


def simulating(game, worlds, **options):
    return simbridge.bench(game, num_envs=worlds, seconds=0.3, **options)["steps_per_second"]


def training(game, worlds, steps=60_000, overrides=None, **options):
    """Whole rollouts of 16 ticks, so that each has its update."""
    overrides = {} if "algo" in options else {"ppo.n_steps": 16, **(overrides or {})}
    with tempfile.TemporaryDirectory() as folder:
        options |= {"config": NO_EVALUATION, "overrides": overrides, "out": folder, "progress": False}
        return simbridge.train(game, num_envs=worlds, steps=steps, **options).steps_per_second


def stepping(env, worlds):
    env.reset()
    actions = np.random.randint(2, size=(8, worlds))
    return rate(lambda: len([env.step(row) for row in actions]) * worlds, 0.3)


def through_pettingzoo(_):
    env = simbridge.parallel_env("pong")

    def episode():
        env.reset()
        return 2 * sum(1 for _ in iter(lambda: env.step(dict.fromkeys(env.agents, 1)) and bool(env.agents), False))

    return rate(episode, 0.3)


def through_the_command_line(worlds):
    command = [sys.executable, "-m", "simbridge", "bench", "cartpole", "--num-envs", str(worlds), "--json"]
    steps = str(max(100_000, 200 * worlds))
    return json.loads(subprocess.check_output([*command, "--steps", steps]))["steps_per_second"]


def evaluating(worlds):
    began = time.perf_counter()
    result = simbridge.evaluate("cartpole", episodes=worlds)
    return result["mean_length"] * worlds / (time.perf_counter() - began)


def collecting(worlds):
    port = (env := simbridge.make_env("cartpole", worlds)).port()
    loop = simbridge.AgentEnvLoop(env, simbridge.Policy(port.encoder, port.action_mapper))
    return rate(lambda: len(loop.run_steps(max(1000, worlds))), 0.3)


def medians(rounds, measure, sizes):
    return [statistics.median(measure(size) for _ in range(rounds)) for size in sizes]


def interfaces(rounds):
    in_python, with_past = crowd(system=walk_in_python), {"control": ["learn", "learn,past"]}
    rows = {
        "`simbridge bench cartpole`": through_the_command_line,
        "`vector_env`, CartPole": lambda n: stepping(simbridge.vector_env("cartpole", n), n),
        "`sb3_vec_env`, CartPole": lambda n: stepping(simbridge.sb3_vec_env("cartpole", n), n),
        "`run_steps`, CartPole": collecting,
        "`evaluate`, CartPole, with loading": evaluating,
        "a compiled system": lambda n: simulating(crowd(), n),
        "the same as a Python system": lambda n: simulating(in_python, n),
        "`train`, CartPole": lambda n: training("cartpole", n),
        "`train`, DQN": lambda n: training("cartpole", n, min(n * 3000, 2_000_000), algo="dqn"),
        "`train`, Pong against past selves": lambda n: training("pong", max(n, 2), overrides=with_past),
    }
    print("| Steps/s through | 1 world | 100 | 65,536 |\n|---|---|---|---|")
    for label, measure in rows.items():
        print(f"| {label} | {' | '.join(map(short, medians(rounds, measure, WORLDS)))} |", flush=True)
    print(f"| `parallel_env`, Pong | {short(*medians(rounds, through_pettingzoo, [1]))} | | |")


def shapes(rounds):
    print("| 100 worlds with | Simulating, steps/s | Training |\n|---|---|---|")
    games = {f"{n:,} agents each": crowd(walkers=n) for n in (10, 100, 1000)}
    for label, game in (games | {f"{n:,} observations": crowd(observations=n) for n in (3, 100, 1000)}).items():
        figures = [medians(rounds, lambda own, m=measure: m(own, 100), [game])[0] for measure in (simulating, training)]
        print(f"| {label} | {' | '.join(map(short, figures))} |", flush=True)


def layers(rounds):
    """`cpu:0` is a torch device, so the same MLP runs through torch."""
    print("| Two layers of | Observations | Compiled, steps/s | Through torch | Ratio |\n|---|---|---|---|---|")
    for size, seen in itertools.product((32, 100, 512, 2048), (3, 1000)):
        settings = {"network.hidden": [size, size], "ppo.n_steps": 41, "ppo.batch_size": 4100}

        def speed(device, seen=seen, settings=settings):
            return training(
                crowd(observations=seen),
                100,
                12_000 if settings["network.hidden"][0] < 512 else 1,
                settings,
                device=device,
            )

        ours, theirs = medians(rounds, speed, ["cpu", "cpu:0"])
        print(f"| {size} | {seen:,} | {short(ours)} | {short(theirs)} | {ours / theirs:.2f}x |", flush=True)


def threads(rounds):
    print("| Breakout worlds | One thread, steps/s | Two | Ratio |\n|---|---|---|---|")
    for worlds in 1, 100, 500, 1000, 4096, 65_536:
        turns = [[simulating("breakout", worlds, threads=count) for count in (1, 2)] for _ in range(2 * rounds + 1)]
        one, two = np.median(turns, axis=0)
        print(f"| {worlds:,} | {short(one)} | {short(two)} | {two / one:.2f}x |", flush=True)


PEAK = """
import re, simbridge
from simbridge.rl.rollout import RolloutBuffer

simbridge.train("breakout", num_envs=65_536, steps=1, overrides={"ppo.n_steps": 16}, progress=False)
# Not getrusage, whose peak starts from the parent's.
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
worlds = simbridge.make_env("breakout", 65_536)
buffer = RolloutBuffer(n_steps=16, n_envs=65_536, observation_size=worlds.port().encoder.size)
arrays = [*buffer.open, *buffer.closed, *buffer.outcomes]
print(peak, sum(array.nbytes for array in worlds.memory.changing_arrays()), sum(array.nbytes for array in arrays))
"""


def files(rounds):
    def seconds(work):
        def once(_):
            with tempfile.TemporaryDirectory() as folder:
                job, began = work(Path(folder)), time.perf_counter()
                job()
                return time.perf_counter() - began

        return f"{medians(rounds, once, [None])[0]:.3g}"

    def checkpoint(size, folder):
        port, network = simbridge.make_env("pong").port(), simbridge.NetworkConfig(hidden=(size, size))
        agent = simbridge.PpoAgent(port.encoder, port.action_mapper, network=network)
        return lambda: agent.load(*agent.save(folder / "agent"))

    def replay(length, folder):
        return lambda: simbridge.record("pong", folder / "replay", seconds=length, seed=0)

    def film(name, length, folder):
        return lambda: simbridge.watch("pong", out=folder / name, seconds=length, seed=0)

    rows = {
        "save and load an agent, layers of 160 and of 512": (checkpoint, [(160,), (512,)]),
        "record a replay of 60 s and of 600 s": (replay, [(60,), (600,)]),
        "write a GIF of 3 s and of 30 s": (film, [("film.gif", 3), ("film.gif", 30)]),
        "write an MP4 of 3 s and of 30 s": (film, [("film.mp4", 3), ("film.mp4", 30)]),
    }
    print("| Seconds to | Small | Ten times the size |\n|---|---|---|")
    for label, (work, cases) in rows.items():
        print(f"| {label} | {' | '.join(seconds(functools.partial(work, *case)) for case in cases)} |", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        output = subprocess.run([sys.executable, "-c", PEAK], cwd=folder, capture_output=True, check=True).stdout
    peak, worlds, buffer = (int(size) / 1e6 for size in output.split())
    print(
        f"\nTraining 65,536 Breakout worlds peaks at {peak:,.0f} MB: {worlds:,.0f} of worlds, {buffer:,.0f} of rollout."
    )
