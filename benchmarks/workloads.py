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
}


def rate(work, seconds=3.0):
    """`work` does some steps and returns how many. Its first call warms up, and is not counted."""
    work()
    steps, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        steps += work()
    return steps / (time.perf_counter() - start)


def short(rate):
    return f"{rate / 1e6:.3g} M" if rate >= 1e6 else f"{rate / 1e3:.3g} k"
