"""Scores trained brains, or scripts, on episodes that training never sees."""

import os
from collections.abc import Mapping
from typing import Any

from simbridge.api.games import GameLike
from simbridge.api.players import Subject, frozen_actor, refuse_unknown_brains
from simbridge.brains.worlds import Worlds
from simbridge.core.errors import GameError, UsageError
from simbridge.core.protocols import ActMode
from simbridge.jit.streams import seed_words
from simbridge.training.evaluation import score
from simbridge.training.lineup import SCRIPT, rows_by_player
from simbridge.training.loop import AgentEnvLoop, Driver


def evaluate(
    target: GameLike,
    *,
    episodes: int = 1000,
    seed: int = 0,
    against: str | os.PathLike[str] | None = None,
    control: Mapping[str, str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    game: GameLike | None = None,
    threads: int | None = None,
    debug: bool = False,
) -> dict[str, Any]:
    """Scores each brain of a run (or those that a game ships, or that `control` names), taking its best actions.

    It plays one side, each in turn. The other sides and brains are driven by `against`, by default their scripts.
    The result has each brain's figures under `brains`, and the first one's at the top.
    """
    if not isinstance(episodes, int) or episodes < 1:
        raise UsageError(f"episodes must be a whole number from 1 up, not {episodes!r}.")
    subject, control = Subject.named(target, game, overrides), control or {}
    unseen_seed, *player_seeds = seed_words(seed, "evaluation", 3)
    worlds = Worlds(subject.app(), episodes, threads=threads, debug=debug)
    refuse_unknown_brains(control, worlds)
    if not worlds.brains:
        raise GameError(f"{worlds.app.title} has no brain to evaluate.")
    has_rivals = len(worlds.brains) > 1 or worlds.port().side_count > 1
    if against is not None and not has_rivals:
        raise UsageError(
            f"{worlds.app.title} has only one side. To score {against} itself, use --control BRAIN={against}."
        )

    scored = list(control) or (subject.run.trained_brains() if subject.run else list(worlds.brains))
    results = {}
    for brain in scored:
        refuse_unknown_brains([brain], worlds)
        drivers = []
        for name, port in worlds.brains.items():
            usual = subject.usual_player(name, port)
            players = {"own": control.get(name, usual), "rival": against or (SCRIPT if port.has_script else usual)}
            lineup = ["rival"] if name != brain else ["own", "rival"] if port.side_count > 1 else ["own"]
            for role, rows in rows_by_player(name, port, [lineup]).items():
                actor = frozen_actor(os.fspath(players[role]), name, port, player_seeds[role == "own"], threads)
                drivers += [Driver(port, rows, actor, ActMode.EXPLOIT)] if actor else []
                if role == "own":
                    own_rows = rows
        worlds.reset(2**32 + unseen_seed)
        port = worlds.brains[brain]
        results[brain] = score(AgentEnvLoop(worlds, drivers), port, own_rows)
    return {**results[scored[0]], "brains": results}
