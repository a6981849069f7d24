"""Times simbridge beside its peers and prints the ratios as Markdown. Run nothing else meanwhile."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import frames
import own_speed
import sizes
from learning import on_gymnasium
from workloads import short

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("PEERS", HERE / ".peers"))
NAMES = {"puffer": "PufferLib", "jax": "rejax", "sb3": "SB3", "rltools": "RLtools"}
RIVALS = {
    "sim-cartpole": ["puffer"],
    "sim-pong": ["puffer"],
    "sim-plain-pong": ["puffer"],
    "sim-breakout": ["puffer"],
    "ppo-wide": ["jax", "sb3"],
    "ppo-narrow": ["jax", "sb3"],
    "ppo-light": ["puffer"],
    "dqn": ["jax", "sb3"],
    "sac": ["jax", "rltools", "sb3"],
    "imported": ["sb3"],
}


def output_of(*command, **variables):
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def measure(library, workload):
    python = sys.executable if library == "simbridge" else PEERS / library / "bin/python"
    return float(output_of(python, HERE / "contenders.py", library, workload).split()[-1])


def beside_peers(workloads, rounds):
    print("| Workload | simbridge, steps/s | Peers, steps/s | Ratio to the fastest |\n|---|---|---|---|")
    for workload in workloads:
        libraries = ["simbridge", *RIVALS[workload]]
        # Taking turns spreads the machine's drift evenly.
        turns = [[measure(library, workload) for library in libraries] for _ in range(rounds)]
        ours, *theirs = map(statistics.median, zip(*turns, strict=True))
        peers = ", ".join(f"{NAMES[name]} {short(rate)}" for name, rate in zip(libraries[1:], theirs, strict=True))
        print(f"| {workload} | {short(ours)} | {peers} | {ours / max(theirs):.2f}x |", flush=True)


def solve(rounds):
    """Whole processes, with compiled code in the cache. Each policy is scored afterwards, outside the time."""

    def ours(seed):
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            output_of(sys.executable, "-m", "simbridge", "train", "cartpole", "--seed", str(seed), "--out", folder)
            return time.perf_counter() - began, on_gymnasium("CartPole-v1", folder)

    def theirs(seed):
        began = time.perf_counter()
        scoring, score = map(float, output_of(PEERS / "sb3/bin/python", HERE / "sb3_solve.py", str(seed)).split())
        return time.perf_counter() - began - scoring, score

    ours(0)
    turns = [(ours(seed), theirs(seed)) for seed in range(rounds)]
    print("| Solving CartPole | Seconds, seed 0, 1, … | Scores | Median |\n|---|---|---|---|")
    for name, results in zip(("`simbridge train cartpole`", "SB3"), zip(*turns, strict=True), strict=True):
        seconds, scores = (", ".join(f"{number:.3g}" for number in own) for own in zip(*results, strict=True))
        print(f"| {name} | {seconds} | {scores} | {statistics.median(own for own, _ in results):.3g} |")


def start_up(rounds):
    def seconds(*arguments, **variables):
        began = time.perf_counter()
        output_of(sys.executable, "-m", "simbridge", *arguments, **variables)
        return time.perf_counter() - began

    source = (HERE.parent / "games/pong/rules.py").read_text()
    times = {}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            game, cache = Path(folder) / "edited.py", {"SIMBRIDGE_CACHE": folder, "SIMBRIDGE_DATA": folder}
            for label, text in [
                ("Pong's first update, on the very first run", source),
                ("the same with nothing edited", source),
                ("the same after editing a constant", source.replace("5, 40", "5, 41")),
            ]:
                game.write_text(text)
                times.setdefault(label, []).append(
                    seconds("train", game, "--steps", "1", PYTHONDONTWRITEBYTECODE="1", **cache)
                )
        times.setdefault("`simbridge --help`", []).append(seconds("--help"))
    print("| Whole process | Seconds |\n|---|---|")
    for label, found in times.items():
        print(f"| {label} | {statistics.median(found):.2f} |")


if __name__ == "__main__":
    sections = {"solve": solve, "start-up": start_up, "games": own_speed.games, "physics": own_speed.physics}
    sections |= {"adapters": own_speed.adapters, "ranks": own_speed.ranks, "frames": frames.report}
    sections |= {name: getattr(sizes, name) for name in ("threads", "interfaces", "shapes", "layers", "files")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"any of: {', '.join([*RIVALS, *sections])}")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many")
    options = parser.parse_args()
    chosen = options.only or [*RIVALS, *sections]
    if workloads := [name for name in chosen if name not in sections]:
        beside_peers(workloads, options.rounds)
    for name in chosen:
        if name in sections:
            print()
            sections[name](options.rounds)
