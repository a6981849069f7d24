"""What a brain sees and does, as data that a checkpoint can hold."""

import math
from typing import Literal

import msgspec


class Part(msgspec.Struct, frozen=True):
    """A named stretch of an observation: one number, a vector or a grid."""

    name: str
    shape: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_grid(self) -> bool:
        """A small table, such as the nearest few entities, is not."""
        return len(self.shape) > 2 or (len(self.shape) == 2 and min(self.shape) >= 5)


class SpaceSpec(msgspec.Struct, frozen=True, omit_defaults=True):
    """How an imported environment gives an observation, or takes an action."""

    kind: Literal["numbers", "channels last", "choices", "dict", "tuple"]
    shape: tuple[int, ...] = ()
    dtype: str = ""
    """NumPy's name for it, or "picture" for bytes that are scaled to 1."""
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    items: tuple["SpaceSpec", ...] = ()
    keys: tuple[str, ...] = ()
    has_mask: bool = False
    channel_axes: int = 1
    """With "channels last", how many axes follow the rows and columns."""

    @property
    def has_pictures(self) -> bool:
        return (self.dtype == "picture" and Part("", self.shape).is_grid) or any(
            item.has_pictures for item in self.items
        )


class ObservationSpec(msgspec.Struct, frozen=True):
    """An observation is its parts laid end to end, as float32."""

    parts: tuple[Part, ...]
    form: SpaceSpec | None = None

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def name_of(self, index: int) -> str:
        for part in self.parts:
            if index < part.size:
                return f"{part.name}[{index}]" if part.shape else part.name
            index -= part.size
        raise IndexError(index)

    def __str__(self) -> str:
        return ", ".join(f"{part.name}{list(part.shape) or ''}" for part in self.parts)


class Branch(msgspec.Struct, frozen=True):
    """One choice among several."""

    name: str
    labels: tuple[str, ...]


class Range(msgspec.Struct, frozen=True):
    """One number between two bounds."""

    name: str
    low: float
    high: float


class ActionSpec(msgspec.Struct, frozen=True):
    """An encoded action is a float32 row: the index chosen in each branch, then the number for each range."""

    branches: tuple[Branch, ...] = ()
    ranges: tuple[Range, ...] = ()
    period: int = 1
    """Ticks from one decision to the next."""
    form: SpaceSpec | None = None

    @property
    def width(self) -> int:
        return len(self.branches) + len(self.ranges)

    @property
    def choices(self) -> int:
        """The length of a mask: one flag for each choice of each branch."""
        return sum(len(branch.labels) for branch in self.branches)

    def __str__(self) -> str:
        branches = [f"{branch.name} ({'|'.join(branch.labels)})" for branch in self.branches]
        ranges = [f"{span.name} ({span.low:g} to {span.high:g})" for span in self.ranges]
        return ", ".join(branches + ranges) + (f", every {self.period} ticks" if self.period > 1 else "")
