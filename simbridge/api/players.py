"""Turns the names on a command line (a run, `script`, `random`) into things that can play."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from simbridge.agents.checkpoint import require_same
from simbridge.agents.policy import Policy
from simbridge.core.errors import UsageError, unknown
from simbridge.core.port import BrainPort
from simbridge.core.protocols import Actor, BatchedEnv
from simbridge.training.actors import RandomActor
from simbridge.training.lineup import RANDOM, SCRIPT
from simbridge.training.runs import Run

Control = Mapping[str, str | os.PathLike[str] | Sequence[Any]]
"""By brain, a lineup or several. A lineup names, with commas, who drives each side."""


def load_policy(
    run: str | os.PathLike[str], brain: str | None = None, *, network: Any = None, device: str = "cpu"
) -> Policy:
    """A run's latest policy, which needs none of the game's code. `brain` picks one if the run trained several.

    `network` stands in for the factory that the run names.
    """
    return Policy.load(Run(run).checkpoint_of(brain), network=network, device=device)


def lineups_in(control: str | os.PathLike[str] | Sequence[Any]) -> list[list[str]]:
    def names(lineup: Any) -> list[str]:
        if isinstance(lineup, list):
            return lineup
        return [os.fspath(lineup)] if Run.is_at(lineup) else [name.strip() for name in os.fspath(lineup).split(",")]

    return list(map(names, [control] if isinstance(control, str | os.PathLike) else control))


def refuse_unknown_brains(names: Iterable[str], env: BatchedEnv) -> None:
    for name in names:
        if name not in env.brains:
            raise UsageError(unknown("brain", name, env.brains))


def frozen_actor(
    player: str, brain: str, port: BrainPort, seed: int, threads: int | None = None, network: Any = None
) -> Actor | None:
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
    policy = Policy.load(file, seed, threads, network=network)
    require_same(file, "observation", policy.encoder.spec, port.encoder.spec)
    require_same(file, "action", policy.action_mapper.spec, port.action_mapper.spec)
    return policy
