"""Converts between Gymnasium's spaces and our specs, in both directions."""

import itertools
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from gymnasium import spaces

from simbridge.core.errors import UsageError
from simbridge.core.space_codecs import MASK_KEY, Path, SpaceEncoder, SpaceMapper
from simbridge.core.specs import ActionSpec, SpaceSpec
from simbridge.core.validation import describe

MAX_NUMBERS = 2**22
_LARGEST = np.finfo(np.float32).max


def encoder_of(space: spaces.Space[Any]) -> SpaceEncoder:
    """Returns the encoder for an observation space, or raises a `UsageError` if simbridge cannot take it."""
    return SpaceEncoder(_spec_of(space, "observation"))


def as_in_format_1(form: SpaceSpec) -> SpaceSpec:
    """Returns the spec with each grid's channels where runs of format 1 took them to be."""
    if form.kind in ("numbers", "channels last"):
        is_last = len(form.shape) == 3 and form.shape[2] < form.shape[0]
        return msgspec.structs.replace(form, kind="channels last" if is_last else "numbers", channel_axes=1)
    return msgspec.structs.replace(form, items=tuple(map(as_in_format_1, form.items)))


def parts_of(space: spaces.Space[Any], path: Path = ()) -> Iterator[tuple[Path, spaces.Space[Any]]]:
    """Yields each space inside any Dicts and Tuples, with the keys that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key in space.spaces if isinstance(space, spaces.Dict) else range(len(space)):
            yield from parts_of(space[key], (*path, key))  # type: ignore[index]
    else:
        yield path, space


def encoded_bounds(space: spaces.Space[Any], encoder: SpaceEncoder) -> tuple[Any, Any]:
    """Returns the lowest and the highest value that the space allows for each number of an encoded observation."""
    parts, bounds = dict(parts_of(space)), np.repeat(np.array([[0], [1]], np.float32), encoder.size, axis=1)
    for leaf, columns in encoder.leaves:
        if isinstance(box := parts[leaf.path], spaces.Box):
            leaf.encode_into(np.clip([box.low, box.high], -_LARGEST, _LARGEST, dtype=float), bounds[:, columns])
    return bounds[0], bounds[1]


def is_text(space: spaces.Space[Any]) -> bool:
    """Says whether a space holds only text. It goes by the dtype, since MiniGrid's missions have their own class."""
    return all(part.dtype is not None and part.dtype.kind in "US" for _, part in parts_of(space))


def mapper_of(space: spaces.Space[Any]) -> SpaceMapper:
    """Returns the action mapper for an action space, or raises a `UsageError` if simbridge cannot take it."""
    return SpaceMapper(_spec_of(space, "action"))


def observation_space(size: int) -> spaces.Box:
    """Returns the space of an encoded observation: a flat `Box` of any finite float32 numbers."""
    return spaces.Box(-_LARGEST, _LARGEST, (size,), np.float32)


def action_space(spec: ActionSpec) -> spaces.Space[Any]:
    """Returns the space of a brain's actions. With both branches and ranges, it is a `Tuple` of the two."""
    counts = [len(branch.labels) for branch in spec.branches]
    parts: list[spaces.Space[Any]] = []
    if counts:
        parts.append(spaces.Discrete(counts[0]) if len(counts) == 1 else spaces.MultiDiscrete(counts))
    if spec.ranges:
        parts.append(spaces.Box(*np.array([(span.low, span.high) for span in spec.ranges], np.float32).T))
    return parts[0] if len(parts) == 1 else spaces.Tuple(parts)


def mask_for_space(spec: ActionSpec, mask: Any) -> Any:
    """Returns a flat mask in the shape that `action_space(spec).sample` takes."""
    parts = np.split(mask.astype(np.int8), np.cumsum([len(branch.labels) for branch in spec.branches])[:-1], axis=-1)
    choices = parts[0] if len(parts) == 1 else tuple(parts)
    return (choices, None) if spec.ranges else choices


def _spec_of(space: spaces.Space[Any], role: str, place: str = "") -> SpaceSpec:
    """Describes a space as data. `role` is "observation" or "action", and `place` the keys that lead to it."""
    is_action = role == "action"
    if not isinstance(space, spaces.Space):
        is_old = type(space).__module__.startswith("gym.")
        advice = "Write `import gymnasium as gym`." if is_old else "Expected a space from gymnasium.spaces."
        came = "from the old package gym" if is_old else describe(space)
        raise UsageError(f"The {role} space is {came}. {advice}")
    if isinstance(space, spaces.Dict) and all(isinstance(key, str) for key in space):
        has_mask = not place and not is_action and MASK_KEY in space.spaces
        left_out = {MASK_KEY} if has_mask else set()
        left_out |= {key for key in space if not is_action and is_text(space[key])}
        if keys := tuple(sorted(set(space) - left_out)):
            items = tuple(_spec_of(space[key], role, f"{place}[{key!r}]") for key in keys)
            return SpaceSpec("dict", items=items, keys=keys, has_mask=has_mask)
    if isinstance(space, spaces.Tuple) and len(space):
        return SpaceSpec(
            "tuple", items=tuple(_spec_of(item, role, f"{place}[{k}]") for k, item in enumerate(space.spaces))
        )
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        _require_small(float(np.sum(counts, dtype=float)), space, role + place)
        return _bounded("choices", space, space.start, space.start + counts - 1)
    if isinstance(space, spaces.MultiBinary):
        zeros = np.zeros(space.shape)
        return _bounded("choices", space, zeros, zeros + 1) if is_action else SpaceSpec("numbers", space.shape)
    if isinstance(space, spaces.Box) and space.low.size:
        _require_small(space.low.size, space, role + place)
        if is_action:
            if space.dtype.kind in "iu" and np.abs([space.low, space.high], dtype=float).max() > MAX_NUMBERS:
                raise UsageError(f"The action{place} takes whole numbers past {MAX_NUMBERS:,}: {space}. Bound it.")
            return _bounded("numbers", space, space.low, space.high)
        is_picture = space.dtype == np.uint8 and len(space.shape) >= 2 and bool((space.high == 255).all())
        after = _axes_after_the_grid(space.shape)
        kind: Any = "channels last" if after else "numbers"
        return SpaceSpec(kind, space.shape, "picture" if is_picture else "", channel_axes=after or 1)
    raise UsageError(
        f"The {role} space{place and ' at '}{place} is {type(space).__name__}, which simbridge cannot take: {space}. "
        "It takes Box, Discrete, MultiDiscrete, MultiBinary, and Dict and Tuple of those. "
        "Text is left out of an observation where it is one part of a Dict."
    )


def _axes_after_the_grid(shape: tuple[int, ...]) -> int:
    """Returns how many axes follow the rows and columns.

    Those are the two neighbouring axes whose shorter one is longest or, in a tie, the squarer two.
    """
    pairs = list(itertools.pairwise(shape))[::-1]
    return pairs.index(max(pairs, key=lambda pair: (min(pair), -max(pair)))) if pairs else 0


def _bounded(kind: str, space: Any, low: Any, high: Any) -> SpaceSpec:
    bounds = (tuple(np.ravel(bound).astype(float).tolist()) for bound in (low, high))
    return SpaceSpec(kind, space.shape, space.dtype.name, *bounds)  # type: ignore[arg-type]


def _require_small(size: float, space: spaces.Space[Any], what: str) -> None:
    if size > MAX_NUMBERS:
        raise UsageError(
            f"The {what} is {type(space).__name__} of {size:,.0f} numbers, and the most is {MAX_NUMBERS:,}."
        )
