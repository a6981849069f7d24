"""A pool of a brain's past selves to train against, with Elo ratings."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from simbridge.core.arrays import Bools, Floats, Indices
from simbridge.core.port import BrainPort
from simbridge.core.protocols import ActMode
from simbridge.core.seeds import seed_words
from simbridge.core.state import State, copy_arrays
from simbridge.rl.policy import Policy
from simbridge.runs.config import SelfPlayConfig

FIRST_RATING = 1000.0


@dataclass
class PastSelf:
    policy: Policy
    rating: float


class OpponentPool:
    """An actor. Each world faces one past self for a whole episode, and draws another at its reset."""

    def __init__(
        self, learner: Policy, port: BrainPort, rows: Indices, learner_rows: Indices, config: SelfPlayConfig, seed: int
    ) -> None:
        self.rating = FIRST_RATING
        """The learner's. A past self keeps the rating that the learner had when it was copied."""
        self.members: dict[int, PastSelf] = {}
        """By the update at which each was copied. One that has left the pool stays until its episodes end."""
        self._learner, self._port, self._config = learner, port, config
        self.has_memory = learner.has_memory
        self.reseed(seed)
        self._world_of_slot = rows // port.per_world
        seats = np.zeros((2, len(port.actions)), np.bool_)
        seats[0, learner_rows], seats[1, rows] = True, True
        self._seats = seats.reshape(2, -1, port.per_world)
        self._in_play = self._seats[0].any(axis=1) & self._seats[1].any(axis=1)
        self._winners = np.zeros(self._seats.shape[1:], np.bool_)
        self.opponents = np.zeros(len(self._in_play), np.int64)
        """The member that each world faces."""
        self.snapshot_if_due(0)

    def reseed(self, seed: int) -> None:
        self._random = np.random.default_rng(seed_words(seed, "opponents", 4))

    def snapshot_if_due(self, updates: int) -> bool:
        if not self.members or updates >= max(self.members) + self._config.snapshot_every:
            self.members[updates] = PastSelf(self._learner.frozen_copy(int(self._random.integers(2**62))), self.rating)
            kept = {*self._drawable(), *np.unique(self.opponents[self._world_of_slot]).tolist()}
            self.members = {number: member for number, member in self.members.items() if number in kept}
            return True
        return False

    def after_tick(self, ended: Bools) -> None:
        self._winners |= self._port.won.reshape(self._winners.shape)
        worlds = ended.nonzero()[0]
        rated = worlds[self._in_play[worlds]]
        if len(rated):
            won, lost = ((seats[rated] & self._winners[rated]).any(axis=1) for seats in self._seats)
            ratings = np.array([self.members[number].rating for number in self.opponents[rated].tolist()])
            surprise = 0.5 + (won.astype(float) - lost) / 2 - 1 / (1 + 10 ** ((ratings - self.rating) / 400))
            # Thousands of games may end at once, and at Elo's usual step they would overshoot.
            self.rating += float(surprise.sum()) * min(2.0, 400 / len(rated))
        self._winners[worlds] = False
        self.opponents[worlds] = self._random.choice(self._drawable(), len(worlds))

    def act_batch(
        self, observations: ArrayLike, mode: ActMode, *, slots: ArrayLike | None = None, masks: ArrayLike | None = None
    ) -> Floats:
        seen = np.asarray(observations)
        places = np.arange(len(seen)) if slots is None else np.asarray(slots)
        facing = self.opponents[self._world_of_slot[places]]
        actions = np.empty((len(seen), self._port.actions.shape[1]), np.float32)
        for number, member in self.members.items():
            if len(rows := (facing == number).nonzero()[0]):
                allowed = None if masks is None else np.asarray(masks).take(rows, axis=0)
                actions[rows] = member.policy.act_batch(
                    seen.take(rows, axis=0), mode, slots=places[rows], masks=allowed
                )
        return actions

    def forget(self, slots: Indices) -> None:
        for member in self.members.values():
            member.policy.forget(slots)

    def state(self) -> State:
        members = {str(number): {"rating": m.rating, "policy": m.policy.state()} for number, m in self.members.items()}
        games = {"opponents": self.opponents, "winners": self._winners}
        return {"rating": self.rating, "members": members, "random": self._random.bit_generator.state, **games}

    def restore(self, state: State) -> None:
        self.rating, self._random.bit_generator.state, self.members = state["rating"], state["random"], {}
        for number in sorted(map(int, state["members"])):
            self.members[number] = PastSelf(self._learner.frozen_copy(), state["members"][str(number)]["rating"])
            self.members[number].policy.restore(state["members"][str(number)]["policy"])
        copy_arrays(self.state(), state)

    def _drawable(self) -> list[int]:
        return list(self.members)[-self._config.pool_size :]
