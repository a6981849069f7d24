"""Kills runs at random moments and resumes them, times Ctrl-C, and watches a long run's memory."""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import simbridge

KILLS_EACH = 10
RUNS = {
    "PPO": "cartpole --steps 2e6",
    "DQN": "cartpole --algo dqn --steps 2e5 --set dqn.priority_exponent=0.5",
    "SAC": "pendulum --algo sac --steps 6e4",
    "self-play": "connect4 --steps 8e5 --num-envs 128 --set self_play.snapshot_every=5",
    "a curriculum": "racer --steps 1.2e6",
}


def start(folder, *arguments):
    command = [sys.executable, "-m", "simbridge", "train", *arguments]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def wait_until_it_trains(process, run, records):
    """And until it has made that many records."""

    def is_ready():
        has_claimed = any(file.path == f"{run}/.lock" for file in psutil.Process(process.pid).open_files())
        return (
            has_claimed
            and Path(run, "metrics.jsonl").exists()
            and len(Path(run, "metrics.jsonl").read_bytes().splitlines()) >= records
        )

    while process.poll() is None and not is_ready():
        time.sleep(0.005)


def outcome(run):
    metrics = simbridge.load_metrics(run)
    return {**simbridge.load_policy(run).arrays(), **metrics, "seconds": 0}


def kills():
    moments = random.Random(0)
    print("| Run | Kills | Equal to the unbroken run | Slowest exit on a signal, s |\n|---|---|---|---|")
    for label, words in RUNS.items():
        with tempfile.TemporaryDirectory() as folder:
            first, run = [*words.split(), "--threads", "1", "--set", "checkpoint_seconds=0.05"], f"{folder}/run"
            start(folder, *first, "--out", "whole").wait()
            whole, arguments, killed, exits = outcome(f"{folder}/whole"), [*first, "--out", run], 0, []
            signals = [*[signal.SIGKILL] * KILLS_EACH, signal.SIGINT, signal.SIGTERM]
            records = len(whole["steps"])
            for turn, number in enumerate(signals):
                process = start(folder, *arguments)
                wait_until_it_trains(process, run, int(0.7 * records * turn / len(signals)))
                time.sleep(moments.uniform(0, 0.1) + 0.1 * (number != signal.SIGKILL))
                began = time.perf_counter()
                process.send_signal(number)
                killed += process.wait() == -signal.SIGKILL
                exits += [time.perf_counter() - began] * (number != signal.SIGKILL)
                arguments = ["--resume", run]
            start(folder, *arguments).wait()
            broken = outcome(run)
            is_equal = whole.keys() == broken.keys() and all(
                np.array_equal(whole[k], broken[k], equal_nan=True) for k in whole
            )
            print(f"| {label} | {killed} | {'yes' if is_equal else 'NO'} | {max(exits):.2f} |", flush=True)


def memory():
    with tempfile.TemporaryDirectory() as folder:
        process, sizes = start(folder, "connect4", "--seconds", "605", "--threads", "1"), []
        for _ in range(10):
            time.sleep(60)
            sizes.append(psutil.Process(process.pid).memory_info().rss / 1e6)
        assert process.wait() == 0
    print("Connect Four in self-play, in MB after each of ten minutes:", ", ".join(f"{size:.0f}" for size in sizes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="kills, memory, or by default both")
    for name in parser.parse_args().only or ["kills", "memory"]:
        {"kills": kills, "memory": memory}[name]()
