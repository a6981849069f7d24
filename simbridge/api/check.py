"""Plays a game for a while, and reports what would spoil training."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simbridge.api.games import GameLike
from simbridge.api.subject import Subject
from simbridge.brains.worlds import Worlds
from simbridge.core.errors import TickError
from simbridge.core.protocols import ActMode
from simbridge.ecs.columns import Column
from simbridge.training.actors import RandomActor

WORLDS, FEWEST_TICKS, MOST_TICKS = 128, 300, 50_000
COMPARED_TICKS, SECONDS_A_COMPARISON = 1000, 5.0


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What is often a mistake, but may be meant."""
    passed: list[str] = field(default_factory=list)


def check(game: GameLike, *, overrides: Mapping[str, Any] | None = None) -> Findings:
    """Even worlds play at random. Odd ones follow the scripts, where there are any."""
    subject, findings = Subject.named(game, None, overrides), Findings()
    try:
        _survey(Worlds(subject.app(), WORLDS), findings)
        rerun = _compare(Worlds(subject.app(), 2), Worlds(subject.app(), WORLDS))
        _note(
            findings,
            rerun,
            "Two runs with one seed",
            "Take all randomness from `rng: Rng`, and keep all state in fields.",
        )
        if rerun[1] is None:
            uncompiled = _compare(Worlds(subject.app(), 2), Worlds(subject.app(), 2, debug=True))
            _note(
                findings,
                uncompiled,
                "Compiled and uncompiled runs",
                "Look for whole numbers that pass 64 bits, or for outside state.",
            )
    except TickError as error:
        findings.problems.append(str(error))
    return findings


def _ticks(worlds: Worlds) -> Iterator[int]:
    """The first two worlds get the same actions however many there are."""
    actors = {
        name: [RandomActor(port.action_mapper.spec, seed) for seed in (0, 1)] for name, port in worlds.brains.items()
    }
    for port in worlds.brains.values():
        port.scripted.reshape(worlds.num_envs, -1)[1::2] = port.has_script
    for tick in range(1, MOST_TICKS + 1):
        for name, port in worlds.brains.items():
            for actor, rows in zip(
                actors[name], (slice(2 * port.per_world), slice(2 * port.per_world, None)), strict=True
            ):
                masks = None if port.masks is None else port.masks[rows]
                port.actions[rows] = actor.act_batch(port.observations[rows], ActMode.EXPLORE, masks=masks)
        worlds.step()
        yield tick


def _survey(worlds: Worlds, findings: Findings) -> None:
    ports = worlds.brains
    lowest = {name: np.full(port.encoder.size, np.inf) for name, port in ports.items()}
    highest = {name: np.full(port.encoder.size, -np.inf) for name, port in ports.items()}
    rewarded: set[str] = set()
    spoilt: dict[str, str] = {}
    finished, terminated = np.zeros(worlds.num_envs, np.bool_), False
    for tick in _ticks(worlds):
        for name, port in ports.items():
            seen = port.observations[port.deciding]
            lowest[name] = np.minimum(lowest[name], seen.min(axis=0, initial=np.inf))
            highest[name] = np.maximum(highest[name], seen.max(axis=0, initial=-np.inf))
            if not np.isfinite(seen).all():
                spoilt.setdefault(
                    name, f"observation {port.encoder.spec.name_of(np.argwhere(~np.isfinite(seen))[0, 1])}"
                )
            if not np.isfinite(port.rewards).all():
                spoilt.setdefault(name, "reward")
            rewarded |= {name} if port.rewards.any() else set()
        terminated |= tick < worlds.app.time_limit and bool(worlds.ended.any())
        finished |= worlds.ended
        if spoilt or (finished.all() and tick >= FEWEST_TICKS):
            break
    if spoilt:
        findings.problems += [
            f"The {what} of the brain {name!r} is not finite at tick {tick}." for name, what in spoilt.items()
        ]
        return

    before = len(findings.problems)
    for name, port in ports.items():
        constant = np.flatnonzero(lowest[name] == highest[name]).tolist()
        if np.isinf(lowest[name]).all():
            findings.problems.append(f"The brain {name!r} never decides.")
        elif len(constant) == port.encoder.size:
            findings.problems.append(f"The whole observation of the brain {name!r} is constant.")
        elif constant:
            shown = ", ".join(map(port.encoder.spec.name_of, constant[:6])) + ", …" * (len(constant) > 6)
            findings.warnings.append(f"The brain {name!r} sees {len(constant)} constant number(s): {shown}.")
        if name not in rewarded:
            findings.problems.append(f"The brain {name!r} never gets a reward, in {tick:,} ticks of {WORLDS} worlds.")
    if not finished.any():
        findings.problems.append(f"Episodes never end, in {tick:,} ticks. Call episode.end(), or lower app.time_limit.")
    elif not terminated and worlds.app.time_limit > 1:
        findings.warnings.append("Episodes never end before the time limit.")
    if len(findings.problems) == before:
        findings.passed.append(f"Observations vary and are finite, rewards come and episodes end, in {tick:,} ticks.")


def _compare(small: Worlds, other: Worlds) -> tuple[int, str | None]:
    """For how many ticks the first two worlds were compared, and the first column that differed."""
    deadline, both = time.perf_counter() + SECONDS_A_COMPARISON, np.arange(2)
    columns = _columns(small)
    for tick, _ in zip(_ticks(small), _ticks(other), strict=True):
        for name, column in columns.items():
            if not np.array_equal(small.memory.cells(column, both), other.memory.cells(column, both), equal_nan=True):
                return tick, name
        if tick == COMPARED_TICKS or time.perf_counter() > deadline:
            break
    return tick, None


def _columns(worlds: Worlds) -> dict[str, Column]:
    tables = worlds.layout.tables.values()
    columns = {f"{table.cls.__name__}.{name}": column for table in tables for name, column in table.columns.items()}
    for name, slots in worlds.slots.items():
        columns[f"the observation of {name!r}"] = slots.columns["observations"]
        columns[f"the reward of {name!r}"] = slots.columns["rewards"]
    return columns


def _note(findings: Findings, outcome: tuple[int, str | None], subject: str, advice: str) -> None:
    ticks, difference = outcome
    if difference:
        findings.problems.append(f"{subject} disagree on {difference} at tick {ticks}. {advice}")
    else:
        findings.passed.append(f"{subject} agree bit for bit, over {ticks:,} ticks.")
