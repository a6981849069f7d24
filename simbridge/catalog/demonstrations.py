"""Teaches a run's brains what the players in replays did."""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from simbridge.catalog.games import Game
from simbridge.catalog.registry import installed_games
from simbridge.catalog.replaying import open_replayed_world
from simbridge.core.errors import UsageError
from simbridge.core.experience import TimeStep
from simbridge.rl.cloning import clone
from simbridge.runtime.replays import PERSON, Replay
from simbridge.runtime.time_steps import StepCollector
from simbridge.training.setup import Setup

log = logging.getLogger("simbridge.runs")


def clone_players(game: Game, setup: Setup, files: Sequence[str | os.PathLike[str]]) -> None:
    """Trains each learning brain to take the decisions that the replays hold, before it learns from rewards."""
    examples: dict[str, list[TimeStep]] = defaultdict(list)
    for file in files:
        replay = Replay(file)
        if replay.about.game != game.source and {replay.about.game, game.source} <= installed_games().keys():
            raise UsageError(f"{file} is a replay of {replay.about.game}, not of {game.source}.")
        for step in _recorded_steps(game, replay, setup.trainer.agents):
            examples[step.brain].append(step)
    agents = {name: agent for name, agent in setup.trainer.agents.items() if name in examples}
    if not agents:
        raise UsageError(f"The replays hold no decision of a brain that learns ({', '.join(setup.trainer.agents)}).")
    for name, agent in agents.items():
        losses = clone(agent.policy, examples[name], agent.config.gamma, setup.config.seed)
        log.warning(
            "Cloned %s from %s decisions, to a loss of %.3g.", name, f"{len(examples[name]):,}", losses["action_loss"]
        )


def _recorded_steps(game: Game, replay: Replay, learners: Collection[str]) -> list[TimeStep]:
    """Plays a replay again, and returns the steps to imitate.

    These are people's, if they played a brain that learns. Otherwise each brain gives its script's or, if no script
    drove it, everyone's.
    """
    # An imported game was drawn while it was recorded, and may step differently when it is not.
    with open_replayed_world(game, replay, drawing=not game.is_compiled) as env:
        tape = replay.tape_for(env)
        rows = np.frombuffer(tape.data, tape.layout)
        wanted = {name: rows[f"{name} players"].max(initial=0) for name in env.brains if name in learners}
        if PERSON in wanted.values():
            wanted = dict.fromkeys(wanted, PERSON)
        ports = {name: env.brains[name] for name in wanted}
        steps: list[TimeStep] = []
        for tick, row in enumerate(rows):
            if tick == 0 or row["restarts"]:
                collectors = {
                    name: StepCollector(name, port, np.arange(port.per_world)) for name, port in ports.items()
                }
            tape.prepare(tick)
            for name, collector in collectors.items():
                collector.note_decisions(row[f"{name} players"] == wanted[name])
            env.step()
            steps += [step for collector in collectors.values() for step in collector.closed_steps()]
    return steps
