"""A compiled game as a Gymnasium `Env` and a native `VectorEnv`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from simbridge.bridges.one_seat import OneSeat
from simbridge.bridges.rendering import Rendering
from simbridge.bridges.spaces import mask_for_space
from simbridge.core.arrays import Flags
from simbridge.core.errors import UsageError
from simbridge.core.forms import MASK_KEY

_ALL = np.ones(1, np.bool_)


class GameEnv(gymnasium.Env[Any, Any]):
    def __init__(self, seat: OneSeat, render_mode: str | None = None) -> None:
        self._seat, self._rendering = seat, Rendering(seat.worlds, render_mode, seat.spec.period)
        self.worlds, self.render_mode, self.metadata = seat.worlds, render_mode, self._rendering.metadata
        self.observation_space, self.action_space = seat.observation_space, seat.action_space
        self._is_one_choice = seat.masks is None and isinstance(self.action_space, gymnasium.spaces.Discrete)
        self._observation, self._is_over = seat.observations[0], True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        is_seeded = seed is not None or self._np_random is None
        super().reset(seed=seed)
        self._seat.restart(_ALL, self.np_random_seed % 2**63 if is_seeded else None)
        self._is_over = False
        self._rendering.show()
        return self._observation.copy(), self._with_mask({})

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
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
            self._rendering.show()
        observation = seat.final_observations[0] if self._is_over else self._observation
        return observation.copy(), seat.rewards.item(), terminated, truncated, self._with_mask(info)

    def action_masks(self) -> Flags:
        """For sb3-contrib's MaskablePPO."""
        return _masks(self._seat)[0]  # type: ignore[no-any-return]

    def render(self) -> Any:
        pictures = self._rendering.pictures(self._seat.world_ended & self._is_over)
        return pictures and pictures[0]

    def close(self) -> None:
        self._rendering.close()

    def _with_mask(self, info: dict[str, Any]) -> dict[str, Any]:
        if self._seat.masks is not None:
            info[MASK_KEY] = mask_for_space(self._seat.spec, self._seat.masks_now(self._is_over)[0])
        return info


class GameVectorEnv(VectorEnv[Any, Any, Any]):
    def __init__(
        self,
        seat: OneSeat,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        self._seat, self._rendering = seat, Rendering(seat.worlds, render_mode, seat.spec.period)
        self.worlds, self.num_envs, self.render_mode = seat.worlds, seat.worlds.num_envs, render_mode
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {**self._rendering.metadata, "autoreset_mode": self.autoreset_mode}
        self.single_observation_space, self.single_action_space = seat.observation_space, seat.action_space
        self.observation_space = batch_space(seat.observation_space, self.num_envs)
        self.action_space = batch_space(seat.action_space, self.num_envs)
        self._over = np.zeros(self.num_envs, np.bool_)
        """The worlds whose last step ended a life, and that have not been reset since."""
        self._any_over = False
        self._resets_next_step = self.autoreset_mode is AutoresetMode.NEXT_STEP
        self._resets_same_step = self.autoreset_mode is AutoresetMode.SAME_STEP

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if not isinstance(seed, int | None):
            raise UsageError(f"Give one seed, from which every world gets a stream of its own, not {seed!r}.")
        is_seeded = seed is not None or self._np_random is None
        super().reset(seed=seed)
        chosen = np.broadcast_to((options or {}).get("reset_mask", True), self._over.shape).astype(np.bool_)
        self._seat.restart(chosen, (self.np_random_seed or 0) % 2**63 if is_seeded else None)
        self._over &= ~chosen
        self._any_over = bool(self._over.any())
        self._rendering.show()
        return self._seat.observations.copy(), self._with_masks({})

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        seat, info = self._seat, dict[str, Any]()
        if self._np_random is None or (self._any_over and not self._resets_next_step):
            raise gymnasium.error.ResetNeeded("An episode is over, or has not begun. Call reset first.")
        if (replaced := seat.take_actions(actions)) is not None:
            self._add(info, "illegal_action", replaced & ~self._over)
        seat.step()
        rewards, terminated, truncated = seat.rewards.astype(np.float64), seat.terminated.copy(), seat.truncated.copy()
        metrics_are_in = seat.world_ended.copy() if self.worlds.metrics else None
        if self._any_over:  # those worlds have stepped with the rest, which is quicker than leaving them out
            seat.restart(self._over)
            rewards[self._over] = terminated[self._over] = truncated[self._over] = False
        self._over = over = terminated | truncated
        ended = over.nonzero()[0]
        self._any_over = len(ended) > 0
        observations = seat.observations.copy()
        if self._any_over:
            observations[ended] = seat.final_observations.take(ended, axis=0)
            if (won := seat.won & over).any():
                self._add(info, "won", won, over)
            for name, values in self.worlds.metrics.items():
                self._add(info, name, values.copy(), over & metrics_are_in)  # type: ignore[operator]
            if self._resets_same_step:
                info, observations = self._reset_at_once(info, observations, ended), seat.observations.copy()
        if self.render_mode:
            self._rendering.show()
        return observations, rewards, terminated, truncated, self._with_masks(info)

    def action_masks(self) -> Flags:
        return _masks(self._seat)

    def render(self) -> Any:
        pictures = self._rendering.pictures(self._seat.world_ended & self._over)
        return pictures and tuple(pictures)

    def close_extras(self, **_: Any) -> None:
        self._rendering.close()

    def _reset_at_once(self, final_info: dict[str, Any], finals: Any, ended: Any) -> dict[str, Any]:
        boxed = np.full(self.num_envs, None, object)
        for world in ended.tolist():
            boxed[world] = finals[world].copy()
        info: dict[str, Any] = {
            key: final_info.pop(key) for key in ("illegal_action", "_illegal_action") if key in final_info
        }
        self._add(info, "final_obs", boxed, self._over)
        self._add(info, "final_info", self._with_masks(final_info), self._over)
        self._seat.restart(self._over)
        self._over, self._any_over = np.zeros_like(self._over), False
        return info

    def _with_masks(self, info: dict[str, Any]) -> dict[str, Any]:
        if self._seat.masks is not None:
            self._add(info, MASK_KEY, self._seat.masks_now(self._over).astype(np.int8))
        return info

    def _add(self, info: dict[str, Any], key: str, values: Any, given: Flags | None = None) -> None:
        info[key], info[f"_{key}"] = values, np.ones(self.num_envs, np.bool_) if given is None else given.copy()


def _masks(seat: OneSeat) -> Flags:
    return np.ones((len(seat.actions), seat.spec.choices), np.bool_) if seat.masks is None else seat.masks.copy()
