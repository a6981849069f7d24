"""Our games under other libraries' interfaces, held to those libraries' own checkers."""

import copy
import warnings

import gymnasium
import numpy as np
import pytest
import stable_baselines3
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from stable_baselines3.common import env_checker as sb3_checker
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecMonitor

import simbridge
from simbridge import Commands, Episode, GameError, Query
from simbridge.api.registry import installed_games
from tiny import Agent, game, mind

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # it imports what it has deprecated
    from pettingzoo.test import parallel_api_test, parallel_seed_test


def count(agents: Query[Agent]):
    for agent in agents:
        agent.number += 1
        agent.reward += 1


def counter(**options):
    return game(count, spawn=[Agent()], plugins=[mind(**options)], time_limit=3 * options.get("period", 1))


@pytest.mark.parametrize("name", installed_games())
def test_the_checkers_pass(name, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with warnings.catch_warnings():
        if name == "pendulum":  # its torque runs from -2 to 2, as in Gymnasium's own
            warnings.filterwarnings("ignore", ".*symmetric and normalized")
        check_env(gymnasium.make(f"simbridge:simbridge/{name}-v0").unwrapped)
        sb3_checker.check_env(simbridge.gym_env(name))
    parallel_api_test(simbridge.parallel_env(name), num_cycles=1000)
    parallel_seed_test(lambda: simbridge.parallel_env(name))


@pytest.mark.parametrize("first", ["gymnasium", "simbridge"])
def test_games_are_registered_whichever_is_imported_first(first, python):
    code = f"import sys, {first}; print('gymnasium' in sys.modules); import gymnasium\n"
    code += "print(gymnasium.make_vec('simbridge:simbridge/cartpole-v0', 3).reset()[0].shape, 'torch' in sys.modules)"
    assert python("-c", code).stdout.split("\n")[:2] == [str(first == "gymnasium"), "(3, 4) False"]


@pytest.mark.parametrize("period", [1, 4])
@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (AutoresetMode.NEXT_STEP, [(1, 1, False), (2, 1, False), (3, 1, True), (0, 0, False), (1, 1, False)]),
        (AutoresetMode.SAME_STEP, [(1, 1, False), (2, 1, False), (0, 1, True), (1, 1, False), (2, 1, False)]),
        (AutoresetMode.DISABLED, [(1, 1, False), (2, 1, False), (3, 1, True), (1, 1, False), (2, 1, False)]),
    ],
)
def test_each_autoreset_mode(mode, expected, period):
    envs = simbridge.vector_env(counter(period=period), 2, autoreset_mode=mode)
    first, steps = envs.reset(seed=0)[0], []
    for _ in expected:
        steps.append(step := envs.step([0, 1]))
        if mode is AutoresetMode.DISABLED and step[3].all():
            envs.reset(options={"reset_mask": step[3]})
    assert [
        (seen[1, 0] / period, rewards[1] / period, truncated[1]) for seen, rewards, _, truncated, _ in steps
    ] == expected
    assert not first.any()
    assert mode is not AutoresetMode.SAME_STEP or steps[2][4]["final_obs"][1] == [3 * period]


@pytest.mark.parametrize("name", ["connect4", "snake", "breakout"])
def test_a_world_that_waits_for_the_others_plays_as_it_would_alone(name):
    many, one = simbridge.vector_env(name, 70, autoreset_mode="Disabled"), simbridge.gym_env(name)
    assert np.array_equal(many.reset(seed=5)[0][0], one.reset(seed=5)[0])
    many.action_space.seed(0)
    for _ in range(300):
        together, alone = many.step(actions := many.action_space.sample()), one.step(actions[0])
        assert all(np.array_equal(rows[0], value) for rows, value in zip(together[:4], alone, strict=False))
        if (over := together[2] | together[3]).any():
            many.reset(options={"reset_mask": over})
        if over[0]:
            one.reset()


def test_the_others_run_their_script_or_a_brain():
    def total(**options):
        env, earned, over = simbridge.gym_env("connect4", **options), 0, False
        for seed in range(30):
            env.action_space.seed(seed)
            _, info = env.reset(seed=seed)
            while not over:
                _, reward, over, _, info = env.step(env.action_space.sample(info["action_mask"]))
                earned += reward
            over = False
        return earned

    assert total() < -20 < -12 < total(control={"player": "random"})


def test_a_masked_choice_is_replaced_and_reported():
    env = simbridge.gym_env("snake")
    _, info = env.reset(seed=0)
    assert env.step(info["action_mask"].argmin())[4]["illegal_action"]
    assert env.action_masks().sum() == 3


def test_the_last_picture_is_of_the_episode_that_ended():
    env = simbridge.gym_env("cartpole", render_mode="rgb_array")
    env.reset(seed=0)
    frames, over = [env.render()], False
    while not over:
        over = env.step(1)[2]
        frames.append(env.render())
    tips = [np.nonzero((frame == (255, 159, 80)).all(axis=2))[1].min() for frame in frames]
    assert tips[-1] < tips[-2] < tips[0]


def test_sb3_learns_cartpole_through_the_adapter():
    envs = VecMonitor(simbridge.sb3_vec_env("cartpole", 16))
    options = {
        "n_steps": 32,
        "batch_size": 256,
        "n_epochs": 10,
        "gamma": 0.98,
        "gae_lambda": 0.8,
        "learning_rate": 2e-3,
    }
    model = stable_baselines3.PPO("MlpPolicy", envs, seed=0, device="cpu", **options).learn(30_000)
    assert evaluate_policy(model, envs, 16)[0] > 300


def test_sb3_is_told_of_a_time_out():
    envs = simbridge.sb3_vec_env(counter(), 2)
    envs.reset()
    seen, _, dones, infos = [envs.step(np.zeros(2)) for _ in range(3)][-1]
    assert (seen[0], dones[0], infos[0]) == ([0], True, {"terminal_observation": [3], "TimeLimit.truncated": True})


def test_a_parallel_agent_ends_when_it_dies_unless_its_seat_can_be_filled_again():
    def replace_the_first(agents: Query[Agent], episode: Episode, commands: Commands):
        if episode.tick == 1:
            commands.despawn(agents[0])
        if episode.tick == 3:
            commands.spawn(Agent(number=50))

    def play(**options):
        plugin = game(
            count, replace_the_first, spawn=[Agent(), Agent()], pools={Agent: 2}, plugins=[mind()], time_limit=5
        )
        env = simbridge.parallel_env(plugin, **options)
        env.reset()
        while env.agents:
            yield [part.get("agent_0") for part in env.step(dict.fromkeys(env.agents, 0))[:4]]

    assert list(play(respawning=True)) == [
        [1, 1, False, False],
        [2, 1, False, False],
        [0, 0, False, False],
        [50, 0, False, False],
        [51, 1, False, True],
    ]
    steps = play()
    assert [next(steps)[2] for _ in range(3)] == [False, True, None]
    with pytest.raises(GameError, match="respawning=True"):
        next(steps)


def test_a_package_adds_a_game_through_an_entry_point(cli, python, tmp_path):
    cli("new", "orchard")
    (about := tmp_path / "orchard/orchard-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: orchard\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[simbridge.games]\napples = orchard:game\n")
    installed = {"PYTHONPATH": str(tmp_path / "orchard")}
    assert cli("list", **installed).stdout.startswith("apples")
    python("-P", "-c", "import gymnasium; gymnasium.make('simbridge:simbridge/apples-v0').reset()", **installed)


def test_a_seed_fixes_a_random_opponent_too():
    env = simbridge.gym_env("pong", control={"paddle": "random"})

    def opponents_place(seed):
        env.reset(seed=seed)
        return [env.step(1)[0][1] for _ in range(30)]

    assert opponents_place(1) == opponents_place(1) != opponents_place(2)


def test_a_copy_is_refused_since_it_would_step_the_original():
    with pytest.raises(simbridge.UsageError, match="snapshot"):
        copy.deepcopy(simbridge.gym_env("cartpole"))
