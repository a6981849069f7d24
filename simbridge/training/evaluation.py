"""Scores players on fixed seeds. Each world plays exactly one episode a round, so short episodes are not favoured."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from simbridge.core.arrays import Doubles, Indices
from simbridge.core.errors import UsageError
from simbridge.core.limits import whole
from simbridge.core.port import BrainPort
from simbridge.core.protocols import ActMode, Actor
from simbridge.core.seats import batched
from simbridge.core.seeds import seed_words
from simbridge.training.actors import RandomActor
from simbridge.training.driver import Driver
from simbridge.training.lineup import rows_by_player
from simbridge.training.loop import AgentEnvLoop, AnyEnv, Interrupter
from simbridge.training.statistics import EPISODES, LENGTH, RETURN, WINS, EpisodeTotals

Figures = dict[str, float]
Rival = Callable[[str, bool], Actor | None]
"""From a brain's name, and whether it is the one being scored, to who drives it against that. None is its script."""

MAX_EPISODES = 2**24
MOST_TICKS = 30_000
"""Of an episode in an environment that states no time limit."""


class Evaluator:
    """Gives the same figures for the same players, every time. They take their best actions.

    A brain plays one side, each in turn. By default its rivals are scripts, or else the other players or random play.
    """

    def __init__(self, env: AnyEnv, episodes: int = 20, seed: int = 0) -> None:
        episodes = checked_episodes(episodes)
        self.env, self.episodes, self.seed = batched(env), episodes, seed

    def __call__(
        self, players: Mapping[str, Actor | None], rival: Rival | None = None, interrupter: Interrupter | None = None
    ) -> dict[str, Figures]:
        """Each brain's figures. Nothing if it is interrupted."""

        def usual_rival(name: str, is_scored: bool) -> Actor | None:
            port = self.env.brains[name]
            if port.has_script:
                return None
            return (None if is_scored else players.get(name)) or RandomActor(port.action_mapper.spec, self.seed)

        results = {}
        for brain, player in players.items():
            drivers = []
            for name, port in self.env.brains.items():
                lineup = ["rival"] if name != brain else ["own", "rival"] if port.side_count > 1 else ["own"]
                for role, rows in rows_by_player(name, port, [lineup]).items():
                    actor = player if role == "own" else (rival or usual_rival)(name, name == brain)
                    drivers += [Driver(port, rows, actor, ActMode.EXPLOIT)] if actor else []
                    if role == "own":
                        own_rows = rows
            loop, columns = AgentEnvLoop(self.env, drivers), defaultdict[str, list[float]](list)
            for first in range(0, self.episodes, self.env.num_envs):
                loop.reset(self.seed + first)
                for name, values in _play_round(loop, self.env.brains[brain], own_rows, interrupter).items():
                    columns[name] += values[: self.episodes - first].tolist()
                if interrupter and interrupter.should_stop:
                    return {}
            results[brain] = _summary(columns, self.env.brains[brain].side_count > 1)
        return results


def checked_episodes(episodes: int) -> int:
    if not isinstance(episodes := whole(episodes), int) or not 1 <= episodes <= MAX_EPISODES:
        raise UsageError(f"episodes must be a whole number from 1 to {MAX_EPISODES:,}, not {episodes!r}.")
    return episodes


def unseen_seed(seed: int, purpose: str) -> int:
    return 2**32 + seed_words(seed, purpose, 1)[0]


def _play_round(
    loop: AgentEnvLoop, port: BrainPort, rows: Indices, interrupter: Interrupter | None
) -> dict[str, Doubles]:
    """A world's return is the mean over the lives that were lived in `rows`. It is won if any of them won."""
    env, all_rows = loop.env, np.arange(len(port.actions))
    totals = EpisodeTotals(len(all_rows))
    running, at_the_end = totals.table.reshape(env.num_envs, port.per_world, -1), np.zeros_like(totals.table)
    playing, metrics = np.ones(env.num_envs, np.bool_), defaultdict[str, Doubles](lambda: np.zeros(env.num_envs))
    for _ in range(env.time_limit or MOST_TICKS):
        loop.tick()
        totals.add_tick(port, all_rows)
        if len(finished := (playing & env.ended).nonzero()[0]):
            at_the_end.reshape(running.shape)[finished], playing[finished] = running[finished], False
            for name, values in env.metrics.items():
                metrics[name][finished] = values[finished]
            if not playing.any():
                break
        if interrupter and interrupter.should_stop:
            break
    totals.end_lives()
    at_the_end.reshape(running.shape)[playing] = running[playing]

    is_own = np.isin(all_rows, rows)[:, None]
    own, others = ((at_the_end * chosen).reshape(running.shape).sum(axis=1) for chosen in (is_own, ~is_own))
    lives, won = np.maximum(own[:, EPISODES], 1), own[:, WINS] > 0
    return {
        "mean_return": own[:, RETURN] / lives, "mean_length": own[:, LENGTH] / lives, "win_rate": won * 1.0,
        "loss_rate": (others[:, WINS] > 0) * ~won * 1.0, "cut_short": playing * 1.0, **metrics,
    }  # fmt: skip


def _summary(columns: Mapping[str, list[float]], has_sides: bool) -> Figures:
    returns = np.array(columns["mean_return"])
    ci95 = float(1.96 * returns.std(ddof=1) / math.sqrt(len(returns))) if len(returns) > 1 else 0.0
    means = {name: float(np.mean(values)) for name, values in columns.items()}
    for name, is_due in ("win_rate", has_sides), ("loss_rate", has_sides), ("cut_short", False):
        if not (is_due or means[name]):
            del means[name]
    return {"episodes": len(returns), "mean_return": means["mean_return"], "ci95": ci95, **means}
