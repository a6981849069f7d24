"""Offers simbridge's games through the interfaces of Gymnasium, Stable-Baselines3 and PettingZoo."""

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
    """Returns one seat of a game as a Gymnasium `Env`.

    Args:
        game: A game that was written for simbridge, or a run, whose brains then drive the other seats.
        render_mode: `"human"` for a window, or `"rgb_array"` for pictures.
        **options: `brain` and `seat` pick the seat, by default the first. `control` says who drives the others, by
            default their scripts. `settings` holds the game's own.

    Example:
        ```python
        env = simbridge.gym_env("pong", control={"paddle": "random"})
        observation, info = env.reset(seed=0)
        ```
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
    """Returns one seat of a game, in many worlds, as a Gymnasium `VectorEnv`.

    Args:
        game: A game or a run, as `gym_env` takes it.
        num_envs: How many worlds step side by side.
        render_mode: `"human"` for a window, or `"rgb_array"` for pictures.
        autoreset_mode: When a world whose episode has ended starts the next, as Gymnasium's `AutoresetMode` says it.
        max_episode_steps: The steps after which an episode is truncated, beside the game's own time limit.
        **options: Those of `gym_env`, and `threads`.
    """
    seat = _one_seat(game, num_envs, render_mode, **options)
    return GameVectorEnv(seat, render_mode, autoreset_mode, max_episode_steps)


def sb3_vec_env(game: GameLike, num_envs: int = 1, **options: Any) -> "GameVecEnv":
    """Returns one seat of a game, in many worlds, as a Stable-Baselines3 `VecEnv`.

    It takes the arguments of `vector_env`, but for `autoreset_mode`, and needs the `sb3` extra.
    """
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
    """Returns all the seats of a game as a PettingZoo `ParallelEnv`. It needs the `pettingzoo` extra.

    Args:
        game: A game that was written for simbridge.
        render_mode: `"human"` for a window, or `"rgb_array"` for pictures.
        settings: The game's own settings.
        respawning: Whether agents stay for the whole episode, and see zeros while dead. A game in which entities
            come back after they die needs it.
    """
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
    """Opens the worlds, and gives every seat but the chosen one a player."""
    for name in others:
        options = "brain", "seat", "control", "settings", "threads", "render_mode"
        raise UsageError(unknown("option", name, options) + " The game's own go in settings={...}.")
    found = GameWithRun.named(game, overrides={"game": settings or {}})
    app = found.app(drawing=bool(render_mode))
    if not (brains := brains_of(app)):
        raise GameError(f"{app.title} has no brain to be an agent.")
    brain = brain or next(iter(brains))
    worlds = Worlds(app, num_envs, threads=threads, pausable=brain in brains and not brains[brain].is_steady(app))
    refuse_unknown_brains([brain], worlds)
    if not 0 <= seat < worlds.brains[brain].per_world:
        raise UsageError(f"There are seats 0 to {worlds.brains[brain].per_world - 1}, but no seat {seat}.")
    scripts = {name: SCRIPT for name, port in worlds.brains.items() if port.has_script and not found.run_was_named}
    return OneSeat(worlds, brain, seat, found.drivers(worlds, {**scripts, **(control or {})}, 0, [(brain, seat)]))
