"""Plays a game for a while, and reports what would spoil training or watching."""

import itertools
import math
import time
import traceback
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simbridge.bridges.inbound.pictures import NoPictureError
from simbridge.catalog.game_with_run import GameWithRun
from simbridge.catalog.games import GameLike
from simbridge.core.errors import SimbridgeError, TickError
from simbridge.core.protocols import ActMode, BatchedEnv
from simbridge.core.validation import EnvError
from simbridge.engine.ecs.schedule import GameOver, Render, Title
from simbridge.engine.worlds import Worlds
from simbridge.runtime.actors import RandomActor
from simbridge.runtime.lineup import LEARN, lineups_in

WORLDS, FEWEST_TICKS, MOST_TICKS = 128, 300, 50_000
IMPORTED_WORLDS, SECONDS_AN_IMPORTED_SURVEY = 8, 20.0
COMPARED_TICKS, SECONDS_A_COMPARISON = 1000, 5.0
MOST_FRAMES, SECONDS_OF_DRAWING = 1000, 2.0

Extremes = Mapping[str, tuple[Any, Any]]
"""Holds the lowest and the highest value of each number in each brain's observation."""
Snapshots = Iterator[Mapping[str, Any]]
"""Yields after each tick the arrays to compare, by name."""


@dataclass
class Findings:
    """Holds what `check` found, each as a sentence."""

    problems: list[str] = field(default_factory=list)
    """What will spoil training or watching."""
    warnings: list[str] = field(default_factory=list)
    """What is often a mistake, but may be meant."""
    passed: list[str] = field(default_factory=list)
    """What was checked and found right."""


def check(game: GameLike, *, overrides: Mapping[str, Any] | None = None) -> Findings:
    """Plays a game for a while, and reports what would spoil training or watching.

    Half of the worlds play at random, and half follow any scripts. It looks for observations that are constant or
    not finite, rewards that never come, episodes that never end, runs that differ with one seed, and errors in drawing.

    Args:
        game: A game, as `train` takes it.
        overrides: The game's settings, as in `{"game.gravity": 5}`.

    Returns:
        The `problems`, the `warnings` and the checks that `passed`, each as a list of sentences.

    Example:
        ```python
        assert not simbridge.check("mygame/mygame.py").problems
        ```
    """
    findings = Findings()
    try:
        found = GameWithRun.named(game, None, overrides)
        control = found.game.summary(found.settings).control
        learners = [name for name, own in control.items() if any(LEARN in lineup for lineup in lineups_in(own))]
        (_check_compiled if found.game.is_compiled else _check_imported)(found, learners, findings)
    except (TickError, EnvError) as error:
        findings.problems.append(str(error))
    except SimbridgeError:
        raise
    except Exception as error:  # from the game's own Python
        place = traceback.extract_tb(error.__traceback__)[-1]
        findings.problems.append(
            f"{place.name} raised {type(error).__name__}: {error} ({place.filename}, line {place.lineno})"
        )
    return findings


def _check_compiled(found: GameWithRun, learners: Collection[str], findings: Findings) -> None:
    """Surveys the game, compares two runs of it and a compiled with an uncompiled one, and draws it."""
    _survey(Worlds(found.app(), WORLDS), learners, findings)
    rerun = _compare(_cells(Worlds(found.app(), 2)), _cells(Worlds(found.app(), WORLDS)))
    advice = "Take all randomness from `rng: Rng`, and keep all state in fields."
    _report_comparison(findings, rerun, "Two runs with one seed", advice)
    if rerun[1] is None:
        uncompiled = _compare(_cells(Worlds(found.app(), 2)), _cells(Worlds(found.app(), 2, debug=True)))
        advice = "Look for outside state: compiled code keeps the values that globals had when it was compiled."
        _report_comparison(findings, uncompiled, "Compiled and uncompiled runs", advice)
    if (app := found.app(drawing=True)).schedules[Render]:
        _draw(Worlds(app, 1), findings)


def _check_imported(found: GameWithRun, learners: Collection[str], findings: Findings) -> None:
    """Surveys the game, holds it to its declared spaces, compares two runs of it, and draws it."""
    with ExitStack() as closing:  # closing one copy may shut down what all share, so they close together

        def opened(count: int, drawing: bool = False) -> BatchedEnv:
            count = min(count, found.game.most_worlds)
            return closing.enter_context(found.game.open(found.settings, count, 0, debug=True, drawing=drawing))

        env = opened(IMPORTED_WORLDS)
        _compare_with_spaces(env, _survey(env, learners, findings, SECONDS_AN_IMPORTED_SURVEY), findings)
        first_run = list(_for_a_while(_outcomes(opened(2))))
        advice = "Draw from self.np_random, `random` or `np.random`, and don't seed those from the clock or with None."
        _report_comparison(findings, _compare(iter(first_run), _outcomes(opened(2))), "Two runs with one seed", advice)
        _draw(opened(1, drawing=True), findings)


def _ticks(worlds: BatchedEnv) -> Iterator[int]:
    """Steps the worlds, and yields each tick's number. The first two get the same actions however many there are."""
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


def _survey(worlds: BatchedEnv, learners: Collection[str], findings: Findings, seconds: float = math.inf) -> Extremes:
    """Plays whole episodes, notes what is wrong with them, and returns the range of each observed number."""
    ports, deadline, is_compiled = worlds.brains, time.perf_counter() + seconds, isinstance(worlds, Worlds)
    time_limit = worlds.time_limit or math.inf
    lowest = {name: np.full(port.encoder.size, np.inf) for name, port in ports.items()}
    highest = {name: np.full(port.encoder.size, -np.inf) for name, port in ports.items()}
    rewarded: set[str] = set()
    not_finite: dict[str, str] = {}
    finished, terminated = np.zeros(worlds.num_envs, np.bool_), False
    for tick in _ticks(worlds):
        for name, port in ports.items():
            seen = port.observations[port.deciding]
            lowest[name] = np.minimum(lowest[name], seen.min(axis=0, initial=np.inf))
            highest[name] = np.maximum(highest[name], seen.max(axis=0, initial=-np.inf))
            if not np.isfinite(seen).all():
                not_finite.setdefault(
                    name, f"observation {port.encoder.spec.name_of(np.argwhere(~np.isfinite(seen))[0, 1])}"
                )
            if not np.isfinite(port.rewards).all():
                not_finite.setdefault(name, "reward")
            rewarded |= {name} if port.rewards.any() else set()
        terminated |= tick < time_limit and bool(worlds.ended.any())
        finished |= worlds.ended
        may_yet_be_rewarded = not (is_compiled or rewarded.issuperset(learners))  # it has far fewer worlds
        if not_finite or (finished.all() and tick >= FEWEST_TICKS and not may_yet_be_rewarded):
            break
        if time.perf_counter() > deadline:
            break
    if not_finite:
        findings.problems += [
            f"The {what} of the brain {name!r} is not finite at tick {tick}." for name, what in not_finite.items()
        ]
        return {}

    before = len(findings.problems)
    for name, port in ports.items():
        constant = np.flatnonzero(lowest[name] == highest[name]).tolist()
        if np.isinf(lowest[name]).all():
            findings.problems.append(f"The brain {name!r} never decides.")
        elif name not in learners:
            continue
        elif len(constant) == port.encoder.size:
            findings.problems.append(f"The whole observation of the brain {name!r} is constant.")
        elif constant:
            shown = ", ".join(map(port.encoder.spec.name_of, constant[:6])) + ", …" * (len(constant) > 6)
            findings.warnings.append(f"The brain {name!r} sees {len(constant)} constant number(s): {shown}.")
        if name in learners and name not in rewarded:
            played = f"{tick:,} ticks of {worlds.num_envs} worlds"
            findings.problems.append(f"The brain {name!r} never gets a reward, in {played}.")
    if not finished.any():
        advice = "Call episode.end(), or lower app.time_limit." if is_compiled else "End them, or set a time limit."
        findings.problems.append(f"Episodes never end, in {tick:,} ticks. {advice}")
    elif not terminated and time_limit > 1:
        findings.warnings.append("Episodes never end before the time limit.")
    if len(findings.problems) == before:
        findings.passed.append(f"Observations vary and are finite, rewards come and episodes end, in {tick:,} ticks.")
    return {name: (lowest[name], highest[name]) for name in ports}


def _compare_with_spaces(env: BatchedEnv, extremes: Extremes, findings: Findings) -> None:
    """Warns of observations that leave an imported game's declared space, and of text, which no brain sees."""
    from simbridge.bridges import spaces  # it loads Gymnasium

    for name, space in getattr(env, "observation_spaces", {}).items():
        encoder: Any = env.brains[name].encoder
        if texts := [".".join(map(str, path)) for path, part in spaces.parts_of(space) if spaces.is_text(part)]:
            findings.warnings.append(f"The brain {name!r} does not see the text in: {', '.join(texts)}.")
        if name in extremes:
            (lowest, highest), (low, high) = extremes[name], spaces.encoded_bounds(space, encoder)
            if len(outside := np.flatnonzero((lowest < low) | (highest > high))):
                k = outside[0]
                findings.warnings.append(
                    f"The brain {name!r} sees {len(outside)} number(s) outside its space: {encoder.spec.name_of(k)} "
                    f"went from {lowest[k]:g} to {highest[k]:g}, and its bounds are {low[k]:g} and {high[k]:g}."
                )


def _draw(env: BatchedEnv, findings: Findings) -> None:
    """Draws every tick of the first episode, and a compiled game's title and game-over screens."""
    from simbridge.viewer.painter import Painter  # it loads pygame

    try:
        painter, deadline = Painter(env), time.perf_counter() + SECONDS_OF_DRAWING
        painter.frame()
        if drawing := painter.drawing:
            drawing.draw(0, Title)
        frames = 1
        for tick in _ticks(env):
            if env.ended[0] or (not drawing and time.perf_counter() > deadline):
                break
            if tick < MOST_FRAMES and time.perf_counter() < deadline:
                painter.frame()
                frames += 1
        if drawing:
            drawing.frame.verdict = "Score 0"
            with drawing.as_of(final=True):
                drawing.draw(0)
                drawing.draw(0, GameOver)
    except NoPictureError as error:
        findings.warnings.append(str(error))
    except SimbridgeError as error:
        findings.problems.append(str(error))
    else:
        findings.passed.append(f"It draws without an error, over {frames:,} frames.")


def _compare(first: Snapshots, second: Snapshots) -> tuple[int, str | None]:
    """Returns for how many ticks the two runs were compared, and the first array that differed."""
    for tick, (own, other) in enumerate(zip(_for_a_while(first), second, strict=False), 1):
        for name in own:
            if not np.array_equal(own[name], other[name], equal_nan=True):
                return tick, name
    return tick, None


def _for_a_while(snapshots: Snapshots) -> Snapshots:
    """Yields the snapshots until a comparison's ticks or seconds are used up."""
    deadline = time.perf_counter() + SECONDS_A_COMPARISON
    for snapshot in itertools.islice(snapshots, COMPARED_TICKS):
        yield snapshot
        if time.perf_counter() > deadline:
            return


def _cells(worlds: Worlds) -> Snapshots:
    """Plays, and yields every column of the first two worlds."""
    tables, both = worlds.layout.tables.values(), np.arange(2)
    columns = {f"{table.cls.__name__}.{name}": column for table in tables for name, column in table.columns.items()}
    for name, slots in worlds.slots.items():
        columns[f"the observation of {name!r}"] = slots.columns["observations"]
        columns[f"the reward of {name!r}"] = slots.columns["rewards"]
    for _ in _ticks(worlds):
        yield {name: worlds.memory.cells(column, both) for name, column in columns.items()}


def _outcomes(env: BatchedEnv) -> Snapshots:
    """Plays, and yields checksums of what each brain gets, since pictures would take too much memory to keep."""
    for _ in _ticks(env):
        yield {
            f"the {what} of {name!r}": zlib.crc32(array.tobytes())
            for name, port in env.brains.items()
            for what, array in (("observation", port.observations[port.deciding]), ("reward", port.rewards))
        }


def _report_comparison(findings: Findings, outcome: tuple[int, str | None], what: str, advice: str) -> None:
    ticks, difference = outcome
    if difference:
        findings.problems.append(f"{what} disagree on {difference} at tick {ticks}. {advice}")
    else:
        findings.passed.append(f"{what} agree bit for bit, over {ticks:,} ticks.")
