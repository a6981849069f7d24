"""What a brain sees and does, as data that a checkpoint can hold."""

import math
from typing import Literal, get_args

import msgspec

from simbridge.core.errors import UsageError, unknown

PartKind = Literal["vector", "grid", "entities"]
DEFAULT_GROUP, CRITIC_GROUP = "default", "critic"


class Part(msgspec.Struct, frozen=True):
    """A named stretch of an observation: a number or a vector, a grid, or a list of entities.

    Example:
        ```python
        ObservationSpec((Part("hand", (52,)), Part("other_hands", (3, 52), group="critic")))
        ```
    """

    name: str
    shape: tuple[int, ...] = ()
    kind: PartKind | None = None
    """How its numbers are arranged. A grid is [..., row, column], and entities are [entity, number].

    If it is left out, three axes or more make a grid, as do two of at least 5. Any other shape makes a vector.
    """
    group: str = DEFAULT_GROUP
    """A name by which a graph can take several parts. Only critics see the group "critic", and never an actor."""

    def __post_init__(self) -> None:
        axes = len(self.shape)
        if self.kind is None:
            msgspec.structs.force_setattr(self, "kind", _kind_of(self.shape))
        elif self.kind not in get_args(PartKind):
            raise UsageError(unknown("kind of part", str(self.kind), get_args(PartKind)))
        elif (self.kind == "grid" and axes < 2) or (self.kind == "entities" and axes != 2):
            wanted = "[..., row, column]" if self.kind == "grid" else "[entity, number]"
            raise UsageError(f"The {self.kind} {self.name!r} must have the shape {wanted}, not {list(self.shape)}.")
        if self.group != CRITIC_GROUP and CRITIC_GROUP in self.group.lower():
            raise UsageError(f"Actors would see the group {self.group!r}. Only {CRITIC_GROUP!r} is hidden from them.")

    @property
    def size(self) -> int:
        """How many numbers it holds."""
        return math.prod(self.shape)

    @property
    def is_grid(self) -> bool:
        """Whether it is a grid or a picture, which convolutions can read."""
        return self.kind == "grid"

    def __str__(self) -> str:
        kind = "" if self.kind == _kind_of(self.shape) else f" as {self.kind}"
        group = "" if self.group == DEFAULT_GROUP else f" in {self.group}"
        return f"{self.name}{list(self.shape) or ''}{kind}{group}"


def _kind_of(shape: tuple[int, ...]) -> PartKind:
    """Guesses a part's kind from its shape. A small table, such as the nearest few entities, is no grid."""
    return "grid" if len(shape) > 2 or (len(shape) == 2 and min(shape) >= 5) else "vector"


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
        """Whether it, or anything in it, is a picture."""
        return (self.dtype == "picture" and Part("", self.shape).is_grid) or any(
            item.has_pictures for item in self.items
        )


class ObservationSpec(msgspec.Struct, frozen=True):
    """Describes an observation, which is its parts laid end to end as float32.

    Example:
        ```python
        ObservationSpec((Part("speed"), Part("board", (2, 6, 7))))
        ```
    """

    parts: tuple[Part, ...]
    form: SpaceSpec | None = None
    """How an imported environment gives it."""

    @property
    def size(self) -> int:
        """How many numbers it holds in all."""
        return sum(part.size for part in self.parts)

    @property
    def groups(self) -> tuple[str, ...]:
        """The names of its parts' groups, each once."""
        return tuple(dict.fromkeys(part.group for part in self.parts))

    def name_of(self, index: int) -> str:
        """Returns the name of the number at this index, such as `position[1]`."""
        for part in self.parts:
            if index < part.size:
                return f"{part.name}[{index}]" if part.shape else part.name
            index -= part.size
        raise IndexError(index)

    def __str__(self) -> str:
        return ", ".join(map(str, self.parts))


class Branch(msgspec.Struct, frozen=True):
    """A part of an action that is one choice among several."""

    name: str
    labels: tuple[str, ...]


class Range(msgspec.Struct, frozen=True):
    """A part of an action that is one number between two bounds."""

    name: str
    low: float
    high: float


class ActionSpec(msgspec.Struct, frozen=True):
    """Describes an action, which is a float32 row: the index chosen in each branch, then the number for each range."""

    branches: tuple[Branch, ...] = ()
    ranges: tuple[Range, ...] = ()
    period: int = 1
    """Ticks from one decision to the next."""
    form: SpaceSpec | None = None
    """How an imported environment takes it."""

    @property
    def width(self) -> int:
        """How many numbers an encoded action has."""
        return len(self.branches) + len(self.ranges)

    @property
    def choices(self) -> int:
        """The length of a mask: one flag for each choice of each branch."""
        return sum(len(branch.labels) for branch in self.branches)

    def __str__(self) -> str:
        branches = [f"{branch.name} ({'|'.join(branch.labels)})" for branch in self.branches]
        ranges = [f"{span.name} ({span.low:g} to {span.high:g})" for span in self.ranges]
        return ", ".join(branches + ranges) + (f", every {self.period} ticks" if self.period > 1 else "")
