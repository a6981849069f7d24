"""Behaviour cloning: makes a PPO policy likely to do what someone did, and its critic foresee what came of that."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simbridge import nn
from simbridge.core.arrays import NO_ROWS, Bools, Doubles, Floats, Indices
from simbridge.core.errors import NonFiniteError, UsageError
from simbridge.core.experience import TimeStep
from simbridge.jit.compile import Kernel
from simbridge.nn.normalizer import absorb, absorb_returns
from simbridge.nn.optimizer import Optimizer, OptimizerSettings, stepping_on
from simbridge.nn.workspace import Workspace
from simbridge.rl import distribution
from simbridge.rl.distribution import Head
from simbridge.rl.policy import Policy

f32 = np.float32
_BATCH_SIZE, _MOST_EPOCHS, _MOST_SAMPLES, _LEARNING_RATE = 256, 200, 6_000_000, 5e-3
_VALUE_COEF, _ENTROPY_COEF = f32(0.1), f32(0.01)  # a little entropy leaves PPO something to explore with


class Examples(NamedTuple):
    head: Head
    observations: Floats
    transform: Floats
    masks: Bools
    actions: Floats
    returns: Floats
    order: Indices


def clone(policy: Policy, steps: Sequence[TimeStep], gamma: float, seed: int) -> dict[str, float]:
    """`steps` are in order. Returns the last epoch's mean losses."""
    if policy.has_memory or policy.algorithm != "ppo":
        raise UsageError("Imitation needs ppo, and a network that is not recurrent.")
    observations, actions = (np.array(column, f32) for column in zip(*(step[:2] for step in steps), strict=True))
    masks = np.array([() if step.mask is None else step.mask for step in steps], np.bool_)
    for column, span in enumerate(policy.action_mapper.spec.ranges, len(policy.head.edges) - 1):
        if np.isfinite(span.high - span.low):
            actions[:, column] = (2 * (actions[:, column] - span.low) / (span.high - span.low) - 1).clip(-1, 1)
    returns = _discounted_returns(steps, gamma)
    if not absorb.call(policy.observation_normalizer, observations, NO_ROWS, policy.config.normalize):
        raise policy.not_finite(observations, np.array([step.slot for step in steps]))
    absorb_returns(policy.return_normalizer, returns)
    shift, scale = policy.return_normalizer.transform[:, 0]

    order, random = np.arange(len(steps)), np.random.default_rng(seed)
    examples = Examples(
        policy.head,
        observations,
        policy.observation_normalizer.transform,
        masks,
        actions,
        (returns - shift) * scale,
        order,
    )
    optimizer = Optimizer(
        _cloning_steps, [policy.network], policy.network.parameters, policy.threads, transform=examples.transform
    )
    edges = np.linspace(0, len(steps), -(-len(steps) // _BATCH_SIZE) + 1).astype(np.int64)
    epochs = max(1, min(_MOST_EPOCHS, _MOST_SAMPLES // len(steps)))
    for epoch in range(epochs):
        random.shuffle(order)
        if not optimizer.take_steps(examples, edges, OptimizerSettings(_LEARNING_RATE * (1 - epoch / epochs), 1.0)):
            raise NonFiniteError("The loss of imitation is not finite.")
    return optimizer.means(["action_loss", "value_loss"])


def _discounted_returns(steps: Sequence[TimeStep], gamma: float) -> Floats:
    returns, later = np.zeros(len(steps), f32), dict[int, float]()
    for row, step in reversed(list(enumerate(steps))):
        returns[row] = step.reward + gamma * later.get(step.slot, 0.0)
        later[step.slot] = 0.0 if step.is_first else float(returns[row])
    return returns


def _add_gradient(
    networks: tuple[Workspace, ...], examples: Examples, start: int, stop: int, weight: np.float32,
    parameter_gradient: Floats, totals: Doubles,
) -> None:  # fmt: skip
    rows = examples.order[start:stop]
    outputs, gradient = nn.forward(networks[0], examples.observations, rows)
    _tile_loss(examples, rows, outputs, gradient, weight, totals)
    nn.backward(networks[0], len(rows), weight, parameter_gradient)


@Kernel
def _tile_loss(
    examples: Examples, rows: Indices, outputs: Floats, gradient: Floats, weight: np.float32, totals: Doubles
) -> None:
    head, value_row = examples.head, distribution.value_row(examples.head)
    for sample in range(len(rows)):
        action = examples.actions[rows[sample]]
        log_prob, _ = distribution.assess(head, outputs, gradient, sample, examples.masks[rows[sample]], action)
        distribution.differentiate(head, outputs, gradient, sample, action, (-weight, -_ENTROPY_COEF * weight))
        error = outputs[value_row, sample] - examples.returns[rows[sample]]
        gradient[value_row, sample] = f32(2) * _VALUE_COEF * weight * error
        for row in range(value_row + 1, len(gradient)):
            gradient[row, sample] = 0  # the deviations stay, or a steady hand would leave none
        totals[0] -= log_prob
        totals[1] += error * error


_cloning_steps = stepping_on(_add_gradient)
