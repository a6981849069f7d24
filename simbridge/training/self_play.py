"""Keeps a pool of a brain's past selves to train against, with Elo ratings."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simbridge.core.arrays import Bools, Doubles, Indices
from simbridge.core.experience import Experiences
from simbridge.core.port import BrainPort
from simbridge.core.protocols import ActMode
from simbridge.core.seeds import seed_words
from simbridge.core.selection import Requests, SlotRows, selected
from simbridge.core.state import State, copy_arrays
from simbridge.jit.tasks import Task, TaskKernel
from simbridge.rl.policy import Policy
from simbridge.runs.config import SelfPlayConfig
from simbridge.runtime.actors import random_below

FIRST_RATING = 1000.0


@dataclass
class PastSelf:
    """Holds a frozen copy of the learner, and the rating that the learner had when it was made."""

    policy: Policy
    rating: float


class Games(NamedTuple):
    """Describes each world's episode. The tables have a row for each world and a column for each seat."""

    opponents: Indices
    """The number of the past self that each world faces."""
    is_learner: Bools
    is_opponent: Bools
    has_won: Bools
    won_now: Bools
    """The port's `won`."""
    ended: Bools


class OpponentPool:
    """Drives some slots with the learner's past selves. Each world faces one for an episode, and then draws another.

    Args:
        learner: the policy to take copies of.
        port: the brain's port.
        rows: the learner's rows of the port, and the pool's own.
        ended: the worlds' flags for an episode that has just ended.
        config: how many past selves to keep, and how often to add one.
        seed: picks the opponents, and their random streams.
    """

    def __init__(
        self,
        learner: Policy,
        port: BrainPort,
        rows: tuple[Indices, Indices],
        ended: Bools,
        config: SelfPlayConfig,
        seed: int,
    ) -> None:
        self.members: dict[int, PastSelf] = {}
        """The past selves, by the update at which each was copied. One that is too old stays until its episodes end."""
        self.has_memory = learner.has_memory
        self._learner, self._config = learner, config
        self._rating = np.array([FIRST_RATING])
        won = port.won.reshape(len(ended), -1)
        is_learner, is_opponent = (np.isin(np.arange(won.size), own).reshape(won.shape) for own in rows)
        self._games = Games(np.zeros(len(ended), np.int64), is_learner, is_opponent, np.zeros_like(won), won, ended)
        self.reseed(seed)
        self.snapshot_if_due(0)

    @property
    def rating(self) -> float:
        """The learner's Elo rating."""
        return float(self._rating[0])

    def reseed(self, seed: int) -> None:
        """Starts the random stream that picks opponents again, from this seed."""
        self._random = np.random.default_rng(seed_words(seed, "opponents", 4))

    def snapshot_if_due(self, updates: int) -> bool:
        """Adds a copy of the learner if it has made enough updates. If this returns True, make the tasks again."""
        if self.members and updates < max(self.members) + self._config.snapshot_every:
            return False
        self.members[updates] = PastSelf(self._learner.frozen_copy(int(self._random.integers(2**62))), self.rating)
        in_play = self._games.opponents[self._games.is_opponent.any(axis=1)]
        kept = {*list(self.members)[-self._config.pool_size :], *np.unique(in_play).tolist()}
        self.members = {number: member for number, member in self.members.items() if number in kept}
        return True

    def act_tasks(self, requests: Requests, mode: ActMode) -> list[Task]:
        """Returns a task that shares the requests out among the past selves, and then each one's own tasks."""
        numbers, selection = np.array(list(self.members), np.int64), requests.selection
        asked = np.zeros((len(numbers), len(requests.actions)), np.bool_)
        tasks = [_share_out.task(lambda: (selection, self._games.opponents, numbers, asked))]
        for member, flags in zip(self.members.values(), asked, strict=True):
            own = requests._replace(selection=SlotRows.of_flagged(flags, selection.row_of_slot))
            tasks += member.policy.act_tasks(own, mode)
        return tasks

    def observe_tasks(self, selection: SlotRows, experiences: Experiences) -> list[Task]:
        """Returns the tasks that rate the episodes which have just ended, and draw those worlds' next opponents."""
        members, games = self.members.values(), self._games
        numbers, ratings = np.array(list(self.members), np.int64), np.array([member.rating for member in members])
        return [
            *(task for member in members for task in member.policy.observe_tasks(selection, experiences)),
            _rate_games.task(lambda: (games, numbers, ratings, self._rating)),
            _draw_opponents.task(lambda: (games, numbers[-self._config.pool_size :], self._random.bit_generator)),
        ]

    def forget(self, slots: Indices) -> None:
        """Clears the memory that each past self has of these slots."""
        for member in self.members.values():
            member.policy.forget(slots)

    def state(self) -> State:
        """Returns the past selves, the ratings, the random stream and the episodes under way."""
        members = {str(number): {"rating": m.rating, "policy": m.policy.state()} for number, m in self.members.items()}
        games = {"opponents": self._games.opponents, "winners": self._games.has_won}
        return {"rating": self.rating, "members": members, "random": self._random.bit_generator.state, **games}

    def restore(self, state: State) -> None:
        """Takes up what `state` returned."""
        self._rating[0], self._random.bit_generator.state, self.members = state["rating"], state["random"], {}
        for number in sorted(map(int, state["members"])):
            self.members[number] = PastSelf(self._learner.frozen_copy(), state["members"][str(number)]["rating"])
            self.members[number].policy.restore(state["members"][str(number)]["policy"])
        copy_arrays(self.state(), state)


@TaskKernel
def _share_out(selection: SlotRows, opponents: Indices, numbers: Indices, asked: Bools) -> int:
    """Flags, in each past self's row of `asked`, the selected rows of the worlds that face it."""
    _, rows = selected(selection)
    per_world = asked.shape[1] // len(opponents)
    for member in range(len(numbers)):
        for row in range(asked.shape[1]):
            asked[member, row] = False
    for row in rows:
        asked[_position(numbers, opponents[row // per_world]), row] = True
    return 0


@TaskKernel
def _rate_games(games: Games, numbers: Indices, ratings: Doubles, learner_rating: Doubles) -> int:
    surprise, rated = 0.0, 0
    for world in range(len(games.ended)):
        has_learner = has_opponent = won = lost = False
        for seat in range(games.has_won.shape[1]):
            has_won = games.has_won[world, seat] | games.won_now[world, seat]
            games.has_won[world, seat] = has_won and not games.ended[world]
            has_learner |= games.is_learner[world, seat]
            has_opponent |= games.is_opponent[world, seat]
            won |= has_won & games.is_learner[world, seat]
            lost |= has_won & games.is_opponent[world, seat]
        if games.ended[world] and has_learner and has_opponent:
            lead = learner_rating[0] - ratings[_position(numbers, games.opponents[world])]
            surprise += 0.5 + (int(won) - int(lost)) / 2 - 1 / (1 + 10 ** (-lead / 400))
            rated += 1
    if rated:  # Thousands of games may end at once, and at Elo's usual step they would overshoot.
        learner_rating[0] += surprise * min(2.0, 400 / rated)
    return 0


@TaskKernel
def _draw_opponents(games: Games, numbers: Indices, random: Any) -> int:
    for world in range(len(games.ended)):
        if games.ended[world]:
            games.opponents[world] = numbers[random_below(random, len(numbers))]
    return 0


def _position(numbers: Indices, number: int) -> int:
    """Finds a past self among the members. One that is unknown, as in a damaged checkpoint, counts as the latest."""
    position = 0
    while position < len(numbers) - 1 and numbers[position] != number:
        position += 1
    return position
