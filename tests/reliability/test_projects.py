"""A command works on the run and the game that the user means, and loses nothing that a run holds."""

import json
import os
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

import simbridge
from simbridge import RunError, UsageError
from simbridge.runs.folder import Run
from simbridge.runtime.replays import Replay

pytestmark = pytest.mark.usefixtures("in_a_project")

GAME = """
from simbridge import Brain, Kind, Settings, Update, brain

class Rules(Settings):
    prize: float = 1.0

class Agent(Kind, Brain):
    choice: int

def pay(agent: Agent, rules: Rules):
    agent.reward += rules.prize * BONUS

def see(me: Agent) -> float:
    return 0.0

def game(app):
    app.time_limit = 1
    app.add_settings(Rules)
    app.spawn(Agent())
    app.add_systems(Update, pay)
    app.add_plugins(brain(Agent, sensor=see, actions={"choice": 2}))
"""


def write_game(file, bonus=1, source=GAME):
    """Each version is imported anew, as it would be by a new command."""
    (file := Path(file).resolve()).parent.mkdir(exist_ok=True)
    file.write_text(source.replace("BONUS", str(bonus)))
    for name in [name for name, module in sys.modules.items() if vars(module).get("__file__") == str(file)]:
        del sys.modules[name]
    return str(file)


def train(game, out="run", **options):
    config = {"steps": 1000, "num_envs": 8, "ppo.n_steps": 8, "threads": 1}
    return simbridge.train(game, config=config, out=out, progress=False, **options).run


def score(run, **options):
    return simbridge.evaluate(run, episodes=4, threads=1, **options)["mean_return"]


def test_a_copied_or_moved_project_uses_its_own_game(tmp_path):
    simbridge.record(train(write_game("first/prizes.py"), "first/runs/one"), "first/match", seconds=0.1)
    shutil.copytree("first", "second")
    write_game("second/prizes.py", bonus=100)
    assert (score("first/runs/one"), score("second/runs/one")) == (1, 100)
    Path("first").rename("moved")
    assert score("moved/runs/one") == 1
    assert Replay("moved/match").game == f"{tmp_path / 'moved' / 'prizes.py'}:game"
    simbridge.resume("moved/runs/one", steps=1100, progress=False)
    assert Run("moved/runs/one").info.game == f"{tmp_path / 'moved' / 'prizes.py'}:game"


@pytest.mark.parametrize("in_a_package", [False, True])
def test_two_copies_in_one_process_each_use_their_own_modules(in_a_package, monkeypatch):
    folder, dot = ("first/prize_games", ".") if in_a_package else ("first", "")
    Path(folder).mkdir(parents=True)
    for name, text in {"prize_table.py": "RATE = 1", **({"__init__.py": ""} if in_a_package else {})}.items():
        Path(folder, name).write_text(text)
    file = write_game(f"{folder}/lottery.py", "RATE", f"from {dot}prize_table import RATE" + GAME)
    monkeypatch.syspath_prepend(Path("first").resolve())  # as `python -m` does in that folder
    train("prize_games.lottery:game" if in_a_package else file, "first/run")
    shutil.copytree("first", "second")
    Path(folder.replace("first", "second"), "prize_table.py").write_text("RATE = 50")
    assert [score(f"{copy}/run") for copy in ("first", "second", "first")] == [1, 50, 1]


def test_someone_elses_project_is_not_trusted(monkeypatch, tmp_path):
    train(write_game("first/prizes.py"), "first/run")
    shutil.copytree("first", "second")
    monkeypatch.setenv("SIMBRIDGE_DATA", str(tmp_path / "another user"))
    with pytest.raises(UsageError, match=r"If you trust it, add --game .*second"):
        score("second/run")


def test_a_run_that_has_left_its_project_says_which_game_it_takes_or_asks_for_it(caplog):
    file = write_game("first/prizes.py")
    train(file, "first/run").rename("run")
    assert score("run") == 1
    assert f"Using {file}" in caplog.text
    Path(file).unlink()
    with pytest.raises(UsageError, match="Say where it is now with --game"):
        score("run")


def test_a_run_of_format_1_says_so_when_it_passes_over_the_copy_beside_it(caplog):
    file = write_game("first/prizes.py")
    (train(file, "first/run") / "run.json").write_text(json.dumps({"format_version": 1, "game": f"{file}:game"}))
    score("first/run")
    assert "Using" not in caplog.text
    shutil.copytree("first", "second")
    score("second/run")
    assert f"Using {file}" in caplog.text


def test_a_run_keeps_the_settings_that_it_had_and_lets_go_of_those_that_the_game_drops():
    train(write_game("prizes.py"))
    assert tomllib.loads(Path("run/config.toml").read_text())["game"] == {"prize": 1}
    write_game("prizes.py", source=GAME.replace("= 1.0", "= 7.0"))
    assert (score("run"), score("prizes.py")) == (1, 7)
    write_game("prizes.py", source=GAME.replace("prize", "pay_out").replace("= 1.0", "= 3.0"))
    assert score("run") == 3
    simbridge.resume("run", steps=1100, progress=False)
    assert Run("run").config.game == {"pay_out": 3}


@pytest.mark.parametrize("file", ["prizes.py", "other.py"], ids=["edited", "another game"])
def test_the_game_the_best_brain_and_the_replay_buffer_follow_new_rules(file):
    train(write_game("prizes.py", bonus=100), algo="dqn")
    best_before = Path("run/best/agent.safetensors").read_bytes()
    simbridge.resume("run", steps=3000, game=write_game(file, bonus=1), progress=False)
    assert score("run") == 1
    assert Path("run/best/agent.safetensors").read_bytes() != best_before
    assert simbridge.load_policy("run").value([0]) < 50


def test_a_run_named_like_a_game_is_the_one_that_is_used(caplog):
    train(write_game("prizes.py"), "cartpole")
    assert score(Path("cartpole")) == score("cartpole") == 1
    assert caplog.text.count("Using the run ./cartpole") == 1
    assert score("simbridge_games.cartpole:cartpole") == 500


WINDOWS_FORBIDS = ["gym:x", "a.py:b", " both ends ", "line\nbreak", "*?"]


@pytest.mark.parametrize("name", ["random", "best", "a,b", "x.py", "[é] ü=1", *WINDOWS_FORBIDS * (os.name != "nt")])
def test_any_folder_name_works_wherever_a_run_is_named(name):
    small = {"num_envs": 2, "ppo.n_steps": 8, "network.hidden": [], "eval.episodes": 0}
    simbridge.train("connect4", steps=1, overrides=small, control={"player": "learn"}, out=name, progress=False)
    assert simbridge.evaluate(name, against=Path(name), episodes=8)["episodes"] == 2
    control = {"player": f"learn,./{name}"}
    simbridge.train("connect4", steps=1, overrides=small, control=control, out="next", progress=False)
    assert simbridge.resume("next", steps=40, progress=False).steps >= 40
    assert Run("next").config.brains["player"].names()[1:] == ["learn", str(Path(name).resolve())]


def test_a_run_whose_checkpoints_are_gone_is_not_started_again():
    shutil.rmtree(train(write_game("prizes.py")) / "checkpoints")
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*") if path.name != ".lock"}
    with pytest.raises(RunError, match="no checkpoint left to resume from"):
        simbridge.resume("run", steps=2000)
    assert {path: path.read_bytes() for path in before} == before
    assert score("run") == 1


def test_going_back_to_an_earlier_checkpoint_keeps_the_later_records_and_the_best_brain():
    run = Run(train(write_game("prizes.py")))
    records, best = run.metrics_file.read_bytes(), Path("run/best/agent.safetensors").read_bytes()
    shutil.rmtree(run.checkpoints()[-1])
    simbridge.resume("run", steps=500, progress=False)
    assert Path("run/metrics.set-aside.jsonl").read_bytes() == records
    assert Path("run/best/agent.safetensors").read_bytes() == best


def test_a_reader_that_holds_the_best_brain_does_not_end_training(monkeypatch):
    replace = Path.replace

    def as_on_windows(path, target):
        if Path(target).exists() and Path(target).parts[-2:] == ("best", "agent.safetensors"):
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    held = train(write_game("prizes.py"))
    monkeypatch.setattr(Path, "replace", replace)
    free = train("prizes.py", "another")
    weights = [simbridge.load_policy(run / "best").network.parameters.tolist() for run in (held, free)]
    assert weights[0] == weights[1]


@pytest.mark.parametrize("text", ["", "steps = 5", "steps = ", "steps = 'many'", "\0\0\0"])
def test_a_spoilt_config_is_named(text):
    (train(write_game("prizes.py")) / "config.toml").write_text(text)
    for use in simbridge.evaluate, simbridge.resume, simbridge.load_policy:
        with pytest.raises(RunError, match=r"config\.toml"):
            use("run")


def test_damaged_lines_cost_only_themselves(caplog):
    file = train(write_game("prizes.py")) / "metrics.jsonl"
    steps, lines = simbridge.load_metrics("run")["steps"].tolist(), file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join([lines[0], b"\xff{oops\n", b"[1]\n", *lines[2:]]))
    assert simbridge.load_metrics("run")["steps"].tolist() == steps[:1] + steps[2:]
    assert "Line 2 of" in caplog.text
    simbridge.resume("run", steps=1100, progress=False)
    assert simbridge.load_metrics("run")["steps"].tolist()[: len(steps)] == [*steps[:1], *steps[2:], 1088]


def test_a_run_keeps_the_defaults_of_an_imported_environment_too():
    source = """
import gymnasium

class Prize(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, prize=BONUS, render_mode="human"):
        self.prize = prize

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.prize, True, False, {}
"""
    assert Run(train(write_game("prize.py", 2, source))).config.game == {"prize": 2}
    write_game("prize.py", 5, source)
    assert (score("run"), score("prize.py")) == (2, 5)
    write_game("prize.py", 5, source.replace("prize", "reward"))
    assert score("run") == 5
