"""Presents a compiled game as a Gymnasium `Env`, and as a `VectorEnv` whose worlds all step in one call."""

from collections.abc import Sequence
from typing import Any, TypeGuard

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from simbridge.bridges.outbound.copying import Copyable
from simbridge.bridges.outbound.one_seat import OneSeat
from simbridge.bridges.outbound.rendering import Rendering
from simbridge.bridges.spaces import mask_for_space
from simbridge.core.arrays import Bools
from simbridge.core.errors import UsageError
from simbridge.core.space_codecs import MASK_KEY

_ALL = np.ones(1, np.bool_)


class _SeatEnv(Copyable):
    """Holds what one environment and a vector of them share."""

    _REBUILT = "worlds", "_seat", "_rendering", "_observation"
    np_random: np.random.Generator
    np_random_seed: Any

    def __init__(self, seat: OneSeat, render_mode: str | None) -> None:
        self._seat = self._simulation = seat
        self.worlds, self.render_mode = seat.worlds, render_mode
        self._rendering = Rendering(seat.worlds, render_mode, seat.spec.period)
        self._seeded_from: np.random.Generator | None = None

    def _new_seed(self) -> int | None:
        """Returns a seed for the worlds if `np_random` is not the one that they follow: it was seeded, set or made."""
        if self.np_random is self._seeded_from:
            return None
        self._seeded_from = self.np_random
        was_set = self.np_random_seed == -1
        return int(self.np_random.integers(2**63) if was_set else self.np_random_seed % 2**63)


class GameEnv(gymnasium.Env[Any, Any], _SeatEnv):
    """Shows one seat of a compiled game as a Gymnasium environment. An episode is one life of that seat."""

    def __init__(self, seat: OneSeat, render_mode: str | None = None) -> None:
        _SeatEnv.__init__(self, seat, render_mode)
        self.metadata = self._rendering.metadata
        self.observation_space, self.action_space = seat.observation_space, seat.action_space
        self._is_one_choice = seat.masks is None and isinstance(self.action_space, gymnasium.spaces.Discrete)
        self._observation, self._is_over = seat.observations[0], True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Starts an episode, and plays it up to the seat's first decision."""
        super().reset(seed=seed)
        self._seat.restart(_ALL, self._new_seed())
        self._is_over = False
        self._rendering.after_reset(_ALL)
        return self._observation.copy(), self._with_mask({})

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Applies the action, and plays up to the seat's next decision or the end of its life."""
        seat, info = self._seat, dict[str, Any]()
        if self._is_over:
            raise gymnasium.error.ResetNeeded("The episode is over, or has not begun. Call reset first.")
        if self._is_one_choice and isinstance(action, int | np.integer):
            seat.actions[0, 0] = action
        elif (replaced := seat.take_actions(action)) is not None:
            info["illegal_action"] = replaced.item()
        seat.step()
        terminated, truncated = seat.terminated.item(), seat.truncated.item()
        self._is_over = terminated or truncated
        if self._is_over:
            info["won"] = seat.won.item()
            info |= {name: values.item() for name, values in self.worlds.metrics.items() if seat.world_ended[0]}
        if self.render_mode:
            self._rendering.after_step(seat.world_ended & self._is_over)
        observation = seat.final_observations[0] if self._is_over else self._observation
        return observation.copy(), seat.rewards.item(), terminated, truncated, self._with_mask(info)

    def action_masks(self) -> Bools:
        """Returns a flag for each choice that is allowed now, as sb3-contrib's MaskablePPO asks for them."""
        return _masks(self._seat)[0]  # type: ignore[no-any-return]

    def render(self) -> Any:
        """Returns a picture, a list of them or None, as the render mode says."""
        pictures = self._rendering.render(self._seat.world_ended & self._is_over)
        return pictures and pictures[0]

    def close(self) -> None:
        """Closes the window of the `human` mode."""
        self._rendering.close()

    def _with_mask(self, info: dict[str, Any]) -> dict[str, Any]:
        if self._seat.masks is not None:
            info[MASK_KEY] = mask_for_space(self._seat.spec, self._seat.masks_now(self._is_over)[0])
        return info


class GameVectorEnv(VectorEnv[Any, Any, Any], _SeatEnv):
    """Shows one seat in each of many compiled worlds as a Gymnasium vector environment, in any autoreset mode."""

    def __init__(
        self,
        seat: OneSeat,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
    ) -> None:
        if max_episode_steps not in (None, -1) and not (_is_whole(max_episode_steps) and max_episode_steps > 0):
            raise UsageError(f"max_episode_steps is a whole number from 1 up, not {max_episode_steps!r}.")
        _SeatEnv.__init__(self, seat, render_mode)
        self.num_envs = seat.worlds.num_envs
        self.max_episode_steps = None if max_episode_steps == -1 else max_episode_steps
        self._steps = np.zeros(self.num_envs, np.int64)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {**self._rendering.metadata, "autoreset_mode": self.autoreset_mode}
        self.single_observation_space, self.single_action_space = seat.observation_space, seat.action_space
        self.observation_space = batch_space(seat.observation_space, self.num_envs)
        self.action_space = batch_space(seat.action_space, self.num_envs)
        self._over = np.zeros(self.num_envs, np.bool_)
        """The worlds whose last step ended a life, and that have not been reset since."""
        self._any_over = False
        self._world_ended = np.zeros_like(self._over)
        self._resets_next_step = self.autoreset_mode is AutoresetMode.NEXT_STEP
        self._resets_same_step = self.autoreset_mode is AutoresetMode.SAME_STEP

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Starts new episodes. One seed gives each world a stream of its own, and a list gives each its own seed."""
        seeds: Any = seed
        own_seeds = list(seeds) if np.ndim(seeds) == 1 else []
        if not (seed is None or _is_whole(seed) or len(own_seeds) == self.num_envs):
            raise UsageError(f"Give one seed, or a list with one for each of the {self.num_envs} worlds, not {seed!r}.")
        super().reset(seed=int(seeds) if _is_whole(seed) else None)
        chosen = np.broadcast_to((options or {}).get("reset_mask", True), self._over.shape).astype(np.bool_)
        chosen |= self._seeded_from is None  # a world that has never begun has no stream of its own yet
        self._restart(chosen, self._new_seed(), own_seeds)
        self._over &= ~chosen
        self._any_over = bool(self._over.any())
        self._rendering.after_reset(chosen)
        return self._seat.observations.copy(), self._with_masks({})

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Applies each world's action, and plays each up to the seat's next decision or the end of its life."""
        seat, info = self._seat, dict[str, Any]()
        if self._seeded_from is None or (self._any_over and not self._resets_next_step):
            raise gymnasium.error.ResetNeeded("An episode is over, or has not begun. Call reset first.")
        if (replaced := seat.take_actions(actions)) is not None:
            self._add(info, "illegal_action", replaced & ~self._over)
        seat.step()
        rewards, terminated, truncated = seat.rewards.astype(np.float64), seat.terminated.copy(), seat.truncated.copy()
        if self.worlds.metrics or self.render_mode:
            self._world_ended = seat.world_ended.copy()
        if self.max_episode_steps:
            self._steps += 1
            is_late = self._steps >= self.max_episode_steps
            seat.cut_short(is_late & ~(terminated | truncated))
            truncated |= is_late
        restarted = self._over
        if self._any_over:  # those worlds have stepped with the rest, which is quicker than leaving them out
            self._restart(restarted)
            rewards[restarted] = terminated[restarted] = truncated[restarted] = False
        self._over = over = terminated | truncated
        ended = over.nonzero()[0]
        self._any_over = len(ended) > 0
        observations = seat.observations.copy()
        if self._any_over:
            observations[ended] = seat.final_observations.take(ended, axis=0)
            self._add(info, "won", seat.won & over, over)
            for name, values in self.worlds.metrics.items():
                self._add(info, name, values.copy(), over & self._world_ended)
            if self._resets_same_step:
                info, observations = self._reset_at_once(info, observations, ended), seat.observations.copy()
        if self.render_mode:
            self._rendering.after_step(self._world_ended & self._over, over if self._resets_same_step else restarted)
        return observations, rewards, terminated, truncated, self._with_masks(info)

    def action_masks(self) -> Bools:
        """Returns a row for each world, with a flag for each choice that is allowed now."""
        return _masks(self._seat)

    def render(self) -> Any:
        """Returns a picture or a list of them for each world, or None, as the render mode says."""
        pictures = self._rendering.render(self._world_ended & self._over)
        return pictures and tuple(pictures)

    def close_extras(self, **_: Any) -> None:
        """Closes the window of the `human` mode."""
        self._rendering.close()

    def _restart(self, chosen: Bools, seed: int | None = None, own_seeds: Sequence[int | None] = ()) -> None:
        self._seat.restart(chosen, seed, own_seeds)
        if self.max_episode_steps:
            self._steps[chosen] = 0

    def _reset_at_once(self, final_info: dict[str, Any], finals: Any, ended: Any) -> dict[str, Any]:
        """Restarts the worlds that ended, and returns an info that holds their final observations and infos."""
        boxed = np.full(self.num_envs, None, object)
        for world in ended.tolist():
            boxed[world] = finals[world].copy()
        info: dict[str, Any] = {
            key: final_info.pop(key) for key in ("illegal_action", "_illegal_action") if key in final_info
        }
        self._add(info, "final_obs", boxed, self._over)
        self._add(info, "final_info", self._with_masks(final_info), self._over)
        self._restart(self._over)
        self._over, self._any_over = np.zeros_like(self._over), False
        return info

    def _with_masks(self, info: dict[str, Any]) -> dict[str, Any]:
        if self._seat.masks is not None:
            self._add(info, MASK_KEY, self._seat.masks_now(self._over).astype(np.int8))
        return info

    def _add(self, info: dict[str, Any], key: str, values: Any, given: Bools | None = None) -> None:
        """Adds values to an info, with the flags by which Gymnasium says which worlds gave one."""
        info[key], info[f"_{key}"] = values, np.ones(self.num_envs, np.bool_) if given is None else given.copy()


def _is_whole(number: Any) -> TypeGuard[int]:
    return isinstance(number, int | np.integer)


def _masks(seat: OneSeat) -> Bools:
    return np.ones((len(seat.actions), seat.spec.choices), np.bool_) if seat.masks is None else seat.masks.copy()
