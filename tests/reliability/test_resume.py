import errno
import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import simbridge
from simbridge import Interrupter, NonFiniteError, RunError, UsageError
from simbridge.core import checkpoint
from simbridge.core.state import leaves
from simbridge.runs.folder import Run
from tiny import Agent, game, mind

SMALL = {"num_envs": 6, "eval.episodes": 4, "network.hidden": [8], "threads": 2}
PPO = {"ppo.n_steps": 10, "ppo.batch_size": 32}
SELF_PLAY = {"control": ["learn,past", "learn,random"], "self_play.snapshot_every": 3, "self_play.pool_size": 2}
LESSONS = [{"game": {"half_width": 0.03}, "until": -9}, {"game": {"half_width": 0.04}, "until": -9}]
CASES = {
    "ppo": ("cartpole", PPO),
    "dqn": (
        "cartpole",
        {"algo": "dqn", "dqn.buffer_size": 700, "dqn.priority_exponent": 0.5, "dqn.updates_per_tick": 0.7},
    ),
    "sac": ("pendulum", {"algo": "sac", "sac.buffer_size": 700, "sac.learning_starts": 500}),
    "self-play": ("connect4", PPO | SELF_PLAY),
    "dqn in self-play": ("connect4", {"algo": "dqn", "dqn.learning_starts": 100} | SELF_PLAY),
    "two brains": ("arena", PPO | {"eval.episodes": 0, "steps": 12_000}),
    "a curriculum": ("racer", PPO | {"curriculum": LESSONS, "steps": 12_000}),
    "recurrent": ("connect4", PPO | SELF_PLAY | {"network.kind": "recurrent", "network.memory": 4, "steps": 500}),
}


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class StopsAfter(Interrupter):
    """Says stop after it has been asked so many times, which is at some tick inside a rollout or an evaluation."""

    def __init__(self, looks):
        self.looks = looks

    @property
    def should_stop(self):
        self.looks -= 1
        return self.looks < 0


def train(case, out, **options):
    name, settings = CASES[case]
    return simbridge.train(name, config=SMALL | {"steps": 3000} | settings, out=out, progress=False, **options)


def everything_in(folder):
    """But the clock's readings."""
    run = Run(folder)
    files = [*run.checkpoints()[-1].iterdir(), *Path(folder).glob("best/*")]
    states = {
        (file.parent.name, file.name, name): leaf.tolist() if isinstance(leaf, np.ndarray) else leaf
        for file in files
        for name, leaf in leaves(checkpoint.read(file))
    }
    return {key: value for key, value in states.items() if key[2] != "seconds"}, [
        row | {"seconds": 0} for row in run.rows()
    ]


def assert_same(first, second):
    (states, rows), (other_states, other_rows) = everything_in(first), everything_in(second)
    assert rows == other_rows
    assert states.keys() == other_states.keys()
    assert [key for key in states if states[key] != other_states[key]] == []


@pytest.mark.parametrize("case", CASES)
def test_a_run_that_is_stopped_again_and_again_equals_an_unbroken_one(case):
    whole, stops = train(case, "whole"), 0
    result = train(case, "broken", interrupter=StopsAfter(37))
    while stops < 5 and result.steps < whole.steps:
        result, stops = simbridge.resume("broken", progress=False, interrupter=StopsAfter(41 + 13 * stops)), stops + 1
    assert stops >= 2
    simbridge.resume("broken", progress=False)
    assert_same("whole", "broken")


def test_more_steps_extend_a_finished_run():
    constant = {"ppo.schedule": "constant"}
    train("ppo", "whole", overrides=constant)
    train("ppo", "short", overrides=constant, steps=1000)
    before = Path("short/metrics.jsonl").read_bytes()
    assert simbridge.resume("short", progress=False).steps == 1020
    assert Path("short/metrics.jsonl").read_bytes() == before
    assert simbridge.resume("short", steps=3000, progress=False).steps == Run("short").config.steps == 3000
    assert np.array_equal(*(simbridge.load_policy(run).network.parameters for run in ("whole", "short")))


def test_an_imported_environment_resumes_with_new_episodes(caplog):
    simbridge.train(
        "gym:CartPole-v1", config=SMALL | PPO, steps=600, out="run", progress=False, interrupter=StopsAfter(45)
    )
    assert simbridge.resume("run", progress=False).steps == 600
    assert "episodes that were under way start again" in caplog.text
    assert (np.diff(simbridge.load_metrics("run")["steps"]) > 0).all()


def start(*arguments):
    command = [sys.executable, "-m", "simbridge", "train", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for_progress(process, size=0):
    metrics = Path("run/metrics.jsonl")
    while process.poll() is None and not (metrics.exists() and metrics.stat().st_size > size):
        time.sleep(0.005)


def test_kills_at_random_moments_lose_nothing():
    overrides, moments = {"checkpoint_seconds": 0.02}, random.Random(0)
    simbridge.train("cartpole", steps=400_000, overrides=overrides, out="whole", progress=False)
    arguments = "cartpole", "--steps", 400_000, "--set", "checkpoint_seconds=0.02", "--out", "run"
    for _ in range(3):
        size = Path("run/metrics.jsonl").stat().st_size if Path("run").exists() else 0
        with start(*arguments) as process:
            wait_for_progress(process, size)
            time.sleep(moments.uniform(0, 0.1))
            process.kill()
        assert process.returncode == (1 if os.name == "nt" else -signal.SIGKILL)
        arguments = "--resume", "run"
    simbridge.resume("run", progress=False)
    assert_same("whole", "run")


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send these signals to another process")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_a_second_writer_is_refused(number):
    with start("cartpole", "--steps", "2e6", "--out", "run") as process:
        wait_for_progress(process)
        with pytest.raises(RunError, match="Another process is writing run"):
            simbridge.resume("run")
        process.send_signal(number)
        assert "simbridge train --resume run" in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert int(Run("run").checkpoints()[-1].name) >= Run("run").rows()[-1]["steps"]


@pytest.mark.parametrize("writes", [3, 9, 10, 11, 12, 40])
def test_a_full_disk_stops_the_run_and_it_resumes(writes, monkeypatch):
    train("ppo", "whole")
    left, fsync = iter(range(writes)), os.fsync

    def fill_up(descriptor):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"Cannot write run.*No space left"):
        patch.setattr(os, "fsync", fill_up)
        train("ppo", "run", overrides={"checkpoint_seconds": 0.0})
    with Path("run/metrics.jsonl").open("ab") as metrics:
        metrics.write(b'{"steps":99')
    Path("run/config.toml").write_text(Path("whole/config.toml").read_text())
    simbridge.resume("run", progress=False)
    assert_same("whole", "run")


@pytest.mark.parametrize("file", ["cart", "training-state"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(file, caplog):
    train("ppo", "whole")
    train("ppo", "run", interrupter=StopsAfter(100))
    simbridge.resume("run", progress=False, interrupter=StopsAfter(300))
    damaged = Run("run").checkpoints()[-1] / f"{file}.safetensors"
    damaged.write_bytes(damaged.read_bytes()[:-4] + b"oops")
    simbridge.load_policy("run")
    simbridge.resume("run", progress=False)
    assert caplog.text.count(f"{damaged}: it is damaged") == 1 + (file == "cart")
    assert_same("whole", "run")


def test_when_every_checkpoint_is_damaged_nothing_is_touched():
    train("ppo", "run")
    for file in Path("run").glob("checkpoints/*/cart.safetensors"):
        file.write_bytes(b"")
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*") if path.is_file()}
    with pytest.raises(RunError, match="Cannot read the checkpoint"):
        simbridge.resume("run")
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
@pytest.mark.parametrize(("field", "message"), [("number", "observation see_number"), ("reward", "reward")])
def test_a_nan_names_the_brain_the_world_and_the_field_and_the_mended_game_resumes(algo, field, message):
    ticks = iter(range(10**9))

    def spoil(agents: simbridge.Batch[Agent]):
        if next(ticks) == 300:
            getattr(agents, field)[5] = np.nan

    plugin = game(spoil, spawn=[Agent()], plugins=[mind()], time_limit=1000)
    with pytest.raises(NonFiniteError, match=f"Brain 'agent', world 5: The {message}"):
        simbridge.train(
            plugin, algo=algo, steps=4000, num_envs=8, overrides={"eval.episodes": 0}, out="run", progress=False
        )
    assert np.isfinite(simbridge.load_policy("run").network.parameters).all()
    assert simbridge.resume("run", game=plugin, progress=False).steps >= 4000


def test_a_game_that_has_changed_shape_is_refused_with_what_changed():
    def see_more(me: Agent) -> tuple[float, float]:
        return me.number, 0.0

    def with_mind(**options):
        return game(spawn=[Agent()], plugins=[mind(**options)])

    simbridge.train(with_mind(), steps=1, num_envs=2, out="run", progress=False)
    changes = [
        ({"sensor": see_more}, r"`see_number`, which is now `see_more\[2\]`"),
        ({"actions": {"choice": 3}}, r"`choice \(0\|1\)`, which is now `choice \(0\|1\|2\)`"),
        ({"name": "other"}, "agent.*now.*other"),
    ]
    for options, message in changes:
        for use in simbridge.resume, simbridge.evaluate:
            with pytest.raises((RunError, UsageError), match=message):
                use("run", game=with_mind(**options))


@pytest.mark.parametrize("source", ["{file}:game", "planted:game", "gym:planted:Thing-v0", "pettingzoo:planted"])
def test_a_run_or_a_replay_cannot_make_simbridge_run_code(source, cli, tmp_path):
    (file := tmp_path / "planted.py").write_text("open('ran', 'w').close()")
    source = source.format(file=file)
    train("ppo", "run", steps=1)
    Path("run/run.json").write_text(json.dumps({"format_version": 1, "game": source}))
    replay = checkpoint.read(simbridge.record("cartpole", "replay", seconds=1))
    replay["replay"]["about"]["game"] = source
    checkpoint.write(Path("replay"), replay)
    for use in simbridge.evaluate, simbridge.resume, simbridge.gym_env, simbridge.open_match:
        with pytest.raises(UsageError, match=re.escape(f"If you trust it, add --game {source}")):
            use("run")
    assert f"--game {source}" in cli("watch", "replay", "--out", "frame.png", check=False).stderr
    assert "No clip" in simbridge.report("run").read_text("utf-8")
    assert not Path("ran").exists()
