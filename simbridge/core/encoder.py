"""Turns what an agent sees into a row of numbers, which is what a network takes."""

import operator
import struct
import typing
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simbridge.core.arrays import Floats
from simbridge.core.errors import UsageError
from simbridge.core.specs import ObservationSpec, Part
from simbridge.core.validation import MismatchError, as_numbers, describe


class ObservationEncoder:
    """Turns an observation, which may be any Python object, into a row of float32 numbers.

    Args:
        spec: How many numbers an observation has, or an `ObservationSpec` that names its parts.
        read: A function from an observation to its numbers. Leave it out if observations are numbers already.

    Example:
        ```python
        ObservationEncoder(4).encode([0.1, 0.0, -0.2, 0.3])
        ObservationEncoder.from_attributes("x", "target.x").encode(enemy)
        ```
    """

    def __init__(self, spec: ObservationSpec | int, read: Callable[[Any], Any] | None = None) -> None:
        self.spec = spec if isinstance(spec, ObservationSpec) else ObservationSpec((Part("observation", (spec,)),))
        """The observation's named parts."""
        self.size = self.spec.size
        self._read, self._format = read, f"{self.size}f"
        if self.size < 1:
            raise UsageError("An observation needs at least one number.")

    @classmethod
    def from_attributes(cls, *names: str) -> Self:
        """Makes an encoder that reads one number from each attribute. A name may be dotted, as in `"target.x"`."""
        return cls(ObservationSpec(tuple(map(Part, names))), operator.attrgetter(*names))

    @classmethod
    def from_function(cls, read: Callable[..., Any]) -> Self:
        """Makes an encoder that calls `read`, whose return annotation says how many numbers it gives.

        The annotation is `float`, a tuple such as `tuple[float, float]`, or a `NamedTuple`.
        """
        return cls(ObservationSpec(parts_returned_by(read)), read)

    def encode(self, observation: Any) -> Floats:
        """Returns the observation as a new row of `size` numbers."""
        row = np.empty(self.size, np.float32)
        self.encode_into(observation, row)
        return row

    def encode_into(self, observation: Any, row: Floats) -> None:
        """Writes the observation's numbers into an existing row."""
        value = self._read(observation) if self._read else observation
        if type(value) in (tuple, list) and len(value) == self.size:
            try:
                struct.pack_into(self._format, row.data, 0, *value)  # quicker than NumPy, and it takes no text or None
            except (struct.error, OverflowError, TypeError):
                pass
            else:
                return
        numbers = as_numbers(value)
        if numbers is None:
            raise MismatchError("observation", describe(value), f"numbers ({self.spec})")
        if numbers.size != self.size:
            raise MismatchError("observation", f"{numbers.size} number(s)", f"{self.size} numbers ({self.spec})")
        row[:] = numbers.ravel()

    def mask_in(self, observation: Any) -> ArrayLike | None:
        """Returns the action mask that the observation carries, or None. Only imported environments' carry one."""
        return None

    def batch_of_one(self, observation: Any, mask: ArrayLike | None) -> tuple[Floats, NDArray[Any] | None]:
        """Returns the encoded observation and its mask, each as an array of one row."""
        mask = self.mask_in(observation) if mask is None else mask
        return self.encode(observation)[None], None if mask is None else np.asarray(mask)[None]


def parts_returned_by(function: Callable[..., Any]) -> tuple[Part, ...]:
    """Returns the parts that a function's return annotation lists: a number, a tuple or a NamedTuple."""
    name = function.__name__
    annotation = function.__annotations__.get("return")
    if isinstance(annotation, str):
        annotation = typing.get_type_hints(function)["return"]
    if annotation in (float, int, bool):
        return (Part(name),)
    if hasattr(annotation, "_fields"):
        return tuple(map(Part, annotation._fields))  # type: ignore[union-attr]
    items = typing.get_args(annotation)
    if typing.get_origin(annotation) is tuple and items and all(item in (float, int, bool) for item in items):
        return (Part(name, (len(items),)),)
    raise UsageError(f"{name} must say how many numbers it returns. Annotate it, as in `-> tuple[float, float]`.")
