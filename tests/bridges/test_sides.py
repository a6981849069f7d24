"""Which agents of a PettingZoo environment are rivals, and what else a trial finds out."""

import numpy as np
import pytest
from gymnasium import spaces

import simbridge
from simbridge import AgentEnvLoop, GameError, RandomActor
from simbridge.bridges import spaces as space_forms
from simbridge.catalog.finding import find_game
from simbridge.runs.folder import Run

pettingzoo = pytest.importorskip("pettingzoo")

QUICK = {"num_envs": 8, "ppo.n_steps": 16, "ppo.batch_size": 64, "eval.episodes": 0}


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Round(pettingzoo.AECEnv):
    """Each player picks one of three numbers in turn, and `pay` turns the picks into their rewards."""

    def __init__(self, pay, players=2, shape=(1,), **metadata):
        self.pay, self.shape, self.metadata = pay, shape, metadata
        self.possible_agents = [f"player_{k}" for k in range(players)]

    def observation_space(self, agent):
        return spaces.Box(0, 1, self.shape)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observe(self, agent):
        return np.linspace(0, 1, np.prod(self.shape)).reshape(self.shape)

    def reset(self, seed=None, options=None):
        self.agents, self.picks, self.agent_selection = list(self.possible_agents), [], self.possible_agents[0]
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self.picks.append(action)
        self.agent_selection = self.agents[len(self.picks) % len(self.agents)]
        if len(self.picks) == len(self.agents):
            self._cumulative_rewards = dict(zip(self.agents, self.pay(*self.picks), strict=True))
            self.terminations = dict.fromkeys(self.agents, True)


def together(a, b):
    return [float(a == b == 2)] * 2


@pytest.mark.parametrize(
    ("pay", "players", "sides"),
    [
        (together, 2, (0, 0)),
        (lambda a, b: [a, b], 2, (0, 0)),
        (lambda a, b: [a - 1, b - 1], 2, (0, 0)),
        (lambda a, b: [a + b + 0.5 * a, a + b], 2, (0, 0)),
        (lambda a, b: [0, 0], 2, (0, 0)),
        (lambda a, b: [a - b, b - a], 2, (0, 1)),
        (lambda a, b: [1, -1], 2, (0, 1)),
        (lambda a, b: [a > b, b > a], 2, (0, 1)),
        (lambda a, b: [a - b - 0.1 * a, b - a - 0.1], 2, (0, 1)),
        (lambda a, b, c: np.eye(3)[(a + b + c) % 3], 3, (0, 1, 2)),
        (lambda a, b, c, d: [a - b, b - a] * 2, 4, (0, 1, 0, 1)),
    ],
)
def test_sides_follow_the_rewards(pay, players, sides):
    assert simbridge.make_env(lambda: Round(pay, players)).brains["player"].sides == sides


def test_an_environment_may_state_its_sides():
    stated = {"player_0": "red", "player_1": "blue", "player_2": "red"}
    env = simbridge.make_env(lambda: Round(lambda *_: [0, 0, 0], 3, sides=stated))
    assert env.brains["player"].sides == (0, 1, 0)
    with pytest.raises(GameError, match="Expected a dict with the side of each"):
        simbridge.make_env(lambda: Round(together, sides=2))


@pytest.mark.parametrize(
    ("name", "settings"), [("classic.rps_v2", {}), ("classic/tictactoe-v3", {}), ("classic/go-v6", {"board_size": 5})]
)
def test_the_classic_games_have_sides_and_winners(name, settings):
    result = simbridge.evaluate(
        f"pettingzoo:{name}",
        episodes=32,
        overrides={f"game.{key}": value for key, value in settings.items()},
        threads=1,
    )
    assert min(result["win_rate"], result["loss_rate"]) > 0.1


def test_rivals_of_different_names_share_a_brain_only_if_it_can_tell_them_apart():
    class Roles(Round):
        def __init__(self, shows_turn):
            super().__init__(lambda a, b: [a - b, b - a])
            self.possible_agents, self.shows_turn = ["hider", "seeker"], shows_turn

        def observe(self, agent):
            return [self.shows_turn and agent == "hider"]

    def sides(game, shows_turn):
        env = simbridge.make_env(game, settings={"shows_turn": shows_turn})
        return {name: port.sides for name, port in env.brains.items()}

    assert sides(Roles, True) == {"player": (0, 1)}
    assert sides(Roles, False) == {"hider": (0,), "seeker": (0,)}
    assert sides(find_game(Roles).with_brains(["hider", "seeker"]), True) == {"hider": (0,), "seeker": (0,)}


def test_a_cooperative_game_of_turns_is_trained_and_scored_as_a_team():
    def game():
        return Round(together)

    run = simbridge.train(game, steps=4000, config=QUICK, threads=1, progress=False)
    result = simbridge.evaluate(run, game=game, episodes=20, threads=1)
    assert (result["mean_return"], "loss_rate" in result) == (1, False)


def test_a_mask_that_first_comes_on_a_later_turn_is_obeyed():
    class Restricted(Round):
        def step(self, action):
            assert self.agent_selection == "player_0" or action in (None, 1) or not self.infos["player_1"]
            super().step(action)
            if self.agent_selection == "player_1":
                self.infos["player_1"] = {"action_mask": np.int8([0, 1, 0])}

    env = simbridge.make_env(lambda: Restricted(together), 2)
    steps = AgentEnvLoop(env, RandomActor(env.brains["player"].action_mapper.spec)).run_steps(80)
    assert [{int(s.action[0]) for s in steps if s.slot % 2 == seat} for seat in (0, 1)] == [{0, 1, 2}, {1}]


def test_a_wrong_value_names_the_agent():
    with pytest.raises(GameError, match=r"For 'player_1', Round\.last returned None as the reward"):
        simbridge.make_env(lambda: Round(lambda *_: [0, None]))


def test_a_stored_run_keeps_its_reading_of_a_box_and_its_sides(monkeypatch):
    def game(**metadata):
        return Round(together, shape=(5, 5, 7), **metadata)

    with monkeypatch.context() as earlier:
        earlier.setattr(space_forms, "_axes_after_the_grid", lambda _: 0)
        rivals = {"player_0": 0, "player_1": 1}
        run = simbridge.train(lambda: game(sides=rivals), steps=128, config=QUICK, threads=1, progress=False)
        checksum = simbridge.make_env(game).checksum()
    now, then = simbridge.make_env(game), simbridge.make_env(find_game(game).as_trained_in(Run(run)))
    assert [(str(env.brains["player"].encoder.spec), env.brains["player"].sides) for env in (now, then)] == [
        ("observation[7, 5, 5]", (0, 0)),
        ("observation[5, 5, 7]", (0, 1)),
    ]
    assert now.checksum() == checksum
