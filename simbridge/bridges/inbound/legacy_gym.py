"""Lets an environment that has the older Gym signatures be called with today's."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium import spaces

from simbridge.core.validation import TIME_LIMIT_KEY, EnvError, describe

_INFOS = dict, Mapping, type(None)


class LegacyGymAdapter:
    """Wraps an environment so that it has today's `reset` and `step`, whichever signatures it was written with."""

    def __init__(self, env: Any) -> None:
        self.env, self._name = env, name_of(env)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "env"), name)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        """Resets with those arguments that the environment takes, and adds an empty info if it gives none."""
        result = reset_with_seed(self.env, seed, options)
        return result if self._has_info(result) else (result, {})

    def step(self, action: Any) -> Any:
        """Steps, and returns five values even if the environment gives the older four."""
        return five_values(self.env.step(action), self._name)

    def _has_info(self, result: Any) -> bool:
        if not (isinstance(result, (tuple, list)) and len(result) == 2 and isinstance(result[1], _INFOS)):
            return False
        if not result[1]:
            return True
        space = self.env.observation_space  # an observation may itself be a pair that ends in a dict
        is_a_pair = isinstance(space, spaces.Tuple) and len(space) == 2 and isinstance(space[1], spaces.Dict)
        return not (is_a_pair and set(result[1]) == set(space[1]))


def adapt_wrapped_envs(env: Any) -> None:
    """Puts an adapter round each hand-written environment inside Gymnasium's wrappers.

    Those wrappers call what they wrap with today's signatures.
    """
    while isinstance(env, gymnasium.Wrapper):
        inner = env.env
        if isinstance(inner, LegacyGymAdapter):
            inner = inner.env
        elif not _is_gymnasiums(inner) and (_is_gymnasiums(env) or not _takes(inner.reset, "options")):
            env.env = LegacyGymAdapter(inner)  # type: ignore[assignment]
        env = inner


def reset_with_seed(env: Any, seed: int | None, options: Any = None) -> Any:
    """Calls `reset` with the arguments that it takes. If it takes no seed, the older `seed` method gets that."""
    arguments = {name: value for name, value in (("seed", seed), ("options", options)) if _takes(env.reset, name)}
    if seed is not None and "seed" not in arguments and callable(getattr(env, "seed", None)):
        env.seed(seed)
    return env.reset(**arguments)


def five_values(result: Any, name: str) -> Any:
    """Returns a step's result with the older `done` split into `terminated` and `truncated`."""
    count = len(result) if isinstance(result, tuple | list) else 0
    if count == 5:
        return result
    if count != 4 or not isinstance(result[3], Mapping | None):
        raise EnvError(
            f"{name}.step returned {describe(result)}. Expected (observation, reward, terminated, truncated, info)."
        )
    observation, reward, done, info = result
    is_timed_out = bool(info and info.get(TIME_LIMIT_KEY))
    return observation, reward, False if is_timed_out else done, done if is_timed_out else False, info


def name_of(env: Any) -> str:
    """Returns the name of the class inside any wrappers."""
    return type(getattr(env, "unwrapped", env)).__name__


def _is_gymnasiums(env: Any) -> bool:
    return type(env).__module__.startswith("gymnasium.")


def _takes(method: Any, name: str) -> bool:
    names = _parameters(getattr(method, "__func__", method))
    return name in names or "**" in names


@functools.lru_cache(256)
def _parameters(function: Any) -> frozenset[str]:
    parameters = inspect.signature(function).parameters.values()
    return frozenset("**" if parameter.kind is parameter.VAR_KEYWORD else parameter.name for parameter in parameters)
