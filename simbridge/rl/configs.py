"""Each algorithm's settings."""

import math
from collections.abc import Callable
from typing import ClassVar, Self

import msgspec

from simbridge.core.errors import UsageError, unknown
from simbridge.core.limits import COUNT, FRACTION, NOT_NEGATIVE, SettingLimits, require_within

_SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1.0 - progress,
    "cosine": lambda progress: 0.5 + 0.5 * math.cos(math.pi * progress),
}
_SIZE, _COEFFICIENT = (1, 2**24), (0, 1e6)


class AgentConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    algorithm: ClassVar[str]
    _limits: ClassVar[SettingLimits] = {
        "batch_size": _SIZE, "learning_rate": FRACTION, "schedule_steps": COUNT, "final_learning_rate_share": FRACTION,
        "gamma": FRACTION, "max_grad_norm": NOT_NEGATIVE,
    }  # fmt: skip

    batch_size: int = 128
    learning_rate: float = 1e-3
    schedule: str = "linear"
    schedule_steps: int = 0
    """The steps over which the learning rate falls. 0 means a run's length, and outside a run that it stays."""
    final_learning_rate_share: float = 0.05
    gamma: float = 0.99
    max_grad_norm: float = math.inf

    def __post_init__(self) -> None:
        require_within(self, f"{self.algorithm}.", self._limits)
        if self.schedule not in _SCHEDULES:
            raise UsageError(unknown(f"{self.algorithm}.schedule", self.schedule, _SCHEDULES))

    @classmethod
    def or_default(cls, given: object) -> Self:
        if not isinstance(given, cls | None):
            raise UsageError(f"This agent takes a {cls.__name__}, not {type(given).__name__}.")
        return given or cls()

    def learning_rate_at(self, steps: int) -> float:
        progress = min(1.0, steps / self.schedule_steps) if self.schedule_steps else 0.0
        floor = self.final_learning_rate_share
        return float(self.learning_rate * (floor + (1 - floor) * _SCHEDULES[self.schedule](progress)))


class PpoConfig(AgentConfig, frozen=True, kw_only=True):
    algorithm: ClassVar[str] = "ppo"
    _limits: ClassVar[SettingLimits] = {
        **AgentConfig._limits, "n_envs": _SIZE, "n_steps": _SIZE, "n_epochs": (1, 1000), "gae_lambda": FRACTION,
        "clip_range": NOT_NEGATIVE, "value_coef": _COEFFICIENT, "entropy_coef": _COEFFICIENT, "sequence_length": _SIZE,
    }  # fmt: skip

    n_envs: int = 1
    n_steps: int = 512
    """Ticks from one update to the next, times the decision period."""
    n_epochs: int = 4
    gae_lambda: float = 0.95
    clip_range: float = 0.2
    value_coef: float = 0.5
    entropy_coef: float = 0.01
    max_grad_norm: float = 0.5
    sequence_length: int = 32
    """The most decisions that a recurrent network's gradient goes back through."""


class ReplayConfig(AgentConfig, frozen=True, kw_only=True):
    _limits: ClassVar[SettingLimits] = {
        **AgentConfig._limits, "buffer_size": (0, 2**31), "learning_starts": COUNT, "updates_per_tick": (0, 1e4),
        "n_step": (1, 1000), "tau": (1e-9, 1), "target_every": _SIZE, "priority_exponent": FRACTION,
        "importance_exponent": FRACTION,
    }  # fmt: skip

    buffer_size: int = 0
    """The most transitions that are kept. 0 means 300,000, or fewer if their observations would take over 2 GB."""
    learning_starts: int = 1000
    """The steps of random play before the first update."""
    updates_per_tick: float = 1.0
    n_step: int = 3
    """The rewards that a target adds up before it bootstraps."""
    tau: float = 0.01
    """How far the target networks move towards the learnt ones. 1 copies them."""
    target_every: int = 1
    """Updates between those moves."""
    priority_exponent: float = 0.0
    """Above 0, transitions are drawn in proportion to this power of their error."""
    importance_exponent: float = 0.5
    """How much of the bias of that is corrected, from none to 1."""

    def capacity_for(self, observation_size: int) -> int:
        """Returns the replay buffer's capacity. It is the same on every machine, so that a run can resume on any."""
        bytes_each = 2 * 4 * observation_size  # an observation and the next one, in float32
        return self.buffer_size or max(1, min(300_000, 2 * 10**9 // bytes_each))


class DqnConfig(ReplayConfig, frozen=True, kw_only=True):
    algorithm: ClassVar[str] = "dqn"
    _limits: ClassVar[SettingLimits] = {
        **ReplayConfig._limits, "initial_epsilon": FRACTION, "final_epsilon": FRACTION, "epsilon_steps": COUNT,
        "huber_delta": (1e-9, math.inf),
    }  # fmt: skip

    max_grad_norm: float = 10.0
    n_step: int = 5
    initial_epsilon: float = 1.0
    final_epsilon: float = 0.03
    epsilon_steps: int = 0
    """The steps from one to the other. 0 means a fifth of `schedule_steps` or, without those, 10,000."""
    double: bool = True
    huber_delta: float = 1.0

    def epsilon_at(self, steps: int) -> float:
        progress = min(1.0, steps / (self.epsilon_steps or self.schedule_steps / 5 or 10_000))
        return self.initial_epsilon + progress * (self.final_epsilon - self.initial_epsilon)


class SacConfig(ReplayConfig, frozen=True, kw_only=True):
    algorithm: ClassVar[str] = "sac"
    _limits: ClassVar[SettingLimits] = {
        **ReplayConfig._limits, "n_critics": (1, 32), "target_entropy": (-100, math.log(2)),
        "reward_scale": (1e-9, 1e9),
    }  # fmt: skip

    n_critics: int = 2
    entropy_coef: float | str = "auto"
    """A number fixes it. Otherwise it is learnt, so that the entropy stays at its target."""
    target_entropy: float = -1.0
    """For each continuous action, in nats, on a range of -1 to 1."""
    reward_scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        coefficient = self.entropy_coef
        if coefficient != "auto" and not (isinstance(coefficient, int | float) and 0 <= coefficient < math.inf):
            raise UsageError(f'sac.entropy_coef takes "auto" or a number from 0 up, not {coefficient!r}.')
