"""Scores players on fixed seeds. Each world plays exactly one episode a round, so short episodes are not favoured."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from simbridge.core.arrays import Doubles, Indices
from simbridge.core.errors import UsageError
from simbridge.core.limits import int_if_whole
from simbridge.core.port import BrainPort
from simbridge.core.protocols import ActMode, Actor
from simbridge.core.python_worlds import AnyEnv, batched
from simbridge.core.seeds import seed_words
from simbridge.runtime.actors import RandomActor
from simbridge.runtime.driver import DrivenEnv, Driver, policy_if_any
from simbridge.runtime.episodes import Cutoff, OnProgress, Round
from simbridge.runtime.interrupter import Interrupter
from simbridge.runtime.lineup import rows_by_player
from simbridge.runtime.repeats import Hashes, are_many, distinct_episodes
from simbridge.runtime.statistics import margin_factor

Figures = dict[str, float]
Rival = Callable[[str, bool], Actor | None]
"""This gets a brain's name, and whether it is being scored. It returns the rival, or None for the script."""

MAX_EPISODES = 2**24


@dataclass(frozen=True)
class EpisodeResults:
    """Says how each of a player's episodes went. Every array has an item for each episode."""

    port: BrainPort
    columns: dict[str, Doubles]
    """Each figure, such as the return or one of the game's metrics."""
    rotations: Indices
    """How far the players were rotated through the sides."""
    openings: Indices
    """A number for a rival's first decision, or -1 if none was noted."""
    others_returns: Doubles
    """What the other brains earned together."""
    steps: int
    distinct: Indices | None
    """If the episodes were only copies of a few, one of each."""
    was_cut_off: bool

    @property
    def returns(self) -> Doubles:
        """The return of each episode."""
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
    """Scores players on fixed seeds, so that the same players get the same figures every time.

    Each plays as well as it can. A brain plays one side, each in turn. By default its rivals are the scripts, or else
    the other players or random play.

    Args:
        env: what `simbridge.make_env` returns, one `Env`, or a list of them. The evaluator resets it, so it should not
            be the one that is trained in.
        episodes: how many episodes each brain plays.
        seed: picks the episodes.

    Example:
        ```python
        evaluator = simbridge.Evaluator(simbridge.make_env("pong", 20), episodes=100)
        print(evaluator({"paddle": simbridge.load_policy("runs/pong")})["paddle"]["win_rate"])
        ```
    """

    def __init__(self, env: AnyEnv, episodes: int = 20, seed: int = 0) -> None:
        episodes = checked_episodes(episodes)
        self.env, self.episodes, self.seed = batched(env), episodes, seed

    def __call__(
        self, players: Mapping[str, Actor | None], rival: Rival | None = None, interrupter: Interrupter | None = None
    ) -> dict[str, Figures]:
        """Scores each brain's player, or its script for None. Returns figures by brain, or none if interrupted."""
        cutoff, results = Cutoff(interrupter=interrupter or Interrupter()), {}
        for brain, player in players.items():
            outcomes = self.play(brain, self._repeatable(player), rival or self.usual_rival(players), cutoff=cutoff)
            if cutoff.interrupter.should_stop:
                return {}
            results[brain] = outcomes.figures()
        return results

    def usual_rival(self, players: Mapping[str, Actor | None]) -> Rival:
        """Returns the default choice of rivals: a brain's script, or else its player, or else random play."""

        def rival(name: str, is_scored: bool) -> Actor | None:
            port = self.env.brains[name]
            if port.has_script:
                return None
            player = None if is_scored else self._repeatable(players.get(name))
            return player or RandomActor(port.action_mapper.spec, self.seed)

        return rival

    def play(
        self,
        brain: str,
        player: Actor | None,
        rival: Rival,
        *,
        episodes: int = 0,
        cutoff: Cutoff | None = None,
        enough_steps: float = math.inf,
        notes_openings: bool = False,
        progress: OnProgress | None = None,
    ) -> EpisodeResults:
        """Plays rounds until it has the episodes, or until one more round would probably pass `enough_steps`.

        The cutoff may cut the first round short. A later round that meets it is left out.
        """
        env, port = self.env, self.env.brains[brain]
        episodes, cutoff = episodes or self.episodes, cutoff or Cutoff()
        drivers, own_rows = self._drivers(brain, player, rival)
        driven, steps = DrivenEnv(env, drivers), 0
        rounds: list[Round] = []
        may_repeat = True
        for first in range(0, episodes, env.num_envs):
            if rounds and steps + steps / len(rounds) > min(enough_steps, cutoff.steps):
                break
            driven.reset(self.seed + first)
            latest = Round(driven, port, own_rows, may_repeat)
            shown = progress and functools.partial(_report_progress, progress, first)
            latest.play(dataclasses.replace(cutoff, steps=cutoff.steps - steps), notes_openings, shown)
            steps += latest.steps
            if not (rounds and latest.was_cut_off):
                rounds.append(latest)
            may_repeat = may_repeat and rounds[-1].hashes.of_episodes is not None and not are_many(*_hashes(rounds))
            if latest.was_cut_off:
                break

        def joined(arrays: Iterable[np.ndarray]) -> np.ndarray:
            return np.concatenate(list(arrays))[:episodes]

        tables, others_returns = zip(*(one.finish() for one in rounds), strict=True)
        names, unknown = dict.fromkeys(name for table in tables for name in table), np.full(env.num_envs, np.nan)
        columns = {name: joined(table.get(name, unknown) for table in tables) for name in names}
        rotations, openings = joined(one.rotations for one in rounds), joined(one.openings for one in rounds)
        distinct = None
        if may_repeat:
            starts, hashes = _hashes(rounds)
            distinct = distinct_episodes(starts[:episodes], hashes[:episodes], columns["mean_return"])
        was_cut_off = rounds[0].was_cut_off
        return EpisodeResults(port, columns, rotations, openings, joined(others_returns), steps, distinct, was_cut_off)

    def _drivers(self, brain: str, player: Actor | None, rival: Rival) -> tuple[list[Driver], Indices]:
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

    def _repeatable(self, player: Actor | None) -> Actor | None:
        """Returns the player or, if it samples, a copy whose random stream starts in the same place each time."""
        policy = policy_if_any(player)
        return policy.frozen_copy(self.seed) if policy and policy.acting == "sampled" else player


def checked_episodes(episodes: int) -> int:
    """Returns a number of episodes as an int, or refuses it."""
    if not isinstance(episodes := int_if_whole(episodes), int) or not 1 <= episodes <= MAX_EPISODES:
        raise UsageError(f"episodes must be a whole number from 1 to {MAX_EPISODES:,}, not {episodes!r}.")
    return episodes


def unseen_seed(seed: int, purpose: str) -> int:
    """Returns a seed for worlds that a run with this seed has never trained in."""
    return 2**32 + seed_words(seed, purpose, 1)[0]


def _hashes(rounds: list[Round]) -> tuple[Hashes, Hashes]:
    """Returns the hashes of how each episode of these rounds started, and of how it went."""
    of_episodes = [one.hashes.of_episodes for one in rounds if one.hashes.of_episodes is not None]
    return np.concatenate([one.hashes.of_starts for one in rounds]), np.concatenate(of_episodes)


def _report_progress(progress: OnProgress, earlier_episodes: int, episodes: int, ticks: int) -> None:
    progress(earlier_episodes + episodes, ticks)


def _mean_of_numbers(values: Doubles) -> float:
    known = values[~np.isnan(values)]
    with np.errstate(invalid="ignore"):  # infinities of both signs
        return float(known.mean()) if len(known) else math.nan
