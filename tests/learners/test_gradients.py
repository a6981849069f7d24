"""The compiled forward pass, loss, backward pass and optimiser, held against torch."""

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal

from simbridge import ActMode, Experiences, NetworkConfig, ObservationEncoder, PpoAgent, PpoConfig
from simbridge.agents.ppo_update import LOSS_METRICS, Coefficients, Targets, take_steps
from simbridge.core.mappers import EncodedActionMapper
from simbridge.core.specs import ActionSpec, Branch, Range
from simbridge.jit.teamwork import new_board
from simbridge.networks import activations
from simbridge.networks.adam import new_adam

SPEC = ActionSpec((Branch("a", tuple("xyz")), Branch("b", tuple("pq"))), (Range("c", 2, 6), Range("d", -1, 1)))
COEFFICIENTS = Coefficients(clip_range=0.2, value=0.5, entropy=0.03, learning_rate=1e-3, max_grad_norm=0.5)
TORCH_ACTIVATIONS = {
    activations.LINEAR: lambda x: x,
    activations.TANH: torch.tanh,
    activations.RELU: torch.relu,
    activations.GELU: torch.nn.functional.gelu,
}


def trained_agent(network, inputs, random, samples=150):
    """It has trained for a while, and its buffer holds decisions from some updates ago, so that ratios get clipped."""
    config = PpoConfig(n_envs=samples, n_steps=1, n_epochs=8, learning_rate=3e-3)
    agent = PpoAgent(ObservationEncoder(inputs), EncodedActionMapper(SPEC), config, network=network, threads=1)
    for _ in range(12):
        seen = random.normal(size=(samples, inputs))
        masks = random.random((samples, 5)) < 0.7
        masks[:, [0, 3]] |= ~np.stack([masks[:, :3].any(axis=1), masks[:, 3:].any(axis=1)], axis=1)
        actions = agent.act_batch(seen, ActMode.EXPLORE, masks=masks)
        rewards = seen[:, 0] * (actions[:, 0] - 1) + actions[:, 1] - (actions[:, 2] - 5) ** 2
        agent.observe_batch(Experiences(rewards, seen, np.ones(samples), np.zeros(samples)))
    return agent


def torch_loss(mlp, parameters, decisions, targets, rows):
    tile = {(0, mlp.inputs): torch.tensor(decisions.observations[rows], dtype=torch.float64)}
    for layer in mlp.layers:
        size = layer.inputs * layer.outputs
        weights = parameters[layer.offset : layer.offset + size].reshape(layer.outputs, layer.inputs)
        below = tile[layer.input_row, layer.inputs] if layer.inputs else torch.zeros(len(rows), 0, dtype=torch.float64)
        result = below @ weights.T + parameters[layer.offset + size : layer.offset + size + layer.outputs]
        tile[layer.output_row, layer.outputs] = TORCH_ACTIVATIONS[layer.activation](result)
    outputs = torch.cat([tile[key] for key in sorted(tile) if mlp.inputs <= key[0] < mlp.inputs + mlp.outputs], dim=1)
    logits, means, value, log_deviations = outputs.split([5, 2, 1, 2], dim=1)

    actions = torch.tensor(decisions.actions[rows], dtype=torch.float64)
    branches = [
        Categorical(logits=part)
        for part in logits.masked_fill(~torch.tensor(decisions.masks[rows]), -1e9).split([3, 2], 1)
    ]
    gaussian = Normal(means, log_deviations.exp())
    log_prob = sum(branch.log_prob(actions[:, k]) for k, branch in enumerate(branches)) + gaussian.log_prob(
        actions[:, 2:]
    ).sum(1)
    entropy = (sum(branch.entropy() for branch in branches) + gaussian.entropy().sum(1)).mean()
    log_ratio = log_prob - torch.tensor(decisions.log_probs[rows])
    ratio, advantage = log_ratio.exp(), torch.tensor(targets.advantages[rows])
    policy_loss = -torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
    value_loss = (value[:, 0] - torch.tensor(targets.returns[rows])).square().mean()
    metrics = (
        policy_loss,
        value_loss,
        entropy,
        (ratio - 1 - log_ratio).mean(),
        ((ratio - 1).abs() > 0.2).double().mean(),
    )
    return policy_loss + 0.5 * value_loss - 0.03 * entropy, [metric.item() for metric in metrics]


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize(
    ("inputs", "network"),
    [
        (4, NetworkConfig()),
        (37, NetworkConfig(hidden=(100, 33, 7), activation="relu")),
        (3, NetworkConfig(hidden=(128,), activation="gelu", shared=True)),
        (1, NetworkConfig(hidden=())),
    ],
)
def test_three_steps_match_torch(inputs, network, parts):
    random = np.random.default_rng(0)
    agent = trained_agent(network, inputs, random)
    mlp, decisions = agent.policy.network, agent.buffer.closed
    targets = Targets(*random.normal(size=(2, 150)).astype(np.float32))
    adam = new_adam(mlp.parameters, parts)
    parameters = torch.tensor(mlp.parameters, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.Adam([parameters], lr=1e-3, eps=1e-5)

    clipped = 0
    for step, size in enumerate([150, 37, 1]):
        rows, totals = random.permutation(150)[:size], np.zeros((parts, 8))
        loss, metrics = torch_loss(mlp, parameters, decisions, targets, rows)
        optimizer.zero_grad()
        loss.backward()
        expected = parameters.grad.numpy().copy()
        torch.nn.utils.clip_grad_norm_([parameters], 0.5)
        optimizer.step()

        data = agent.policy.head, decisions, targets, rows, np.array([0, size])
        take_steps.call(0, mlp.tiles(), new_board(parts), *data, COEFFICIENTS, adam, step, totals)
        lines = adam.gradients.shape[1] // 16
        summed = [adam.gradients[p, lines * p // parts * 16 : lines * (p + 1) // parts * 16] for p in range(parts)]
        np.testing.assert_allclose(np.concatenate(summed)[: len(expected)], expected, atol=2e-5 * abs(expected).max())
        np.testing.assert_allclose(totals.sum(axis=0)[: len(LOSS_METRICS)] / size, metrics, rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(mlp.parameters, parameters.detach().numpy(), atol=2e-5)
        clipped += metrics[-1]
    assert clipped > 0


def test_activations_are_accurate_to_float32():
    x = np.concatenate([np.linspace(-12, 12, 20_001), [1e-6, -1e-4, 1e4, -1e4]]).astype(np.float32)
    exact = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    np.testing.assert_allclose([activations.tanh(value) for value in x], np.tanh(x.astype(float)), rtol=5e-7)
    gelu = torch.nn.functional.gelu(exact)
    gelu.sum().backward()
    values, slopes = np.array([activations.gelu(value) for value in x]).T
    np.testing.assert_allclose(values, gelu.detach().numpy(), rtol=3e-7, atol=5e-7)
    np.testing.assert_allclose(slopes, exact.grad.numpy(), atol=1e-6)
