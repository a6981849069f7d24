"""Encodes the observations, and decodes the actions, of imported environments. It needs no Gymnasium."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from simbridge.core.arrays import Bools, Floats
from simbridge.core.encoder import ObservationEncoder
from simbridge.core.mappers import ActionMapper, EncodedActionMapper
from simbridge.core.specs import ActionSpec, Branch, ObservationSpec, Part, Range, SpaceSpec
from simbridge.core.validation import MismatchError, as_numbers, describe

MASK_KEY = "action_mask"
_WHOLE = int, np.integer
_ENDLESS = 1e30  # spaces often stand the largest float32 in for infinity

Path = tuple[str | int, ...]


class SpaceEncoder(ObservationEncoder):
    """Encodes the observations of a Gymnasium space, from the `SpaceSpec` that describes it.

    Numbers stay as they are, a choice becomes one-hot, and a picture becomes [channel, row, column] from 0 to 1.
    """

    def __init__(self, form: SpaceSpec) -> None:
        self._form, leaves = form, [_LeafEncoder(path, leaf) for path, leaf in _leaves(form)]
        super().__init__(ObservationSpec(tuple(leaf.part for leaf in leaves), form))
        edges = itertools.accumulate((part.size for part in self.spec.parts), initial=0)
        self.leaves = list(zip(leaves, itertools.starmap(slice, itertools.pairwise(edges)), strict=True))
        """Each part's encoder, and its columns of a row."""
        self.is_plain = form.kind == "numbers" and not form.dtype
        """Whether an observation is one array whose numbers are copied as they are."""

    def encode_into(self, observation: Any, row: Floats) -> None:
        """Writes an observation into a row, or a vector environment's stacked observations into many rows."""
        is_array = self.is_plain and type(observation) is np.ndarray
        if is_array and observation.shape == row.shape and observation.dtype.kind == "f":
            row[...] = observation
            return
        for leaf, columns in self.leaves:
            leaf.encode_into(_part_at(leaf.path, observation) if leaf.path else observation, row[..., columns])

    def mask_in(self, observation: Any) -> ArrayLike | None:
        """Returns the observation's `action_mask` as one flat array, or None if the space has none."""
        return flat_mask(_part_at((MASK_KEY,), observation)) if self._form.has_mask else None

    def sources(self) -> Any:
        """Returns, for each number of a row, the place that it would have if no axes were moved."""
        places = np.arange(self.size)
        return np.concatenate([leaf.channels_first(places[columns]).ravel() for leaf, columns in self.leaves])


class _LeafEncoder:
    """Encodes the value of one `Box`, or of one space of choices."""

    def __init__(self, path: Path, form: SpaceSpec) -> None:
        self.path, self._form = path, form
        self._low, self._high = (np.array(bound, np.int64) for bound in _whole_bounds(form))
        counts = self._high - self._low + 1
        self._offsets = counts.cumsum() - counts - self._low
        self._one_choice = range(self._low[0], self._high[0] + 1) if len(counts) == 1 else range(0)
        shape = (int(counts.sum()),) if form.kind == "choices" else form.shape
        if form.kind == "channels last":
            *stacks, rows, columns = shape[: -form.channel_axes]
            self._split = math.prod(stacks), rows * columns, math.prod(shape[-form.channel_axes :])
            shape = self._split[0] * self._split[2], rows, columns
        self.part = Part(_name(path, "observation"), shape)
        self.factor = np.float32(1 / 255 if form.dtype == "picture" else 1)
        """The scale that brings a picture's bytes to 0 to 1. For anything else it is 1."""

    def encode_into(self, value: Any, out: Floats) -> None:
        if isinstance(value, _WHOLE) and int(value) in self._one_choice and out.ndim == 1:
            out.fill(0)
            out[int(value) - self._one_choice.start] = 1
            return
        form, numbers = self._form, as_numbers(value)
        if numbers is None or not _fits(numbers.shape, (*out.shape[:-1], *form.shape)):
            shape = (*out.shape[:-1], *form.shape)
            raise self._mismatch(describe(value), f"numbers of shape {shape}" if shape else "one number")
        if form.kind == "choices":
            self._one_hot(numbers.reshape(-1, len(self._low)), out.reshape(-1, out.shape[-1]))
            return
        out[...] = self.channels_first(numbers).reshape(out.shape)
        if form.dtype == "picture":
            if numbers.dtype.kind == "f" and numbers.max() <= 1 and (numbers % 1).any():
                raise self._mismatch(
                    "fractions from 0 to 1", "whole numbers from 0 to 255, since its space is of uint8"
                )
            out *= self.factor

    def channels_first(self, numbers: Any) -> Any:
        """Moves a grid's channel axes in front of its rows and columns, if they come last."""
        return numbers.reshape(-1, *self._split).swapaxes(2, 3) if self._form.kind == "channels last" else numbers

    def _one_hot(self, chosen: Any, out: Floats) -> None:
        is_wrong = (chosen < self._low) | (chosen > self._high)
        if chosen.dtype.kind == "f":
            is_wrong |= chosen != chosen.round()
        if is_wrong.any():
            row, column = np.argwhere(is_wrong)[0]
            came = describe(chosen[row, column]) + f" at index {column}" * (len(self._low) > 1)
            raise self._mismatch(came, f"a whole number from {self._low[column]} to {self._high[column]}")
        out.fill(0)
        out[np.arange(len(out))[:, None], chosen.astype(np.int64) + self._offsets] = 1

    def _mismatch(self, came: str, expected: str) -> MismatchError:
        return MismatchError(_subscripted(self.path), came, expected)


class SpaceMapper:
    """Decodes actions into the values that a Gymnasium space holds, from the `SpaceSpec` that describes it."""

    def __init__(self, form: SpaceSpec) -> None:
        self._form = form
        branches: list[Branch] = []
        ranges: list[Range] = []
        self._starts: dict[Path, int] = {}
        for path, leaf in sorted(_leaves(form), key=lambda found: found[1].kind != "choices"):
            self._starts[path], size = len(branches) + len(ranges), math.prod(leaf.shape)
            names = [_name(path, "action") + f"[{k}]" * (size > 1) for k in range(size)]
            if leaf.kind == "choices":
                labels = (tuple(map(str, range(low, high + 1))) for low, high in zip(*_whole_bounds(leaf), strict=True))
                branches += map(Branch, names, labels)
            else:
                ranges += map(Range, names, map(_bound, leaf.low), map(_bound, leaf.high))
        self.spec = ActionSpec(tuple(branches), tuple(ranges), form=form)
        self._bounds = {path: np.array([leaf.low, leaf.high], leaf.dtype) for path, leaf in _leaves(form)}

    def decode(self, action: Floats) -> Any:
        """Returns one encoded action as the environment's `step` takes it."""
        return self._decode(self._form, (), action)

    def decode_batch(self, actions: Floats) -> Any:
        """Returns rows of encoded actions, stacked as a vector environment's `step` takes them."""
        return self._decode(self._form, (), actions)

    def _decode(self, form: SpaceSpec, path: Path, rows: Floats) -> Any:
        if form.items:
            items = [self._decode(item, (*path, key), rows) for key, item in _children(form)]
            return dict(zip(form.keys, items, strict=True)) if form.kind == "dict" else tuple(items)
        (low, high), start = self._bounds[path], self._starts[path]
        numbers = rows[..., start : start + len(low)]
        if form.kind == "choices":
            result = numbers.astype(low.dtype) + low
        else:  # clipped again, since rounding may have crossed a bound
            result = (numbers if low.dtype.kind == "f" else numbers.round()).astype(low.dtype).clip(low, high)
        result = result.reshape((*rows.shape[:-1], *form.shape))
        return result if result.ndim or form.kind != "choices" else result.item()


def encoder_for(spec: ObservationSpec) -> ObservationEncoder:
    """Rebuilds an encoder from a stored spec, with none of the game's code."""
    return SpaceEncoder(spec.form) if spec.form else ObservationEncoder(spec)


def mapper_for(spec: ActionSpec) -> ActionMapper:
    """Rebuilds an action mapper from a stored spec, with none of the game's code."""
    return SpaceMapper(spec.form) if spec.form else EncodedActionMapper(spec)


def flat_mask(mask: Any) -> Bools:
    """Returns an action mask as one row of flags. It may come as one array, or as one for each branch."""
    if isinstance(mask, Mapping):
        mask = [mask[key] for key in sorted(mask)]
    if isinstance(mask, tuple | list) and any(isinstance(part, Sized) for part in mask):
        return np.concatenate([flat_mask(part) for part in mask])
    if (numbers := as_numbers(mask)) is None:
        raise MismatchError("action mask", describe(mask), "a flag for each choice")
    return numbers.astype(np.bool_).ravel()  # type: ignore[no-any-return]


def _part_at(path: Path, observation: Any) -> Any:
    for depth, key in enumerate(path):
        try:
            observation = observation[key]
        except (LookupError, TypeError, ValueError):
            expected = f"a dict with the key {key!r}" if isinstance(key, str) else f"a tuple with an item {key}"
            raise MismatchError(_subscripted(path[:depth]), describe(observation), expected) from None
    return observation


def _subscripted(path: Path) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def _fits(shape: tuple[int, ...], expected: tuple[int, ...]) -> bool:
    """Says whether an array of one shape can be read as the expected one.

    Axes of length 1 don't count, and a flat array stands for any shape. Swapped axes would scramble a picture.
    """
    if shape == expected:
        return True
    long_axes = [[length for length in each if length != 1] for each in (shape, expected)]
    return math.prod(shape) == math.prod(expected) and (long_axes[0] == long_axes[1] or min(map(len, long_axes)) == 1)


def _children(form: SpaceSpec) -> Iterator[tuple[str | int, SpaceSpec]]:
    return zip(form.keys or range(len(form.items)), form.items, strict=True)


def _leaves(form: SpaceSpec, path: Path = ()) -> Iterator[tuple[Path, SpaceSpec]]:
    """Yields each space inside any dicts and tuples, with the keys that lead to it."""
    if not form.items:
        yield path, form
    for key, item in _children(form):
        yield from _leaves(item, (*path, key))


def _name(path: Path, whole: str) -> str:
    return ".".join(map(str, path)) or whole


def _whole_bounds(leaf: SpaceSpec) -> tuple[list[int], list[int]]:
    return list(map(int, leaf.low)), list(map(int, leaf.high))


def _bound(number: float) -> float:
    return math.copysign(math.inf, number) if abs(number) > _ENDLESS else number
