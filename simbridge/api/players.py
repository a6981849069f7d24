"""Turns the names on a command line (a game, a run, `script`, `random`) into things that can play."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simbridge.agents.checkpoint import require_same
from simbridge.agents.policy import Policy
from simbridge.api.games import Game, GameLike, find_game, game_of_run, installed_games, remember
from simbridge.brains.worlds import Worlds
from simbridge.core.errors import UsageError, unknown
from simbridge.core.port import BrainPort
from simbridge.core.protocols import ActMode, Actor
from simbridge.ecs.app import App
from simbridge.training.actors import RandomActor
from simbridge.training.config import nested
from simbridge.training.lineup import RANDOM, SCRIPT, rows_by_player
from simbridge.training.loop import Driver
from simbridge.training.runs import Run

Control = Mapping[str, str | Sequence[str]]
"""By brain, a lineup or several. A lineup names, with commas, who drives each side."""


def load_policy(run: str | os.PathLike[str], brain: str | None = None) -> Policy:
    """A run's latest policy, which needs none of the game's code. `brain` picks one if the run trained several."""
    return Policy.load(Run(run).checkpoint_of(brain))


@dataclass(frozen=True)
class Subject:
    """A game, and the run whose brains play it unless told otherwise."""

    game: Game
    run: Run | None
    settings: Mapping[str, Any]

    @classmethod
    def named(cls, target: GameLike, game: GameLike | None, overrides: Mapping[str, Any] | None) -> "Subject":
        """`target` is a run, or a game with the brains that it ships. `game` stands in for the one that a run names."""
        tables = nested(overrides or {})
        settings = tables.pop("game", {})
        if tables or not isinstance(settings, dict):
            raise UsageError(f"Only game.* settings apply outside training, not {', '.join(overrides or {})}.")
        if not callable(target) and os.fspath(target) not in installed_games() and Path(target).is_dir():
            run = Run(target)
            found = game_of_run(run.folder, run.game) if game is None else find_game(game)
            remember(found)
            return cls(found, run, {**run.config.game, **settings})
        if not callable(target) and "/" in os.fspath(target) and ".py" not in os.fspath(target):
            raise UsageError(f"There is no run folder {target}.")
        found = find_game(target)
        remember(found)
        shipped = found.app(settings).trained
        return cls(found, Run(shipped) if shipped and Run.is_at(shipped) else None, settings)

    def app(self, *, drawing: bool = False) -> App:
        return self.game.app(self.settings, drawing=drawing)

    def usual_player(self, brain: str, port: BrainPort) -> str:
        if self.run and brain in self.run.trained_brains():
            return str(self.run.folder.resolve())
        return SCRIPT if port.has_script else RANDOM


def lineups_in(control: str | Sequence[str]) -> list[list[str]]:
    lineups = [control] if isinstance(control, str | os.PathLike) else control
    return [
        [text] if Run.is_at(text) else [name.strip() for name in text.split(",")] for text in map(os.fspath, lineups)
    ]


def refuse_unknown_brains(names: Mapping[str, Any] | Sequence[str], worlds: Worlds) -> None:
    for name in names:
        if name not in worlds.brains:
            raise UsageError(unknown("brain", name, worlds.brains))


def frozen_actor(player: str, brain: str, port: BrainPort, seed: int, threads: int | None = None) -> Actor | None:
    """None for the script, which runs inside the tick."""
    if player == SCRIPT:
        if not port.has_script:
            raise UsageError(f"The brain {brain!r} has no script.")
        return None
    if player == RANDOM:
        return RandomActor(port.action_mapper.spec, seed)
    if not Run.is_at(player):
        raise UsageError(
            f"The brain {brain!r} cannot be driven by {player!r} here: give script, random or a run folder."
        )
    file = Run(player).checkpoint_of(brain)
    policy = Policy.load(file, seed, threads)
    require_same(file, "observation", policy.encoder.spec, port.encoder.spec)
    require_same(file, "action", policy.action_mapper.spec, port.action_mapper.spec)
    return policy


def frozen_drivers(subject: Subject, worlds: Worlds, control: Control, seed: int) -> list[Driver]:
    """Drivers for every slot that is not scripted, each playing its best."""
    refuse_unknown_brains(control, worlds)
    drivers: list[Driver] = []
    for brain, port in worlds.brains.items():
        lineups = lineups_in(control.get(brain) or subject.usual_player(brain, port))
        for player, rows in rows_by_player(brain, port, lineups).items():
            if actor := frozen_actor(player, brain, port, seed + len(drivers)):
                drivers.append(Driver(port, rows, actor, ActMode.EXPLOIT))
    return drivers
