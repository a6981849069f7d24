"""Plays one copy of an imported environment at random, to learn what its spaces don't say.

The play is seeded and its length is counted in decisions, so that every process comes to the same conclusions.
"""

import itertools
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from simbridge.bridges.inbound.from_pettingzoo import PettingZooBatch
from simbridge.bridges.inbound.imported_batch import BrainProperties, ImportedBatch
from simbridge.bridges.inbound.sides import is_conclusive, sides_in
from simbridge.core.protocols import ActMode, BatchedEnv
from simbridge.core.python_batch import LateMaskError
from simbridge.core.validation import EnvError, describe
from simbridge.runtime.actors import RandomActor

MakeBatch = Callable[[Mapping[str, BrainProperties]], BatchedEnv]
"""Builds a batch of the same one environment each time, with the given properties."""

PLAYER = "player"
"""The name of a brain that rivals of different names share."""
_FEWEST_TICKS = 16
_MOST_DECISIONS, _MOST_UNREWARDED = 5_000, 20_000  # random chess is mostly drawn, so a first reward may take long


@dataclass(frozen=True)
class Trial:
    """Holds what a short spell of random play showed about an environment."""

    batch: BatchedEnv
    """The batch of the one copy that was played. Its ports may not have the properties yet."""
    properties: Mapping[str, BrainProperties]
    """What was found out about each brain."""
    seconds_a_tick: float = 0.0
    shared: "Trial | None" = None
    """A trial in which one brain plays for all the agents, if they are rivals that can share one."""


def run_trial(make: MakeBatch) -> Trial:
    """Plays at random to find out which brains have masks, who plays against whom, and how long a tick takes.

    When a brain turns out to have masks, it starts again with a port that has room for them.
    """
    masked: set[str] = set()
    while True:
        batch = make(dict.fromkeys(masked, BrainProperties(masked=True)))
        properties = {name: BrainProperties(masked=name in masked) for name in batch.brains}
        try:
            if isinstance(batch, PettingZooBatch) and len(batch.places) > 1:
                return _trial_of_several(make, batch, properties)
            times = list(itertools.islice(_ticks(batch), _FEWEST_TICKS))
        except LateMaskError as error:
            if not isinstance(batch, ImportedBatch):
                raise
            masked |= {name for name, port in batch.brains.items() if port is error.port}
        else:
            return Trial(batch, properties, _typical_seconds(times))


def _ticks(batch: BatchedEnv) -> Iterator[float]:
    """Plays at random without end, and yields the seconds that each tick took."""
    ports = list(batch.brains.values())
    actors = [RandomActor(port.action_mapper.spec, seed) for seed, port in enumerate(ports)]
    batch.reset(0)
    while True:
        for port, actor in zip(ports, actors, strict=True):
            port.actions[...] = actor.act_batch(port.observations, ActMode.EXPLORE, masks=port.masks)
        began = time.perf_counter()
        batch.step()
        yield time.perf_counter() - began


def _typical_seconds(times: list[float]) -> float:
    return float(np.quantile(times, 0.25))


def _trial_of_several(make: MakeBatch, batch: PettingZooBatch, properties: Mapping[str, BrainProperties]) -> Trial:
    """Plays an environment of several agents until their returns show the sides."""
    ports, sharing = batch.brains.values(), _SharedBrainCheck(batch)
    so_far, episodes, times, decisions = np.zeros(len(batch.places)), [], [], 0
    is_rewarded = False
    for seconds in _ticks(batch):
        times.append(seconds)
        sharing.look()
        decisions += max(1, sum(int(port.deciding.sum()) for port in ports))
        so_far = so_far + np.concatenate([port.rewards for port in ports])
        is_rewarded |= (has_reward := bool(so_far.any()))
        if batch.ended[0]:
            episodes.append(so_far)
            so_far = np.zeros_like(so_far)
        if decisions < _FEWEST_TICKS * len(batch.places):
            continue
        if batch.stated_sides is not None or decisions >= (_MOST_DECISIONS if is_rewarded else _MOST_UNREWARDED):
            break
        if batch.ended[0] and has_reward and is_conclusive(np.array(episodes), decisions):
            break
    returns = np.array(episodes if np.any(episodes) else [so_far])
    sides = sides_in(returns) if batch.stated_sides is None else _stated_sides(batch)
    trial = Trial(batch, _with_sides(batch, properties, sides), _typical_seconds(times))
    if not (sharing.can_tell_agents_apart and all(own.rivals for own in trial.properties.values())):
        return trial
    shared = {
        PLAYER: BrainProperties(
            any(own.masked for own in properties.values()), tuple(sides), agents=tuple(batch.places)
        )
    }
    return replace(trial, shared=Trial(make(shared), shared, trial.seconds_a_tick))


class _SharedBrainCheck:
    """Finds out whether one brain could play for all in a board game, as it can for Go's black and white.

    They must have the same spaces, and the board must show whose turn it is: no two may ever see the same one.
    """

    def __init__(self, batch: PettingZooBatch) -> None:
        self._ports, self._seen_by = batch.brains, dict[int, str]()
        specs = {(port.encoder.spec, port.action_mapper.spec) for port in self._ports.values()}
        self.can_tell_agents_apart = batch.takes_turns and len(self._ports) > 1 and len(specs) == 1

    def look(self) -> None:
        """Notes which brain sees each board at this tick."""
        for name, port in self._ports.items() if self.can_tell_agents_apart else ():
            for board in port.observations[port.deciding]:
                if (board != board.round()).any() or self._seen_by.setdefault(zlib.crc32(board), name) != name:
                    self.can_tell_agents_apart = False


def _with_sides(
    batch: PettingZooBatch, properties: Mapping[str, BrainProperties], sides: list[int]
) -> dict[str, BrainProperties]:
    by_brain: dict[str, list[int]] = {name: [] for name in properties}
    for (name, _), side in zip(batch.places.values(), sides, strict=True):
        by_brain[name].append(side)
    return {
        name: replace(
            properties[name],
            sides=_from_zero(own),
            rivals=tuple(other for other in by_brain if set(by_brain[other]).isdisjoint(own)),
        )
        for name, own in by_brain.items()
    }


def _stated_sides(batch: PettingZooBatch) -> list[int]:
    stated = batch.stated_sides
    if not isinstance(stated, Mapping) or set(stated) != set(batch.places):
        raise EnvError(
            f'metadata["sides"] is {describe(stated)}. Expected a dict with the side of each of {list(batch.places)}.'
        )
    return list(_from_zero([stated[agent] for agent in batch.places]))


def _from_zero(sides: list[int]) -> tuple[int, ...]:
    """Renumbers the sides from 0, in the order in which they first come."""
    return tuple(map(list(dict.fromkeys(sides)).index, sides))
