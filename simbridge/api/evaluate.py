"""Scores trained brains, or scripts, on episodes that training never sees."""

import logging
import os
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from simbridge.catalog.game_with_run import GameWithRun
from simbridge.catalog.games import GameLike
from simbridge.core.errors import GameError
from simbridge.core.protocols import Acting, Actor
from simbridge.core.seeds import seed_words
from simbridge.rl.policy import Policy
from simbridge.runs.players import refuse_unknown_brains
from simbridge.runs.recorders import EvaluationProgress
from simbridge.runtime.evaluation import Evaluator, checked_episodes, unseen_seed
from simbridge.runtime.lineup import RANDOM, SCRIPT, player_name

log = logging.getLogger("simbridge.runs")


def evaluate(
    target: GameLike,
    *,
    episodes: int = 1000,
    seed: int = 0,
    against: str | os.PathLike[str] | None = None,
    control: Mapping[str, str | os.PathLike[str]] | None = None,
    overrides: Mapping[str, Any] | None = None,
    game: GameLike = None,
    network: Any = None,
    threads: int | None = None,
    debug: bool = False,
    acting: Acting | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Scores each brain of a run, or those that a game ships, or the players that `control` names.

    A brain plays one side, each in turn. The other sides and brains are driven by `against`, by default their scripts.
    The result has each brain's figures under `brains`, and the first one's at the top. In a game for one player,
    `against` plays the same episodes by itself, and its figures are under `against`.
    """
    episodes = checked_episodes(episodes)
    subject, control = GameWithRun.named(target, game, overrides, network, acting), control or {}
    _, rival_seed, own_seed = seed_words(seed, "evaluation", 3)
    with subject.game.open(
        subject.settings, min(episodes, subject.game.most_worlds), 0, threads=threads, debug=debug
    ) as env:
        refuse_unknown_brains(control, env)
        subject.require_brains(env)
        if not env.brains:
            raise GameError(f"{env.title} has no brain to evaluate.")
        evaluator = Evaluator(env, episodes, unseen_seed(seed, "evaluation"))

        def actor(player: str | os.PathLike[str], brain: str, seed: int) -> Actor | None:
            return subject.actor(player_name(player), brain, env.brains[brain], seed, threads)

        def rival(brain: str, is_scored: bool) -> Actor | None:
            port = env.brains[brain]
            unscripted = RANDOM if is_scored else subject.usual_player(brain, port)
            return actor(against or (SCRIPT if port.has_script else unscripted), brain, rival_seed)

        def figures(brain: str, player: Actor | None) -> dict[str, Any]:
            with closing(EvaluationProgress(brain, episodes)) as shown:
                found = evaluator.play(brain, player, rival, progress=shown if progress else None).figures()
            if found["episodes"] < episodes:
                log.warning(
                    "The %s episodes of %s were only copies of %d, which are all that the interval counts.",
                    f"{episodes:,}", brain, found["episodes"],
                )  # fmt: skip
            return found | ({"acting": player.acting} if isinstance(player, Policy) else {})

        scored = list(control) or (subject.run.trained_brains() if subject.run else list(env.brains))
        players = {
            name: actor(control.get(name) or subject.usual_player(name, env.brains[name]), name, own_seed)
            for name in scored
        }
        is_alone = [port.side_count for port in env.brains.values()] == [1]
        yardsticks = {"against": actor(against, scored[0], rival_seed)} if against and is_alone else {}
        results = {name: figures(name, player) for name, player in players.items()}
        beside = {key: figures(scored[0], player) for key, player in yardsticks.items()}
    return {**results[scored[0]], "brains": results, **beside}
