"""Lets people play a game, in simbridge's window or in the caller's own loop."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from simbridge.catalog.game_with_run import GameWithRun
from simbridge.catalog.games import GameLike
from simbridge.core.errors import GameError, UsageError
from simbridge.core.files import refuse_overwriting
from simbridge.core.protocols import Acting, BatchedEnv
from simbridge.core.seeds import seed_or_random
from simbridge.rl.registry import AlgorithmLike
from simbridge.runs.players import Control, refuse_unknown_brains
from simbridge.runtime.replays import Recording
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
    """Opens a window in which you play a game, with or against trained brains, until you close it.

    Args:
        target: A run's folder, or a game, which then brings the brains that it ships.
        brain: The brain whose seat you take, by default the first that has keys.
        seat: Which of that brain's entities you drive, counting from 0.
        players: With 2, a second person plays against you on the same keyboard.
        seed: The seed of every random choice. Without one, each match is different.
        control: Who drives each brain, as in `{"paddle": "script"}`: `script`, `random` or a run, and `A,B` for
            two sides.
        overrides: The game's settings, as in `{"game.gravity": 5}`, and `network.factory`.
        learn: Whether the brains train in another process while you play. They start from the run if `target` is
            one, and otherwise from scratch.
        algo: The algorithm for `learn`, as `train` takes it. With a run, it must be the run's own.
        out: The new run's folder for `learn`, by default under runs/.
        record: A new file in which to save the match as a replay.
        game: The game to use in place of the one that the run names.
        debug: Whether to run the game's systems uncompiled, for breakpoints and `print`.
        acting: `"greedy"` or `"sampled"`, in place of the way of acting that training chose.

    Returns:
        The folder of the run that `learn` trained, or None.

    Example:
        ```python
        simbridge.play("pong", control={"paddle": "script"})
        ```
    """
    if out is not None and not learn:
        raise UsageError("--out is the run that --learn trains. To save a replay, use --record.")
    if algo is not None and not learn:
        raise UsageError("--algo is for --learn. A trained brain plays without its algorithm.")
    found, seed = GameWithRun.named(target, game, overrides, acting=acting), seed_or_random(seed)
    with ExitStack() as closing:
        env = closing.enter_context(found.game.open(found.settings, 1, seed, debug=debug, drawing=True))
        require_display("play")
        seats = _playable_seats(env)
        people = _people(env, seats, brain, seat, players)
        if record is not None:
            refuse_overwriting(Path(record))
        learner = None
        if learn:
            from simbridge.catalog.learning_in_play import start_learning

            learner, curve = start_learning(found, env, seed, out, algo)
            closing.enter_context(learner)
        match = Match(env, found.drivers(env, control or {}, seed, policies=learner.policies if learner else {}))
        match.set_people(people)
        closing.enter_context(recording(match, found, seed, record))
        if learner:
            PlayWindow(match, learner.policies, seats, curve, learner.take_news).run()
        else:
            PlayWindow(match, found.trained_policies(env), seats).run()
    return learner.folder if learner else None


def open_match(
    target: GameLike, *, brain: str | None = None, seat: int = 0, players: int = 1, seed: int | None = None,
    control: Control | None = None, overrides: Mapping[str, Any] | None = None, game: GameLike = None,
    acting: Acting | None = None,
) -> Match:  # fmt: skip
    """Opens one world of a game, with its players, for a pygame loop of your own.

    The arguments are as for `play`. With `players=0` no person takes part, and the brains play by themselves.
    """
    found, seed = GameWithRun.named(target, game, overrides, acting=acting), seed_or_random(seed)
    env = found.game.open(found.settings, 1, seed, drawing=True)
    match = Match(env, found.drivers(env, control or {}, seed))
    refuse_unknown_brains([brain] if brain else [], env)
    every_seat = [(name, number) for name, port in env.brains.items() for number in range(port.per_world)]
    seats = every_seat if brain else _playable_seats(env) or every_seat
    match.set_people(_people(env, seats, brain, seat, players) if players else [])
    return match


@contextmanager
def recording(match: Match, found: GameWithRun, seed: int, file: str | os.PathLike[str] | None) -> Iterator[None]:
    """Records the match during the block, and saves the replay however the block ends. None records nothing."""
    if file is None:
        yield
        return
    match.recording = Recording(match.env, found.game.source, found.game.all_settings(found.settings), seed)
    try:
        yield
    except BaseException:
        match.recording.save(Path(file), mid_tick=True)
        raise
    match.recording.save(Path(file))


def _playable_seats(env: BatchedEnv) -> list[tuple[str, int]]:
    """Lists the seats that a person can take, each as its brain and its number."""
    playable = [name for name in env.brains if controls_for(env, name, 0).hints]
    return [(name, seat) for name in playable for seat in range(env.brains[name].per_world)]


def _people(env: BatchedEnv, seats: list[tuple[str, int]], brain: str | None, seat: int, count: int) -> list[Person]:
    """Makes the person in the chosen seat and, for two, an opponent in a seat on another side if there is one."""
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
    opponent = next((other for other in others if other[0] != brain or sides[other[1]] != sides[seat]), others[0])
    first, second = Person(env, brain, seat, 0), Person(env, *opponent, 1)
    if not first.controls.in_turns and any(second.uses(binding.key) for binding in first.controls.bindings):
        raise GameError(f"Two people would share keys in {env.title}. Give brain(..., keys=[first, second]).")
    return [first, second]
