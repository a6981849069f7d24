"""What an algorithm asks of a network: what it sees, and which outputs it gives."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from simbridge.core.arrays import Floats
from simbridge.core.errors import UsageError, unknown
from simbridge.core.specs import CRITIC_GROUP, ObservationSpec, Part

log = logging.getLogger("simbridge.networks")

HIDDEN_GAIN = math.sqrt(2)
"""The scale of a hidden layer's first weights. An output has its own, `Output.gain`."""


class Output(NamedTuple):
    """One named result of a network, such as the logits or the value."""

    size: int
    gain: float
    """The scale of its first weights."""
    is_critic: bool = False
    """Whether it may see the parts of the group "critic". Nothing that picks actions may."""


class NetworkSpec(NamedTuple):
    """Describes the inputs and the outputs that an algorithm needs, whatever lies between them.

    Example:
        ```python
        NetworkSpec(encoder.spec, {"policy": Output(4, 0.01), "value": Output(1, 1.0, is_critic=True)}, apart=True)
        ```
    """

    observation: ObservationSpec
    outputs: Mapping[str, Output]
    apart: bool = False
    """Whether each output has hidden layers of its own, in an MLP."""
    copies: int = 1
    """How many independent networks run side by side. Their outputs lie end to end."""
    constants: Sequence[float] = ()
    """The first values of learnt outputs that depend on nothing. They come last."""
    action_inputs: int = 0
    """How many inputs follow the observation, for a critic of actions."""

    @property
    def sizes(self) -> dict[str, int]:
        """The size of each output, by name."""
        return {name: output.size for name, output in self.outputs.items()}

    @property
    def inputs(self) -> ObservationSpec:
        """The observation's parts and then the action's. A name that comes again is numbered."""
        parts = [*self.observation.parts, *[Part("action", (self.action_inputs,))] * bool(self.action_inputs)]
        names = [part.name for part in parts]
        for k, name in enumerate(names):
            unique = f"{name}_{names[: k + 1].count(name)}" if name in names[:k] else name
            parts[k] = msgspec.structs.replace(parts[k], name=unique, shape=parts[k].shape or (1,))
        return ObservationSpec(tuple(parts))

    def parts_seen_by(self, outputs: Sequence[Output]) -> ObservationSpec:
        """Returns those of `inputs` that layers may read if they lead to all of these outputs."""
        sees_all = all(output.is_critic for output in outputs)
        parts = tuple(part for part in self.inputs.parts if sees_all or part.group != CRITIC_GROUP)
        if not parts:
            raise UsageError(f"There is nothing to pick actions from, since only critics may see: {self.observation}.")
        return ObservationSpec(parts)

    def require_fit(self, transform: Floats, outputs: Collection[str] | None) -> None:
        """Raises unless a workspace of this network can have this transform, and compute outputs of these names."""
        shape = 2, self.observation.size
        if transform.shape != shape or transform.dtype != np.float32 or not transform.flags.carray:
            raise UsageError(f"A workspace's transform is a contiguous float32 array of shape {shape}.")
        for name in outputs or ():
            if name not in self.outputs:
                raise UsageError(unknown("output", name, self.outputs))

    def warn_of_shared_layers(self) -> None:
        """Warns if a critic must do without the parts meant for it, because all the outputs share their layers."""
        if CRITIC_GROUP in self.observation.groups and len({out.is_critic for out in self.outputs.values()}) > 1:
            log.warning(
                "This network's critic shares layers with its actor, so neither sees the group %r. "
                "An MLP with network.shared=false, or a graph of your own, keeps them apart.",
                CRITIC_GROUP,
            )
