"""Scores some slots over exactly one episode of each world, so that short episodes are not favoured."""

import math

import numpy as np

from simbridge.core.arrays import Indices
from simbridge.core.port import BrainPort
from simbridge.training.loop import AgentEnvLoop
from simbridge.training.statistics import EPISODES, LENGTH, RETURN, WINS, EpisodeTotals


def score(loop: AgentEnvLoop, port: BrainPort, rows: Indices) -> dict[str, float]:
    """A world's return is the mean over the lives that were lived in `rows`. It is won if any of them won."""
    env, totals = loop.env, EpisodeTotals(port, rows)
    world_of_row = rows // port.per_world
    playing = np.ones(env.num_envs, np.bool_)
    sums = np.zeros((env.num_envs, totals.table.shape[1]))
    metrics = {name: np.zeros(env.num_envs) for name in env.metrics}
    while playing.any():
        loop.tick()
        totals.add_tick()
        finished = playing & env.ended
        if finished.any():
            theirs = finished[world_of_row]
            np.add.at(sums, world_of_row[theirs], totals.table[theirs])
            for name, values in metrics.items():
                values[finished] = env.metrics[name][finished]
            playing &= ~finished

    lives = np.maximum(sums[:, EPISODES], 1)
    returns = sums[:, RETURN] / lives
    result = {
        "episodes": env.num_envs,
        "mean_return": float(returns.mean()),
        "ci95": float(1.96 * returns.std(ddof=1) / math.sqrt(len(returns))) if len(returns) > 1 else 0.0,
        "mean_length": float((sums[:, LENGTH] / lives).mean()),
    }
    if port.side_count > 1 or sums[:, WINS].any():
        result["win_rate"] = float((sums[:, WINS] > 0).mean())
    return {name: float(values.mean()) for name, values in metrics.items()} | result
