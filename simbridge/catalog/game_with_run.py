"""Works out the game and the run that a command's target stands for, and who plays in it."""

import logging
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from simbridge.catalog.games import GYM, PETTINGZOO, Game, GameLike
from simbridge.catalog.registry import installed_games
from simbridge.catalog.trust import given_game, settings_that_remain, stored_game
from simbridge.core.errors import RunError, UsageError
from simbridge.core.port import BrainPort
from simbridge.core.protocols import Acting, ActMode, Actor, BatchedEnv
from simbridge.engine.ecs.app import App
from simbridge.rl.policy import Policy, checked_acting
from simbridge.runs.folder import Run
from simbridge.runs.players import Control, frozen_actor, refuse_unknown_brains
from simbridge.runs.settings_dicts import nested
from simbridge.runtime.driver import Driver
from simbridge.runtime.lineup import RANDOM, SCRIPT, lineups_in, rows_by_player
from simbridge.runtime.replays import Replay

log = logging.getLogger("simbridge.runs")


@dataclass(frozen=True)
class GameWithRun:
    """Pairs a game and its settings with the run whose brains play it unless a command says otherwise."""

    game: Game
    run: Run | None
    settings: Mapping[str, Any]
    network: Any = None
    run_was_named: bool = False
    """Whether the user named the run. If not, it is the one that the game ships."""
    acting: Acting | None = None
    """How every trained brain is to act, in place of the way that each has stored."""

    @classmethod
    def named(
        cls, target: GameLike, game: GameLike = None, overrides: Mapping[str, Any] | None = None, network: Any = None,
        acting: Acting | None = None,
    ) -> "GameWithRun":  # fmt: skip
        """Finds a run with its game, or a game with the run that it ships. `game` replaces the one that a run names."""
        tables = nested(overrides or {})
        settings = tables.pop("game", {})
        if isinstance(tables.get("network"), dict) and list(tables["network"]) == ["factory"]:
            network = tables.pop("network")["factory"]
        if tables or not isinstance(settings, dict):
            raise UsageError(
                f"Only game.* and network.factory apply outside training, not {', '.join(overrides or {})}."
            )
        acting = acting and checked_acting(acting)
        if names_a_folder(target):
            run = Run(target)
            found = stored_game(run.folder, run.game) if game is None else given_game(game)
            stored = settings_that_remain(found, run.config.game, run.folder)
            return cls(found.as_trained_in(run), run, {**stored, **settings}, network, True, acting)
        found = given_game(target)
        shipped = found.summary(settings).trained
        return cls(found, Run(shipped) if shipped and Run.is_at(shipped) else None, settings, network, False, acting)

    def app(self, *, drawing: bool = False) -> App:
        """Builds the game's `App` with these settings."""
        return self.game.app(self.settings, drawing=drawing)

    def usual_player(self, brain: str, port: BrainPort) -> str:
        """Names who plays a brain by default: the run if it trained it, or else its script, or else random play."""
        if self.run and brain in self.run.trained_brains():
            return str(self.run.path.resolve())
        return SCRIPT if port.has_script else RANDOM

    def actor(self, player: str, brain: str, port: BrainPort, seed: int, threads: int | None = None) -> Actor | None:
        """Returns the player that a name stands for, or None for the script."""
        return frozen_actor(player, brain, port, seed, threads, self.network, self.acting)

    def trained_policies(self, env: BatchedEnv) -> dict[str, Policy]:
        """Loads the run's brains that still fit the game, for the overlay to ask."""
        policies: dict[str, Any] = {}
        for name in self.run.trained_brains() if self.run else ():
            with suppress(RunError, KeyError):
                policies[name] = self.actor(self.usual_player(name, env.brains[name]), name, env.brains[name], 0, 1)
        return policies

    def require_brains(self, env: BatchedEnv) -> None:
        """Raises if the run trained a brain that the game no longer has."""
        if self.run and (lost := [brain for brain in self.run.trained_brains() if brain not in env.brains]):
            now = ", ".join(env.brains) or "none"
            raise UsageError(f"{self.run.path} trained the brain {lost[0]!r}, and the game now has: {now}.")

    def drivers(
        self,
        env: BatchedEnv,
        control: Control,
        seed: int,
        taken: Collection[tuple[str, int]] = (),
        policies: Mapping[str, Policy] | None = None,
    ) -> list[Driver]:
        """Makes drivers, each playing its best, for all the slots that no script drives.

        `taken` lists the brains' seats to leave out, and `policies` stand in for the brains' usual players.
        """
        if not isinstance(control, Mapping):
            raise UsageError(f"control says by brain who drives it, as in {{'paddle': 'script'}}, not {control!r}.")
        refuse_unknown_brains(control, env)
        self.require_brains(env)
        drivers: list[Driver] = []
        for brain, port in env.brains.items():
            if policies and brain in policies and brain not in control:
                drivers.append(Driver(port, np.arange(len(port.actions)), policies[brain], ActMode.EXPLOIT))
                continue
            lineups = lineups_in(control.get(brain) or self.usual_player(brain, port))
            for player, rows in rows_by_player(brain, port, lineups).items():
                rows = rows[~np.isin(rows % port.per_world, [seat for name, seat in taken if name == brain])]
                if len(rows) and (actor := self.actor(player, brain, port, seed + len(drivers))):
                    drivers.append(Driver(port, rows, actor, ActMode.EXPLOIT))
        return drivers


def names_a_folder(target: GameLike) -> bool:
    """Says whether the target is meant as a run. A run that exists wins over a game of the same name."""
    if isinstance(target, str | os.PathLike) and Run.is_at(target):
        _say_if_it_hides_a_game(target, "run")
        return True
    if not _may_be_a_path(target):
        return False
    text = os.fspath(target)
    if os.path.isdir(text):  # noqa: PTH112, since Path's raises for some names
        return True
    if os.path.isfile(text):  # noqa: PTH113
        raise UsageError(f"{target} is neither a run folder nor a game. If it is a replay, `simbridge watch` shows it.")
    if not isinstance(target, str) or "/" in text or "\\" in text or (Path(text).suffix and ":" not in text):
        raise UsageError(f"There is no run folder or file {target}.")
    return False


def names_a_replay(target: GameLike) -> bool:
    """Returns whether the target is meant as a replay. One that exists wins over a game of the same name."""
    if not (isinstance(target, str | os.PathLike) and os.path.isfile(target)):  # noqa: PTH113
        return False
    if not _may_be_a_path(target):
        try:
            Replay(target)
        except RunError:
            return False
        _say_if_it_hides_a_game(target, "replay")
    return True


def _may_be_a_path(target: GameLike) -> bool:
    if not isinstance(target, str | os.PathLike) or target in installed_games():
        return False
    text = os.fspath(target)
    return not (text.startswith((GYM, PETTINGZOO)) or text.endswith(".py") or ".py:" in text)


def _say_if_it_hides_a_game(target: object, what: str) -> None:
    if isinstance(target, str) and target in installed_games():
        log.warning(
            "Using the %s ./%s. For the game of that name, write %s", what, target, installed_games()[target].value
        )
