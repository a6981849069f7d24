"""Presents a compiled game as a Stable-Baselines3 `VecEnv`."""

import functools
import math
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from simbridge.bridges.outbound.to_gymnasium import GameVectorEnv
from simbridge.core.errors import UsageError

_METHODS = "reset", "render", "action_masks", "close"


class GameVecEnv(VecEnv):
    """Adapts a `GameVectorEnv` that resets in the same step to Stable-Baselines3's interface.

    Wrap it in `VecMonitor` for SB3's episode statistics. To `get_attr`, `set_attr` and `env_method`, each world looks
    like an environment of its own.
    """

    def __init__(self, envs: GameVectorEnv) -> None:
        self._envs = envs
        self._attributes: list[dict[str, Any]] = [{} for _ in range(envs.num_envs)]
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self.metadata = dict(envs.metadata)

    def reset(self) -> Any:
        """Starts a new episode in every world, and returns the observations."""
        observations, _ = self._envs.reset(seed=self._seeds[0])
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: Any) -> None:
        """Keeps the actions for `step_wait`."""
        self._actions = actions

    def step_wait(self) -> Any:
        """Steps every world, and returns the observations, rewards, ends and one info for each world."""
        observations, rewards, terminated, truncated, info = self._envs.step(self._actions)
        dones = terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for world in dones.nonzero()[0].tolist():
            final = info["final_info"]
            # VecMonitor needs its keys at every end, though a life may end before the game is measured.
            infos[world] = {
                name: final[name][world] if final[f"_{name}"][world] else math.nan for name in self._envs.worlds.metrics
            }
            infos[world]["won"] = bool(final["won"][world])
            infos[world]["terminal_observation"] = info["final_obs"][world]
            infos[world]["TimeLimit.truncated"] = bool(truncated[world] and not terminated[world])
        for world in np.flatnonzero(info.get("illegal_action", ())).tolist():
            infos[world]["illegal_action"] = True
        return observations, rewards.astype("float32"), dones, infos

    def close(self) -> None:
        """Closes the vector environment."""
        self._envs.close()

    def get_images(self) -> Any:
        """Returns a picture of each world."""
        return self._envs.render()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        """Returns an attribute for each of these worlds."""
        return [self._attribute(attr_name, world) for world in self._worlds(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        """Sets an attribute for these worlds. One that the worlds share can only be set for them all."""
        worlds = self._worlds(indices)
        if attr_name in self._envs.worlds.app.settings:
            raise UsageError(f"{attr_name} is a setting. Change it with get_attr('worlds')[0].configure({{...}}).")
        if not hasattr(self._envs, attr_name):
            for world in worlds:
                self._attributes[world][attr_name] = value
        elif len(set(worlds)) == self.num_envs:
            setattr(self._envs, _shared_name(attr_name), value)
        else:
            raise UsageError(f"All the worlds share one {attr_name}, so set_attr takes no indices for it.")

    def env_method(self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any) -> list[Any]:
        """Calls a method for each of these worlds, and returns the results. `step` is refused."""
        worlds = self._worlds(indices)
        if method_name == "reset":
            return self._reset_some(worlds, *method_args, **method_kwargs)
        if method_name in _METHODS:
            results = getattr(self._envs, method_name)(*method_args, **method_kwargs)
            return [None if results is None else results[world] for world in worlds]
        if method_name == "get_wrapper_attr":
            return self.get_attr(*method_args, indices=worlds)  # type: ignore[misc]
        if method_name == "step":
            raise UsageError("The worlds step together. Call step on the VecEnv itself.")
        return [method(*method_args, **method_kwargs) for method in self.get_attr(method_name, worlds)]

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        """Returns False for each of these worlds, since none has a Gymnasium wrapper."""
        return [False for _ in self._worlds(indices)]

    def _worlds(self, indices: Any) -> list[int]:
        every = range(self._envs.num_envs)
        return list(every) if indices is None else [every[index] for index in self._get_indices(indices)]

    def _attribute(self, name: str, world: int) -> Any:
        if name in self._attributes[world]:
            return self._attributes[world][name]
        if name in _METHODS:
            return functools.partial(self._call_one, name, world)
        return getattr(self._envs, _shared_name(name))

    def _call_one(self, name: str, world: int, *arguments: Any, **keywords: Any) -> Any:
        return self.env_method(name, *arguments, indices=world, **keywords)[0]

    def _reset_some(self, worlds: list[int], *, seed: int | None = None, options: Any = None) -> list[Any]:
        chosen = np.isin(np.arange(self.num_envs), worlds)
        seeds = None if seed is None else [seed] * self.num_envs
        observations, _ = self._envs.reset(seed=seeds, options={"reset_mask": chosen})
        return [(observations[world], {}) for world in worlds]


def _shared_name(name: str) -> str:
    return f"single_{name}" if name in ("observation_space", "action_space") else name
