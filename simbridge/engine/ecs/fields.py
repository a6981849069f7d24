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
    """The type of a field that holds a fixed number of floats, ints, bools or enum members, in one or more dimensions.

    It is indexed as a list is, with negative indices too, but has no slices. Give the field its shape with `array`.

    Example:
        ```python
        class Board(Resource):
            cells: Array[int] = array(7, 6)


        def mark_corner(board: Board) -> None:
            board.cells.fill(0)
            board.cells[0, -1] = 1
        ```
    """

    shape: tuple[int, ...]
    """The size of each dimension."""

    def __getitem__(self, index: int | tuple[int, ...]) -> T:
        raise NotImplementedError

    def __setitem__(self, index: int | tuple[int, ...], value: T) -> None:
        raise NotImplementedError

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[T]:
        return (self[index] for index in range(len(self)))

    def fill(self, value: T) -> None:
        """Sets every element to one value."""
        raise NotImplementedError


@dataclass(frozen=True)
class ArrayShape:
    """What `array` returns, which stands as an `Array` field's default until the sizes are worked out."""

    sizes: tuple[Size, ...]


def array(*shape: Size) -> Any:
    """Declares the shape of an `Array` field, which starts as zeros: `cells: Array[int] = array(7, 6)`.

    Args:
        *shape: The size of each dimension: a number, the name of a setting, or a function of the finished `App`.
    """
    return ArrayShape(shape)


@dataclass(frozen=True)
class Field:
    """The type and shape of a stored field.

    Numbers are stored in 32 bits and read as 64, so compiled and uncompiled systems agree bit for bit.
    """

    type: Any
    """`float`, `int`, `bool`, an IntEnum, or the class of the entity that it refers to."""
    shape: tuple[int, ...] = ()
    stored_as: str = ""
    """A NumPy type's name, for one of the engine's own fields that is not stored in the usual one."""
    choices: tuple[float, ...] = field(default=(), repr=False, compare=False)
    """Floats that 32 bits cannot hold, but that are read back exactly, because they are an action's choices."""

    def can_equal(self, number: float) -> bool:
        """Returns whether the field can ever read as exactly this number."""
        return self.type is not float or number in self.choices or number == as_stored(number) or number != number

    @property
    def is_reference(self) -> bool:
        """Whether the field refers to an entity."""
        return not is_number_type(self.type)

    @property
    def dtype(self) -> str:
        """The name of the NumPy type in which the field is stored."""
        return self.stored_as or ("int64" if self.is_reference else "float32" if self.type is float else "int32")


def as_stored(number: float) -> float:
    """Returns a float as it is after being stored in a field, rounded to 32 bits."""
    with np.errstate(over="ignore"):
        return float(np.float32(number))


def is_number_type(annotation: object) -> bool:
    """Returns whether an annotation is `float`, `int`, `bool` or an `IntEnum`."""
    return annotation in (float, int, bool) or (isinstance(annotation, type) and issubclass(annotation, enum.IntEnum))


def zero_of(field_type: Any) -> Any:
    """Returns the value of a field that has no default. For an enum that lacks a 0, that is its first member."""
    if not is_number_type(field_type):
        return None
    if issubclass(field_type, enum.IntEnum):
        return min(field_type, key=lambda member: member != 0)
    return field_type()
