"""PQN (Gallici et al., 2024): Q-learning from many worlds at once, with no replay buffer and no target network.

Layer normalisation keeps it stable without them. This file is the whole algorithm, and works from any folder:

    simbridge train cartpole --algo pqn.py
"""

from typing import NamedTuple

import numpy as np

from simbridge import nn, rl


class PqnConfig(rl.OnPolicyConfig, frozen=True, kw_only=True):
    """PQN's settings, which are set as in `--set pqn.q_lambda=0.8`."""

    algorithm = "pqn"
    limits = {"q_lambda": (0, 1), "final_epsilon": (0, 1)}

    n_steps: int = 64
    batch_size: int = 512
    gamma: float = 0.995
    max_grad_norm: float = 10.0
    q_lambda: float = 0.95
    """How much the return that a Q-value learns rests on actual rewards.

    At 0 it takes one reward, and the next Q-values' estimate of the rest. At 1 it takes all the rewards.
    """
    final_epsilon: float = 0.2
    """The chance of a random action falls from 1 to this over the run. With no replay, only exploring shows failure."""


class PqnAgent(rl.OnPolicyAgent):
    """Learns the Q-value of each choice from Q(λ) returns."""

    config: PqnConfig
    head = rl.EpsilonGreedy(label="Q-values")
    defaults = {"steps": 1_000_000, "num_envs": 64, "network": {"activation": "relu", "layer_norm": True}}
    search_space = {**rl.Agent.search_space, "q_lambda": [0.5, 0.65, 0.8, 0.9, 0.95], "n_epochs": [1, 2, 4, 8]}

    def setup(self) -> None:
        """Makes the optimiser and the schedule of exploration."""
        self.optimizer = self.new_optimizer(add_gradient, metrics=["q_loss"])
        self.epsilon_schedule = rl.EpsilonSchedule(
            1.0, self.config.final_epsilon, self.config.schedule_steps or 100_000
        )

    def update(self) -> None:
        """Fits the Q-values of the actions that were taken to the rollout's returns."""
        _, returns = self.estimate_returns(self.config.gamma, self.config.q_lambda)
        td_targets = self.policy.return_normalizer.normalised(returns)
        order, edges = self.minibatches()
        self.take_gradient_steps(Batch(self.buffer.closed, td_targets, order, self.policy.layout.edges), edges)


class Batch(NamedTuple):
    """The data that the loss reads."""

    decisions: rl.Decisions
    td_targets: rl.Floats
    order: rl.Indices
    branch_edges: rl.Indices


def add_gradient(networks: tuple[nn.Workspace], batch: Batch, tile: nn.Tile) -> None:
    """Runs a few samples forward, through the loss, and back."""
    rows = batch.order[tile.start : tile.stop]
    q, gradient = nn.forward(networks[0], batch.decisions.observations, rows)
    squared_error(batch, rows, q, gradient, tile)
    nn.backward(networks[0], tile)


@rl.compiled
def squared_error(batch: Batch, rows: rl.Indices, q: rl.Floats, gradient: rl.Floats, tile: nn.Tile) -> None:
    """Writes the gradient of half the squared TD error. `q` and `gradient` have a column for each sample."""
    branches = len(batch.branch_edges) - 1
    share = np.float32(1 / branches)  # an action with several branches has a Q-value in each
    for column, row in enumerate(rows):
        for branch in range(branches):
            choice = batch.branch_edges[branch] + int(batch.decisions.actions[row, branch])
            error = q[choice, column] - batch.td_targets[row]
            gradient[choice, column] = error * share * tile.weight
            tile.metrics[0] += 0.5 * error * error * share
