"""Shows compiled worlds as one of their agents sees them: a step lasts from one of its decisions to the next."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from simbridge.bridges import spaces
from simbridge.core.arrays import Bools, Floats
from simbridge.core.errors import GameError, UsageError
from simbridge.core.specs import ActionSpec
from simbridge.core.state import State
from simbridge.engine.ecs.resources import Rng
from simbridge.engine.worlds import Worlds
from simbridge.runtime.driver import DrivenEnv, Driver
from simbridge.runtime.tick import MOST_IDLE_TICKS, Tick


class OneSeat:
    """Presents one seat of a brain as a single-agent environment, in which an episode is one life.

    Its arrays are views with a row for each world. `others` drive the remaining slots, apart from the scripted ones.
    """

    def __init__(self, worlds: Worlds, brain: str, seat: int, others: Sequence[Driver]) -> None:
        self.worlds, port = worlds, worlds.brains[brain]
        self.spec, own = port.action_mapper.spec, slice(seat, None, port.per_world)
        self._others = others
        self._driven = DrivenEnv(worlds, others)
        self._waiting = np.zeros_like(worlds.ended)
        """The worlds that must tick on, because the seat has not yet been asked again."""
        port.scripted[own] = False
        self._is_steady, self._deciding, self.actions = port.steady, port.deciding[own], port.actions[own]
        self.observations, self.final_observations = port.observations[own], port.final_observations[own]
        self.rewards, self.terminated, self.truncated = port.rewards[own], port.terminated[own], port.truncated[own]
        self.won, self.masks = port.won[own], None if port.masks is None else port.masks[own]
        self.final_masks = None if port.final_masks is None else port.final_masks[own]
        self.world_ended = worlds.ended if port.steady else np.zeros_like(worlds.ended)
        """Where the world's episode ended along with the life, so that its metrics are there."""
        self.observation_space, self.action_space = (
            spaces.observation_space(port.encoder.size),
            spaces.action_space(self.spec),
        )
        self._is_pair = bool(self.spec.branches and self.spec.ranges)

    def take_actions(self, actions: Any) -> Bools | None:
        """Writes an action for each world. With masks, it replaces those that are not allowed and flags them."""
        if self._is_pair:
            actions = np.hstack([np.reshape(part, (len(self.actions), -1)) for part in actions])
        try:
            self.actions[...] = np.asarray(actions).reshape(self.actions.shape)
        except (TypeError, ValueError):
            raise UsageError(
                f"Expected {len(self.actions)} action(s) of {self.action_space}, not {actions!r}."
            ) from None
        return None if self.masks is None else make_legal(self.spec, self.actions, self.masks)

    def masks_now(self, are_over: Bools | bool) -> Bools:
        """Returns each world's mask. A life that has timed out gets its last one, and a terminated one allows all."""
        assert self.masks is not None and self.final_masks is not None
        return np.where(np.reshape(are_over, (-1, 1)), self.final_masks | self.terminated[:, None], self.masks)

    def step(self) -> None:
        """Advances each world until the seat must decide again, or its life has ended."""
        if self._is_steady:
            self._tick()
            return
        self._waiting.fill(True)
        self.world_ended.fill(False)
        while self._waiting.any():
            self._tick()
            self.world_ended |= self.worlds.ended
            self._waiting &= ~(self._deciding | self.terminated | self.truncated)

    def cut_short(self, chosen: Bools) -> None:
        """Takes what these worlds show now as the last of their episodes, for a time limit from outside the game."""
        self.final_observations[chosen] = self.observations[chosen]
        if self.masks is not None and self.final_masks is not None:
            self.final_masks[chosen] = self.masks[chosen]

    def restart(self, chosen: Bools, seed: int | None = None, own_seeds: Sequence[int | None] = ()) -> None:
        """Starts new episodes, and plays them up to the seat's first decision.

        From `seed`, each world gets a stream of its own. With one of `own_seeds`, it starts as a lone world would.
        """
        if seed is None:
            self.worlds.restart(chosen)
        else:
            self.worlds.reset(seed, chosen.nonzero()[0])
            self._driven.reseed_players(seed)
        if own_seeds:
            self._seed_each({world: own for world, own in enumerate(own_seeds) if own is not None and chosen[world]})
        for driver in self._others:
            driver.leave(chosen.nonzero()[0])
        for _ in () if self._is_steady else range(MOST_IDLE_TICKS):
            if not np.logical_and(chosen, ~self._deciding, out=self._waiting).any():
                return
            self._tick()
        if not self._is_steady:
            raise GameError(f"The seat was not asked for a decision in {MOST_IDLE_TICKS:,} ticks. Is it ever filled?")

    def snapshot(self) -> State:
        """Returns a copy of the worlds and of the other players' states."""
        players: list[Any] = [driver.actor for driver in self._others]
        rest = {"players": [player.state() for player in players], "world_ended": self.world_ended}
        return {"worlds": self.worlds.snapshot(), **copy.deepcopy(rest)}

    def restore(self, snapshot: State) -> None:
        """Puts the worlds and the other players back as `snapshot` found them."""
        self.worlds.restore(snapshot["worlds"])
        self.world_ended[:] = snapshot["world_ended"]
        players: list[Any] = [driver.actor for driver in self._others]
        for player, state in zip(players, snapshot["players"], strict=True):
            player.restore(state)

    @functools.cached_property
    def _tick(self) -> Callable[[], object]:
        """The function that advances the waiting worlds by one tick. With no other players, that is just a step."""
        if self._is_steady:
            step, running = self.worlds.step, None
        else:
            step, running = functools.partial(self.worlds.step, running=self._waiting), self._waiting
        return Tick(self._driven, step=step, running=running).run if self._others else step

    def _seed_each(self, seeds: dict[int, int]) -> None:
        for world, seed in seeds.items():
            self.worlds.reset(seed, [world])
        if seeds:
            # A stream is also keyed by its world's number, so each starts over as the first world.
            seeded, keys = np.array(list(seeds)), self.worlds.layout.tables[Rng].columns
            for name, value in ("world", 0), ("episode", -1):
                self.worlds.memory.write(keys[name], seeded, value)
            self.worlds.restart(np.isin(np.arange(self.worlds.num_envs), seeded))
            self._driven.reseed_players(next(iter(seeds.values())))


def make_legal(spec: ActionSpec, actions: Floats, masks: Bools) -> Bools:
    """Replaces each forbidden choice by the first allowed one, for trainers that know no masks. Flags those rows."""
    replaced, start = np.zeros(len(actions), np.bool_), 0
    for column, branch in enumerate(spec.branches):
        allowed = masks[:, start : (start := start + len(branch.labels))]
        forbidden = ((actions[:, column, None] == np.arange(len(branch.labels))) & ~allowed).any(axis=1)
        actions[forbidden, column] = allowed[forbidden].argmax(axis=1)
        replaced |= forbidden
    return replaced
