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
    """Scores brains on episodes that training never saw.

    Each brain is scored by itself. In a game with sides it plays one of them, each in turn.

    Args:
        target: A run's folder, or a game, which then brings the brains that it ships.
        episodes: How many episodes to score.
        seed: The seed of the episodes. The same one gives the same scores.
        against: Who drives the other sides and brains: `script`, `random` or a run. By default their scripts do. In
            a game for one player, it plays the same episodes by itself, for comparison.
        control: The players to score in place of the run's brains, as in `{"paddle": "script"}`.
        overrides: The game's settings, as in `{"game.gravity": 5}`, and `network.factory`.
        game: The game to use in place of the one that the run names.
        network: The network's factory, in place of the one that the run names.
        threads: How many threads to use, by default one for each core.
        debug: Whether to run the game's systems uncompiled, for breakpoints and `print`.
        acting: `"greedy"` or `"sampled"`, in place of the way of acting that training chose.
        progress: Whether a long evaluation says on standard error how far it has come.

    Returns:
        The first brain's figures, such as `mean_return` and the half-width `ci95` of its 95% interval. Every brain's
        are under `brains`, and in a game for one player those of `against` are under `against`.

    Example:
        ```python
        print(simbridge.evaluate("pong", against="random")["win_rate"])
        ```
    """
    episodes = checked_episodes(episodes)
    found, control = GameWithRun.named(target, game, overrides, network, acting), control or {}
    _, opponent_seed, own_seed = seed_words(seed, "evaluation", 3)
    with found.game.open(found.settings, min(episodes, found.game.most_worlds), 0, threads=threads, debug=debug) as env:
        refuse_unknown_brains(control, env)
        found.require_brains(env)
        if not env.brains:
            raise GameError(f"{env.title} has no brain to evaluate.")
        evaluator = Evaluator(env, episodes, unseen_seed(seed, "evaluation"))

        def actor(player: str | os.PathLike[str], brain: str, seed: int) -> Actor | None:
            return found.actor(player_name(player), brain, env.brains[brain], seed, threads)

        def opponent(brain: str, is_scored: bool) -> Actor | None:
            port = env.brains[brain]
            unscripted = RANDOM if is_scored else found.usual_player(brain, port)
            return actor(against or (SCRIPT if port.has_script else unscripted), brain, opponent_seed)

        def figures(brain: str, player: Actor | None) -> dict[str, Any]:
            with closing(EvaluationProgress(brain, episodes)) as shown:
                scores = evaluator.play(brain, player, opponent, progress=shown if progress else None).figures()
            if scores["episodes"] < episodes:
                log.warning(
                    "The %s episodes of %s were only copies of %d, which are all that the interval counts.",
                    f"{episodes:,}", brain, scores["episodes"],
                )  # fmt: skip
            return scores | ({"acting": player.acting} if isinstance(player, Policy) else {})

        scored = list(control) or (found.run.trained_brains() if found.run else list(env.brains))
        players = {
            name: actor(control.get(name) or found.usual_player(name, env.brains[name]), name, own_seed)
            for name in scored
        }
        is_alone = [port.side_count for port in env.brains.values()] == [1]
        baselines = {"against": actor(against, scored[0], opponent_seed)} if against and is_alone else {}
        results = {name: figures(name, player) for name, player in players.items()}
        beside = {key: figures(scored[0], player) for key, player in baselines.items()}
    return {**results[scored[0]], "brains": results, **beside}
