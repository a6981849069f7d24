"""A brain inside a `PythonGame`'s own loop."""

import os
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from simbridge.bridges.inbound.python_game import NPC, NpcRoster, PythonGame
from simbridge.core.protocols import ActMode
from simbridge.core.python_worlds import Slot
from simbridge.nn.config import require_trusted
from simbridge.rl.algorithms import compile_kernels, new_agent
from simbridge.rl.configs import PpoConfig
from simbridge.runs.config import BrainConfig, config_of_agents
from simbridge.runs.folder import Run
from simbridge.runtime.driver import Driver

# An update on so few rows takes a millisecond or two, which fits inside a frame.
_SHORT_ROLLOUTS = {"n_steps": 64, "n_epochs": 4, "batch_size": 128}


class LiveBrain:
    def __init__(self, rules: PythonGame, run: str | os.PathLike[str] | None, learn: bool, seed: int) -> None:
        self._rules, self._port = rules, (port := rules.port(1))
        self._run = None if run is None else Run(run)
        own, algorithm = (self._run.config.brains[NPC], self._run.config.algo) if self._run else (BrainConfig(), "ppo")
        require_trusted(own.network, run)
        config = own.of(algorithm)
        if isinstance(config, PpoConfig):
            config = msgspec.structs.replace(config, **_SHORT_ROLLOUTS)
        self.agent = new_agent(
            port.encoder, port.action_mapper, config, own.network, seed=seed, threads=1, slots=rules.capacity
        )
        if self._run:
            self.agent.load(self._run.checkpoint_of(NPC))
        compile_kernels(algorithm)
        self._driver = Driver(
            port, np.arange(rules.capacity), self.agent, ActMode.EXPLORE if learn else ActMode.EXPLOIT
        )
        self._seats = [Slot(port, row) for row in range(rules.capacity)]
        self._roster: NpcRoster | None = None

    def drive(self, game: Any) -> None:
        """Call it once a frame, just before the game's own step. A new game object starts a new episode."""
        roster, is_over = self._roster, self._rules.end(game)
        if roster:
            roster.collect_rewards()
            if is_over or roster.game is not game:
                roster.end_lives(bool(self._rules.end(roster.game)))
                self._learn_and_decide()
                roster = self._roster = None
        if not is_over:
            roster = self._roster = roster or NpcRoster(self._rules, game, self._seats)
            if roster.frames % self._rules.period == 0:
                roster.request_decisions()
                self._learn_and_decide()
            roster.apply_actions()

    def save(self, out: str | os.PathLike[str] | None = None) -> Path:
        """Writes a new run folder, by default under runs/."""
        agents = {NPC: self.agent}
        run = Run.create(
            out, self._rules.title, self._run.game if self._run else "", config_of_agents(agents, 0, 0.0, 0)
        )
        try:
            run.save_checkpoint(self.agent.total_steps, agents)
        finally:
            run.release()
        return run.folder

    def _learn_and_decide(self) -> None:
        self._driver.observe()
        self._driver.act()
        self._port.clear()
