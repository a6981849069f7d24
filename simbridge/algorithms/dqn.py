"""Deep Q-learning (Mnih et al., 2015), with double targets (van Hasselt et al., 2016) and n-step returns.

It learns the return that follows each choice, and takes the best one except when it explores at random.
Each branch of an action has Q-values of its own, and all learn one target (Tavakoli et al., 2018).
"""

import math
from typing import NamedTuple

import numpy as np

from simbridge import nn, rl

f32 = np.float32


class DqnConfig(rl.OffPolicyConfig, frozen=True, kw_only=True):
    """DQN's settings."""

    algorithm = "dqn"
    limits = {
        "initial_epsilon": (0, 1),
        "final_epsilon": (0, 1),
        "epsilon_steps": (0, math.inf),
        "huber_delta": (1e-9, math.inf),
    }

    max_grad_norm: float = 10.0
    n_step: int = 5
    initial_epsilon: float = 1.0
    """The chance of a random action at the start."""
    final_epsilon: float = 0.03
    """The chance of a random action after `epsilon_steps`."""
    epsilon_steps: int = 0
    """The steps from one to the other. 0 means a fifth of `schedule_steps` or, without those, 10,000."""
    double: bool = True
    """Whether the learnt network picks the next action that the target network values, which curbs optimism."""
    huber_delta: float = 1.0
    """The TD error past which the loss grows only linearly, in units of ten times the largest reward."""


class DqnAgent(rl.OffPolicyAgent):
    """Learns choices by DQN."""

    config: DqnConfig
    head = rl.EpsilonGreedy(label="Q-values")
    imported_defaults = {"num_envs": 4}
    search_space = {**rl.OffPolicyAgent.search_space, "final_epsilon": (5e-3, 0.2)}

    def setup(self) -> None:
        """Makes the optimiser and the schedule of exploration."""
        config = self.config
        self.optimizer = self.new_optimizer(add_gradient, metrics=METRICS)
        steps = config.epsilon_steps or config.schedule_steps / 5 or 10_000
        self.epsilon_schedule = rl.EpsilonSchedule(config.initial_epsilon, config.final_epsilon, steps)

    def update(self, transitions: rl.Transitions, sample: rl.ReplaySample) -> None:
        """Takes a gradient step on each minibatch of the sample."""
        config, edges, value_transform = self.config, self.policy.layout.edges, self.policy.return_normalizer.transform
        batch = Batch(edges, transitions, sample, value_transform, config.double, config.huber_delta)
        self.take_gradient_steps(batch, sample.edges)

    def episode_extras(self) -> dict[str, float]:
        """Returns the metrics of the latest update, with `mean_q` in the units of the rewards."""
        extras = super().episode_extras()
        return extras and extras | {"mean_q": extras["mean_q"] / self.value_scale}


METRICS = "q_loss", "mean_q"


class Batch(NamedTuple):
    """The data that the loss reads."""

    branch_edges: rl.Indices
    transitions: rl.Transitions
    sample: rl.ReplaySample
    value_transform: rl.Floats
    """Its second row turns rewards into the Q-values' unit."""
    double: bool
    huber_delta: float


def add_gradient(networks: tuple[nn.Workspace, ...], batch: Batch, tile: nn.Tile) -> None:
    """Adds the gradient of the Huber loss between the Q-values of the actions taken and their TD targets."""
    (online, target), transitions = networks, batch.transitions
    rows, last_rows = batch.sample.rows[tile.start : tile.stop], batch.sample.last_rows[tile.start : tile.stop]
    next_q = nn.infer(target, transitions.next_observations, last_rows)
    picking_q = nn.infer(online, transitions.next_observations, last_rows) if batch.double else next_q
    _write_td_targets(batch, next_q, picking_q, tile)
    q, gradient = nn.forward(online, transitions.observations, rows)
    _huber_loss(batch, q, gradient, tile)
    nn.backward(online, tile)


@rl.compiled
def _write_td_targets(batch: Batch, next_q: rl.Floats, picking_q: rl.Floats, tile: nn.Tile) -> None:
    """Values the allowed next action that `picking_q` likes best. The targets wait in the sample's `errors`."""
    edges, sample = batch.branch_edges, batch.sample
    for i in range(tile.start, tile.stop):
        nn.prefetch(batch.transitions.actions, sample.rows[i])
        column, mask, total = i - tile.start, batch.transitions.masks[sample.last_rows[i]], f32(0)
        for branch in range(len(edges) - 1):
            total += next_q[rl.best_row(picking_q, column, edges[branch], edges[branch + 1], mask), column]
        rewards = sample.returns[i] * batch.value_transform[1, 0]
        sample.errors[i] = rewards + sample.discounts[i] * total / f32(len(edges) - 1)


@rl.compiled
def _huber_loss(batch: Batch, q: rl.Floats, gradient: rl.Floats, tile: nn.Tile) -> None:
    edges, sample, delta = batch.branch_edges, batch.sample, f32(batch.huber_delta)
    share = f32(1 / (len(edges) - 1))
    for i in range(tile.start, tile.stop):
        column, td_target, sample.errors[i] = i - tile.start, sample.errors[i], 0
        for branch in range(len(edges) - 1):
            row = edges[branch] + int(batch.transitions.actions[sample.rows[i], branch])
            error = q[row, column] - td_target
            slope = delta if error > delta else -delta if error < -delta else error  # unlike `min`, it passes a NaN on
            gradient[row, column] = slope * share * sample.weights[i] * tile.weight
            sample.errors[i] += abs(error) * share
            tile.metrics[0] += slope * (error - f32(0.5) * slope) * share * sample.weights[i]
            tile.metrics[1] += q[row, column] * share
