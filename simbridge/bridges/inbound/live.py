"""Runs a brain inside a `PythonGame`'s own loop."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import msgspec
import numpy as np

from simbridge.core.port import BrainPort
from simbridge.core.protocols import ActMode, Actor
from simbridge.nn.config import require_trusted
from simbridge.rl.agent import Agent
from simbridge.rl.registry import DEFAULT_ALGORITHM, AlgorithmLike, find_algorithm
from simbridge.runs.config import BrainConfig, config_of_agents
from simbridge.runs.folder import Run
from simbridge.runs.players import stored_player
from simbridge.runtime.driver import Driver

# An update on so few rows takes a millisecond or two, which fits inside a frame.
_SHORT_ROLLOUTS = {"n_steps": 64, "n_epochs": 4, "batch_size": 128}


class Npcs(Protocol):
    """Joins the NPCs of a running game to the slots of one brain's port."""

    title: str
    brain: str
    port: BrainPort

    def drive(self, game: Any, decide: Callable[[], None]) -> None:
        """Takes the NPCs through one frame, and calls `decide` whenever the port holds something for the brain."""


class LiveBrain:
    """Drives the NPCs of a game that runs its own loop, and may learn from that play. `PythonGame.live` makes one."""

    def __init__(
        self, npcs: Npcs, run: str | os.PathLike[str] | None, learn: bool, seed: int, algo: AlgorithmLike | None
    ) -> None:
        self._npcs, self._port, self._seed, self._algo = npcs, npcs.port, seed, algo
        self._run = None if run is None else Run(run)
        actor: Actor
        if self._run and not learn:  # a stored policy acts without its algorithm's code
            actor = stored_player(self._run, npcs.brain, self._port, seed=seed, threads=1)
            actor.act_batch(self._port.observations[:1], ActMode.EXPLOIT)  # compiles now, and not in the first frame
            actor.forget(np.arange(1))
        else:
            actor = self.agent
            self.agent.compile_kernels()
        mode = ActMode.EXPLORE if learn else ActMode.EXPLOIT
        self._driver = Driver(self._port, np.arange(self._port.per_world), actor, mode)

    @functools.cached_property
    def agent(self) -> Agent:
        """Returns the agent: the run's, or an untrained one. An on-policy one gets rollouts that fit inside a frame."""
        if self._run:
            algorithm, brain = self._run.algorithm(self._algo), self._run.config.brains[self._npcs.brain]
            require_trusted(brain.network, self._run.path)
        else:
            algorithm = find_algorithm(self._algo or DEFAULT_ALGORITHM)
            brain = BrainConfig(network=algorithm.agent_class.default_network())
        if "n_steps" in (fields := algorithm.config_class.__struct_fields__):
            short = {key: value for key, value in _SHORT_ROLLOUTS.items() if key in fields}
            brain = msgspec.structs.replace(brain, hyperparameters=brain.hyperparameters | short)
        agent = brain.new_agent(algorithm, self._port, seed=self._seed, threads=1, slots=self._port.per_world)
        if self._run:
            agent.load(self._run.checkpoint_of(self._npcs.brain))
        return agent

    def drive(self, game: Any) -> None:
        """Has the NPCs decide and act. Call it once a frame, just before the game's own step.

        A new game object starts a new episode.
        """
        self._npcs.drive(game, self._learn_and_decide)

    def save(self, out: str | os.PathLike[str] | None = None) -> Path:
        """Writes the brain as a new run, in `out` or else under runs/, and returns its folder."""
        agents = {self._npcs.brain: self.agent}
        run = Run.create(
            out, self._npcs.title, self._run.game if self._run else "", config_of_agents(agents, 0, 0.0, 0)
        )
        try:
            run.save_checkpoint(self.agent.total_steps, agents)
        finally:
            run.release()
        return run.folder

    def _learn_and_decide(self) -> None:
        for task in *self._driver.observe_tasks(), *self._driver.act_tasks():  # the game's own loop makes the step
            task()
        self._port.clear()
