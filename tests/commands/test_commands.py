import json
import sys

import numpy as np
import pytest
from PIL import Image

import simbridge

MY_GAME = """
from simbridge import App, Brain, Kind, Update, brain

class Dot(Kind, Brain):
    choice: int

def pay(dot: Dot):
    print("paying")
    dot.reward += dot.choice

def see(me: Dot) -> float:
    return 0.0

def mine(app: App):
    app.time_limit = 2
    app.spawn(Dot())
    app.add_systems(Update, pay)
    app.add_plugins(brain(Dot, sensor=see, actions={"choice": 2}))
"""


def test_list_names_the_games(cli):
    assert {"cartpole", "pong"} <= {line.split()[0] for line in cli("list").stdout.splitlines()}


def test_train_eval_and_bench_print_one_json_object(cli, tmp_path):
    trained = json.loads(cli("train", "pong", "--steps", "2e4", "--num-envs", "16", "--out", "run", "--json").stdout)
    assert trained.keys() == {"run", "steps", "seconds", "steps_per_second"}
    assert (trained["run"], trained["steps"]) == ("run", 7 * 24 * 128)  # whole rollouts, of the 24 paddles that learn
    assert {path.name for path in (tmp_path / "run").glob("[!.]*")} == {
        "best",
        "early",
        "middle",
        "run.json",
        "config.toml",
        "metrics.jsonl",
        "checkpoints",
    }

    scored = json.loads(cli("eval", "run", "--episodes", "20", "--against", "script", "--json").stdout)
    assert (scored["episodes"], scored["win_rate"]) == (20, 0)
    assert scored["brains"]["paddle"]["ci95"] == scored["ci95"]

    timed = json.loads(cli("bench", "pong", "--num-envs", "100", "--steps", "1_000", "--json").stdout)
    assert timed["steps"] == 1000
    assert timed["steps_per_second"] == pytest.approx(2 * timed["world_steps_per_second"])


def test_training_loads_neither_torch_nor_pygame(python):
    code = "import simbridge, sys; simbridge.train('pong', steps=1); print({'torch', 'pygame'} & set(sys.modules))"
    assert python("-c", code).stdout.strip() == "set()"


@pytest.mark.parametrize("name", ["mine.py", "mine:mine"])
def test_a_game_of_ones_own_loads_from_a_run_only_once_it_was_named(name, cli, tmp_path):
    (tmp_path / "mine.py").write_text(MY_GAME)
    trained = cli("train", name, "--steps", "2000", "--num-envs", "4", "--out", "run", "--json")
    assert json.loads(trained.stdout)["steps"] >= 2000
    assert json.loads(cli("eval", "run", "--episodes", "3", "--json").stdout)["mean_return"] == 2

    stranger = {"SIMBRIDGE_DATA": str(tmp_path / "another user")}
    assert "If you trust it, add --game" in cli("eval", "run", check=False, **stranger).stderr
    assert cli("eval", "run", "--episodes", "3", "--game", "mine.py", **stranger).returncode == 0

    (tmp_path / "mine.py").write_text(MY_GAME.replace('"choice": 2', '"choice": 3'))
    assert "`choice (0|1)`, which is now `choice (0|1|2)`" in cli("eval", "run", check=False).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train png", "Did you mean 'pong'"),
        ("train missing.py", "no game file"),
        ("train pong --algo dqm", "Did you mean 'dqn'"),
        ("train pong --algo sac", "SAC needs continuous actions"),
        ("train pong --device abacus", "Unknown device 'abacus'"),
        ("train pong --algo dqn --set dqn.buffer_size=2e9", "GB of memory"),
        ("train pong --imitate none.replay", "Cannot read the replay"),
        ("train pong --seeds a-b", "--seeds takes"),
        ("train gym:Nothing-v0", "Gymnasium cannot make"),
        ("train --resume nowhere", "not a run folder"),
        ("train --resume nowhere --seed 1", "--seed cannot be given"),
        ("train", "Name a GAME"),
        ("train pong --num-envs 0", "from 1 to"),
        ("train pong --set ppo.n_steps=1e7", "GB of memory"),
        ("train pong --config none.toml", "Cannot read the config file"),
        ("train pong --control paddle=script", "No brain is set to learn"),
        ("train pong --set game.\x1b[31m=1", "\\x1b[31m"),
        ("eval runs/none", "no run folder"),
        ("eval C:\\runs\\none", "no run folder"),
        ("watch pong --out film.avi", "must end in .gif or .mp4 or .png"),
        ("play pong", "play needs a display"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(arguments, message, cli, tmp_path):
    done = cli(*arguments.split(), check=False)
    assert done.returncode == 1
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named_with_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(simbridge.UsageError, match=r"pip install 'simbridge\[sweep\]'"):
        simbridge.sweep("pong")


def test_frames_are_right_with_no_display(cli, tmp_path):
    cli("watch", "pong", "--out", "start.png", "--seconds", "0")
    with Image.open(tmp_path / "start.png") as picture:
        assert picture.getpixel((29, 270)) == (86, 180, 250)
        assert picture.getpixel((811, 270)) == (255, 159, 80)

    cli("watch", "cartpole", "--out", "grid.gif", "--grid", "4", "--seconds", "1", "--control", "cart=random")
    with Image.open(tmp_path / "grid.gif") as film:
        first = np.array(film.convert("RGB"))
        film.seek(24)
        assert (film.n_frames, film.size) == (25, (1280, 640))
        assert (first != np.array(film.convert("RGB"))).any()
