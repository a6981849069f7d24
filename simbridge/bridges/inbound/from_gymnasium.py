"""Steps Gymnasium environments one after another, as a `BatchedEnv`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from simbridge.bridges.inbound.imported_batch import BrainProperties, ImportedBatch, mask_in_info, port_for
from simbridge.bridges.inbound.legacy_gym import LegacyGymAdapter, adapt_wrapped_envs, five_values, name_of
from simbridge.bridges.inbound.pictures import rendered
from simbridge.core.python_batch import write_mask
from simbridge.core.python_worlds import AGENT
from simbridge.core.seeds import IMPORTED_SEEDS
from simbridge.core.space_codecs import MASK_KEY, SpaceEncoder, SpaceMapper, flat_mask
from simbridge.core.validation import EnvError, MismatchError, as_flag, as_info, as_reward, metrics_in


class GymnasiumBatch(ImportedBatch):
    """Steps copies of a Gymnasium environment in lockstep, and checks all that they return.

    Masks come from an `action_masks` method, or from an `action_mask` in the observation or the info.
    """

    def __init__(self, envs: Sequence[Any], first: int, properties: Mapping[str, BrainProperties]) -> None:
        self._envs, self._name = envs, name_of(envs[0])
        observation_space, action_space = (_shared_space(envs, name) for name in ("observation_space", "action_space"))
        if getattr(type(getattr(envs[0], "unwrapped", envs[0])), "step", None) is gymnasium.Env.step:
            raise EnvError(f"{self._name} has no step method. Write `def step(self, action)`.")
        own = properties.get(AGENT, BrainProperties())
        self._port = port = port_for(observation_space, action_space, len(envs), own, steady=True)
        super().__init__({AGENT: port}, len(envs), first)
        self.observation_spaces = {AGENT: observation_space}
        self._actions_space = batch_space(action_space, len(envs))
        for env in envs:
            adapt_wrapped_envs(env)
        self._resets = [LegacyGymAdapter(env).reset for env in envs]
        self._mask_methods = list(map(_mask_method, envs))
        self._looks_for_masks = own.masked or bool(port.encoder.spec.form and port.encoder.spec.form.has_mask)
        is_plain = isinstance(port.encoder, SpaceEncoder) and port.encoder.is_plain
        self._plain_shape = (port.encoder.size,) if is_plain and not (own.masked or self._mask_methods[0]) else None
        self._rows = list(port.observations)
        self._infos: list[dict[Any, Any]] = [{} for _ in envs]
        self.time_limit = getattr(getattr(envs[0], "spec", None), "max_episode_steps", None) or 0
        self.tick_rate = (getattr(envs[0], "metadata", None) or {}).get("render_fps") or self.tick_rate

    def reset(self, seed: int | None = None) -> None:
        """Starts a new episode in every world. With a seed, world `n` starts from `seed + n`."""
        with self._random.seeded(seed) as worlds:
            for world in worlds:
                self._reset(world, None if seed is None else seed % IMPORTED_SEEDS + self._first + world)
        self._port.clear_outcomes(np.arange(self.num_envs))
        self.ended.fill(False)

    def _step(self) -> None:
        port, envs, rows, plain_shape, rewards = self._port, self._envs, self._rows, self._plain_shape, []
        assert isinstance(port.action_mapper, SpaceMapper)
        actions = list(iterate(self._actions_space, port.action_mapper.decode_batch(port.actions)))
        for flags in port.terminated, port.truncated, self.ended:
            flags.fill(False)
        with self._random as worlds:
            for world in worlds:
                result = envs[world].step(actions[world])
                if type(result) is not tuple or len(result) != 5:
                    result = five_values(result, self._name)
                observation, reward, terminated, truncated, info = result
                try:
                    rewards.append(reward if isinstance(reward, float) and math.isfinite(reward) else as_reward(reward))
                    if terminated is not False or truncated is not False:
                        terminated, truncated = as_flag(terminated, "terminated"), as_flag(truncated, "truncated")
                    if type(info) is not dict:
                        info = as_info(info)
                    if info:
                        self._infos[world].update(info)
                    if terminated or truncated:
                        self._write_observation(
                            world, observation, info, port.final_observations[world], port.final_masks
                        )
                    elif (
                        type(observation) is np.ndarray
                        and observation.shape == plain_shape
                        and observation.dtype.kind == "f"
                        and MASK_KEY not in info
                    ):  # the usual case, for which two calls would add a tenth to a small game's step
                        rows[world][...] = observation
                        continue
                    else:
                        self._write_observation(world, observation, info, rows[world], port.masks)
                        continue
                except MismatchError as error:
                    raise error.from_method(f"{self._name}.step") from None
                port.terminated[world], port.truncated[world], self.ended[world] = terminated, truncated, True
                if self.metrics or self._infos[world]:
                    self._record(world, metrics_in(self._infos[world]))
                self._reset(world, None)
        port.rewards[:] = rewards

    def picture(self, world: int) -> Any:
        """Returns what one world's `render` draws, as bytes of [row, column, colour]."""
        return rendered(self._envs[world])

    def _reset(self, world: int, seed: int | None) -> None:
        if seed is not None:
            _seed_generators(self._envs[world], seed)
        observation, info = self._resets[world](seed=seed)
        self._infos[world].clear()
        try:
            self._write_observation(world, observation, as_info(info), self._rows[world], self._port.masks)
        except MismatchError as error:
            raise error.from_method(f"{self._name}.reset") from None

    def _write_observation(self, world: int, observation: Any, info: Mapping[str, Any], row: Any, masks: Any) -> None:
        """Encodes an observation into `row`, and writes the world's mask, if it has one, into `masks`."""
        port = self._port
        port.encoder.encode_into(observation, row)
        if method := self._mask_methods[world]:
            try:
                write_mask(port, masks, world, flat_mask(method()))
            except MismatchError as error:
                raise error.from_method(f"{self._name}.action_masks") from None
        elif info or self._looks_for_masks:
            mask = port.encoder.mask_in(observation)
            write_mask(port, masks, world, mask_in_info(info) if mask is None else mask)


def _shared_space(envs: Sequence[Any], name: str) -> Any:
    """Returns the space of this name, after checking that every copy has the same one."""
    first, *others = (getattr(env, name, None) for env in envs)
    if first is None:
        raise EnvError(f"{name_of(envs[0])} has no {name}. Set self.{name} to a gymnasium.spaces space in __init__.")
    for other in others:
        if other != first:
            raise EnvError(f"Two copies of {name_of(envs[0])} differ in their {name}: {first} and {other}.")
    return first


def _mask_method(env: Any) -> Any:
    """Returns the `action_masks` of an environment or of any inside its wrappers, or None."""
    while not hasattr(env, "action_masks") and isinstance(env, gymnasium.Wrapper):
        env = env.env
    if isinstance(env, LegacyGymAdapter):
        return _mask_method(env.env)
    if not hasattr(env, "action_masks"):
        return None
    return env.action_masks if callable(env.action_masks) else lambda: env.action_masks


def _seed_generators(env: Any, seed: int) -> None:
    """Seeds what a hand-written `reset` tends to forget: its `np_random`, and spaces that it may sample from."""
    inner = getattr(env, "unwrapped", env)
    if isinstance(inner, gymnasium.Env) and isinstance(inner._np_random, np.random.Generator | None):
        gymnasium.Env.reset(inner, seed=seed)
    for number, name in enumerate(("action_space", "observation_space"), 1):
        if isinstance(space := getattr(inner, name, None), gymnasium.Space):
            space.seed(seed + number * 2**32)
