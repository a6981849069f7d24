import json
import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)


def test_the_tutorial(cli, python, tmp_path):
    returns = []
    for language, text in blocks("docs/tutorial.md"):
        if language == "python":
            python("-m", "pytest", "orchard", "-p", "no:cacheprovider")
            with (tmp_path / "orchard/orchard.py").open("a") as game:
                game.write("\n\n" + text)
            continue
        for line in text.splitlines():
            command, *arguments = shlex.split(line)[2:]
            if command == "play":  # there is no display, so the same match is drawn to a file
                assert "needs a display" in cli(command, *arguments, check=False).stderr
                kept = shlex.split(re.sub(r"--as \w+", "", shlex.join(arguments)))
                cli("watch", *kept, "--out", "match.png", "--seconds", "1")
            elif command == "eval":
                brains = json.loads(cli(command, *arguments, "--json").stdout)["brains"]
                returns.append({name: figures["mean_return"] for name, figures in brains.items()})
            else:
                cli(command, *arguments)
    solo, duel = returns
    assert solo["basket"] > 36
    assert duel["crow"] > 15
    assert "exists already" in cli("new", "orchard", check=False).stderr


def test_the_agent_in_a_loop_of_ones_own_learns(python):
    code = blocks("docs/agents.md")[0][1]
    scoring = """
from simbridge import Policy
policy, (observation, _), ended, length = Policy.load("cartpole.safetensors"), env.reset(), [], 0
while not any(ended):
    observation, _, *ended, _ = env.step(policy.act(observation))
    length += 1
print(length)
"""
    assert int(python("-c", code + scoring).stdout.split()[-1]) >= 300


@pytest.mark.parametrize(
    ("page", "number"), [*(("networks", k) for k in range(4)), ("loops", 0), ("loops", 1), ("loops", 2), ("bridges", 0)]
)
def test_an_example_runs_and_its_own_asserts_hold(page, number, python, tmp_path):
    (tmp_path / "example.py").write_text(
        [text for kind, text in blocks(f"docs/{page}.md") if kind == "python"][number], "utf-8"
    )
    python("example.py")


@pytest.mark.parametrize("number", [0, 1], ids=["compiled", "torch"])
def test_a_changed_ppo_loss_solves_cartpole(number, cli, tmp_path):
    code = [text for kind, text in blocks("docs/algorithms.md") if kind == "python"][number]
    (tmp_path / "penalty.py").write_text(code, "utf-8")
    cli("train", "cartpole", "--algo", "penalty.py", "--threads", "1", "--out", "run")
    assert len(code.splitlines()) <= 20
    assert json.loads(cli("eval", "run", "--json").stdout)["mean_return"] >= 475


def test_the_off_policy_example_learns(cli, tmp_path):
    (tmp_path / "plain.py").write_text(
        [text for kind, text in blocks("docs/algorithms.md") if kind == "python"][2], "utf-8"
    )
    cli("train", "cartpole", "--algo", "plain.py", "--steps", "60000", "--threads", "1", "--out", "run")
    assert json.loads(cli("eval", "run/best", "--json").stdout)["mean_return"] > 150


def test_the_example_of_ones_own_loss_runs_on_an_imported_game_too(python):
    code = [text for kind, text in blocks("docs/loops.md") if kind == "python"][2]
    python("-c", code.replace('"cartpole"', '"gym:CartPole-v1"'))


def test_the_readmes_game_trains(python):
    (code,) = (text for language, text in blocks("README.md") if language == "python")
    assert float(python("-c", code).stdout) > 40


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, _, heading in (
            link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", page.read_text("utf-8"))
        ):
            file = page.parent / target if target else page
            assert file.exists(), (page, target)
            if heading:
                headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
                assert heading in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
