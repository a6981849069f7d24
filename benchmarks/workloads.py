"""The work that both sides do, and how it is timed. Only the standard library, because the peers import it too."""

import time
from typing import NamedTuple

SIM_WORLDS = 4096


class Ppo(NamedTuple):
    worlds: int
    n_steps: int
    batch_size: int
    n_epochs: int
    hidden: tuple = (64, 64)
    activation: str = "tanh"
    shared: bool = False


PPO = {
    "ppo-wide": Ppo(1024, 32, 4096, 4),
    "ppo-narrow": Ppo(4, 128, 128, 4),
    "ppo-light": Ppo(4096, 64, 8192, 1, (128,), "gelu", shared=True),
    "imported": Ppo(16, 128, 512, 4),
}
OFF_POLICY = {"dqn": ("cartpole", "CartPole-v1", 8), "sac": ("pendulum", "Pendulum-v1", 1)}
"""Our game, the peers', and the worlds. Each tick has one update of REPLAY_BATCH, on ReLU layers of [64, 64]."""
REPLAY_BATCH = 128
NO_EVALUATION = {"eval": {"episodes": 0}}  # as on the peers' side


def ppo_settings(workload):
    work = PPO[workload]._asdict()
    network = {key: work.pop(key) for key in ("hidden", "activation", "shared")}
    return {"num_envs": work.pop("worlds"), "network": network, "ppo": work}


def rate(work, seconds=3.0):
    """`work` does some steps and returns how many. Its first call warms up, and is not counted."""
    work()
    steps, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        steps += work()
    return steps / (time.perf_counter() - start)


def short(rate):
    return f"{rate / 1e6:.3g} M" if rate >= 1e6 else f"{rate / 1e3:.3g} k"
