"""Proximal policy optimisation (Schulman et al., 2017), the default algorithm.

It plays a rollout, works out which actions turned out better than its critic expected, and makes those likelier.
The loss stops rewarding a change once an action's probability has moved by `clip_range`.
"""

import math
from typing import Any

import numpy as np

from simbridge import rl


class PpoConfig(rl.OnPolicyConfig, frozen=True, kw_only=True):
    """PPO's settings. The defaults suit one slow environment, and a run has its own."""

    algorithm = "ppo"
    limits = {"gae_lambda": (0, 1), "clip_range": (0, math.inf), "value_coef": (0, 1e6), "entropy_coef": (0, 1e6)}

    gae_lambda: float = 0.95
    """How much an advantage, which says how well an action turned out, rests on actual rewards.

    At 0 it takes one reward, and the critic's estimate of the rest. At 1 it takes all the rewards, and is noisier.
    """
    clip_range: float = 0.2
    """The share by which an update may usefully change an action's probability."""
    value_coef: float = 0.5
    """The weight of the critic's error in the loss."""
    entropy_coef: float = 0.01
    """The weight of the bonus for an undecided policy, which keeps it exploring."""
    max_grad_norm: float = 0.5


def clipped_surrogate(sample: rl.Sample, config: Any) -> Any:
    """Returns PPO's objective for the policy, which is to be made large."""
    ratio = np.exp(sample.log_ratio)
    clipped_ratio = min(max(ratio, np.float32(1) - config.clip_range), np.float32(1) + config.clip_range)
    return min(ratio * sample.advantage, clipped_ratio * sample.advantage)


METRICS = "loss", "policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction"


def metrics(sample: rl.Sample, config: Any) -> tuple[Any, ...]:
    """Returns one sample's `METRICS` after the first, which is the loss itself."""
    change, error = np.exp(sample.log_ratio) - np.float32(1), sample.value - sample.target_value
    is_clipped = np.float32(abs(change) > config.clip_range)
    return -clipped_surrogate(sample, config), error * error, sample.entropy, change - sample.log_ratio, is_clipped


class PpoAgent(rl.OnPolicyAgent):
    """Learns choices and continuous actions alike by PPO.

    To change only the loss, subclass it and override `loss`, or define `torch_loss`.
    """

    config: PpoConfig
    head = rl.ActorCritic(label="Actions")
    defaults = {"num_envs": 256, "ppo": {"n_steps": 32, "batch_size": 512}}
    imported_defaults = {"steps": 500_000, "num_envs": 16, "ppo": {"n_steps": 128, "n_epochs": 8, "batch_size": 256}}
    search_space = {
        **rl.Agent.search_space,
        "gae_lambda": [0.8, 0.9, 0.95, 0.98],
        "entropy_coef": (1e-4, 0.1),
        "n_steps": [16, 32, 64, 128],
        "n_epochs": [1, 2, 4, 8],
        "batch_size": [128, 256, 512, 1024, 2048],
    }

    @staticmethod
    def loss(sample: rl.Sample, config: Any) -> Any:
        """Returns the loss of one sample. It is compiled, and differentiated automatically."""
        error = sample.value - sample.target_value
        value_loss = config.value_coef * (error * error)
        return value_loss - clipped_surrogate(sample, config) - config.entropy_coef * sample.entropy

    torch_loss: Any = None
    """A subclass may define `torch_loss(batch, config)`, a static method on tensors, which then replaces `loss`."""

    def setup(self) -> None:
        """Makes the optimiser for the compiled loss, or for the torch loss if there is one."""
        if self.torch_loss:
            add_gradient = rl.gradient_of_torch_loss(self.torch_loss, metrics)
            self.optimizer = self.new_optimizer(add_gradient, metrics=METRICS, in_python=self.config.batch_size)
        else:
            self.optimizer = self.new_optimizer(rl.gradient_of_loss(self.loss, metrics), metrics=METRICS)
        self._settings = self.config.as_record()
        self._explained_variance = 0.0

    def update(self) -> None:
        """Estimates the rollout's advantages, and takes a gradient step on each minibatch of each epoch."""
        config, policy, returns_normalizer = self.config, self.policy, self.policy.return_normalizer
        advantages, returns = self.estimate_returns(config.gamma, config.gae_lambda)
        normalised = np.empty_like(advantages)
        self._explained_variance = _normalise(advantages, returns, returns_normalizer.transform[1, 0], normalised)
        # With no reward to weigh against it, Adam would follow the entropy alone, and widen a Gaussian without end.
        self._settings.entropy_coef = config.entropy_coef if self.has_met_a_reward else 0
        order, edges = self.minibatches()
        rollout = rl.Rollout(
            layout=policy.layout,
            decisions=self.buffer.closed,
            advantages=normalised,
            returns=returns_normalizer.normalised(returns),
            value_transform=returns_normalizer.transform,
            order=order,
            config=self._settings,
        )
        self.take_gradient_steps(rollout, edges)

    def episode_extras(self) -> dict[str, float]:
        """Returns the metrics of the latest update, or nothing before the first."""
        extras = super().episode_extras()
        return extras and extras | {"explained_variance": self._explained_variance}

    @classmethod
    def settings_for_imported(cls, seats: int, sides: int) -> dict[str, Any]:
        """Returns values for the config's fields that suit an imported brain with so many seats and sides."""
        settings: dict[str, Any] = {}
        if seats > sides:  # they all fill the same rollout
            settings["n_steps"] = max(32, PpoAgent.imported_defaults["ppo"]["n_steps"] // seats)
        if sides > 1:  # with little entropy, self-play narrows to a few openings and is lost outside them
            settings["entropy_coef"] = 0.1
        return settings


@rl.compiled
def _normalise(advantages: rl.Floats, returns: rl.Floats, scale: np.float32, out: rl.Floats) -> float:
    """Writes the advantages with mean 0 and deviation 1. Returns the explained share of the returns' variance."""
    mean, variance = _mean_and_variance(advantages)
    # A lone sample has nothing to be compared with, so it keeps its sign.
    centre, weight = (mean, 1 / (math.sqrt(variance) + 1e-8 / scale)) if len(out) > 1 else (0.0, float(scale))
    for row in range(len(out)):
        out[row] = (advantages[row] - centre) * weight
    spread = _mean_and_variance(returns)[1]
    return 1 - variance / spread if spread else 0.0


def _mean_and_variance(numbers: rl.Floats) -> tuple[float, float]:
    total = squares = 0.0
    for i in range(len(numbers)):
        total += numbers[i]
    for i in range(len(numbers)):
        squares += (numbers[i] - total / len(numbers)) ** 2
    return total / len(numbers), squares / len(numbers)
