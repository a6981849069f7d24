"""Environments as people write them by hand: with older signatures, global randomness and mistakes."""

import math
import random
import sys
import types

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from PIL import Image

import simbridge
from simbridge import AgentEnvLoop, GameError, RandomActor, UsageError
from simbridge.bridges.spaces import encoder_of
from simbridge.catalog import imported
from simbridge.catalog.finding import find_game

QUICK = {"num_envs": 4, "ppo.n_steps": 16, "ppo.batch_size": 64, "eval.episodes": 0}


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


class Walk(gymnasium.Env):
    """Sees its tick and a random number, and ends at tick 3."""

    observation_space, action_space = spaces.Box(0, 3, (2,)), spaces.Discrete(2)

    def draw(self):
        return self.np_random.random()

    def look(self):
        return np.float32([self.tick, self.draw()])

    def reset(self, *, seed=None, options=None):
        assert options is None
        super().reset(seed=seed)
        self.tick = 0
        return self.look(), {}

    def step(self, action):
        self.tick += 1
        return self.look(), 1.0, self.tick == 3, False, {}


def played(game, count=12, num_envs=2, seed=0, **options):
    with simbridge.make_env(game, num_envs, seed, **options) as env:
        steps = AgentEnvLoop(env, RandomActor(env.brains["agent"].action_mapper.spec)).run_steps(count)
    return [(*s.observation.tolist(), s.reward, s.terminated, s.truncated) for s in steps]


def changed(**changes):
    """Returns a Walk that gives these values, by their place in what `step` returns, from its 50th step on."""

    class Changed(Walk):
        steps = 0

        def step(self, action):
            self.steps += 1
            names = "observation", "reward", "terminated", "truncated", "info"
            result = dict(zip(names, super().step(action), strict=True))
            return tuple((result | changes if self.steps >= 50 else result).values())

    return Changed


class OldWalk(Walk):
    def reset(self):
        return super().reset()[0]

    def step(self, action):
        seen, reward, done, _, _ = super().step(action)
        return seen.tolist(), np.array([reward]), np.array([done]), None


@pytest.mark.parametrize("way", ["bare", "wrapped", "registered"])
def test_the_older_signatures_give_the_same_steps(way, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Old-v0", gymnasium.envs.registration.EnvSpec("Old-v0", OldWalk))
    games = {"bare": OldWalk, "wrapped": lambda: gymnasium.wrappers.TimeLimit(OldWalk(), 9), "registered": "gym:Old-v0"}
    assert played(games[way]) == played(Walk)


def test_an_older_class_with_no_base_is_seeded_and_timed_out():
    class Plain:
        observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

        def seed(self, seed):
            self.numbers = random.Random(seed)

        def reset(self):
            return [self.numbers.random()]

        def step(self, action):
            return [0], 2, True, {"TimeLimit.truncated": True}

    assert played(Plain) == played(Plain) != played(Plain, seed=1)
    assert {step[1:] for step in played(Plain)} == {(2, False, True)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"observation": np.zeros(3)},
            r"an array of shape \(3,\) as the observation. Expected numbers of shape \(2,\)",
        ),
        ({"observation": 1.0}, "1.0 as the observation"),
        ({"observation": [0, None]}, r"a list of 2: \[0, None\] as the observation"),
        ({"observation": ["1", "2"]}, "a list of 2"),
        ({"reward": None}, "None as the reward. Expected one finite number"),
        ({"reward": math.nan}, "nan as the reward"),
        ({"reward": np.ones(2)}, r"an array of shape \(2,\) as the reward"),
        ({"terminated": "no"}, "'no' as the flag `terminated`. Expected True or False"),
        ({"truncated": {}}, "a dict .* as the flag `truncated`"),
        ({"info": 3}, "3 as the info. Expected a dict"),
        ({"extra": 0}, r"a tuple of 6.* Expected \(observation, reward, terminated, truncated, info\)"),
    ],
)
def test_a_wrong_value_is_named_at_any_step(changes, message):
    with pytest.raises(GameError, match=f"^Changed.step returned {message}"):
        played(changed(**changes), 200)


def test_a_mask_that_comes_too_late_is_not_ignored():
    with pytest.raises(GameError, match="Give one with every observation"):
        played(changed(info={"action_mask": [1, 0]}), 200)


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (spaces.Discrete(3), 1.5, "a whole number from 0 to 2, but got 1.5"),
        (spaces.MultiDiscrete([2, 2]), [0, 2], "from 0 to 1, but got 2 at index 1"),
        (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2)), r"shape \(2, 3\), but got an array of shape \(3, 2\)"),
        (spaces.Box(0, 255, (2, 2), np.uint8), np.full((2, 2), 0.5), "from 0 to 255.* but got fractions"),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": 0}, r"the key 'a', but got a dict with the keys \['b'\]"),
        (spaces.Dict(a=spaces.Discrete(2)), {"a": 5}, r"observation\['a'\] must be a whole number"),
    ],
)
def test_a_value_outside_its_space_is_not_bent_to_fit(space, value, message):
    with pytest.raises(UsageError, match=message):
        encoder_of(space).encode(value)


def test_text_in_a_dict_is_left_out():
    encoder = encoder_of(spaces.Dict(mission=spaces.Text(9), side=spaces.Discrete(2)))
    assert encoder.encode({"mission": "go", "side": 1}).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("shape", "axes", "read_as"),
    [
        ((4, 96, 96, 3), (0, 3, 1, 2), (12, 96, 96)),
        ((4, 84, 84, 1), (0, 3, 1, 2), (4, 84, 84)),
        ((30, 20, 3, 4), (2, 3, 0, 1), (12, 30, 20)),
        ((4, 3, 30, 20), (0, 1, 2, 3), (4, 3, 30, 20)),
        ((12, 8, 8), (0, 1, 2), (12, 8, 8)),
        ((8, 8, 111), (2, 0, 1), (111, 8, 8)),
        ((6, 7, 2), (2, 0, 1), (2, 6, 7)),
        ((3, 30, 20), (0, 1, 2), (3, 30, 20)),
    ],
)
def test_the_rows_and_columns_of_a_box_are_found(shape, axes, read_as):
    encoder, value = encoder_of(spaces.Box(0, 1, shape)), np.arange(math.prod(shape)).reshape(shape)
    assert encoder.spec.parts[0].shape == read_as
    assert np.array_equal(encoder.encode(value), value.transpose(axes).ravel())


class GlobalWalk(Walk):
    def draw(self):
        return random.random() + np.random.normal()


class LateGlobalWalk(Walk):
    """Only some worlds draw, and never in a reset."""

    def draw(self):
        return random.random() if self.tick and self.np_random.random() < 0.3 else 0


@pytest.mark.parametrize("game", [GlobalWalk, LateGlobalWalk])
def test_global_randomness_follows_the_seed_even_in_workers(game, monkeypatch):
    steps = played(game, 90, 5, threads=1)
    drawn = [step[1] for step in steps if step[1]]
    assert len(set(drawn)) == len(drawn) > 10
    assert steps != played(game, 90, 5, seed=1, threads=1)
    monkeypatch.setattr(imported, "_SECONDS_FOR_WORKERS", -1)
    monkeypatch.setattr(imported, "thread_count", lambda _: 2)
    assert steps == played(game, 90, 5)


def test_training_keeps_to_its_own_global_randomness():
    def value_after_training(**settings):
        run = simbridge.train(GlobalWalk, steps=640, config=QUICK | settings, threads=1, progress=False)
        return simbridge.load_policy(run).value([1, 0])

    def start():
        random.seed(5)
        np.random.seed(5)
        np.random.normal()

    start()
    expected = random.random(), np.random.normal(), np.random.random()
    start()
    assert value_after_training() == value_after_training(**{"eval.episodes": 2, "eval.every": 128})
    assert (random.random(), np.random.normal(), np.random.random()) == expected


def test_a_caller_that_draws_between_steps_gets_its_own_numbers():
    def drawn(step):
        random.seed(5)
        return [(step(), random.gauss() if k % 3 else [random.random() for _ in range(k)]) for k in range(80)]

    with simbridge.make_env(GlobalWalk, 2, threads=1) as env:
        assert drawn(env.step) == drawn(lambda: None)


def test_every_copy_is_closed_once_and_only_at_the_end():
    made, closed = [], []

    class Shared(Walk):
        def __init__(self):
            made.append(self)

        def step(self, action):
            assert not closed
            return super().step(action)

        def close(self):
            closed.append(self)

    simbridge.train(Shared, steps=128, config=QUICK | {"eval.episodes": 2}, threads=1, progress=False)
    assert sorted(map(id, made)) == sorted(map(id, closed))
    made, closed = [], []
    simbridge.train(Shared, steps=32, config=QUICK | {"num_envs": 1}, progress=False)
    assert len(made) == len(closed) == 1


def test_a_copy_does_not_stop_the_pygame_that_a_script_started(monkeypatch):
    calls = []
    display = types.SimpleNamespace(quit=lambda: calls.append("display"))
    pygame = types.SimpleNamespace(get_init=lambda: True, quit=lambda: calls.append("all"), display=display)
    monkeypatch.setitem(sys.modules, "pygame", pygame)
    played(type("Quitting", (Walk,), {"close": lambda _: (pygame.display.quit(), pygame.quit())}))
    pygame.quit()
    assert calls == ["all"]


class Reporting(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"tick": 0, "at_reset": 1}

    def step(self, action):
        info = {"tick": self.tick + 1, "episodes": 7, "name": "x", "path": np.zeros(2)}
        info |= {"early": np.float32(0.5), "is_success": True} if self.tick == 0 else {}
        return *super().step(action)[:4], info


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_the_latest_number_of_each_info_key_is_a_metric(mode):
    with simbridge.make_env(SyncVectorEnv([Reporting] * 2, autoreset_mode=mode) if mode else Reporting, 2) as env:
        for _ in range(3):
            env.step()
        metrics = {name: values.tolist() for name, values in env.metrics.items()}
    assert metrics == {"tick": [3, 3], "info_episodes": [7, 7], "early": [0.5, 0.5], "is_success": [1, 1]}


def test_a_key_that_an_episode_lacks_is_nan():
    class Sometimes(Walk):
        def step(self, action):
            return *super().step(action)[:2], True, False, {"bonus": 4} if action else {}

    with simbridge.make_env(Sometimes, 2) as env:
        for actions in [1, 1], [0, 1]:
            env.brains["agent"].take_actions(actions)
            env.step()
        np.testing.assert_equal(env.metrics["bonus"], [np.nan, 4])


def drawing(frame):
    class Drawn(Walk):
        def render(self):
            assert self.render_mode == "rgb_array"
            return frame()

    return lambda: Drawn()


@pytest.mark.parametrize(
    "frame", [np.full((20, 30, 3), 0.4), np.full((20, 30, 4), 102.0), np.full((20, 30), 102, np.uint8)]
)
def test_a_function_of_no_arguments_is_watched_in_its_true_shades(frame):
    simbridge.watch(drawing(lambda: frame), out="frame.png", seconds=0.1)
    with Image.open("frame.png") as picture:
        assert picture.convert("RGB").getpixel((5, 5)) == (102, 102, 102)


@pytest.mark.parametrize(
    ("game", "message"),
    [
        (Walk, "Walk.render is not implemented"),
        (drawing(lambda: None), "Drawn.render returned None"),
        (drawing(lambda: np.zeros((3, 20, 30))), r"returned an array of shape \(3, 20, 30\)"),
        (drawing(lambda: 1 / 0), "Drawn.render raised ZeroDivisionError"),
    ],
)
def test_a_game_that_cannot_be_drawn_says_why(game, message):
    with pytest.raises(GameError, match=message):
        simbridge.watch(game, out="frame.png", seconds=0.1)


LANES = """
import os
import gymnasium

class Lanes(gymnasium.Env):
    def __init__(self, size):
        self.observation_space = self.action_space = gymnasium.spaces.Discrete(size)

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, True, False, {"process": os.getpid()}
"""


def test_a_file_is_enough_to_name_its_one_environment(tmp_path):
    (tmp_path / "lanes.py").write_text(LANES, "utf-8")
    assert played("lanes.py", 1, settings={"size": 3}) == [(1, 0, 0, 1, True, False)]
    with pytest.raises(UsageError, match=r"--set game\.size="):
        played("lanes.py")
    (tmp_path / "two.py").write_text(LANES + "class Wide(Lanes): ...", "utf-8")
    with pytest.raises(GameError, match=r"several games \(Lanes, Wide\)"):
        find_game("two.py")


def test_a_module_in_the_working_folder_may_register_the_id(tmp_path):
    (tmp_path / "own_lanes.py").write_text(LANES + "gymnasium.register('Own-v0', 'own_lanes:Lanes')", "utf-8")
    with pytest.raises(UsageError, match="gym:MODULE:Own-v0"):
        played("gym:Own-v0")
    assert played("gym:own_lanes:Own-v0", 1, settings={"size": 2}) == [(1, 0, 1, True, False)]


@pytest.mark.parametrize("name", [r"C:\runs\x", r"runs\x", "C:/runs/x"])
def test_a_path_is_not_taken_for_a_module(name):
    with pytest.raises(UsageError) as caught:
        find_game(name)
    assert f"There is no game {name}." in str(caught.value)


@pytest.mark.parametrize(("opening", "processes"), [("if __name__ == '__main__':", 2), ("if True:", 1)])
def test_spawned_workers_need_neither_a_guard_nor_an_importable_name(python, tmp_path, opening, processes):
    (tmp_path / "my-lanes.py").write_text(LANES, "utf-8")
    (tmp_path / "script.py").write_text(
        f"""
{opening}
    import simbridge
    from simbridge.catalog import imported
    from simbridge.bridges.inbound import workers

    workers._CONTEXT, imported._SECONDS_FOR_WORKERS, imported.thread_count = "spawn", -1, lambda _: 2
    with simbridge.make_env("my-lanes.py", 2, settings={{"size": 2}}) as env:
        env.step()
        print(len(set(env.metrics["process"])))
""",
        "utf-8",
    )
    assert python("script.py").stdout.split() == [str(processes)]
