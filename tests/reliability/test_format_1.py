"""Runs and replays that release 0.1.0 stored still open, act as they did, and resume."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import simbridge
from simbridge import ActMode
from simbridge.runtime.replays import Replay

FIXTURES = Path(__file__).parent / "format_1"
KINDS = ["self_play", "two_brains", "curriculum", "conv", "recurrent", "gymnasium", "pettingzoo"]
TICKS = {"pong": 300, "arena": 1200, "soccer": 1200, "breakout": 600, "snake": 80, "connect4": 50, "racer": 600}


@pytest.mark.parametrize("algo", ["ppo", "dqn", "sac"])
def test_each_algorithm_acts_as_it_did(algo):
    seen, expected = np.load(FIXTURES / f"{algo}_actions.npz").values()
    np.testing.assert_allclose(
        simbridge.load_policy(FIXTURES / algo).act_batch(seen, ActMode.EXPLOIT), expected, atol=1e-5
    )


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_run_acts_as_it_did(kind):
    with np.load(FIXTURES / f"{kind}_actions.npz") as stored:
        for brain in [name.split()[0] for name in stored if name.endswith(" observations")]:
            policy, seen = simbridge.load_policy(FIXTURES / kind, brain), stored[f"{brain} observations"]
            np.testing.assert_allclose(policy.values(seen), stored[f"{brain} values"], rtol=1e-4, atol=1e-5)
            actions = policy.act_batch(seen, ActMode.EXPLOIT, masks=np.ones((16, policy.action_mapper.spec.choices)))
            np.testing.assert_allclose(actions, stored[f"{brain} actions"], atol=1e-5)
            assert policy.acting == "greedy"


def test_a_board_of_three_dimensions_is_read_as_it_was():
    policy = simbridge.load_policy(FIXTURES / "pettingzoo")
    with np.load(FIXTURES / "pettingzoo_actions.npz") as stored:
        seen = [{"observation": board, "action_mask": np.ones(9, np.int8)} for board in stored["boards"]]
        assert [policy.act(one) for one in seen] == stored["moves"].tolist()
        np.testing.assert_allclose([policy.value(one) for one in seen], stored["board values"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", ["ppo", "dqn", "sac", *KINDS])
def test_a_run_resumes_and_keeps_its_records(kind, tmp_path):
    run = shutil.copytree(FIXTURES / kind, tmp_path / "run")
    game = "pettingzoo:classic.tictactoe_v3" if kind == "pettingzoo" else None
    earlier = simbridge.load_metrics(run)["steps"].tolist()
    assert simbridge.resume(run, steps=1200, game=game, progress=False).steps >= 1200
    assert simbridge.load_metrics(run)["steps"].tolist()[: len(earlier)] == earlier


@pytest.mark.parametrize("game", TICKS)
def test_a_replay_shows_its_match(game, tmp_path):
    """`watch` refuses a replay unless the checksums of the whole match come out as they were recorded."""
    simbridge.watch(FIXTURES / f"{game}.replay", out=tmp_path / "end.png")
    assert Replay(FIXTURES / f"{game}.replay").about.ticks == TICKS[game]


def test_a_replay_of_a_users_own_game_shows_its_match(tmp_path):
    simbridge.watch(FIXTURES / "marbles.replay", game=FIXTURES / "marbles.py", out=tmp_path / "end.png")
    assert Replay(FIXTURES / "marbles.replay").about.ticks == 240


@pytest.mark.parametrize("kind", ["ppo", "dqn", "self_play", "curriculum", "recurrent"])
def test_a_run_without_physics_goes_on_in_the_middle_of_its_episodes(kind, tmp_path, caplog):
    simbridge.resume(shutil.copytree(FIXTURES / kind, tmp_path / "run"), steps=500, progress=False)
    assert "start again" not in caplog.text
