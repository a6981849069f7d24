"""Gymnasium's spaces to our forms, and our specs to its spaces."""

from typing import Any

import numpy as np
from gymnasium import spaces

from simbridge.core.errors import UsageError
from simbridge.core.forms import MASK_KEY, FormEncoder, FormMapper
from simbridge.core.specs import ActionSpec, Form

MAX_NUMBERS = 2**22


def encoder_of(space: spaces.Space[Any]) -> FormEncoder:
    return FormEncoder(_form(space, "observation"))


def mapper_of(space: spaces.Space[Any]) -> FormMapper:
    return FormMapper(_form(space, "action"))


def observation_space(size: int) -> spaces.Box:
    largest = np.finfo(np.float32).max
    return spaces.Box(-largest, largest, (size,), np.float32)


def action_space(spec: ActionSpec) -> spaces.Space[Any]:
    """With both choices and ranges, a pair of the two."""
    counts = [len(branch.labels) for branch in spec.branches]
    parts: list[spaces.Space[Any]] = []
    if counts:
        parts.append(spaces.Discrete(counts[0]) if len(counts) == 1 else spaces.MultiDiscrete(counts))
    if spec.ranges:
        parts.append(spaces.Box(*np.array([(span.low, span.high) for span in spec.ranges], np.float32).T))
    return parts[0] if len(parts) == 1 else spaces.Tuple(parts)


def mask_for_space(spec: ActionSpec, mask: Any) -> Any:
    """As `action_space(spec).sample` takes it."""
    parts = np.split(mask.astype(np.int8), np.cumsum([len(branch.labels) for branch in spec.branches])[:-1], axis=-1)
    choices = parts[0] if len(parts) == 1 else tuple(parts)
    return (choices, None) if spec.ranges else choices


def _form(space: spaces.Space[Any], role: str, place: str = "") -> Form:
    is_action = role == "action"
    if isinstance(space, spaces.Dict) and all(isinstance(key, str) for key in space):
        has_mask = not place and not is_action and MASK_KEY in space.spaces
        if keys := tuple(sorted(key for key in space if not (has_mask and key == MASK_KEY))):
            items = tuple(_form(space[key], role, f"{place}[{key!r}]") for key in keys)
            return Form("dict", items=items, keys=keys, has_mask=has_mask)
    if isinstance(space, spaces.Tuple) and len(space):
        return Form("tuple", items=tuple(_form(item, role, f"{place}[{k}]") for k, item in enumerate(space.spaces)))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        _require_small(float(np.sum(counts, dtype=float)), space, role + place)
        return _bounded("choices", space, space.start, space.start + counts - 1)
    if isinstance(space, spaces.MultiBinary):
        zeros = np.zeros(space.shape)
        return _bounded("choices", space, zeros, zeros + 1) if is_action else Form("numbers", space.shape)
    if isinstance(space, spaces.Box) and space.low.size:
        _require_small(space.low.size, space, role + place)
        if is_action:
            if space.dtype.kind in "iu" and np.abs([space.low, space.high], dtype=float).max() > MAX_NUMBERS:
                raise UsageError(f"The action{place} takes whole numbers past {MAX_NUMBERS:,}: {space}. Bound it.")
            return _bounded("numbers", space, space.low, space.high)
        is_picture = space.dtype == np.uint8 and len(space.shape) >= 2 and bool((space.high == 255).all())
        is_last = len(space.shape) == 3 and space.shape[2] < space.shape[0]
        return Form("channels last" if is_last else "numbers", space.shape, "picture" if is_picture else "")
    raise UsageError(
        f"The {role} space{place and ' at '}{place} is {type(space).__name__}, which simbridge cannot take: {space}. "
        "It takes Box, Discrete, MultiDiscrete, MultiBinary, and Dict and Tuple of those."
    )


def _bounded(kind: str, space: Any, low: Any, high: Any) -> Form:
    bounds = (tuple(np.ravel(bound).astype(float).tolist()) for bound in (low, high))
    return Form(kind, space.shape, space.dtype.name, *bounds)  # type: ignore[arg-type]


def _require_small(size: float, space: spaces.Space[Any], what: str) -> None:
    if size > MAX_NUMBERS:
        raise UsageError(
            f"The {what} is {type(space).__name__} of {size:,.0f} numbers, and the most is {MAX_NUMBERS:,}."
        )
