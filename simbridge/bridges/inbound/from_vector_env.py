"""Presents a Gymnasium vector environment, in any autoreset mode, as a `BatchedEnv`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from simbridge.bridges.inbound.imported_batch import BrainProperties, ImportedBatch, port_for
from simbridge.bridges.inbound.legacy_gym import name_of
from simbridge.bridges.inbound.pictures import as_picture, drawing_with, rendered
from simbridge.core.arrays import Bools
from simbridge.core.errors import UsageError
from simbridge.core.global_random import GlobalRandom
from simbridge.core.python_batch import LateMaskError, write_mask
from simbridge.core.python_worlds import AGENT
from simbridge.core.seeds import IMPORTED_SEEDS
from simbridge.core.space_codecs import MASK_KEY, SpaceMapper, flat_mask
from simbridge.core.validation import EnvError, MismatchError, as_numbers, describe, metrics_in


class VectorEnvBatch(ImportedBatch):
    """Steps a Gymnasium `VectorEnv`, with a world for each of its environments.

    Masks come from an `action_mask` in the observation or the info, or from an `action_masks` method.
    """

    def __init__(self, envs: VectorEnv[Any, Any, Any], properties: Mapping[str, BrainProperties]) -> None:
        self._envs, self._name = envs, name_of(envs)
        stated = getattr(envs.unwrapped, "autoreset_mode", envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._mode = AutoresetMode(stated)
        # In next-step mode the step after an end only resets, so the slot sits it out.
        steady, own = self._mode is not AutoresetMode.NEXT_STEP, properties.get(AGENT, BrainProperties())
        port = port_for(envs.single_observation_space, envs.single_action_space, envs.num_envs, own, steady=steady)
        self._port = port
        super().__init__({AGENT: port}, envs.num_envs)
        self.observation_spaces = {AGENT: envs.single_observation_space}
        self.tick_rate = envs.metadata.get("render_fps") or self.tick_rate
        self._random = GlobalRandom(1)  # its worlds all step in one call
        self._carries_masks = bool(port.encoder.spec.form and port.encoder.spec.form.has_mask)
        self._call: Any = getattr(envs.unwrapped, "call", None)
        self._asks_for_masks = bool(self._call and self._call("has_wrapper_attr", "action_masks")[0])
        self._latest: dict[Any, Any] = {}
        """For each key of `info`, the latest number in each world's episode, or NaN."""

    def reset(self, seed: int | None = None) -> None:
        """Starts a new episode in every world."""
        with self._random.seeded(seed) as once:
            for _ in once:
                self._reset(seed=None if seed is None else seed % IMPORTED_SEEDS)
        self._latest.clear()
        self._port.clear_outcomes(np.arange(self.num_envs))
        self._port.deciding.fill(True)
        self.ended.fill(False)

    def _step(self) -> None:
        try:
            with self._random as once:
                for _ in once:
                    self._step_envs()
        except MismatchError as error:
            raise error.from_method(f"{self._name}.step") from None

    def picture(self, world: int) -> Any:
        """Returns what `render` draws for one world, as bytes of [row, column, colour]."""
        if own := getattr(self._envs, "envs", None):
            return rendered(own[world])
        with drawing_with(method := f"{self._name}.render"):
            frames = self._envs.render()
            frame = None if frames is None else frames[world]
        return as_picture(frame, method)

    def _reset(self, **arguments: Any) -> None:
        result = self._envs.reset(**arguments)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise EnvError(f"{self._name}.reset returned {describe(result)}. Expected (observations, infos).")
        try:
            self._write_observations(*result)
        except MismatchError as error:
            raise error.from_method(f"{self._name}.reset") from None

    def _step_envs(self) -> None:
        port = self._port
        assert isinstance(port.action_mapper, SpaceMapper)
        result = self._envs.step(port.action_mapper.decode_batch(port.actions))
        if not (isinstance(result, tuple) and len(result) == 5):
            raise EnvError(
                f"{self._name}.step returned {describe(result)}. "
                "Expected (observations, rewards, terminations, truncations, infos)."
            )
        seen, *outcomes, info = result
        for name, values in zip(("rewards", "terminated", "truncated"), outcomes, strict=True):
            if (numbers := as_numbers(values)) is None or numbers.size != self.num_envs:
                raise MismatchError(name, describe(values), f"{self.num_envs} numbers, one for each environment")
            getattr(port, name)[:] = numbers.ravel()
        self._write_observations(seen, info)
        if self._mode is AutoresetMode.NEXT_STEP:
            port.closed[:] = port.deciding
            port.rewards *= port.closed
            np.logical_not(port.terminated | port.truncated, out=port.deciding)
        np.logical_or(port.terminated, port.truncated, out=self.ended)
        if info:  # a world that has been reset shows the info of its reset
            self._note_metrics(info, ~self.ended if self._mode is AutoresetMode.SAME_STEP else port.closed)
            self._note_metrics(info.get("final_info", {}), self.ended)
        if self.ended.any():
            self._end_episodes(info)

    def _end_episodes(self, info: dict[str, Any]) -> None:
        port = self._port
        for world in self.ended.nonzero()[0].tolist() if self._latest else ():
            self._record(world, metrics_in({key: values[world] for key, values in self._latest.items()}))
        for values in self._latest.values():
            values[self.ended] = np.nan
        if self._mode is AutoresetMode.SAME_STEP:
            self._write_final_observations(info)
            return
        port.final_observations[...] = port.observations
        if port.final_masks is not None:
            port.final_masks[...] = port.masks
        if self._mode is AutoresetMode.DISABLED:
            self._reset(options={"reset_mask": self.ended.copy()})

    def _note_metrics(self, info: Mapping[str, Any], worlds: Bools) -> None:
        """Keeps the numbers that `info` gives for these worlds, which become metrics at their episodes' ends."""
        for key, values in info.items() if isinstance(info, Mapping) else ():
            is_presence = isinstance(key, str) and key.startswith("_") and key[1:] in info
            is_numbers = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
            if is_numbers and values.size == self.num_envs and not is_presence:
                given = worlds & info.get(f"_{key}", True)
                self._latest.setdefault(key, np.full(self.num_envs, np.nan))[given] = values.ravel()[given]

    def _write_observations(self, observations: Any, info: dict[str, Any]) -> None:
        """Writes every world's encoded observation and mask into the port."""
        port = self._port
        port.encoder.encode_into(observations, port.observations)
        if self._asks_for_masks:
            info = {MASK_KEY: np.array([flat_mask(mask) for mask in self._call("action_masks")])}
        source = {MASK_KEY: observations[MASK_KEY]} if self._carries_masks else info
        if port.masks is not None:
            _copy_masks(source, port.masks)
        elif MASK_KEY in source and port.action_mapper.spec.branches:
            raise LateMaskError(port)

    def _write_final_observations(self, info: dict[str, Any]) -> None:
        """Writes the final observations and masks of the worlds that were reset in the same step."""
        port = self._port
        if "final_obs" not in info:
            raise UsageError(
                "The vector environment says that it resets in the same step, but gave no info['final_obs']."
            )
        if port.final_masks is not None:
            port.final_masks.fill(True)
            _copy_masks(info.get("final_info", {}), port.final_masks)
        for world in self.ended.nonzero()[0].tolist():
            port.encoder.encode_into(final := info["final_obs"][world], port.final_observations[world])
            if self._carries_masks:
                write_mask(port, port.final_masks, world, port.encoder.mask_in(final))


def _copy_masks(source: dict[str, Any], out: Bools) -> None:
    """Copies the masks in an info or an observation into the rows of the worlds that gave one."""
    if MASK_KEY in source:
        rows, given = _side_by_side(source[MASK_KEY]), source.get(f"_{MASK_KEY}", slice(None))
        if rows.shape[1] != out.shape[1]:
            raise MismatchError("action mask", f"{rows.shape[1]} flags", f"{out.shape[1]}, one for each choice")
        out[given] = rows[given]


def _side_by_side(masks: Any) -> Any:
    """Returns one row of flags for each world, however the vector environment has stacked its masks."""
    if isinstance(masks, Mapping):
        masks = tuple(masks[key] for key in sorted(masks) if not (key.startswith("_") and key[1:] in masks))
    if isinstance(masks, tuple):
        return np.hstack([_side_by_side(part) for part in masks])
    if masks.dtype == object:
        given = next(flat_mask(mask) for mask in masks if mask is not None)
        return np.array([given if mask is None else flat_mask(mask) for mask in masks])
    return masks.reshape(len(masks), -1)
