"""Measures how fast a game simulates."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from simbridge.catalog.game_with_run import GameWithRun
from simbridge.catalog.games import GameLike
from simbridge.core.errors import UsageError
from simbridge.core.protocols import ActMode, BatchedEnv
from simbridge.runtime.actors import RandomActor

_PREPARED_TICKS = 64


def bench(
    game: GameLike,
    *,
    num_envs: int | None = None,
    threads: int | None = None,
    steps: int | None = None,
    seconds: float = 2.0,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, float]:
    """Times one call a tick, on random actions from outside. Drawing them is not counted.

    Runs for `steps` decisions if that is given, and otherwise for `seconds`. By default there are 4,096 worlds, or
    16 of an imported game.
    """
    if (steps is not None and steps < 1) or not seconds > 0:
        raise UsageError(f"bench needs steps and seconds above 0, not {steps if steps is not None else seconds}.")
    subject = GameWithRun.named(game, None, overrides)
    count = (4096 if subject.game.is_compiled else 16) if num_envs is None else num_envs
    with subject.game.open(subject.settings, count, 0, threads=threads) as env:
        return _timed(env, steps, seconds)


def _timed(env: BatchedEnv, steps: int | None, seconds: float) -> dict[str, float]:
    ports, num_envs = env.brains, env.num_envs
    actors = {name: RandomActor(port.action_mapper.spec) for name, port in ports.items()}

    def random_actions(name: str) -> Any:
        return actors[name].act_batch(ports[name].observations, ActMode.EXPLORE, masks=ports[name].masks)

    prepared = [{name: random_actions(name) for name in ports} for _ in range(_PREPARED_TICKS)]
    masked = [name for name, port in ports.items() if port.masks is not None]
    decisions = ticks = 0
    elapsed = 0.0
    while (decisions if ports else ticks * num_envs) < steps if steps else elapsed < seconds:
        actions = prepared[ticks % _PREPARED_TICKS]
        for name in masked:
            actions[name] = random_actions(name)
        decisions += sum(int(np.count_nonzero(port.deciding)) for port in ports.values())
        began = time.perf_counter()
        for name, port in ports.items():
            port.actions[...] = actions[name]
        env.step()
        elapsed += time.perf_counter() - began
        ticks += 1
    return {
        "steps": decisions,
        "seconds": elapsed,
        "steps_per_second": decisions / elapsed,
        "world_steps_per_second": ticks * num_envs / elapsed,
    }
