"""Trains each agent with default settings beside Stable-Baselines3, and prints every seed's score as Markdown.

Runs go two at a time, on one thread each. It needs the `benchmarks` extra.
"""

import argparse
import functools
import multiprocessing
import tempfile
import time
import warnings
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import gymnasium
import numpy as np

import simbridge
from simbridge.testing import MemoryProbe

EPISODES, SB3_EPISODES, SB3_SECONDS = 1000, 100, 45


class Memory(gymnasium.Env):
    """The memory probe, for both libraries."""

    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.probe = MemoryProbe()

    def reset(self, *, seed=None, options=None):
        return np.float32(self.probe.reset() if seed is None else self.probe.reset_with_index(seed)), {}

    def step(self, action):
        step = self.probe.step(action)
        return np.float32(step.observation), step.reward, step.terminated, step.truncated, {}


class Sb3(NamedTuple):
    algorithm: str
    env: object
    steps: int
    n_envs: int = 1
    settings: Mapping = {}


class Task(NamedTuple):
    game: object
    settings: Mapping
    seeds: int
    sb3: Sb3 | None = None
    measure: str = "mean_return"
    scored_on: str = ""
    """A Gymnasium environment with the same dynamics, in place of our copy of it."""
    episodes: int = EPISODES


# Where the RL Baselines3 Zoo has tuned settings for SB3, these are they. SAC's layers are [64, 64], like ours.
SAC = {"learning_rate": 1e-3, "policy_kwargs": {"net_arch": [64, 64]}}
DQN = {
    "learning_rate": 2.3e-3, "batch_size": 64, "learning_starts": 1000, "target_update_interval": 10, "train_freq": 256,
    "gradient_steps": 128, "exploration_fraction": 0.16, "exploration_final_eps": 0.04,
    "policy_kwargs": {"net_arch": [256, 256]},
}  # fmt: skip
LANDER = {"n_steps": 1024, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01}
ACROBOT = {"n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4}
SNAKE = {"game.only_a_grid": True, "network": {"kind": "conv", "channels": [8, 16], "hidden": [64]}, "steps": 1_500_000}
TASKS = {
    "dqn-cartpole": Task(
        "cartpole", {"algo": "dqn"}, 5, Sb3("DQN", "CartPole-v1", 50_000, 1, DQN), scored_on="CartPole-v1"
    ),
    "sac-pendulum": Task(
        "pendulum", {"algo": "sac"}, 5, Sb3("SAC", "Pendulum-v1", 20_000, 1, SAC), scored_on="Pendulum-v1"
    ),
    "sac-racer": Task("racer", {"algo": "sac"}, 5, Sb3("SAC", "simbridge/racer-v0", 100_000, 4, SAC), "finished"),
    "recurrent-memory": Task(
        Memory, {"network.kind": "recurrent", "steps": 50_000}, 5, Sb3("RecurrentPPO", Memory, 50_000, 8)
    ),
    "mlp-memory": Task(Memory, {"steps": 50_000}, 5),
    "conv-snake": Task("snake", SNAKE, 1),
    "acrobot": Task("gym:Acrobot-v1", {}, 3, Sb3("PPO", "Acrobot-v1", 500_000, 16, ACROBOT), episodes=200),
    "lunar-lander": Task("gym:LunarLander-v3", {}, 3, Sb3("PPO", "LunarLander-v3", 500_000, 16, LANDER), episodes=200),
    "frozen-lake": Task("gym:FrozenLake-v1", {}, 3, Sb3("PPO", "FrozenLake-v1", 500_000, 16, {"n_steps": 256})),
    "sac-gym-pendulum": Task("gym:Pendulum-v1", {"algo": "sac"}, 3, episodes=200),
    "simple-spread": Task("pettingzoo:mpe2.simple_spread_v4", {}, 3),
    "tic-tac-toe": Task("pettingzoo:classic.tictactoe_v3", {}, 3, measure="loss_rate"),
}


def ours(name, seed):
    from learning import on_gymnasium

    task = TASKS[name]
    with tempfile.TemporaryDirectory() as folder:
        run = simbridge.train(task.game, config=task.settings, seed=seed, threads=1, out=folder, progress=False)
        if task.scored_on:
            return on_gymnasium(task.scored_on, run), run.steps, run.seconds
        return (
            simbridge.evaluate(run, episodes=task.episodes, game=task.game, threads=1)[task.measure],
            run.steps,
            run.seconds,
        )


def theirs(name, seed):
    import sb3_contrib
    import stable_baselines3
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    task, (algorithm, env, steps, n_envs, settings) = TASKS[name], TASKS[name].sb3
    make = functools.partial(gymnasium.make, env) if isinstance(env, str) else env
    kind = getattr(stable_baselines3, algorithm, None) or getattr(sb3_contrib, algorithm)
    model = kind(
        "MlpLstmPolicy" if "Recurrent" in algorithm else "MlpPolicy",
        make_vec_env(make, n_envs, seed),
        seed=seed,
        **settings,
    )
    began = time.perf_counter()
    model.learn(steps, lambda *_: time.perf_counter() - began < SB3_SECONDS)
    seconds, scores = time.perf_counter() - began, []

    def note_end(step, _):
        if step["done"]:
            scores.append(step["info"]["episode"]["r"] if task.measure == "mean_return" else step["info"][task.measure])

    evaluate_policy(model, make_vec_env(make, 20, 10_000), SB3_EPISODES, callback=note_end)
    return np.mean(scores), model.num_timesteps, seconds


def cells(futures):
    if not futures:
        return " | | "
    scores, steps, seconds = zip(*(future.result() for future in futures), strict=True)
    return (
        f"{', '.join(f'{score:.4g}' for score in scores)} | {np.median(steps) / 1e3:,.0f} k | {np.median(seconds):.1f}"
    )


def yardsticks(names):
    if "conv-snake" in names:
        yield f"The snake script scores {simbridge.evaluate('snake', control={'snake': 'script'})['mean_return']:.4g}."
    if "simple-spread" in names:
        result = simbridge.evaluate(TASKS["simple-spread"].game, episodes=EPISODES)
        yield f"Random play scores {result['mean_return']:.4g} ± {result['ci95']:.2g} in simple_spread."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"by default all: {', '.join(TASKS)}")
    parser.add_argument("--without-sb3", action="store_true")
    options = parser.parse_args()
    names = options.tasks or list(TASKS)
    print("| Task | Measure | simbridge, seed 0, 1, … | Steps | Seconds | SB3 | Steps | Seconds |\n" + "|---" * 8 + "|")
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        jobs = {
            name: [
                [
                    pool.submit(side, name, seed)
                    for seed in range(TASKS[name].seeds)
                    if side is ours or (TASKS[name].sb3 and not options.without_sb3)
                ]
                for side in (ours, theirs)
            ]
            for name in names
        }
        for name, sides in jobs.items():
            print(f"| {name} | `{TASKS[name].measure}` | {' | '.join(map(cells, sides))} |", flush=True)
    print("", *yardsticks(names), sep="\n")
