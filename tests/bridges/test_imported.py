"""Environments that come in from Gymnasium and PettingZoo."""

import json
import os

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import simbridge
from simbridge import AgentEnvLoop, GameError, RandomActor, UsageError
from simbridge.bridges.inbound.from_gymnasium import GymnasiumBatch
from simbridge.bridges.inbound.imported_batch import BrainProperties
from simbridge.bridges.inbound.workers import WorkerBatch
from simbridge.bridges.spaces import encoder_of, mapper_of
from simbridge.core.python_worlds import batched
from simbridge.testing import TestAgent, TestEnv

QUICK = {"num_envs": 8, "ppo.n_steps": 16, "ppo.batch_size": 64, "eval.episodes": 0}


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Counter(gymnasium.Env):
    """Counts from 0 to 3, in one array that it writes over if it is told to."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(2)

    def __init__(self, reuses=False, times_out=False):
        self.seen, self.reuses, self.times_out = np.zeros(1, np.float32), reuses, times_out

    def reset(self, *, seed=None, options=None):
        self.seen[0] = 0
        return self.seen if self.reuses else self.seen.copy(), {}

    def step(self, action):
        self.seen += 1
        is_last = bool(self.seen[0] == 3)
        return (
            self.seen if self.reuses else self.seen.copy(),
            1.0,
            is_last and not self.times_out,
            is_last and self.times_out,
            {},
        )


class OneStep(gymnasium.Env):
    def __init__(self, observation_space, action_space, pay):
        self.observation_space, self.action_space, self.pay = observation_space, action_space, pay

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.seen = self.observation_space.sample()
        return self.seen, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.seen, float(self.pay(self.seen, action)), True, False, {}


def train(game, steps, **options):
    return simbridge.train(game, steps=steps, config=QUICK, progress=False, **options)


def stored(env, count):
    agent = TestAgent()
    AgentEnvLoop(env, agent).run_steps(count)
    return [
        (s.observation.item(), s.next_observation.item(), s.reward, s.terminated, s.truncated)
        for s in agent.steps
        if s.slot == 0
    ]


@pytest.mark.parametrize("times_out", [False, True])
@pytest.mark.parametrize("mode", [*AutoresetMode, "a factory whose environment reuses its array"])
def test_no_transition_crosses_a_reset(mode, times_out):
    if isinstance(mode, str):
        game = lambda: Counter(True, times_out)  # noqa: E731
    else:
        game = SyncVectorEnv([lambda: Counter(False, times_out)] * 2, copy=False, autoreset_mode=mode)
    episode = [(0, 1, 1, False, False), (1, 2, 1, False, False), (2, 3, 1, not times_out, times_out)]
    assert stored(simbridge.make_env(game, 2), 12) == episode * 2


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_a_vector_environment_reports_true_episodes(mode, algo):
    run = simbridge.train(SyncVectorEnv([Counter] * 3, autoreset_mode=mode), algo=algo, steps=1200, progress=False)
    metrics = simbridge.load_metrics(run)
    assert (set(metrics["brains.agent.mean_length"]), set(metrics["brains.agent.mean_return"])) == ({3}, {3})


def test_choices_that_do_not_start_at_zero():
    several = spaces.MultiDiscrete([3, 2], start=[-1, 5])
    assert [mapper_of(spaces.Discrete(3, start=-1)).decode(np.float32([k])) for k in range(3)] == [-1, 0, 1]
    assert mapper_of(several).decode(np.float32([0, 1])).tolist() == [-1, 6]
    assert encoder_of(spaces.Discrete(3, start=-1)).encode(-1).tolist() == [1, 0, 0]
    assert encoder_of(several).encode([1, 5]).tolist() == [0, 0, 1, 1, 0]
    with pytest.raises(UsageError, match="from -1 to 1"):
        encoder_of(spaces.Discrete(3, start=-1)).encode(2)


def test_nested_observations_have_one_encoding():
    parts = {
        "speed": spaces.Box(-9, 9, (), np.float64),
        "eye": spaces.Box(0, 255, (2, 2, 1), np.uint8),
        "pair": spaces.Tuple([spaces.MultiBinary(2), spaces.Dict(side=spaces.Discrete(2))]),
    }
    seen = {"pair": ([1, 0], {"side": np.int64(1)}), "speed": 2.5, "eye": np.uint8([[[0], [255]], [[51], [0]]])}
    first, second = (encoder_of(spaces.Dict(list(items))) for items in (parts.items(), reversed(parts.items())))
    assert first.spec == second.spec
    assert str(first.spec) == "eye[1, 2, 2], pair.0[2], pair.1.side[2], speed"
    assert first.encode(seen).tolist() == pytest.approx([0, 1, 0.2, 0, 1, 0, 0, 1, 2.5])


def test_a_run_on_nested_spaces_gives_a_policy_that_speaks_them():
    def make():
        seen = spaces.Dict(goal=spaces.Discrete(3, start=-1), noise=spaces.Tuple([spaces.Box(0, 1, (2,), np.float64)]))
        does = spaces.Dict(
            push=spaces.Box(0.1, 0.3, (2, 1), np.float64), step=spaces.Discrete(3, start=-1),
            flags=spaces.MultiBinary(2), whole=spaces.Box(0, 5, (1,), np.int32), free=spaces.Box(-np.inf, np.inf, (1,)),
        )  # fmt: skip
        return OneStep(seen, does, lambda seen, action: action["step"] == seen["goal"])

    policy = simbridge.load_policy(train(make, 6000))
    actions = [policy.act({"goal": goal, "noise": ([0.5, 0.5],)}) for goal in (-1, 0, 1)]
    assert [action["step"] for action in actions] == [-1, 0, 1]
    assert all(map(make().action_space.contains, actions))


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_box_that_is_not_centred_is_learnt_within_its_bounds(algo):
    run = train(
        lambda: OneStep(spaces.Discrete(1), spaces.Box(2, 6), lambda _, a: -((a[0] - 5) ** 2)), 14_000, algo=algo
    )
    assert simbridge.load_policy(run).act(0) == pytest.approx([5], abs=0.2)


def test_pictures_get_a_convolutional_network():
    run = train(lambda: OneStep(spaces.Box(0, 255, (20, 20, 3), np.uint8), spaces.Discrete(2), lambda *_: 0), 1)
    policy = simbridge.load_policy(run)
    assert (policy.config.kind, str(policy.encoder.spec)) == ("conv", "observation[3, 20, 20]")


@pytest.mark.parametrize(
    ("observation", "action", "algo", "message"),
    [
        (spaces.Dict(a=spaces.Sequence(spaces.Discrete(2))), spaces.Discrete(2), "ppo", r"at \['a'\] is Sequence"),
        (spaces.Text(5), spaces.Discrete(2), "ppo", "observation space is Text"),
        (spaces.Discrete(2), spaces.Sequence(spaces.Discrete(2)), "ppo", "action space is Sequence"),
        (
            spaces.Discrete(2),
            spaces.Box(0, np.inf),
            "sac",
            "SAC needs finite bounds, but 'action' goes from 0.0 to inf",
        ),
        (spaces.Discrete(10**9), spaces.Discrete(2), "ppo", "1,000,000,000 numbers"),
    ],
)
def test_a_space_that_cannot_be_taken_is_refused_before_training(observation, action, algo, message):
    with pytest.raises(UsageError, match=message):
        train(lambda: OneStep(observation, action, lambda *_: 0), 1, algo=algo)
    assert not os.listdir()  # noqa: PTH208


class Masked(Counter):
    """Only the choice that equals the count is allowed."""

    action_space = spaces.Discrete(4)

    def __init__(self, place):
        super().__init__(times_out=True)
        self.place = place
        if place == "observation":
            self.observation_space = spaces.Dict(count=Counter.observation_space, action_mask=spaces.MultiBinary(4))
        if place == "method":
            self.action_masks = self.mask

    def mask(self):
        return (np.arange(4) == self.seen[0]).astype(np.int8)

    def dressed(self, seen, *rest):
        seen = {"count": seen, "action_mask": self.mask()} if self.place == "observation" else seen
        return seen, *rest[:-1], {"action_mask": self.mask()} if self.place == "info" else {}

    def reset(self, **arguments):
        return self.dressed(*super().reset())

    def step(self, action):
        assert action == self.seen[0]
        return self.dressed(*super().step(action))


@pytest.mark.parametrize(
    ("place", "mode"), [("method", None), *((p, m) for p in ("info", "observation") for m in AutoresetMode)]
)
def test_masks_are_found_and_follow_each_observation(place, mode):
    env = simbridge.make_env(
        SyncVectorEnv([lambda: Masked(place)] * 2, autoreset_mode=mode) if mode else lambda: Masked(place), 2
    )
    steps = AgentEnvLoop(env, RandomActor(env.brains["agent"].action_mapper.spec)).run_steps(12)
    assert [step.next_mask.nonzero()[0].tolist() for step in steps[::2]] == [[1], [2], [3]] * 2


def test_workers_give_the_same_steps_as_one_process():
    taxi = next(name for name in gymnasium.registry if name.startswith("Taxi-"))

    def make(count, first):
        return GymnasiumBatch(
            [gymnasium.make(taxi) for _ in range(count)], first, {"agent": BrainProperties(masked=True)}
        )

    def steps_of(env):
        with env:
            env.reset(3)
            steps = AgentEnvLoop(env, RandomActor(env.brains["agent"].action_mapper.spec)).run_steps(1100)
        return [
            (step.observation.argmax(), step.next_observation.argmax(), step.truncated, *step.next_mask)
            for step in steps
        ]

    assert steps_of(WorkerBatch(make, make(5, 0).brains, 0, 2)) == steps_of(make(5, 0))


@pytest.mark.parametrize(
    ("fault", "message"),
    [(lambda: 1 / 0, "worker process. ZeroDivisionError"), (lambda: os._exit(1), "worker process died")],
)
def test_a_failure_in_a_worker_is_named(fault, message):
    game = simbridge.PythonGame(
        make=object, step=lambda _: fault(), npcs=lambda game: [game], observe=lambda *_: [0], observation_size=1,
        actions=2, act=lambda *_: None, reward=lambda *_: 0, end=lambda _: False,
    )  # fmt: skip
    with pytest.raises(GameError, match=message):
        train(game, 1)


class Relay:
    """Two runners die on ticks 2 and 5, and a walker is timed out with the last."""

    metadata, possible_agents = {}, ["runner_0", "runner_1", "walker"]

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.tick = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, (0,)), {}

    def step(self, actions):
        assert list(actions) == self.agents
        self.tick += 1
        dead = {agent: self.tick == {"runner_0": 2, "runner_1": 5}.get(agent) for agent in actions}
        late = {agent: self.tick == 5 and agent == "walker" for agent in actions}
        self.agents = [agent for agent in actions if not (dead[agent] or late[agent])]
        return dict.fromkeys(actions, (self.tick,)), {agent: -float(dead[agent]) for agent in actions}, dead, late, {}


def test_agents_that_die_get_one_terminal_transition_each():
    agents = {"runner": TestAgent(), "walker": TestAgent()}
    AgentEnvLoop(simbridge.make_env(Relay), agents).run_steps(12)
    runners, last = agents["runner"].steps, agents["walker"].steps[-1]
    assert (len(runners), [(s.slot, s.reward, s.next_observation.item()) for s in runners if s.terminated]) == (
        7,
        [(0, -1, 2), (1, -1, 5)],
    )
    assert (last.truncated, last.next_observation.item(), sum(step.reward for step in runners)) == (True, 5, -2)


def test_the_loser_of_a_game_of_turns_gets_the_penalty():
    pytest.importorskip("pettingzoo")
    env = simbridge.make_env("pettingzoo:classic.tictactoe_v3", 20)
    episodes = AgentEnvLoop(env, RandomActor(env.brains["player"].action_mapper.spec)).run_episodes(40)
    ends = [(episode.steps[-1].reward, episode.steps[-1].terminated) for episode in episodes]
    assert ends.count((-1, True)) == ends.count((1, True)) > 10
    assert all(episode.total_reward == episode.steps[-1].reward for episode in episodes)


@pytest.mark.parametrize(
    "game", ["gym:CartPole-v1", "pettingzoo:mpe2.simple_v3", "pettingzoo:pettingzoo.classic.tictactoe_v3"]
)
def test_every_command_takes_an_imported_game(cli, game, tmp_path):
    pytest.importorskip("gymnasium" if game.startswith("gym:") else game.partition(":")[2].partition(".")[0])
    cli("train", game, "--steps", 500, "--set", "ppo.n_steps=16", "--set", "eval.episodes=1", "--out", "run")
    assert simbridge.evaluate("run", episodes=40)["episodes"] == 40
    assert simbridge.bench(game, steps=100)["steps"] >= 100
    cli("watch", "run", "--out", "film.gif", "--seconds", 0.2, "--grid", 2)
    simbridge.watch(simbridge.record("run", "replay", seconds=3), out="last.png")
    assert (tmp_path / "film.gif").stat().st_size > 500 < (tmp_path / "last.png").stat().st_size


def test_settings_reach_the_constructor(cli):
    result = cli("eval", "gym:CartPole-v1", "--set", "game.max_episode_steps=3", "--episodes", 5, "--json")
    assert json.loads(result.stdout)["mean_length"] == 3
    with pytest.raises(UsageError, match="unexpected keyword argument 'wheels'"):
        simbridge.make_env("gym:CartPole-v1", settings={"wheels": 3})
    with pytest.raises(UsageError, match="Did you mean: `CartPole`"):
        simbridge.make_env("gym:CartPol-v1")


def test_a_reward_for_the_dead_does_not_reach_their_next_life():
    class Generous(Relay):
        def step(self, actions):
            seen, _, *rest = super().step(actions)
            return seen, dict.fromkeys(self.possible_agents, 1.0), *rest

    agents = {"runner": TestAgent(), "walker": TestAgent()}
    assert {step.reward for step in AgentEnvLoop(simbridge.make_env(Generous), agents).run_steps(30)} == {1}


def test_metrics_come_back_from_workers():
    def make(count, first):
        return batched([TestEnv(1 + first + k) for k in range(count)])

    with WorkerBatch(make, make(3, 0).brains, 0, 2) as env:
        env.reset(0)
        AgentEnvLoop(env, TestAgent()).run_steps(9)
        assert env.metrics["count"].tolist() == [1, 2, 3]


def test_infos_may_hold_anything_and_masks_may_be_dicts():
    class Chatty(Counter):
        action_space, notes = spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(3)), iter([1, None, np.zeros(3)] * 99)

        def info(self):
            return {"note": next(self.notes), "action_mask": {"b": np.int8([0, 0, 1]), "a": np.int8([0, 1])}}

        def reset(self, **arguments):
            return super().reset()[0], self.info()

        def step(self, action):
            assert action == {"a": 1, "b": 2}
            return *super().step(action)[:4], self.info()

    assert simbridge.evaluate(Chatty, episodes=3, threads=1)["mean_return"] == 3
