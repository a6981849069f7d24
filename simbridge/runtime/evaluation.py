"""Scores players on fixed seeds. Each world plays exactly one episode a round, so short episodes are not favoured."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from simbridge.core.arrays import Doubles, Indices
from simbridge.core.errors import UsageError
from simbridge.core.limits import int_if_whole
from simbridge.core.port import BrainPort
from simbridge.core.protocols import ActMode, Actor
from simbridge.core.python_worlds import AnyEnv, batched
from simbridge.core.seeds import seed_words
from simbridge.loops.loop import AgentEnvLoop
from simbridge.runtime.actors import RandomActor
from simbridge.runtime.driver import Driver
from simbridge.runtime.episodes import Limits, Round
from simbridge.runtime.interrupter import Interrupter
from simbridge.runtime.lineup import rows_by_player
from simbridge.runtime.repeats import Checksums, are_many, distinct_episodes
from simbridge.runtime.statistics import margin_factor

Figures = dict[str, float]
Rival = Callable[[str, bool], Actor | None]
"""From a brain's name, and whether it is the one being scored, to who drives it against that. None is its script."""
Progress = Callable[[int, int], object]
"""Gets the number of episodes that are over, and how many ticks the others have lasted."""

MAX_EPISODES = 2**24


@dataclass(frozen=True)
class Outcomes:
    """How each of a player's episodes went."""

    port: BrainPort
    columns: dict[str, Doubles]
    seatings: Indices
    openings: Indices
    others_returns: Doubles
    steps: int
    distinct: Indices | None
    """If the episodes were only copies of a few, one of each."""
    hit_a_limit: bool

    @property
    def returns(self) -> Doubles:
        return self.columns["mean_return"]

    def figures(self) -> Figures:
        """Returns the means. `episodes` and the interval leave out episodes that only repeat another."""
        returns = self.returns if self.distinct is None else self.returns[self.distinct]
        ci95 = float(margin_factor(len(returns)) * returns.std(ddof=1)) if len(returns) > 1 else 0.0
        means = {name: _mean_of_numbers(values) for name, values in self.columns.items()}
        due = {"win_rate": self.port.has_winners, "loss_rate": self.port.side_count > 1, "cut_short": False}
        means = {name: mean for name, mean in means.items() if mean or due.get(name, True)}
        return {"episodes": len(returns), "mean_return": means["mean_return"], "ci95": ci95, **means}


class Evaluator:
    """Gives the same figures for the same players, every time. Each plays as well as it can.

    A brain plays one side, each in turn. By default its rivals are scripts, or else the other players or random play.
    """

    def __init__(self, env: AnyEnv, episodes: int = 20, seed: int = 0) -> None:
        episodes = checked_episodes(episodes)
        self.env, self.episodes, self.seed = batched(env), episodes, seed

    def __call__(
        self, players: Mapping[str, Actor | None], rival: Rival | None = None, interrupter: Interrupter | None = None
    ) -> dict[str, Figures]:
        """Returns each brain's figures, or nothing if it is interrupted."""
        limits, results = Limits(interrupter=interrupter or Interrupter()), {}
        for brain, player in players.items():
            outcomes = self.play(brain, self._steady(player), rival or self.usual_rival(players), limits=limits)
            if limits.interrupter.should_stop:
                return {}
            results[brain] = outcomes.figures()
        return results

    def usual_rival(self, players: Mapping[str, Actor | None]) -> Rival:
        def rival(name: str, is_scored: bool) -> Actor | None:
            port = self.env.brains[name]
            if port.has_script:
                return None
            player = None if is_scored else self._steady(players.get(name))
            return player or RandomActor(port.action_mapper.spec, self.seed)

        return rival

    def play(
        self, brain: str, player: Actor | None, rival: Rival, *, episodes: int = 0, limits: Limits | None = None,
        enough_steps: float = math.inf, notes_openings: bool = False, progress: Progress | None = None,
    ) -> Outcomes:  # fmt: skip
        """Plays rounds until it has the episodes, or until one more round would probably pass `enough_steps`.

        The limits cut the first round short. A later round that meets them is left out.
        """
        env, port = self.env, self.env.brains[brain]
        episodes, limits = episodes or self.episodes, limits or Limits()
        drivers, own_rows = self._seat(brain, player, rival)
        loop, steps = AgentEnvLoop(env, drivers), 0
        rounds: list[Round] = []
        may_repeat = True
        for first in range(0, episodes, env.num_envs):
            if rounds and steps + steps / len(rounds) > min(enough_steps, limits.steps):
                break
            loop.reset(self.seed + first)
            latest = Round(loop, port, own_rows, may_repeat)
            shown = progress and functools.partial(_after, first, progress)
            latest.play(dataclasses.replace(limits, steps=limits.steps - steps), notes_openings, shown)
            steps += latest.steps
            if not (rounds and latest.hit_a_limit):
                rounds.append(latest)
            may_repeat = may_repeat and rounds[-1].courses.checksums is not None and not are_many(*_courses(rounds))
            if latest.hit_a_limit:
                break
        tables, unknown = [one.columns() for one in rounds], np.full(env.num_envs, np.nan)
        names = dict.fromkeys(name for table in tables for name in table)
        columns = {name: np.concatenate([table.get(name, unknown) for table in tables])[:episodes] for name in names}
        seatings = np.concatenate([one.seatings for one in rounds])[:episodes]
        openings = np.concatenate([one.openings for one in rounds])[:episodes]
        others_returns = np.concatenate([one.others_returns for one in rounds])[:episodes]
        distinct = None
        if may_repeat:
            starts, checksums = _courses(rounds)
            distinct = distinct_episodes(starts[:episodes], checksums[:episodes], columns["mean_return"])
        return Outcomes(port, columns, seatings, openings, others_returns, steps, distinct, rounds[0].hit_a_limit)

    def _seat(self, brain: str, player: Actor | None, rival: Rival) -> tuple[list[Driver], Indices]:
        """Returns the drivers of all the slots that are not scripted, and the rows of the player that is scored."""
        drivers = []
        for name, port in self.env.brains.items():
            lineup = ["rival"] if name != brain else ["own", "rival"] if port.side_count > 1 else ["own"]
            for role, rows in rows_by_player(name, port, [lineup]).items():
                actor = player if role == "own" else rival(name, name == brain)
                drivers += [Driver(port, rows, actor, ActMode.EXPLOIT)] if actor else []
                if role == "own":
                    own_rows = rows
        return drivers, own_rows

    def _steady(self, player: Actor | None) -> Actor | None:
        """A policy that samples is replaced by a copy, whose random stream starts in the same place each time."""
        policy = getattr(player, "policy", player)
        return policy.frozen_copy(self.seed) if getattr(policy, "acting", "") == "sampled" else player  # type: ignore[union-attr]


def checked_episodes(episodes: int) -> int:
    if not isinstance(episodes := int_if_whole(episodes), int) or not 1 <= episodes <= MAX_EPISODES:
        raise UsageError(f"episodes must be a whole number from 1 to {MAX_EPISODES:,}, not {episodes!r}.")
    return episodes


def unseen_seed(seed: int, purpose: str) -> int:
    return 2**32 + seed_words(seed, purpose, 1)[0]


def _courses(rounds: list[Round]) -> tuple[Checksums, Checksums]:
    """Returns how each episode of these rounds started, and the checksum of how it went."""
    checksums = [one.courses.checksums for one in rounds if one.courses.checksums is not None]
    return np.concatenate([one.courses.starts for one in rounds]), np.concatenate(checksums)


def _after(earlier: int, progress: Progress, over: int, ticks: int) -> None:
    progress(earlier + over, ticks)


def _mean_of_numbers(values: Doubles) -> float:
    known = values[~np.isnan(values)]
    with np.errstate(invalid="ignore"):  # infinities of both signs
        return float(known.mean()) if len(known) else math.nan
