"""Plays a game: in our window, or in the caller's own loop."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from simbridge.catalog.game_with_run import GameWithRun
from simbridge.catalog.games import GameLike
from simbridge.catalog.matches import policies_of, recording
from simbridge.core.errors import GameError, UsageError
from simbridge.core.files import refuse_overwriting
from simbridge.core.protocols import Acting, BatchedEnv
from simbridge.core.seeds import seed_or_random
from simbridge.rl.registry import AlgorithmLike
from simbridge.runs.players import Control, refuse_unknown_brains
from simbridge.viewer.controls import controls_for
from simbridge.viewer.match import Match
from simbridge.viewer.person import Person
from simbridge.viewer.play_window import PlayWindow
from simbridge.viewer.screen import require_display


def play(
    target: GameLike,
    *,
    brain: str | None = None,
    seat: int = 0,
    players: int = 1,
    seed: int | None = None,
    control: Control | None = None,
    overrides: Mapping[str, Any] | None = None,
    learn: bool = False,
    algo: AlgorithmLike | None = None,
    out: str | os.PathLike[str] | None = None,
    record: str | os.PathLike[str] | None = None,
    game: GameLike = None,
    debug: bool = False,
    acting: Acting | None = None,
) -> Path | None:
    """Opens a window in which you take one seat of a brain, by default of the first that has controls.

    `players=2` seats a second person against you. `record` saves a replay. `learn` trains in the background, from
    scratch or from the run that is given, into the new run `out`, which is then returned.
    """
    if out is not None and not learn:
        raise UsageError("--out is the run that --learn trains. To save a replay, use --record.")
    if algo is not None and not learn:
        raise UsageError("--algo is for --learn. A trained brain plays without its algorithm.")
    subject, seed = GameWithRun.named(target, game, overrides, acting=acting), seed_or_random(seed)
    with ExitStack() as closing:
        env = closing.enter_context(subject.game.open(subject.settings, 1, seed, debug=debug, drawing=True))
        require_display("play")
        seats = _playable_seats(env)
        people = _people(env, seats, brain, seat, players)
        if record is not None:
            refuse_overwriting(Path(record))
        learner = None
        if learn:
            from simbridge.training.background import LearningBehind

            learner = closing.enter_context(LearningBehind(subject, env, seed, out, algo))
        match = Match(env, subject.drivers(env, control or {}, seed, policies=learner.policies if learner else {}))
        match.seat(people)
        closing.enter_context(recording(match, subject, seed, record))
        if learner:
            PlayWindow(match, learner.policies, seats, learner.curve, learner.take_news).run()
        else:
            PlayWindow(match, policies_of(subject, env), seats).run()
    return learner.folder if learner else None


def open_match(
    target: GameLike, *, brain: str | None = None, seat: int = 0, players: int = 1, seed: int | None = None,
    control: Control | None = None, overrides: Mapping[str, Any] | None = None, game: GameLike = None,
    acting: Acting | None = None,
) -> Match:  # fmt: skip
    """One world for a pygame loop of your own, with people seated as by `play`. With `players=0`, nobody is."""
    subject, seed = GameWithRun.named(target, game, overrides, acting=acting), seed_or_random(seed)
    env = subject.game.open(subject.settings, 1, seed, drawing=True)
    match = Match(env, subject.drivers(env, control or {}, seed))
    refuse_unknown_brains([brain] if brain else [], env)
    every_seat = [(name, number) for name, port in env.brains.items() for number in range(port.per_world)]
    seats = every_seat if brain else _playable_seats(env) or every_seat
    match.seat(_people(env, seats, brain, seat, players) if players else [])
    return match


def _playable_seats(env: BatchedEnv) -> list[tuple[str, int]]:
    playable = [name for name in env.brains if controls_for(env, name, 0).hints]
    return [(name, seat) for name in playable for seat in range(env.brains[name].per_world)]


def _people(env: BatchedEnv, seats: list[tuple[str, int]], brain: str | None, seat: int, count: int) -> list[Person]:
    refuse_unknown_brains([brain] if brain else [], env)
    if not seats or (brain and (brain, 0) not in seats):
        raise GameError(f"{brain or env.title} has no keys to play with. Give them to brain(..., keys=...).")
    brain = brain or seats[0][0]
    if (brain, seat) not in seats:
        raise UsageError(f"There are seats 0 to {env.brains[brain].per_world - 1}, but no seat {seat}.")
    if count == 1:
        return [Person(env, brain, seat)]
    others = [other for other in seats if other != (brain, seat)]
    if count != 2 or not others:
        raise UsageError(f"{env.title} seats {'one or two people' if others else 'one person'}, not {count}.")
    sides = env.brains[brain].sides
    rival = next((other for other in others if other[0] != brain or sides[other[1]] != sides[seat]), others[0])
    first, second = Person(env, brain, seat, 0), Person(env, *rival, 1)
    if not first.controls.in_turns and any(second.uses(binding.key) for binding in first.controls.bindings):
        raise GameError(f"Two people would share keys in {env.title}. Give brain(..., keys=[first, second]).")
    return [first, second]
