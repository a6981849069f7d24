"""Our games under other libraries' interfaces."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from simbridge.bridges.outbound.copying import Copyable
from simbridge.bridges.outbound.one_seat import OneSeat
from simbridge.bridges.outbound.to_gymnasium import GameEnv, GameVectorEnv
from simbridge.catalog.game_with_run import GameWithRun
from simbridge.catalog.games import GameLike
from simbridge.core.errors import GameError, UsageError, require_extra, unknown
from simbridge.engine.brains.brain import brains_of
from simbridge.engine.worlds import Worlds
from simbridge.runs.players import Control, refuse_unknown_brains
from simbridge.runtime.lineup import SCRIPT

if TYPE_CHECKING:
    from simbridge.bridges.outbound.to_pettingzoo import GameParallelEnv
    from simbridge.bridges.outbound.to_sb3 import GameVecEnv

P = ParamSpec("P")
C = TypeVar("C", bound=Copyable)


def _copyable(make: Callable[P, C]) -> Callable[P, C]:
    """Has each environment remember the call that made it."""

    @functools.wraps(make)
    def remembering(*arguments: P.args, **keywords: P.kwargs) -> C:
        env = make(*arguments, **keywords)
        env.rebuild = functools.partial(remembering, *arguments, **keywords)
        return env

    return remembering


@_copyable
def gym_env(game: GameLike, *, render_mode: str | None = None, **options: Any) -> GameEnv:
    """One seat of a game as a Gymnasium `Env`.

    `brain` and `seat` say which, by default the first. `control` says who drives the others, by default their scripts.
    `settings` are the game's.
    """
    return GameEnv(_one_seat(game, 1, render_mode, **options), render_mode)


@_copyable
def vector_env(
    game: GameLike,
    num_envs: int = 1,
    *,
    render_mode: str | None = None,
    autoreset_mode: Any = "NextStep",
    max_episode_steps: int | None = None,
    **options: Any,
) -> GameVectorEnv:
    """The same seat in many worlds, as a Gymnasium `VectorEnv`. It also takes `threads`."""
    seat = _one_seat(game, num_envs, render_mode, **options)
    return GameVectorEnv(seat, render_mode, autoreset_mode, max_episode_steps)


def sb3_vec_env(game: GameLike, num_envs: int = 1, **options: Any) -> "GameVecEnv":
    """The same, as a Stable-Baselines3 `VecEnv`."""
    require_extra("stable_baselines3", "sb3")
    from simbridge.bridges.outbound.to_sb3 import GameVecEnv

    return GameVecEnv(vector_env(game, num_envs, autoreset_mode="SameStep", **options))


@_copyable
def parallel_env(
    game: GameLike,
    *,
    render_mode: str | None = None,
    settings: Mapping[str, Any] | None = None,
    respawning: bool = False,
) -> "GameParallelEnv":
    """Every seat of a game, as a PettingZoo `ParallelEnv`."""
    require_extra("pettingzoo")
    from simbridge.bridges.outbound.to_pettingzoo import GameParallelEnv

    app = GameWithRun.named(game, overrides={"game": settings or {}}).app(drawing=bool(render_mode))
    if not brains_of(app):
        raise GameError(f"{app.title} has no brain to be an agent.")
    return GameParallelEnv(Worlds(app), render_mode, respawning)


def _one_seat(
    game: GameLike, num_envs: int, render_mode: str | None, *, brain: str | None = None, seat: int = 0,
    control: Control | None = None, settings: Mapping[str, Any] | None = None, threads: int | None = None,
    **others: Any,
) -> OneSeat:  # fmt: skip
    for name in others:
        options = "brain", "seat", "control", "settings", "threads", "render_mode"
        raise UsageError(unknown("option", name, options) + " The game's own go in settings={...}.")
    subject = GameWithRun.named(game, overrides={"game": settings or {}})
    app = subject.app(drawing=bool(render_mode))
    if not (brains := brains_of(app)):
        raise GameError(f"{app.title} has no brain to be an agent.")
    brain = brain or next(iter(brains))
    worlds = Worlds(app, num_envs, threads=threads, pausable=brain in brains and not brains[brain].is_steady(app))
    refuse_unknown_brains([brain], worlds)
    if not 0 <= seat < worlds.brains[brain].per_world:
        raise UsageError(f"There are seats 0 to {worlds.brains[brain].per_world - 1}, but no seat {seat}.")
    scripts = {name: SCRIPT for name, port in worlds.brains.items() if port.has_script and not subject.run_was_named}
    return OneSeat(worlds, brain, seat, subject.drivers(worlds, {**scripts, **(control or {})}, 0, [(brain, seat)]))
