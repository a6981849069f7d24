"""Scores trained brains, or scripts, on episodes that training never sees."""

import os
from collections.abc import Mapping
from typing import Any

from simbridge.api.games import GameLike
from simbridge.api.players import frozen_actor, refuse_unknown_brains
from simbridge.api.subject import Subject
from simbridge.core.errors import GameError, UsageError
from simbridge.core.protocols import Actor
from simbridge.core.seeds import seed_words
from simbridge.training.evaluation import Evaluator, checked_episodes, unseen_seed
from simbridge.training.lineup import RANDOM, SCRIPT


def evaluate(
    target: GameLike,
    *,
    episodes: int = 1000,
    seed: int = 0,
    against: str | os.PathLike[str] | None = None,
    control: Mapping[str, str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    game: GameLike = None,
    network: Any = None,
    threads: int | None = None,
    debug: bool = False,
) -> dict[str, Any]:
    """Scores each brain of a run (or those that a game ships, or that `control` names), taking its best actions.

    It plays one side, each in turn. The other sides and brains are driven by `against`, by default their scripts.
    The result has each brain's figures under `brains`, and the first one's at the top.
    """
    episodes = checked_episodes(episodes)
    subject, control = Subject.named(target, game, overrides, network), control or {}
    _, rival_seed, own_seed = seed_words(seed, "evaluation", 3)
    with subject.game.open(
        subject.settings, min(episodes, subject.game.most_worlds), 0, threads=threads, debug=debug
    ) as env:
        refuse_unknown_brains(control, env)
        subject.require_brains(env)
        if not env.brains:
            raise GameError(f"{env.title} has no brain to evaluate.")
        if against is not None and [port.side_count for port in env.brains.values()] == [1]:
            raise UsageError(
                f"{env.title} has only one side. To score {against} itself, use --control BRAIN={against}."
            )

        def actor(player: str | os.PathLike[str], brain: str, seed: int) -> Actor | None:
            return frozen_actor(os.fspath(player), brain, env.brains[brain], seed, threads, subject.network)

        def rival(brain: str, is_scored: bool) -> Actor | None:
            port = env.brains[brain]
            unscripted = RANDOM if is_scored else subject.usual_player(brain, port)
            return actor(against or (SCRIPT if port.has_script else unscripted), brain, rival_seed)

        scored = list(control) or (subject.run.trained_brains() if subject.run else list(env.brains))
        players = {
            name: actor(control.get(name) or subject.usual_player(name, env.brains[name]), name, own_seed)
            for name in scored
        }
        results = Evaluator(env, episodes, unseen_seed(seed, "evaluation"))(players, rival)
    return {**results[scored[0]], "brains": results}
