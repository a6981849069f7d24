import json
import shutil
from pathlib import Path

import pytest

import simbridge
from simbridge import AgentEnvLoop, GameError
from simbridge.core.code import module_at
from simbridge.testing import TestAgent

EXAMPLE = Path(__file__).parents[2] / "examples/vault"


class Hatchery:
    """A chick hatches every second frame, and lives three."""

    def __init__(self):
        self.frame, self.chicks = 0, [[0]]

    def step(self):
        self.frame += 1
        self.chicks = [chick for chick in self.chicks if self.frame - chick[0] < 3] + [[self.frame]] * (
            self.frame % 2 == 0
        )


def hatchery(**changes):
    return simbridge.PythonGame(**{
        "make": Hatchery, "step": Hatchery.step, "npcs": lambda game: game.chicks, "end": lambda game: False,
        "observe": lambda game, chick: [game.frame - chick[0]], "observation_size": 1, "actions": 2,
        "act": lambda game, chick, action: None, "reward": lambda game, chick: 1 if chick in game.chicks else -5,
        "capacity": 2, "time_limit": 7, **changes,
    })  # fmt: skip


def lives(game, count):
    with simbridge.make_env(game) as env:
        episodes = AgentEnvLoop(env, TestAgent()).run_episodes(count)
    return [([step.reward for step in episode.steps], episode.steps[-1].terminated) for episode in episodes]


def test_npcs_spawn_and_die_in_a_worker():
    assert lives(hatchery(), 4) == [([1, 1, -5], True)] * 3 + [([1], False)]
    assert lives(hatchery(period=2), 2) == [([2, -5], True)] * 2
    with pytest.raises(GameError, match="More than 1 NPCs"):
        lives(hatchery(capacity=1), 2)


def test_a_live_brain_gets_the_same_transitions():
    brain, game = hatchery().live(learn=True), Hatchery()
    for _ in range(6):
        brain.drive(game)
        game.step()
    brain.drive(Hatchery())
    outcomes = brain.agent.buffer.outcomes
    rows = zip(
        *(
            column[: len(brain.agent.buffer)].tolist()
            for column in (outcomes.slots, outcomes.rewards, outcomes.endings)
        ),
        strict=True,
    )
    assert [row[1:] for row in rows if row[0] == 0] == [(1, 0), (1, 0), (-5, 1), (1, 0), (1, 2)]


def test_the_example_learns_headless_and_goes_on_live(cli, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    cli("train", "thieves.py", "--threads", 1, "--set", "eval.episodes=0", "--out", "run")
    trained, untrained = (
        json.loads(cli("eval", target, "--episodes", 4, "--json").stdout) for target in ("run", "thieves.py")
    )
    assert untrained["mean_return"] < -0.5 < 0.2 < trained["mean_return"]
    cli("watch", "run", "--out", "last.png", "--seconds", 2)

    monkeypatch.chdir(tmp_path)
    thieves = module_at("thieves.py", "game").thieves
    brain, game = thieves.live("run", learn=True), thieves.make(seed=0)
    updates = brain.agent.updates
    while game.gold > 0 and game.frames < 3000:
        brain.drive(game)
        game.update()
    assert (game.gold, brain.agent.updates > updates) == (0, True)
    assert simbridge.evaluate(brain.save("live"), episodes=4)["mean_return"] > 0.2
