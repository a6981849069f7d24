"""A compiled game as a Stable-Baselines3 `VecEnv`."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from simbridge.bridges.to_gymnasium import GameVectorEnv


class GameVecEnv(VecEnv):
    """Over a vector environment that resets in the same step. Wrap it in `VecMonitor` for SB3's episode statistics."""

    def __init__(self, envs: GameVectorEnv) -> None:
        self._envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self.metadata = dict(envs.metadata)

    def reset(self) -> Any:
        observations, _ = self._envs.reset(seed=self._seeds[0])
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, info = self._envs.step(self._actions)
        dones = terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for world in dones.nonzero()[0].tolist():
            final = info["final_info"]
            infos[world] = {name: final[name][world] for name in self._envs.worlds.metrics if final[f"_{name}"][world]}
            infos[world] |= {"won": bool(final["won"][world])} if "won" in final else {}
            infos[world]["terminal_observation"] = info["final_obs"][world]
            infos[world]["TimeLimit.truncated"] = bool(truncated[world] and not terminated[world])
        for world in np.flatnonzero(info.get("illegal_action", ())).tolist():
            infos[world]["illegal_action"] = True
        return observations, rewards.astype("float32"), dones, infos

    def close(self) -> None:
        self._envs.close()

    def get_images(self) -> Any:
        return self._envs.render()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._envs, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self._envs, attr_name, value)

    def env_method(self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any) -> list[Any]:
        """It runs once, for all the worlds, as `action_masks` and `render` do."""
        results = getattr(self._envs, method_name)(*method_args, **method_kwargs)
        return [None if results is None else results[world] for world in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
