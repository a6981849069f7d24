"""Soft actor-critic (Haarnoja et al., 2018), for continuous actions.

Critics learn the return that follows an action, with a bonus for entropy, and the actor learns to take the actions
that they rate highly. Actor, critics and entropy coefficient take each gradient step together.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from simbridge import ActMode, RunError, UsageError, nn, rl

f32 = np.float32
_FIRST_ENTROPY_COEF = 0.01  # in the critics' unit
_ACTIONS, _OFFSETS, _ACTION_SLOPES, _LOG_DENSITIES = range(4)


class SacConfig(rl.OffPolicyConfig, frozen=True, kw_only=True):
    """SAC's settings."""

    algorithm = "sac"
    limits = {"n_critics": (1, 32), "target_entropy": (-100, math.log(2)), "reward_scale": (1e-9, 1e9)}

    n_critics: int = 2
    """How many critics there are. The lowest of their estimates counts, which curbs optimism."""
    entropy_coef: float | str = "auto"
    """The weight of the entropy's bonus. With "auto" it is learnt, so that the entropy stays at its target."""
    target_entropy: float = -1.0
    """The entropy to aim at for each continuous action, in nats, on a range of -1 to 1."""
    reward_scale: float = 1.0
    """The weight of the rewards against a fixed `entropy_coef`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        coefficient = self.entropy_coef
        if coefficient != "auto" and not (isinstance(coefficient, int | float) and 0 <= coefficient < math.inf):
            raise UsageError(f'sac.entropy_coef takes "auto" or a number from 0 up, not {coefficient!r}.')


class SacAgent(rl.OffPolicyAgent):
    """Learns continuous actions with finite bounds by SAC."""

    config: SacConfig
    head = rl.SquashedGaussian(label="Actions")
    defaults = {**rl.OffPolicyAgent.defaults, "steps": 100_000, "num_envs": 4}
    imported_defaults = {"steps": 50_000, "num_envs": 1}

    def setup(self) -> None:
        """Makes the critics and their targets, and one optimiser for them, the actor and the entropy coefficient."""
        actor, width = self.policy.network, self.policy.action_mapper.spec.width
        outputs = {"q": nn.Output(1, 0.1, is_critic=True)}
        spec = nn.NetworkSpec(self.policy.encoder.spec, outputs, copies=self.config.n_critics, action_inputs=width)
        self.critics, self.targets = self.new_network(spec, "critics"), self.new_network(spec, "critics")
        self._parameters = nn.join([self.critics, actor], spare=1)
        self._parameters[-1] = math.log(_FIRST_ENTROPY_COEF)
        self.optimizer = self.new_optimizer(
            add_gradient,
            networks=[actor, self.critics, self.targets],
            parameters=self._parameters,
            metrics=METRICS,
        )
        self._keys = self.new_random_keys("updates")
        self._scratch = np.zeros((4, 0, width), np.float32)

    def update(self, transitions: rl.Transitions, sample: rl.ReplaySample) -> None:
        """Takes a gradient step on each minibatch of the sample."""
        config, bounds, scale = self.config, self.policy.layout.bounds, self.value_scale
        if len(sample.rows) > self._scratch.shape[1]:
            self._scratch = np.zeros((4, len(sample.rows), len(bounds)), np.float32)
        if isinstance(config.entropy_coef, str):
            fixed = -1.0
        elif self.policy.return_normalizer.has_data:
            fixed = config.entropy_coef * scale / config.reward_scale
        else:  # Until the first reward, a coefficient in the rewards' unit cannot be put into the critics'.
            fixed = _FIRST_ENTROPY_COEF * bool(config.entropy_coef)
        entropy = fixed, self._parameters, float(config.target_entropy)
        batch = Batch(transitions, sample, bounds, scale, *entropy, self._keys, self.optimizer.steps, self._scratch)
        self.take_gradient_steps(batch, sample.edges)

    @property
    def entropy_coef(self) -> float:
        """The weight of the entropy's bonus, in the units of the scaled rewards."""
        if isinstance(self.config.entropy_coef, str):
            return math.exp(self._parameters[-1]) / self.value_scale * self.config.reward_scale
        return self.config.entropy_coef

    def value(self, observation: Any) -> float:
        """Returns the lowest of the critics' estimates for the best action. It includes the entropy's bonus."""
        policy, rows = self.policy, self.policy.encoder.encode(observation)[None]
        low, high = policy.layout.bounds.T
        actions = 2 * (policy.act_batch(rows, ActMode.EXPLOIT) - low) / (high - low) - 1
        critics = self.critics.workspace(policy.observation_normalizer.transform, learns=False)
        return float(nn.infer(critics, rows, np.arange(1), actions)[:, 0].min()) / self.value_scale

    def episode_extras(self) -> dict[str, float]:
        """Returns the metrics of the latest update, with `mean_q` in the units of the rewards."""
        extras = super().episode_extras()
        return extras and extras | {"mean_q": extras["mean_q"] / self.value_scale, "entropy_coef": self.entropy_coef}

    def state(self) -> dict[str, Any]:
        """Returns what a checkpoint holds, with the critics and the entropy coefficient."""
        own = {"critics": self.critics.arrays(), "log_entropy_coef": self._parameters[-1:], "keys": self._keys}
        return super().state() | own | {"n_critics": self.config.n_critics}

    def require_fit(self, state: dict[str, Any], origin: object) -> None:
        """Raises an error unless this agent could have saved the state."""
        super().require_fit(state, origin)
        if (stored := state["n_critics"]) != (own := self.config.n_critics):
            raise RunError(f"{origin} was trained with the sac.n_critics `{stored}`, which is now `{own}`.")


METRICS = "critic_loss", "mean_q", "actor_loss", "entropy"


class Batch(NamedTuple):
    """The data that the loss reads."""

    transitions: rl.Transitions
    sample: rl.ReplaySample
    bounds: rl.Floats
    value_scale: float
    fixed_entropy_coef: float
    """The coefficient in the critics' unit. Below 0, it is learnt, and its logarithm is the last of the parameters."""
    parameters: rl.Floats
    target_entropy: float
    keys: rl.Indices
    update: int
    scratch: rl.Floats
    """Four planes of [sample, action]: the actions, their noise, the loss's slopes by them, and their log-densities."""


def add_gradient(networks: tuple[nn.Workspace, ...], batch: Batch, tile: nn.Tile) -> None:
    """Adds the gradient of the critics' squared TD errors, and that of the actor's loss."""
    (actor, critics, targets), transitions = networks, batch.transitions
    rows, last_rows = batch.sample.rows[tile.start : tile.stop], batch.sample.last_rows[tile.start : tile.stop]
    actions = batch.scratch[_ACTIONS][tile.start : tile.stop]

    _draw_actions(batch, nn.infer(actor, transitions.next_observations, last_rows), 0, tile)
    _write_td_targets(batch, nn.infer(targets, transitions.next_observations, last_rows, actions), tile)
    q, gradient = nn.forward(critics, transitions.observations, rows, actions)
    _critic_loss(batch, q, gradient, tile)
    nn.backward(critics, tile)

    outputs, actor_gradient = nn.forward(actor, transitions.observations, rows)
    _draw_actions(batch, outputs, 1, tile)
    q, gradient = nn.forward(critics, transitions.observations, rows, actions)
    _raise_the_lowest_q(q, gradient, tile)
    nn.action_gradient(critics, batch.scratch[_ACTION_SLOPES][tile.start : tile.stop])
    _actor_loss(batch, outputs, actor_gradient, tile)
    nn.backward(actor, tile)


@rl.compiled
def _draw_actions(batch: Batch, outputs: rl.Floats, draw: int, tile: nn.Tile) -> None:
    """Draws an action for each sample from the actor's outputs. An update's two draws get different noise."""
    scratch, width = batch.scratch, len(batch.bounds)
    key = rl.random_bits(batch.keys[1], batch.update >> 31, 2 * batch.update + draw)
    for i in range(tile.start, tile.stop):
        for k in range(width):
            offset = scratch[_OFFSETS, i, k] = rl.standard_normal(batch.keys[0], key, 2 * (i * width + k))
            drawn = rl.squashed.draw(outputs, i - tile.start, k, width, offset)
            scratch[_ACTIONS, i, k], scratch[_LOG_DENSITIES, i, k] = drawn


@rl.compiled
def _write_td_targets(batch: Batch, next_q: rl.Floats, tile: nn.Tile) -> None:
    """Leaves the TD targets in the sample's `errors`, and the actions that were taken where the drawn ones were."""
    sample, coefficient = batch.sample, _entropy_coef(batch)
    for i in range(tile.start, tile.stop):
        soft_value = next_q[_lowest(next_q, i - tile.start), i - tile.start]
        for k in range(len(batch.bounds)):
            soft_value -= coefficient * batch.scratch[_LOG_DENSITIES, i, k]
            low, high = batch.bounds[k, 0], batch.bounds[k, 1]
            batch.scratch[_ACTIONS, i, k] = 2 * (batch.transitions.actions[sample.rows[i], k] - low) / (high - low) - 1
        sample.errors[i] = sample.returns[i] * batch.value_scale + sample.discounts[i] * soft_value


@rl.compiled
def _critic_loss(batch: Batch, q: rl.Floats, gradient: rl.Floats, tile: nn.Tile) -> None:
    """Writes the gradient of half the squared TD error of each critic."""
    sample, share = batch.sample, f32(1 / len(q))
    for i in range(tile.start, tile.stop):
        column, td_target, sample.errors[i] = i - tile.start, sample.errors[i], 0
        for critic in range(len(q)):
            error = q[critic, column] - td_target
            gradient[critic, column] = error * sample.weights[i] * tile.weight
            sample.errors[i] += abs(error) * share
            tile.metrics[0] += f32(0.5) * error * error * sample.weights[i]
            tile.metrics[1] += q[critic, column] * share


@rl.compiled
def _raise_the_lowest_q(q: rl.Floats, gradient: rl.Floats, tile: nn.Tile) -> None:
    """Writes the gradient of the critics' part of the actor's loss, which is minus the lowest Q-value."""
    for column in range(tile.stop - tile.start):
        critic = _lowest(q, column)
        gradient[critic, column] = -tile.weight
        tile.metrics[2] -= q[critic, column]


@rl.compiled
def _actor_loss(batch: Batch, outputs: rl.Floats, gradient: rl.Floats, tile: nn.Tile) -> None:
    """Writes the gradient by the actor's outputs, and adds that by the entropy coefficient if it is learnt."""
    scratch, width, coefficient, log_density = batch.scratch, len(batch.bounds), _entropy_coef(batch), 0.0
    for i in range(tile.start, tile.stop):
        for k in range(width):
            drawn = scratch[_OFFSETS, i, k], scratch[_ACTIONS, i, k]
            slopes = scratch[_ACTION_SLOPES, i, k], coefficient * tile.weight
            rl.squashed.differentiate(outputs, gradient, i - tile.start, k, width, drawn, slopes)
            log_density += scratch[_LOG_DENSITIES, i, k]
    tile.metrics[2] += coefficient * log_density
    tile.metrics[3] -= log_density
    if batch.fixed_entropy_coef < 0:
        spare_entropy = -log_density - batch.target_entropy * width * (tile.stop - tile.start)
        tile.gradient[len(batch.parameters) - 1] += spare_entropy * tile.weight


def _entropy_coef(batch: Batch) -> np.float32:
    return f32(np.exp(batch.parameters[-1]) if batch.fixed_entropy_coef < 0 else batch.fixed_entropy_coef)


def _lowest(q: rl.Floats, column: int) -> int:
    lowest = 0
    for critic in range(1, len(q)):
        lowest = critic if q[critic, column] < q[lowest, column] else lowest
    return lowest
