"""The settings that every algorithm has, on which each algorithm's own config builds."""

import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar

import msgspec
import numpy as np

from simbridge.core.errors import UsageError, unknown
from simbridge.core.limits import COUNT, FRACTION, NOT_NEGATIVE, SettingLimits, require_within

SIZE = 1, 2**24

_SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1.0 - progress,
    "cosine": lambda progress: 0.5 + 0.5 * math.cos(math.pi * progress),
}
_COMPILED_TYPES = {bool: np.bool_, int: np.int64, float: np.float32}


class AgentConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An algorithm's settings. A subclass adds fields, each with a type and a default."""

    algorithm: ClassVar[str] = ""
    """The algorithm's name, which is also that of its table of settings, as in `--set NAME.gamma=0.9`."""
    limits: ClassVar[SettingLimits] = {
        "batch_size": SIZE,
        "learning_rate": FRACTION,
        "schedule_steps": COUNT,
        "final_learning_rate_share": FRACTION,
        "gamma": FRACTION,
        "max_grad_norm": NOT_NEGATIVE,
    }
    """The lowest and highest value of each field. A subclass lists only its own fields."""

    batch_size: int = 128
    """The most samples in one gradient step."""
    learning_rate: float = 1e-3
    """Adam's step size at the start."""
    schedule: str = "linear"
    """How the learning rate falls: `linear`, `cosine` or `constant`."""
    schedule_steps: int = 0
    """The steps over which the learning rate falls. 0 means a run's length, and outside a run that it stays."""
    final_learning_rate_share: float = 0.05
    """The share of the learning rate that is left at the end."""
    gamma: float = 0.99
    """How much a reward counts when it comes one decision later."""
    max_grad_norm: float = math.inf
    """A longer gradient is shortened to this length."""

    def __post_init__(self) -> None:
        limits = {key: span for cls in type(self).__mro__[::-1] for key, span in vars(cls).get("limits", {}).items()}
        require_within(self, f"{self.algorithm}.", limits)
        if self.schedule not in _SCHEDULES:
            raise UsageError(unknown(f"{self.algorithm}.schedule", self.schedule, _SCHEDULES))

    def learning_rate_at(self, steps: int) -> float:
        """Returns the learning rate that the schedule gives after this many steps."""
        progress = min(1.0, steps / self.schedule_steps) if self.schedule_steps else 0.0
        floor = self.final_learning_rate_share
        return float(self.learning_rate * (floor + (1 - floor) * _SCHEDULES[self.schedule](progress)))

    def as_record(self) -> Any:
        """Returns the `bool`, `int` and `float` fields as a NumPy record, whose attributes compiled code can read."""
        fields = [field for field in msgspec.structs.fields(self) if field.type in _COMPILED_TYPES]
        # Without the last field, numba would take a subclass's record for its base's, and warn.
        dtype = np.dtype([*((field.name, _COMPILED_TYPES[field.type]) for field in fields), ("_end", "?")], align=True)
        return np.rec.array([(*(getattr(self, field.name) for field in fields), True)], dtype)[0]


def checked_config_class(given: object, agent: str) -> type[AgentConfig]:
    """Returns the class with which an agent has annotated `config`, or raises an error if it cannot serve as one."""
    if not (isinstance(given, type) and issubclass(given, AgentConfig) and given.algorithm):
        raise UsageError(
            f'{agent} needs the annotation `config: MyConfig`, where that class sets `algorithm = "name"`.'
        )
    for cls in given.__mro__:
        for name, value in vars(cls).items():
            if isinstance(value, int | float) and name[0] != "_" and name not in inspect.get_annotations(cls):
                raise UsageError(
                    f"{cls.__name__}.{name} needs a type, as in `{name}: {type(value).__name__} = {value}`."
                )
    return given
