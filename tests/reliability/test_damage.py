"""Files that are cut, corrupted or saved another way give the right result or a clear error, and nothing else."""

import contextlib
import random
import shutil
from pathlib import Path

import pytest

import simbridge
from simbridge import SimbridgeError
from simbridge.rl.registry import find_algorithm
from simbridge.runs.combining import combine
from simbridge.runs.settings_dicts import read_file
from simbridge.runtime.replays import Replay

FIXTURES = Path(__file__).parent / "format_1"
SETTINGS = (
    '# Café\nsteps = 1e3\nnum_envs = 1_0\n\n[ppo]\ngamma = 0.5\nn_steps = 1e1\n\n[network]\nactivation = "relu"\n'
)


def damaged_versions(original, count=150):
    chance = random.Random(0)
    for _ in range(count):
        place = chance.randrange(min(len(original), chance.choice([100, 3000, len(original)])))
        flipped = bytes([original[place] ^ 1 << chance.randrange(8)])
        yield original[:place] + chance.choice(
            [b"", flipped + original[place + 1 :], chance.randbytes(9) + original[place + 9 :]]
        )


def refusals(file, read):
    """Whatever is not refused must read as the whole file does."""
    expected, refused = read(), 0
    for version in damaged_versions(file.read_bytes()):
        file.write_bytes(version)
        try:
            assert read() == expected
        except SimbridgeError as error:
            refused += file.name in str(error)
    return refused


def test_a_damaged_checkpoint(tmp_path):
    file = Path(shutil.copy(next(FIXTURES.glob("sac/checkpoints/*/pendulum.safetensors")), tmp_path))
    assert refusals(file, lambda: simbridge.Policy.load(file).act([1, 2, 3]).tolist()) > 145


def test_a_damaged_replay(tmp_path):
    file = Path(shutil.copy(FIXTURES / "pong.replay", tmp_path))
    assert refusals(file, lambda: Replay(file).about) > 145


@pytest.mark.parametrize("name", ["config.toml", "run.json", "metrics.jsonl"])
def test_a_damaged_text_file_never_gives_a_raw_error(name, tmp_path, caplog):
    run, refused = shutil.copytree(FIXTURES / "ppo", tmp_path / "run"), 0
    for version in damaged_versions((run / name).read_bytes()):
        (run / name).write_bytes(version)
        refused += 1
        with contextlib.suppress(SimbridgeError):
            simbridge.load_policy(run)
            simbridge.load_metrics(run)
            refused -= 1
    assert (caplog.text.count("is damaged and is left out") if name == "metrics.jsonl" else refused) > 30


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_config_file_loads_however_it_was_saved(encoding, ending, tmp_path):
    (file := tmp_path / "settings.toml").write_bytes(SETTINGS.replace("\n", ending).encode(encoding))
    config = combine([read_file(file)], ["a"], find_algorithm("ppo"))
    brain = config.brains["a"]
    assert (config.steps, config.num_envs, brain.hyperparameters["n_steps"]) == (1000, 10, 10)
    assert brain.network.activation == "relu"
