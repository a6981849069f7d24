"""The types that a field may have, and how each is stored."""

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from simbridge.core.errors import GameError

T = TypeVar("T")

SMALLEST_INT, LARGEST_INT = -(2**31), 2**31 - 1

Size = int | str | Callable[[Any], int]
"""A number, the name of a setting, or a function of the finished app."""


class FieldOverflowError(GameError, OverflowError):
    """A whole number that is too large for the field that it is stored in."""

    def __str__(self) -> str:
        limits = f"from {SMALLEST_INT:,} to {LARGEST_INT:,}"
        return f"{self.args[0]} holds whole numbers {limits}. Keep the number smaller, or declare the field as float."


class Array(Generic[T]):
    """A fixed-size array of floats, ints, bools or enum members: `cells: Array[int] = array(6, 7)`."""

    shape: tuple[int, ...]

    def __getitem__(self, index: int | tuple[int, ...]) -> T:
        raise NotImplementedError

    def __setitem__(self, index: int | tuple[int, ...], value: T) -> None:
        raise NotImplementedError

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[T]:
        return (self[index] for index in range(len(self)))

    def fill(self, value: T) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class ArrayShape:
    sizes: tuple[Size, ...]


def array(*shape: Size) -> Any:
    """The shape of an `Array` field, which starts as zeros. A size may be the name of a setting."""
    return ArrayShape(shape)


@dataclass(frozen=True)
class Field:
    """Numbers are stored in 32 bits and read as 64, so compiled and uncompiled systems agree bit for bit."""

    type: Any
    """`float`, `int`, `bool`, an IntEnum, or the class of the entity that it refers to."""
    shape: tuple[int, ...] = ()
    stored_as: str = ""
    choices: tuple[float, ...] = field(default=(), repr=False, compare=False)
    """Floats that 32 bits cannot hold, but that are read back exactly, because they are an action's choices."""

    def can_equal(self, number: float) -> bool:
        return self.type is not float or number in self.choices or number == as_stored(number) or number != number

    @property
    def is_reference(self) -> bool:
        return not is_number_type(self.type)

    @property
    def dtype(self) -> str:
        return self.stored_as or ("int64" if self.is_reference else "float32" if self.type is float else "int32")


def as_stored(number: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(number))


def is_number_type(annotation: object) -> bool:
    return annotation in (float, int, bool) or (isinstance(annotation, type) and issubclass(annotation, enum.IntEnum))


def zero_of(field_type: Any) -> Any:
    """A field's value when nothing else is given. For an enum that lacks a 0, its first member."""
    if not is_number_type(field_type):
        return None
    if issubclass(field_type, enum.IntEnum):
        return min(field_type, key=lambda member: member != 0)
    return field_type()
