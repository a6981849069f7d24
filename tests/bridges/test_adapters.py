"""Our games under other libraries' interfaces, held to those libraries' own checkers."""

import copy
import os
import pickle
import sys
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

import simbridge
from simbridge import Commands, Episode, GameError, Query, Rng, Settings
from simbridge.catalog.registry import installed_games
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
        pytest.importorskip("stable_baselines3.common.env_checker").check_env(simbridge.gym_env(name))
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
    import stable_baselines3
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecMonitor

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
    assert (seen[0], dones[0]) == ([0], True)
    assert infos[0] == {"won": False, "terminal_observation": [3], "TimeLimit.truncated": True}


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
    installed = {"PYTHONPATH": os.pathsep.join([str(tmp_path / "orchard"), *sys.path])}
    assert cli("list", **installed).stdout.startswith("apples")
    python("-P", "-c", "import gymnasium; gymnasium.make('simbridge:simbridge/apples-v0').reset()", **installed)


def test_a_seed_fixes_a_random_opponent_too():
    env = simbridge.gym_env("pong", control={"paddle": "random"})

    def opponents_place(seed):
        env.reset(seed=seed)
        return [env.step(1)[0][1] for _ in range(30)]

    assert opponents_place(1) == opponents_place(1) != opponents_place(2)


def toss(agent: Agent, rng: Rng, episode: Episode):
    agent.number += 1
    if rng.chance(0.3):
        agent.won = agent.choice == 1
        episode.end()


def tosses(agent: Agent) -> float:
    return agent.number


def tossing(app):
    game(toss, spawn=[Agent()], plugins=[mind()])(app)
    app.add_metric(tosses)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_every_end_says_whether_it_was_won(mode):
    envs, ends = simbridge.vector_env(tossing, 3, autoreset_mode=mode), 0
    envs.reset(seed=0)
    for _ in range(40):
        seen, _, over, _, info = envs.step([0, 0, 1])
        final = info.get("final_info", info)
        assert ("won" in final) == over.any()
        if over.any():
            assert final["_won"].tolist() == final["_tosses"].tolist() == over.tolist()
            assert final["won"].tolist() == [False, False, over[2]]
            for world in over.nonzero()[0]:
                assert final["tosses"][world] == info.get("final_obs", seen)[world][0]
            ends += 1
    assert ends > 15


def test_sb3s_monitor_and_pettingzoo_get_wins_and_metrics():
    from stable_baselines3.common.vec_env import VecMonitor

    envs = VecMonitor(simbridge.sb3_vec_env(tossing, 2), info_keywords=("won", "tosses"))
    envs.seed(0)
    envs.reset()
    steps = [envs.step(np.array([0, 1]))[3] for _ in range(30)]
    ends = [(world, info["episode"]) for infos in steps for world, info in enumerate(infos) if "episode" in info]
    assert {(world, end["won"], end["tosses"] - end["l"]) for world, end in ends} == {(0, False, 0), (1, True, 0)}
    env, infos = simbridge.parallel_env(tossing), []
    env.reset(seed=0)
    while env.agents:
        infos.append(env.step({"agent_0": 1})[4]["agent_0"])
    assert (infos[-1]["won"], infos[-1]["tosses"]) == (True, len(infos))


@pytest.mark.parametrize("make", [simbridge.gym_env, simbridge.vector_env])
def test_episodes_follow_np_random(make):
    def starts(generator=None, *, resets_before=0):
        env = make("cartpole")
        for _ in range(resets_before):
            env.reset()
        env.np_random.random()
        if generator is not None:
            env.np_random = np.random.default_rng(generator)
        return [env.reset()[0].tolist() for _ in range(2)]

    assert starts() != starts()
    assert starts(1) == starts(1, resets_before=2) != starts(2)
    env = make("cartpole")
    assert np.array_equal(env.reset()[0], env.reset(seed=env.np_random_seed)[0])


@pytest.mark.parametrize("name", ["cartpole", "snake"])
def test_a_list_of_seeds_and_a_step_limit_act_as_in_gymnasiums_own_vector(name):
    ours, theirs = (
        gymnasium.make_vec(f"simbridge:simbridge/{name}-v0", 3, mode, max_episode_steps=9)
        for mode in ("vector_entry_point", "sync")
    )
    first = ours.reset(seed=[7, 8, 7])[0]
    assert np.array_equal(first, theirs.reset(seed=[7, 8, 7])[0])
    assert np.array_equal(first[0], first[2])
    ours.action_space.seed(0)
    time_outs = 0
    for _ in range(50):
        step, expected = ours.step(actions := ours.action_space.sample()), theirs.step(actions)
        assert all(map(np.array_equal, step[:4], expected[:4]))
        assert np.array_equal(step[4].get("action_mask"), expected[4].get("action_mask"))
        time_outs += step[3].sum()
    assert time_outs > 3
    with pytest.raises(simbridge.UsageError, match="each of the 3 worlds"):
        ours.reset(seed=[1, 2])


def test_to_sb3_each_world_is_an_environment_of_its_own():
    envs = simbridge.sb3_vec_env(counter(), 3)
    envs.reset()
    envs.step(np.zeros(3))
    assert envs.env_method("reset", indices=1) == [([0], {})]
    assert envs.step(np.zeros(3))[0].ravel().tolist() == [2, 1, 2]
    assert envs.get_attr("action_space", [0, 2]) == [gymnasium.spaces.Discrete(2)] * 2
    assert np.stack(envs.env_method("action_masks", indices=[0, 2])).shape == (2, 2)
    assert envs.get_attr("action_masks", 0)[0]().tolist() == [True, True]
    assert not envs.has_attr("level")
    envs.set_attr("level", 1)
    envs.set_attr("level", 2, indices=-1)
    assert envs.get_attr("level") == [1, 1, 2]
    carts = simbridge.sb3_vec_env("cartpole", 3)
    carts.reset()
    alone = simbridge.gym_env("cartpole").reset(seed=4)[0]
    assert np.array_equal(carts.env_method("reset", seed=4, indices=2)[0][0], alone)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize(("make", "action"), [(simbridge.gym_env, 1), (simbridge.vector_env, [1])])
def test_a_copy_goes_on_as_the_original_does_and_apart_from_it(make, action, duplicate):
    env = make("pong", control={"paddle": "random"})
    env.reset(seed=0)
    env.step(action)
    first, second = ([one.step(action)[0].tolist() for _ in range(30)] for one in [duplicate(env), env])
    assert first == second


class Rules(Settings):
    gain: float = 1.0


def gain(agent: Agent, rules: Rules):
    agent.number += rules.gain


def test_a_copy_keeps_settings_that_were_changed():
    env = simbridge.gym_env(game(gain, spawn=[Agent()], plugins=[mind(), lambda app: app.add_settings(Rules)]))
    env.worlds.configure({"gain": 5})
    assert [(one.reset(), one.step(0)[0].item())[1] for one in [copy.deepcopy(env), env]] == [5, 5]


def test_copies_of_a_parallel_env_play_episodes_of_their_own():
    env = simbridge.parallel_env("pong")
    env.reset(seed=0)
    copies = [pickle.loads(pickle.dumps(env)) for _ in range(2)]

    def states(one):
        return [(one.step(dict.fromkeys(one.agents, 1)), one.state().tolist())[1] for _ in range(60)]

    assert states(copies[0]) == states(env)
    for one in copies:
        one.reset()
    assert states(copies[0]) != states(copies[1])


def test_the_state_is_every_agents_observation():
    env = simbridge.parallel_env(game(count, spawn=[Agent(), Agent(number=10)], plugins=[mind()], time_limit=2))
    env.reset()
    states = [env.state(), *((env.step(dict.fromkeys(env.agents, 0)), env.state())[1] for _ in range(2))]
    assert np.array(states).tolist() == [[0, 10], [1, 11], [2, 12]]
    assert all(map(env.state_space.contains, states))


@pytest.mark.parametrize(
    ("make", "action", "first"),
    [
        (lambda **mode: gymnasium.make("simbridge:simbridge/cartpole-v0", **mode), 1, lambda frames: frames),
        (lambda **mode: simbridge.vector_env("cartpole", 2, **mode), [1, 0], lambda frames: frames[0]),
        (lambda **mode: simbridge.parallel_env("cartpole", **mode), {"cart_0": 1}, lambda frames: frames),
    ],
)
def test_rgb_array_list_gives_the_frames_since_the_last_reset_or_render(make, action, first):
    listing, plain, expected = make(render_mode="rgb_array_list"), make(render_mode="rgb_array"), []
    listing.reset(seed=1)
    for call in [lambda env: env.reset(seed=0), *[lambda env: env.step(action)] * 3]:
        call(listing), call(plain)
        expected.append(first(plain.render()))
    assert np.array_equal(first(listing.render()), expected)
    assert first(listing.render()) == []


def test_a_seed_fixes_an_opponent_that_samples(tmp_path):
    run = simbridge.train("pong", steps=1, num_envs=4, out=tmp_path, progress=False, overrides={"eval.episodes": 0})
    env = simbridge.gym_env(run)
    for driver in env._seat._others:
        driver.mode = simbridge.ActMode.EXPLORE

    def opponents_place(seed):
        env.reset(seed=seed)
        return [env.step(1)[0][1] for _ in range(30)]

    assert opponents_place(1) == opponents_place(1) != opponents_place(2)
