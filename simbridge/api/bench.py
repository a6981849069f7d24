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
    """Measures how fast a game simulates when it is stepped from Python, on random actions.

    The time that it takes to choose those actions is not counted.

    Args:
        game: A game, as `train` takes it.
        num_envs: How many worlds step side by side: by default 4,096, or 16 of an imported game.
        threads: How many threads to use, by default one for each core.
        steps: How many decisions to run for, in place of `seconds`.
        seconds: How long to run for.
        overrides: The game's settings, as in `{"game.gravity": 5}`.

    Returns:
        The `steps`, the `seconds`, `steps_per_second`, and `world_steps_per_second`, which counts every world's ticks.
    """
    if (steps is not None and steps < 1) or not seconds > 0:
        raise UsageError(f"bench needs steps and seconds above 0, not {steps if steps is not None else seconds}.")
    found = GameWithRun.named(game, None, overrides)
    count = (4096 if found.game.is_compiled else 16) if num_envs is None else num_envs
    with found.game.open(found.settings, count, 0, threads=threads) as env:
        return _timed(env, steps, seconds)


def _timed(env: BatchedEnv, steps: int | None, seconds: float) -> dict[str, float]:
    """Steps the worlds on random actions until the steps or the seconds are reached, and returns their speed."""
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
