"""Turns the names on a command line (a run, `script`, `random`) into things that can play."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from simbridge.core import checkpoint
from simbridge.core.checkpoint import require_same
from simbridge.core.errors import UsageError, unknown
from simbridge.core.port import BrainPort
from simbridge.core.protocols import Acting, Actor, BatchedEnv
from simbridge.core.seeds import seed_or_random
from simbridge.nn.config import require_trusted
from simbridge.rl.policy import Policy
from simbridge.rl.policy_spec import PolicySpec
from simbridge.runs.folder import Run
from simbridge.runtime.actors import RandomActor
from simbridge.runtime.lineup import KEYWORDS, RANDOM, SCRIPT

Control = Mapping[str, str | os.PathLike[str] | Sequence[Any]]
"""By brain, a lineup or several. A lineup names, with commas, who drives each side."""

log = logging.getLogger("simbridge.runs")


def load_policy(
    run: str | os.PathLike[str], brain: str | None = None, *, network: Any = None, device: str = "cpu",
    acting: Acting | None = None, seed: int | None = None,
) -> Policy:  # fmt: skip
    """Loads a trained brain from a run. It needs neither the game's code nor the algorithm's.

    Args:
        run: A run's folder, for its latest checkpoint, or a checkpoint in it, such as `RUN/best`.
        brain: Which brain to load, if the run trained several.
        network: The network's factory, in place of the one that the run names.
        device: Where the network runs.
        acting: `"greedy"` or `"sampled"`, in place of the way of acting that training chose.
        seed: The seed of sampled actions. Without one, they differ each time that the policy is loaded.

    Example:
        ```python
        policy = simbridge.load_policy("runs/mine")
        action = policy.act(observation)
        ```
    """
    return policy_of(Run(run), brain, network=network, device=device, acting=acting, seed=seed_or_random(seed))


def policy_of(
    run: Run, brain: str | None, *, network: Any = None, acting: Acting | None = None, **options: Any
) -> Policy:
    """Loads a brain of a run. Its network's factory is the one in the run's settings, which follow a moved project."""
    file = run.checkpoint_of(brain)
    config = run.config.brains[file.stem].network
    if not network and config.factory and PolicySpec.stored_in(checkpoint.read(file), file).needs_factory:
        require_trusted(config, file)
        network = config.factory
    policy = Policy.load(file, network=network, **options)
    policy.acting = acting or policy.acting
    return policy


def refuse_unknown_brains(names: Iterable[str], env: BatchedEnv) -> None:
    """Raises if any of the names is not a brain of the environment."""
    for name in names:
        if name not in env.brains:
            raise UsageError(unknown("brain", name, env.brains))


def frozen_actor(
    player: str, brain: str, port: BrainPort, seed: int, threads: int | None = None, network: Any = None,
    acting: Acting | None = None,
) -> Actor | None:  # fmt: skip
    """Returns the player that a name stands for, or None for the script, which runs inside the tick."""
    if player in (SCRIPT, RANDOM) and Run.is_at(player):
        log.warning("%s means the built-in player. For the run of that name, write ./%s", player, player)
    if player == SCRIPT:
        if not port.has_script:
            raise UsageError(f"The brain {brain!r} has no script.")
        return None
    if player == RANDOM:
        return RandomActor(port.action_mapper.spec, seed)
    if player in KEYWORDS or not Run.is_at(player):
        raise UsageError(
            f"The brain {brain!r} cannot be driven by {player!r} here: give script, random or a run folder."
        )
    return stored_player(Run(player), brain, port, seed=seed, threads=threads, network=network, acting=acting)


def stored_player(run: Run, brain: str, port: BrainPort, **options: Any) -> Policy:
    """Loads a run's brain to drive slots of a port, and raises if it sees or does other things than the port has."""
    policy = policy_of(run, brain, **options)
    require_same(run.path, "observation", policy.encoder.spec, port.encoder.spec)
    require_same(run.path, "action", policy.action_mapper.spec, port.action_mapper.spec)
    policy.needs_masks = False  # the game says what is allowed, and it may have dropped its masks since
    return policy
