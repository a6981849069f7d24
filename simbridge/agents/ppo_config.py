"""PPO's settings."""

import math
from collections.abc import Callable

import msgspec

from simbridge.core.errors import UsageError, unknown

_SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1.0 - progress,
    "cosine": lambda progress: 0.5 + 0.5 * math.cos(math.pi * progress),
}
_LIMITS = {
    "n_envs": (1, 2**24),
    "n_steps": (1, 2**24),
    "n_epochs": (1, 1000),
    "batch_size": (1, 2**31),
    "learning_rate": (0, 1),
    "schedule_steps": (0, 2**62),
    "final_learning_rate_share": (0, 1),
    "gamma": (0, 1),
    "gae_lambda": (0, 1),
    "clip_range": (0, math.inf),
    "value_coef": (0, 1e6),
    "entropy_coef": (0, 1e6),
    "max_grad_norm": (0, math.inf),
}


class PpoConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    n_envs: int = 1
    n_steps: int = 512
    """Ticks from one update to the next, times the decision period."""
    n_epochs: int = 4
    batch_size: int = 128
    learning_rate: float = 1e-3
    schedule: str = "linear"
    schedule_steps: int = 0
    """The steps over which the learning rate falls. 0 means a run's length, and outside a run that it stays."""
    final_learning_rate_share: float = 0.05
    gamma: float = 0.99
    gae_lambda: float = 0.95
    clip_range: float = 0.2
    value_coef: float = 0.5
    entropy_coef: float = 0.01
    max_grad_norm: float = 0.5

    def __post_init__(self) -> None:
        for name, (low, high) in _LIMITS.items():
            value = getattr(self, name)
            whole = PpoConfig.__annotations__[name] is int
            if not isinstance(value, int if whole else int | float) or not low <= value <= high:
                raise UsageError(f"ppo.{name} takes a {'whole ' * whole}number from {low} to {high}, not {value!r}.")
        if self.schedule not in _SCHEDULES:
            raise UsageError(unknown("ppo.schedule", self.schedule, _SCHEDULES))

    def learning_rate_at(self, steps: int) -> float:
        progress = min(1.0, steps / self.schedule_steps) if self.schedule_steps else 0.0
        floor = self.final_learning_rate_share
        return float(self.learning_rate * (floor + (1 - floor) * _SCHEDULES[self.schedule](progress)))
