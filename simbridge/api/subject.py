"""What a command works on: a game, with the run whose brains play it."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from simbridge.agents.policy import Policy
from simbridge.api.games import GYM, PETTINGZOO, Game, GameLike, find_game
from simbridge.api.origins import game_of_run, remember
from simbridge.api.players import Control, frozen_actor, lineups_in, refuse_unknown_brains
from simbridge.api.registry import installed_games
from simbridge.core.errors import UsageError
from simbridge.core.port import BrainPort
from simbridge.core.protocols import ActMode, BatchedEnv
from simbridge.ecs.app import App
from simbridge.training.driver import Driver
from simbridge.training.layers import nested
from simbridge.training.lineup import RANDOM, SCRIPT, rows_by_player
from simbridge.training.runs import Run


@dataclass(frozen=True)
class Subject:
    """A game, and the run whose brains play it unless told otherwise."""

    game: Game
    run: Run | None
    settings: Mapping[str, Any]
    network: Any = None
    run_was_named: bool = False
    """Otherwise any run is the one that the game ships."""

    @classmethod
    def named(
        cls, target: GameLike, game: GameLike = None, overrides: Mapping[str, Any] | None = None, network: Any = None
    ) -> "Subject":
        """`target` is a run, or a game with the brains that it ships. `game` stands in for the one that a run names."""
        tables = nested(overrides or {})
        settings = tables.pop("game", {})
        if isinstance(tables.get("network"), dict) and list(tables["network"]) == ["factory"]:
            network = tables.pop("network")["factory"]
        if tables or not isinstance(settings, dict):
            raise UsageError(
                f"Only game.* and network.factory apply outside training, not {', '.join(overrides or {})}."
            )
        if names_a_folder(target):
            run = Run(target)
            return cls(game_of_run(run.folder, run.game, game), run, {**run.config.game, **settings}, network, True)
        found = find_game(target)
        remember(found)
        shipped = found.outline(settings).trained
        return cls(found, Run(shipped) if shipped and Run.is_at(shipped) else None, settings, network)

    def app(self, *, drawing: bool = False) -> App:
        return self.game.app(self.settings, drawing=drawing)

    def usual_player(self, brain: str, port: BrainPort) -> str:
        if self.run and brain in self.run.trained_brains():
            return str(self.run.path.resolve())
        return SCRIPT if port.has_script else RANDOM

    def require_brains(self, env: BatchedEnv) -> None:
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
        """For every slot that is not scripted, each playing its best. `taken` seats of brains are left out.

        `policies` stand in for the usual players.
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
                if len(rows) and (
                    actor := frozen_actor(player, brain, port, seed + len(drivers), network=self.network)
                ):
                    drivers.append(Driver(port, rows, actor, ActMode.EXPLOIT))
        return drivers


def names_a_folder(target: GameLike) -> bool:
    if not _may_be_a_path(target):
        return False
    if Path(target).is_dir() or Run.is_at(target):
        return True
    if Path(target).is_file():
        raise UsageError(f"{target} is neither a run folder nor a game. If it is a replay, `simbridge watch` shows it.")
    if "/" in os.fspath(target) or (Path(target).suffix and ":" not in os.fspath(target)):
        raise UsageError(f"There is no run folder or file {target}.")
    return False


def names_a_replay(target: GameLike) -> bool:
    return _may_be_a_path(target) and Path(target).is_file()


def _may_be_a_path(target: GameLike) -> bool:
    if not isinstance(target, str | os.PathLike) or (text := os.fspath(target)) in installed_games():
        return False
    return not (text.startswith((GYM, PETTINGZOO)) or text.endswith(".py") or ".py:" in text)
