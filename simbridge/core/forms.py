"""Encoders and mappers for observations and actions that have a `Form`. They need nothing but a checkpoint's specs."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from simbridge.core.arrays import Flags, Floats
from simbridge.core.encoder import ObservationEncoder
from simbridge.core.errors import UsageError
from simbridge.core.mappers import ActionMapper, EncodedActionMapper
from simbridge.core.specs import ActionSpec, Branch, Form, ObservationSpec, Part, Range

MASK_KEY = "action_mask"
_ENDLESS = 1e30  # spaces often stand the largest float32 in for infinity

Path = tuple[str | int, ...]


class FormEncoder(ObservationEncoder):
    """Numbers stay as they are, a choice is one-hot, and a picture becomes [channel, row, column] from 0 to 1."""

    def __init__(self, form: Form) -> None:
        self._form, self._leaves = form, list(_leaves(form))
        super().__init__(
            ObservationSpec(tuple(Part(_name(path, "observation"), _shape(leaf)) for path, leaf in self._leaves), form)
        )
        self._is_plain = form.kind == "numbers" and not form.dtype
        edges = list(itertools.accumulate((part.size for part in self.spec.parts), initial=0))
        self._columns = list(itertools.starmap(slice, itertools.pairwise(edges)))

    def encode(self, observation: Any) -> Floats:
        row = np.empty((1, self.size), np.float32)
        self.encode_batch(observation, row)
        return row[0]  # type: ignore[no-any-return]

    def encode_batch(self, observations: Any, out: Floats) -> None:
        """Each leaf has a row for each of `out`, as from a vector environment."""
        if self._is_plain and getattr(observations, "shape", None) == out.shape:
            out[...] = observations
            return
        for (path, leaf), columns, part in zip(self._leaves, self._columns, self.spec.parts, strict=True):
            try:
                numbers = observations
                for key in path:
                    numbers = numbers[key]
                _encode(leaf, np.asarray(numbers).reshape(len(out), *leaf.shape), out[:, columns])
            except (LookupError, TypeError, ValueError) as error:
                raise UsageError(f"The observation {part.name!r} does not fit its space: {error!r}") from None

    def mask_in(self, observation: Any) -> ArrayLike | None:
        return flat_mask(observation[MASK_KEY]) if self._form.has_mask else None


class FormMapper:
    def __init__(self, form: Form) -> None:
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
        return self._decode(self._form, (), action)

    def decode_batch(self, actions: Floats) -> Any:
        """As a vector environment takes them."""
        return self._decode(self._form, (), actions)

    def _decode(self, form: Form, path: Path, rows: Floats) -> Any:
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
    return FormEncoder(spec.form) if spec.form else ObservationEncoder(spec)


def mapper_for(spec: ActionSpec) -> ActionMapper:
    return FormMapper(spec.form) if spec.form else EncodedActionMapper(spec)


def flat_mask(mask: Any) -> Flags:
    """From one array, or from one for each branch."""
    if isinstance(mask, Mapping):
        mask = [mask[key] for key in sorted(mask)]
    if isinstance(mask, tuple | list):
        return np.concatenate([flat_mask(part) for part in mask])
    return np.asarray(mask, np.bool_).ravel()


def _children(form: Form) -> Iterator[tuple[str | int, Form]]:
    return zip(form.keys or range(len(form.items)), form.items, strict=True)


def _leaves(form: Form, path: Path = ()) -> Iterator[tuple[Path, Form]]:
    if not form.items:
        yield path, form
    for key, item in _children(form):
        yield from _leaves(item, (*path, key))


def _name(path: Path, whole: str) -> str:
    return ".".join(map(str, path)) or whole


def _whole_bounds(leaf: Form) -> tuple[list[int], list[int]]:
    return list(map(int, leaf.low)), list(map(int, leaf.high))


def _bound(number: float) -> float:
    return math.copysign(math.inf, number) if abs(number) > _ENDLESS else number


def _shape(leaf: Form) -> tuple[int, ...]:
    if leaf.kind == "choices":
        return (int(sum(leaf.high) - sum(leaf.low)) + len(leaf.low),)
    return (leaf.shape[2], *leaf.shape[:2]) if leaf.kind == "channels last" else leaf.shape


def _encode(leaf: Form, numbers: Any, out: Floats) -> None:
    if leaf.kind == "choices":
        out[...], start = 0, 0
        for column, low, high in zip(numbers.reshape(len(out), -1).T, *_whole_bounds(leaf), strict=True):
            if column.min() < low or column.max() > high:
                raise ValueError(f"it is from {low} to {high}, not {column.tolist()}")
            out[np.arange(len(out)), start + column.astype(np.intp) - low] = 1
            start += high - low + 1
        return
    out[...] = (np.moveaxis(numbers, 3, 1) if leaf.kind == "channels last" else numbers).reshape(out.shape)
    if leaf.dtype == "picture":
        out *= np.float32(1 / 255)
