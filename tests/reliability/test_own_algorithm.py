"""A user's own algorithm works with every command, and its file is found and trusted as a game's is."""

import ast
import json
import os
import re
import shutil
import sys
import tomllib
from pathlib import Path
from typing import ClassVar

import pytest
from projects import unload_files_under

import simbridge
from simbridge import PpoAgent, PpoConfig, UsageError
from simbridge.rl.registry import find_algorithm
from simbridge.runs.folder import Run

pytestmark = pytest.mark.usefixtures("in_a_project")

# It leaves a mark when it is imported, and tells in every record which copy of it trained, with which setting.
ALGORITHM = """
from pathlib import Path
from typing import ClassVar

from simbridge import PpoAgent, PpoConfig

Path(__file__).with_suffix(".imported").touch()

class TaggedConfig(PpoConfig, frozen=True, kw_only=True):
    algorithm: ClassVar[str] = "tagged"
    tag: float = 1.0
    note: str | None = None

class Tagged(PpoAgent):
    config: TaggedConfig
    defaults = {**PpoAgent.defaults, "network.hidden": [8]}
    imported_defaults = {"num_envs": 2, "tagged.tag": 5.0}
    search_space = {"tag": [7.0]}

    def episode_extras(self):
        return super().episode_extras() | {"tag": self.config.tag * FACTOR}
"""
SMALL = {"num_envs": 4, "threads": 1, "eval.episodes": 4}


def write(file="tagged.py", factor=1, source=ALGORITHM):
    (path := Path(file)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source.replace("FACTOR", str(factor)))
    return file


def train(algo="tagged.py", out="run", game="cartpole", steps=256, **options):
    options = {"config": SMALL, **options}
    return simbridge.train(game, algo=algo, steps=steps, out=out, progress=False, **options).run


def resume(run, steps=512, **options):
    return simbridge.resume(run, steps=steps, progress=False, **options).run


def tag_of(run):
    return next(iter(Run(run).rows()[-1]["brains"].values()))["tag"]


def settings_of(run):
    return tomllib.loads(Path(run, "config.toml").read_text("utf-8"))


def weights_of(run):
    return simbridge.load_policy(run).network.parameters.tolist()


def become_another_user(monkeypatch, tmp_path):
    monkeypatch.setenv("SIMBRIDGE_DATA", str(tmp_path / "another user"))
    unload_files_under(tmp_path)
    for mark in tmp_path.rglob("*.imported"):
        mark.unlink()


def test_it_has_a_table_of_its_own_and_inherits_its_bases_defaults(tmp_path):
    settings = settings_of(train(write(), overrides={"tagged.tag": 3, "brains.cart.tagged.gamma": 0.5}))
    assert settings["algo"] == f"{tmp_path / 'tagged.py'}:Tagged"
    assert list(settings["brains"]["cart"]) == ["control", "network", "tagged", "self_play"]
    table = settings["brains"]["cart"]["tagged"]
    assert (table["gamma"], table["n_steps"], table["n_envs"], table["schedule_steps"]) == (0.5, 32, 4, 256)
    assert tag_of("run") == 3


def test_a_subclass_that_keeps_the_name_gets_the_games_tuned_settings():
    write("plain.py", source="import simbridge\nclass Plain(simbridge.PpoAgent): pass")
    assert settings_of(train("plain.py"))["brains"] == settings_of(train("ppo", "usual"))["brains"]
    assert weights_of("run") == weights_of("usual")
    with pytest.raises(UsageError, match="trained with Plain, and cannot go on with PpoAgent"):
        resume("run", algo="ppo")


def test_it_resumes_bit_for_bit_and_its_config_repeats_the_run():
    stop = simbridge.Interrupter()
    train(write(), steps=1024, recorders=[lambda record: record["steps"] >= 512 and stop.stop()], interrupter=stop)
    half_way = weights_of("run")
    resume("run", None)
    train(None, "again", steps=None, config="run/config.toml")
    assert half_way != weights_of("run") == weights_of("again")


def test_seeds_self_play_curricula_and_imported_games():
    runs = simbridge.train_seeds("cartpole", [1, 2], algo=write(), steps=1, config=SMALL, progress=False)
    assert list(map(tag_of, runs)) == [1, 1]
    lessons = [{"game": {}, "until": -100}]
    overrides = {"control": "learn,past", "curriculum": lessons, "eval.episodes": 0, "num_envs": 64}
    last = Run(train(game="connect4", steps=8000, overrides=overrides)).rows()[-1]
    assert (last["lesson"], last["brains"]["player"]["tag"], "elo" in last["brains"]["player"]) == (1, 1, True)
    imported = train(out="imported", game="gym:CartPole-v1", steps=1, config={"threads": 1, "eval.episodes": 0})
    assert (tag_of(imported), settings_of(imported)["num_envs"]) == (5, 2)


def test_a_sweep_searches_its_space_and_writes_a_file_that_moves_with_it(monkeypatch):
    pytest.importorskip("optuna")
    tags = []

    def train_two_whole_trials(game, **options):
        result = simbridge.train(game, **options | ({"steps": 1} if len(tags) == 2 else {}))
        tags.append(tag_of(result))
        return result

    monkeypatch.setattr("simbridge.api.sweep.train", train_two_whole_trials)
    simbridge.sweep("cartpole", algo=write("first/tagged.py"), steps=256, config=SMALL, out="first/best.toml")
    assert tags == [1, 7, 7]
    Path("first").rename("moved")
    assert Path(settings_of(train(None, config="moved/best.toml"))["algo"]).parts[-2:] == ("moved", "tagged.py:Tagged")


def test_only_training_needs_the_algorithm(monkeypatch, tmp_path, caplog):
    train(write())
    score = simbridge.evaluate("run", episodes=4)["mean_return"]
    become_another_user(monkeypatch, tmp_path)
    Path("tagged.py").unlink()
    assert simbridge.evaluate("run", episodes=4)["mean_return"] == score
    assert simbridge.load_policy("run").act([0, 0, 0, 0]) in (0, 1)
    simbridge.watch(simbridge.record("run", "match", seconds=0.1), out="replay.png")
    simbridge.watch("run", out="run.png", seconds=0.1)
    assert Path("replay.png").stat().st_size and Path("run.png").stat().st_size
    assert "tagged.py" not in caplog.text
    assert tag_of("run") == 1 and weights_of(train("ppo", "other", config="run/config.toml"))
    with pytest.raises(UsageError, match="Say where it is now with --algo"):
        resume("run")
    assert tag_of(resume("run", algo=write("elsewhere/renamed.py", factor=2))) == 2
    assert tag_of(resume("run", 768)) == 2


@pytest.mark.parametrize(("package", "use"), [("matplotlib", "report"), ("onnxscript", "export")])
def test_a_strangers_run_is_reported_and_exported_without_its_algorithm(package, use, monkeypatch, tmp_path):
    pytest.importorskip(package)
    train(write())
    become_another_user(monkeypatch, tmp_path)
    if use == "report":
        assert "brains.cart.tagged.tag" in simbridge.report("run").read_text("utf-8")
    else:
        assert b"observation" in simbridge.export("run", "brain.onnx").read_bytes()
    assert not Path("tagged.imported").exists()


def test_a_strangers_run_imports_nothing_until_its_algorithm_is_named(monkeypatch, tmp_path):
    train(write("project/tagged.py"), "project/run")
    shutil.copy("project/run/config.toml", "project/run/other.toml")
    become_another_user(monkeypatch, tmp_path)
    for use in (
        lambda: resume("project/run"),
        lambda: train(None, config="project/run/config.toml"),
        lambda: train(None, config="project/run/other.toml"),
    ):
        with pytest.raises(UsageError, match=r"If you trust it, add --algo .*tagged\.py:Tagged"):
            use()
    assert not Path("project/tagged.imported").exists()
    resume("project/run", algo="project/tagged.py")
    assert tag_of(train(None, config="project/run/config.toml")) == 1


def test_a_copied_or_moved_project_trains_with_its_own_copy(tmp_path):
    train(write("first/tagged.py"), "first/run")
    shutil.copytree("first", "second")
    write("second/tagged.py", factor=100)
    assert [tag_of(resume(f"{copy}/run")) for copy in ("second", "first")] == [100, 1]
    Path("second").rename("moved")
    assert tag_of(resume("moved/run", 768)) == 100
    assert settings_of("moved/run")["algo"] == f"{tmp_path / 'moved' / 'tagged.py'}:Tagged"


def test_another_algorithm_cannot_take_over_a_run():
    train(write())
    with pytest.raises(UsageError, match="trained with tagged, and cannot go on with dqn"):
        resume("run", algo="dqn")


@pytest.mark.parametrize("name", ["ppo.py", "random.py", "my algorithm.py"])
def test_a_file_may_have_any_name(name):
    assert tag_of(resume(train(write(name, factor=4)))) == 4
    assert find_algorithm("ppo").agent_class is PpoAgent
    assert hasattr(sys.modules["random"], "shuffle")


def test_a_games_tuned_settings_name_an_algorithm_beside_them(caplog):
    write("game/settings/tagged.py")
    Path("game/settings/training.toml").write_text(
        'algo = "tagged.py"\nnum_envs = 3\n[tagged]\ntag = 9\n[dqn]\ntau = 1'
    )
    plugin = """
import pathlib, simbridge

def game(app):
    app.add_plugins(simbridge.load_game("cartpole"))
    app.training = pathlib.Path(__file__).parent / "settings/training.toml"
"""
    options = {"game": write("game/pole.py", source=plugin), "steps": 1, "config": {"eval.episodes": 0, "threads": 1}}
    assert (tag_of(train(None, **options)), settings_of("run")["num_envs"]) == (9, 3)
    assert settings_of(train("ppo", "usual", **options))["num_envs"] == 256
    assert "left out" not in caplog.text


def test_a_config_file_may_have_a_table_for_each_algorithm(caplog):
    config = SMALL | {"tagged.tag": 6, "ppo.gamma": 0.5}
    assert tag_of(train(write(), config=config)) == 6
    assert "left out" not in caplog.text
    assert settings_of(train("ppo", "usual", config=config))["brains"]["cart"]["ppo"]["gamma"] == 0.5
    assert "The table 'tagged' is taken for another algorithm's and left out" in caplog.text
    with pytest.raises(UsageError, match="Did you mean 'network'"):
        train("ppo", "misspelt", config={"netwrk.hidden": [4]})


def test_a_class_with_no_importable_name_trains_and_is_asked_for_by_another_process(python):
    class LocalConfig(PpoConfig, frozen=True, kw_only=True):
        algorithm: ClassVar[str] = "local"

    class Local(PpoAgent):
        config: LocalConfig

    assert simbridge.resume(train(Local), steps=512, progress=False).steps == 512
    failed = python("-m", "simbridge", "train", "--resume", "run", check=False)
    assert "an algorithm that cannot be imported. Pass it as algo=" in failed.stderr


def test_a_session_around_ones_own_agent_makes_a_run_that_the_commands_take():
    algorithm = find_algorithm(write())
    with simbridge.make_env("cartpole", 4, threads=1) as env:
        port, config = env.brains["cart"], algorithm.config_class(n_steps=8, tag=8.0)
        agent = algorithm.agent_class(port.encoder, port.action_mapper, config, threads=1)
        simbridge.TrainingSession({"cart": agent}, "run", steps=64).train(env)
    assert weights_of("run") == agent.policy.network.parameters.tolist()
    assert simbridge.evaluate("run", game="cartpole", episodes=4)["mean_return"] > 5
    assert tag_of(resume("run", 128, game="cartpole")) == 8


def test_learning_while_playing_uses_it_in_another_process(monkeypatch):
    train(write(), overrides={"tagged.tag": 3})
    monkeypatch.setattr("simbridge.api.play.require_display", lambda command: None)
    monkeypatch.setattr("simbridge.api.play.PlayWindow.__init__", lambda *arguments: None)
    monkeypatch.setattr("simbridge.api.play.PlayWindow.run", lambda window: None)
    learnt = simbridge.play("run", learn=True, out="learnt")
    assert (settings_of(learnt)["algo"], settings_of(learnt)["brains"]["cart"]["tagged"]["tag"]) == (
        settings_of("run")["algo"],
        3,
    )
    assert Run(learnt).trained_brains() == ["cart"]


def test_a_live_brain_needs_it_only_to_learn(monkeypatch, tmp_path):
    acts = []
    rules = simbridge.PythonGame(
        make=list, step=len, end=bool, npcs=lambda game: [0], observe=lambda game, npc: [0.0], observation_size=1,
        actions=2, act=lambda game, npc, action: acts.append(action), reward=lambda game, npc: 0.0,
    )  # fmt: skip
    rules.live(learn=True, algo=write()).save("run")
    become_another_user(monkeypatch, tmp_path)
    rules.live("run").drive([])
    assert len(acts) == 1
    with pytest.raises(UsageError, match="If you trust it"):
        rules.live("run", learn=True)
    agent = rules.live("run", learn=True, algo="tagged.py").agent
    assert (agent.config.algorithm, agent.policy.config.hidden) == ("tagged", (8,))


def test_a_package_adds_an_algorithm_through_an_entry_point(cli, tmp_path):
    write("package/tagging.py")
    (about := tmp_path / "package/tagging-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: tagging\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[simbridge.algorithms]\ntagged = tagging:Tagged\n")
    installed = {"PYTHONPATH": os.pathsep.join([str(tmp_path / "package"), *sys.path])}
    assert cli("list", **installed).stdout.rstrip().endswith("sac, tagged")
    assert not Path("package/tagging.imported").exists()
    arguments = "--algo", "tagged", "--set", "tagged.tag=2", "--steps", 1, "--num-envs", 4, "--out", "run", "--json"
    assert json.loads(cli("train", "cartpole", *arguments, **installed).stdout)["steps"] == 4 * 32
    assert (settings_of("run")["algo"], tag_of("run")) == ("tagged", 2)
    with pytest.raises(UsageError, match="'tagged', which is not installed"):
        resume("run")


@pytest.mark.parametrize(
    ("algo", "source", "message"),
    [
        ("dqm", "", "Did you mean 'dqn'"),
        ("tagged", "", "named as FILE.py"),
        ("absent.py", "", "There is no algorithm file"),
        ("absent:Agent", "", "There is no module 'absent'"),
        ("tagged.py", "from simbridge import PpoAgent", "has no subclass of simbridge.rl.Agent of its own"),
        ("tagged.py", ALGORITHM + "class Second(Tagged): pass", "several algorithms (Tagged, Second)"),
        ("tagged.py:Taged", ALGORITHM, "Did you mean 'Tagged'"),
        ("tagged.py:TaggedConfig", ALGORITHM, "An algorithm is a subclass of simbridge.rl.Agent"),
        ("tagged.py", "from simbridge.rl import Agent\nclass Half(Agent): pass", "Half must define"),
        ("tagged.py", ALGORITHM.replace('= "tagged"', '= "network"'), "cannot be called 'network'"),
        ("tagged.py", ALGORITHM.replace('= "tagged"', '= "a.b"'), "cannot be called 'a.b'"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_algorithm_is_refused_with_its_cause(algo, source, message):
    write(source=source)
    with pytest.raises(UsageError, match=re.escape(message)):
        train(algo)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("tagged.tga", "Did you mean 'tagged.tag'"),
        ("tagged.n_steps", "tagged.n_steps: Expected `int`"),
        ("ppo.gamma", "ppo.gamma is for ppo, and this run uses tagged"),
    ],
)
def test_its_settings_are_checked(key, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        train(write(), overrides={key: "many"})


def words_in_code(file):
    """Yields the words of a file's names and strings, but not of its docstrings and comments."""
    nodes = list(ast.walk(ast.parse(file.read_text("utf-8"))))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        for _, value in () if node in docstrings else ast.iter_fields(node):
            if isinstance(value, str):
                yield from map(str.lower, re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", value))


def test_no_source_outside_an_algorithms_own_file_names_it():
    package = Path(simbridge.__file__).parent
    naming = {
        file.relative_to(package).as_posix(): found
        for file in package.rglob("*.py")
        if (found := [word for word in words_in_code(file) if word in ("ppo", "dqn", "sac") and word != file.stem])
    }
    # One names the default, and the other says how the checkpoints act that were stored without their head.
    assert naming == {"rl/registry.py": ["ppo"], "rl/policy_spec.py": ["ppo", "dqn", "sac"]}
