"""Holds what the batches of Gymnasium and PettingZoo environments share."""

import functools
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from simbridge.bridges import spaces
from simbridge.core.port import BrainPort
from simbridge.core.python_batch import PythonBatch
from simbridge.core.space_codecs import MASK_KEY, SpaceEncoder, flat_mask
from simbridge.core.specs import SpaceSpec


@dataclass(frozen=True)
class BrainProperties:
    """Holds what an environment's spaces don't say about a brain. A trial finds it out, or a stored run settles it."""

    masked: bool = False
    """Whether the environment gives action masks."""
    sides: tuple[int, ...] = ()
    """The side of each seat. Empty if they are all one team."""
    rivals: tuple[str, ...] = ()
    """The other brains that it plays against."""
    agents: tuple[Any, ...] = ()
    """The agents that it plays for. Empty if those follow from their names."""
    form: SpaceSpec | None = None
    """How a stored run read the observation space."""


class ImportedBatch(PythonBatch):
    """The base class of batches whose observations and actions are described by Gymnasium's spaces."""

    observation_spaces: Mapping[str, Any]
    """Each brain's observation space, as the environment declares it."""

    def checksum(self) -> int:
        """Returns a checksum of the first world's observations.

        It takes their numbers in the order of format 1, since the replays of every format were written that way.
        """
        total = 0
        for port in self.brains.values():
            rows = port.observations[: port.per_world][port.deciding[: port.per_world]]
            total += zlib.crc32(rows.take(_format_1_order(port.encoder), axis=1).data)
        return total


def port_for(
    observation_space: Any,
    action_space: Any,
    num_envs: int,
    properties: BrainProperties,
    *,
    seats: int = 1,
    steady: bool,
) -> BrainPort:
    """Makes the port for a brain that has these spaces and properties."""
    encoder, mapper = spaces.encoder_of(observation_space), spaces.mapper_of(action_space)
    return with_properties(BrainPort(encoder, mapper, 1, sides=(0,) * seats, steady=steady), properties, num_envs)


def with_properties(port: BrainPort, properties: BrainProperties, num_envs: int) -> BrainPort:
    """Returns a new port for the same brain, with these properties and this number of worlds.

    A stored run's reading of the observation space is kept if it differs only in which axes are channels.
    """
    form, stored = port.encoder.spec.form, properties.form
    keeps_stored = form and stored and spaces.as_in_format_1(stored) == spaces.as_in_format_1(form)
    return BrainPort(
        SpaceEncoder(stored) if stored and keeps_stored else port.encoder, port.action_mapper, num_envs,
        sides=properties.sides or port.sides, masked=properties.masked or port.masks is not None, steady=port.steady,
    )  # fmt: skip


def mask_in_info(info: Mapping[str, Any]) -> Any:
    """Returns an info's `action_mask` as one row of flags, or None if it has none."""
    mask = info.get(MASK_KEY)
    return None if mask is None else flat_mask(mask)


@functools.lru_cache(8)
def _format_1_order(encoder: SpaceEncoder) -> Any:
    assert encoder.spec.form
    return np.argsort(encoder.sources())[SpaceEncoder(spaces.as_in_format_1(encoder.spec.form)).sources()]
