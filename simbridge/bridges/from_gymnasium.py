"""A Gymnasium vector environment, in any autoreset mode, as a `BatchedEnv`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from simbridge.bridges import spaces
from simbridge.core.arrays import Flags, Floats
from simbridge.core.errors import UsageError
from simbridge.core.forms import MASK_KEY, flat_mask
from simbridge.core.port import BrainPort
from simbridge.core.protocols import BatchedEnv
from simbridge.core.seats import AGENT
from simbridge.core.seeds import IMPORTED_SEEDS


class GymnasiumBatch(BatchedEnv):
    """Masks come from an `action_mask` in the observation or the info, or from an `action_masks` method."""

    def __init__(self, envs: VectorEnv[Any, Any, Any], first: int = 0, *, owned: bool = False) -> None:
        self._envs, self._first, self._owned, self.num_envs = envs, first, owned, envs.num_envs
        self._encoder, self._mapper = (
            spaces.encoder_of(envs.single_observation_space),
            spaces.mapper_of(envs.single_action_space),
        )
        stated = getattr(envs.unwrapped, "autoreset_mode", envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._mode = AutoresetMode(stated)
        self.tick_rate = envs.metadata.get("render_fps") or self.tick_rate
        self._carries_masks = bool(self._encoder.spec.form and self._encoder.spec.form.has_mask)
        self._call: Any = getattr(envs.unwrapped, "call", None)
        self._asks_for_masks = bool(self._call and self._call("has_wrapper_attr", "action_masks")[0])
        masked = bool(self._mapper.spec.branches) and (
            self._carries_masks or self._asks_for_masks or MASK_KEY in envs.reset(seed=0)[1]
        )
        # In next-step mode the step after an end only resets, so the slot sits it out.
        steady = self._mode is not AutoresetMode.NEXT_STEP
        self._port = BrainPort(self._encoder, self._mapper, self.num_envs, masked=masked, steady=steady)
        self.brains, self.metrics, self.ended = {AGENT: self._port}, {}, np.zeros(self.num_envs, np.bool_)

    @classmethod
    def of(cls, envs: Sequence[gymnasium.Env[Any, Any]], first: int) -> "GymnasiumBatch":
        """It resets them itself: Gymnasium's same-step mode loses a final observation that a reset writes over."""
        makers: list[Callable[[], Any]] = [lambda env=env: _OnlyMasksInInfo(env) for env in envs]  # type: ignore[misc]
        batch = cls(SyncVectorEnv(makers, copy=False, autoreset_mode=AutoresetMode.DISABLED), first, owned=True)
        batch.time_limit = (envs[0].spec and envs[0].spec.max_episode_steps) or 0
        return batch

    def reset(self, seed: int | None = None) -> None:
        self._see(*self._envs.reset(seed=None if seed is None else seed % IMPORTED_SEEDS + self._first))
        self._port.clear_outcomes(np.arange(self.num_envs))
        self._port.deciding.fill(True)
        self.ended.fill(False)

    def step(self) -> None:
        port = self._port
        seen, port.rewards[:], port.terminated[:], port.truncated[:], info = self._envs.step(
            self._mapper.decode_batch(port.actions)
        )
        self._see(seen, info)
        if self._mode is AutoresetMode.NEXT_STEP:
            port.closed[:] = port.deciding
            port.rewards *= port.closed
            np.logical_not(port.terminated | port.truncated, out=port.deciding)
        if not np.logical_or(port.terminated, port.truncated, out=self.ended).any():
            return
        if self._mode is AutoresetMode.SAME_STEP:
            self._see_final(info)
            return
        port.final_observations[...] = port.observations
        if port.final_masks is not None:
            port.final_masks[...] = port.masks
        if self._mode is AutoresetMode.DISABLED:
            self._see(*self._envs.reset(options={"reset_mask": self.ended.copy()}))

    def picture(self, world: int) -> Any:
        own = getattr(self._envs, "envs", None)
        return own[world].render() if own else self._envs.render()[world]  # type: ignore[index]

    def close(self) -> None:
        if self._owned:
            self._envs.close()

    def _see(self, observations: Any, info: dict[str, Any]) -> None:
        self._encoder.encode_batch(observations, self._port.observations)
        if self._port.masks is not None:
            if self._asks_for_masks:
                info = {MASK_KEY: np.array([flat_mask(mask) for mask in self._call("action_masks")])}
            source = {MASK_KEY: observations[MASK_KEY]} if self._carries_masks else info
            _copy_masks(source, self._port.masks)

    def _see_final(self, info: dict[str, Any]) -> None:
        port = self._port
        if "final_obs" not in info:
            raise UsageError(
                "The vector environment says that it resets in the same step, but gave no info['final_obs']."
            )
        if port.final_masks is not None:
            port.final_masks.fill(True)
            _copy_masks(info.get("final_info", {}), port.final_masks)
        for world in self.ended.nonzero()[0]:
            final: Floats = info["final_obs"][world]
            port.final_observations[world] = self._encoder.encode(final)
            if port.final_masks is not None and self._carries_masks:
                port.final_masks[world] = self._encoder.mask_in(final)


def _copy_masks(source: dict[str, Any], out: Flags) -> None:
    """Only for the worlds that gave one."""
    if MASK_KEY in source:
        rows, given = _side_by_side(source[MASK_KEY]), source.get(f"_{MASK_KEY}", slice(None))
        if rows.shape[1] != out.shape[1]:
            raise UsageError(f"The action mask has {rows.shape[1]} flags, but the actions have {out.shape[1]} choices.")
        out[given] = rows[given]


class _OnlyMasksInInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gymnasium stacks every info across environments, which is slow, and fails where their types differ."""

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        return observation, {MASK_KEY: flat_mask(info[MASK_KEY])} if MASK_KEY in info else {}

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return (
            observation,
            reward,
            terminated,
            truncated,
            {MASK_KEY: flat_mask(info[MASK_KEY])} if MASK_KEY in info else {},
        )


def _side_by_side(masks: Any) -> Any:
    """One row of flags for each world, from any way in which a vector environment stacks them."""
    if isinstance(masks, Mapping):
        masks = tuple(masks[key] for key in sorted(masks) if not (key.startswith("_") and key[1:] in masks))
    if isinstance(masks, tuple):
        return np.hstack([_side_by_side(part) for part in masks])
    if masks.dtype == object:
        given = next(flat_mask(mask) for mask in masks if mask is not None)
        return np.array([given if mask is None else flat_mask(mask) for mask in masks])
    return masks.reshape(len(masks), -1)
