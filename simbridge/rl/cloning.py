"""Behaviour cloning makes a policy likely to do what someone did, and its critic foresee what came of that."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simbridge import nn
from simbridge.core.arrays import NO_ROWS, Bools, Floats, Indices
from simbridge.core.errors import NonFiniteError, UsageError
from simbridge.core.experience import TimeStep
from simbridge.jit.compile import Kernel
from simbridge.nn.optimizer import OptimizerSettings
from simbridge.rl import distribution
from simbridge.rl.distribution import ActionLayout
from simbridge.rl.heads import ActorCritic
from simbridge.rl.normalizer import add_returns, add_samples
from simbridge.rl.policy import Policy

f32 = np.float32
_BATCH_SIZE, _MOST_EPOCHS, _MOST_SAMPLES, _LEARNING_RATE = 256, 200, 6_000_000, 5e-3
_VALUE_COEF, _ENTROPY_COEF = f32(0.1), f32(0.01)  # a little entropy leaves training something to explore with


class Examples(NamedTuple):
    """The recorded decisions, as the loss reads them."""

    layout: ActionLayout
    observations: Floats
    masks: Bools
    actions: Floats
    returns: Floats
    order: Indices


def clone(policy: Policy, steps: Sequence[TimeStep], gamma: float, seed: int) -> dict[str, float]:
    """Trains the policy on recorded steps, which must be in order. Returns the last epoch's mean losses."""
    if policy.has_memory or not isinstance(policy.head, ActorCritic):
        raise UsageError(
            "Imitation needs an actor-critic algorithm, such as the default one, and a network that is not recurrent."
        )
    observations, actions = (np.array(column, f32) for column in zip(*(step[:2] for step in steps), strict=True))
    masks = np.array([() if step.mask is None else step.mask for step in steps], np.bool_)
    for column, span in enumerate(policy.action_mapper.spec.ranges, len(policy.layout.edges) - 1):
        if np.isfinite(span.high - span.low):
            actions[:, column] = (2 * (actions[:, column] - span.low) / (span.high - span.low) - 1).clip(-1, 1)
    returns = _discounted_returns(steps, gamma)
    if not add_samples.call(policy.observation_normalizer, observations, NO_ROWS, policy.config.normalize):
        raise policy.decider.not_finite(observations, np.array([step.slot for step in steps]))
    add_returns(policy.return_normalizer, returns)

    order, random = np.arange(len(steps)), np.random.default_rng(seed)
    examples = Examples(
        policy.layout, observations, masks, actions, policy.return_normalizer.normalised(returns), order
    )
    transform, metrics = policy.observation_normalizer.transform, ("action_loss", "value_loss")
    optimizer = nn.Optimizer(_add_gradient, [policy.network], transform, metrics=metrics, threads=policy.threads)
    edges = np.linspace(0, len(steps), -(-len(steps) // _BATCH_SIZE) + 1).astype(np.int64)
    epochs = max(1, min(_MOST_EPOCHS, _MOST_SAMPLES // len(steps)))
    for epoch in range(epochs):
        random.shuffle(order)
        if not optimizer.take_steps(examples, edges, OptimizerSettings(_LEARNING_RATE * (1 - epoch / epochs), 1.0)):
            raise NonFiniteError("The loss of imitation is not finite.")
    return optimizer.means()


def _discounted_returns(steps: Sequence[TimeStep], gamma: float) -> Floats:
    returns, later = np.zeros(len(steps), f32), dict[int, float]()
    for row, step in reversed(list(enumerate(steps))):
        returns[row] = step.reward + gamma * later.get(step.slot, 0.0)
        later[step.slot] = 0.0 if step.is_first else float(returns[row])
    return returns


def _add_gradient(networks: tuple[nn.Workspace, ...], examples: Examples, tile: nn.Tile) -> None:
    rows = examples.order[tile.start : tile.stop]
    outputs, gradient = nn.forward(networks[0], examples.observations, rows)
    _loss(examples, rows, outputs, gradient, tile)
    nn.backward(networks[0], tile)


@Kernel
def _loss(examples: Examples, rows: Indices, outputs: Floats, gradient: Floats, tile: nn.Tile) -> None:
    layout, value_row, weight = examples.layout, distribution.value_row(examples.layout), tile.weight
    for i in range(len(rows)):
        action, mask = examples.actions[rows[i]], examples.masks[rows[i]]
        log_prob, _ = distribution.log_prob_and_entropy(layout, outputs, gradient, i, mask, action)
        error = outputs[value_row, i] - examples.returns[rows[i]]
        slopes = -weight, -_ENTROPY_COEF * weight, f32(2) * _VALUE_COEF * weight * error
        distribution.differentiate(layout, outputs, gradient, i, action, slopes)
        for row in range(value_row + 1, len(gradient)):
            gradient[row, i] = 0  # the deviations stay, or a steady hand would leave none
        tile.metrics[0] -= log_prob
        tile.metrics[1] += error * error
