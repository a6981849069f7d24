"""Plays a game in a window, or watches it there or in a file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from simbridge.api.games import GameLike
from simbridge.api.players import Control, Subject, frozen_drivers, refuse_unknown_brains
from simbridge.brains.brain import brains_of
from simbridge.brains.worlds import Worlds
from simbridge.core.errors import GameError, UsageError
from simbridge.core.protocols import ActMode
from simbridge.training.loop import AgentEnvLoop, Driver
from simbridge.viewer import video, window
from simbridge.viewer.keyboard import Person
from simbridge.viewer.painter import Painter

MAX_GRID = 256


def play(
    target: GameLike,
    *,
    brain: str | None = None,
    seat: int = 0,
    seed: int | None = None,
    control: Control | None = None,
    overrides: Mapping[str, Any] | None = None,
    game: GameLike | None = None,
    debug: bool = False,
) -> None:
    """Opens a window in which you take one seat of a brain, by default of the first that has keys."""
    subject = Subject.named(target, game, overrides)
    window.require_display("play")
    seed = _any_seed(seed)
    worlds = Worlds(subject.app(drawing=True), 1, seed, debug=debug)
    playable = [name for name, declared in brains_of(worlds.app).items() if declared.keys]
    refuse_unknown_brains([brain] if brain else [], worlds)
    if not playable or (brain and brain not in playable):
        raise GameError(f"{brain or worlds.app.title} has no keys to play with. Give them to brain(..., keys=...).")
    slots = worlds.slots[brain or playable[0]]
    if not 0 <= seat < slots.port.per_world:
        raise UsageError(f"There are seats 0 to {slots.port.per_world - 1}, but no seat {seat}.")

    person = Person(slots, seat)
    drivers = [Driver(slots.port, np.array([seat]), person, ActMode.EXPLOIT)]
    for driver in frozen_drivers(subject, worlds, control or {}, seed):
        rows = driver.rows[driver.rows != seat] if driver.port is slots.port else driver.rows
        drivers.append(Driver(driver.port, rows, driver.actor, driver.mode))
    window.Window(worlds, AgentEnvLoop(worlds, drivers), Painter(worlds), person).run()


def watch(
    target: GameLike,
    *,
    grid: int = 1,
    out: str | os.PathLike[str] | None = None,
    seconds: float = 10.0,
    seed: int | None = None,
    control: Control | None = None,
    overrides: Mapping[str, Any] | None = None,
    game: GameLike | None = None,
    debug: bool = False,
) -> None:
    """Shows `grid` worlds in a window. With `out`, writes `seconds` of them to a GIF, or the last frame to a PNG."""
    if not 1 <= grid <= MAX_GRID:
        raise UsageError(f"A grid shows 1 to {MAX_GRID} worlds, not {grid}.")
    subject = Subject.named(target, game, overrides)
    if out is None:
        window.require_display("watch")
    else:
        video.check_request(Path(out), seconds)
    seed = _any_seed(seed)
    worlds = Worlds(subject.app(drawing=True), grid, seed, debug=debug)
    loop = AgentEnvLoop(worlds, frozen_drivers(subject, worlds, control or {}, seed))
    if out is None:
        window.Window(worlds, loop, Painter(worlds)).run()
    else:
        video.record(Path(out), loop, Painter(worlds), worlds.app.tick_rate, seconds)


def _any_seed(seed: int | None) -> int:
    return int(np.random.default_rng().integers(2**62)) if seed is None else seed
