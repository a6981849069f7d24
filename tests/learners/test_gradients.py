"""Each compiled loss, with the forward pass, the backward pass and the optimiser, held against torch's autograd."""

import copy

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch.distributions import Categorical, Normal

from simbridge import (
    ActMode,
    ContinuousActionMapper,
    DiscreteActionMapper,
    DqnAgent,
    DqnConfig,
    Experiences,
    NetworkConfig,
    ObservationEncoder,
    PpoAgent,
    PpoConfig,
    SacAgent,
    SacConfig,
    rl,
)
from simbridge.algorithms import ppo
from simbridge.core.mappers import EncodedActionMapper
from simbridge.core.specs import ActionSpec, Branch, Range
from simbridge.jit import streams
from simbridge.nn import optimizer
from simbridge.nn.optimizer import OptimizerSettings

SPEC = ActionSpec((Branch("a", tuple("xyz")), Branch("b", tuple("pq"))), (Range("c", 2, 6), Range("d", -1, 1)))


def in_torch(mlp):
    return copy.deepcopy(mlp.torch_module()).double()


def doubles(array):
    return torch.tensor(np.asarray(array), dtype=torch.float64)


def flat_gradient(*modules):
    return torch.cat(
        [(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for m in modules for p in m.parameters()]
    ).numpy()


def assert_same_gradient(stepped, expected, parts=1):
    """Each part sums its own stretch of the gradient."""
    gradients = stepped.adam.gradients
    edges = [gradients.shape[1] // 16 * part // parts * 16 for part in range(parts + 1)]
    summed = np.concatenate([gradients[part, edges[part] : edges[part + 1]] for part in range(parts)])
    np.testing.assert_allclose(summed[: len(expected)], expected, atol=3e-5 * abs(expected).max())


def random_masks(random, count):
    masks = random.random((count, 5)) < 0.7
    masks[:, [0, 3]] |= ~np.stack([masks[:, :3].any(axis=1), masks[:, 3:].any(axis=1)], axis=1)
    return masks


def practise(agent, inputs, random, ticks, samples, masked=True):
    for _ in range(ticks):
        seen, following = random.normal(size=(2, samples, inputs))
        masks, next_masks = (random_masks(random, samples) if masked else None for _ in range(2))
        actions = agent.act_batch(seen, ActMode.EXPLORE, masks=masks)
        rewards = seen[:, 0] * (actions[:, 0] - 1) + actions[:, 1] - (actions[:, -1] - 0.5) ** 2
        ends = random.random((2, samples)) < 0.2
        agent.observe_batch(Experiences(rewards, following, *ends, next_masks=next_masks))
    return agent


def ppo_loss(module, decisions, advantages, returns, rows):
    logits, means, value, log_deviations = module(doubles(decisions.observations[rows])).split([5, 2, 1, 2], dim=1)
    actions, allowed = doubles(decisions.actions[rows]), torch.tensor(decisions.masks[rows])
    branches = [Categorical(logits=part) for part in logits.masked_fill(~allowed, -1e9).split([3, 2], 1)]
    gaussian = Normal(means, log_deviations.exp())
    log_prob = sum(b.log_prob(actions[:, k]) for k, b in enumerate(branches)) + gaussian.log_prob(actions[:, 2:]).sum(1)
    entropy = (sum(branch.entropy() for branch in branches) + gaussian.entropy().sum(1)).mean()
    log_ratio = log_prob - doubles(decisions.log_probs[rows])
    ratio, advantage = log_ratio.exp(), doubles(advantages[rows])
    policy_loss = -torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
    value_loss = (value[:, 0] - doubles(returns[rows])).square().mean()
    metrics = (
        policy_loss,
        value_loss,
        entropy,
        (ratio - 1 - log_ratio).mean(),
        ((ratio - 1).abs() > 0.2).double().mean(),
    )
    loss = policy_loss + 0.5 * value_loss - 0.03 * entropy
    return loss, [metric.item() for metric in (loss, *metrics)]


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize(
    ("inputs", "network"),
    [
        (4, NetworkConfig()),
        (37, NetworkConfig(hidden=(100, 33, 7), activation="relu")),
        (3, NetworkConfig(hidden=(128,), activation="gelu", shared=True)),
        (1, NetworkConfig(hidden=())),
        (170, NetworkConfig(hidden=(401, 250), shared=True)),  # its products go in pieces, on larger tiles
    ],
)
def test_three_ppo_steps_match_torch(inputs, network, parts, monkeypatch):
    """The buffer holds decisions from before the last update, so that ratios get clipped."""
    random, config = np.random.default_rng(0), PpoConfig(n_envs=150, n_steps=1, n_epochs=8, learning_rate=3e-3)
    agent = practise(
        PpoAgent(ObservationEncoder(inputs), EncodedActionMapper(SPEC), config, network=network),
        inputs,
        random,
        12,
        150,
    )
    mlp, decisions = agent.policy.network, agent.buffer.closed
    targets = random.normal(size=(2, 150)).astype(np.float32)
    ours = agent.new_optimizer(rl.gradient_of_loss(agent.loss, ppo.metrics), metrics=ppo.METRICS, threads=parts)
    module, settings = in_torch(mlp), PpoConfig(entropy_coef=0.03).as_record()
    theirs = torch.optim.Adam(module.parameters(), lr=1e-3, eps=1e-5)

    monkeypatch.setattr(optimizer, "TILE", 1)  # so that even three samples are shared out
    monkeypatch.setattr(optimizer, "_WORK_FOR_A_THREAD", 1)
    clipped = 0
    for size in 150, 37, 3:
        rows = random.permutation(150)[:size]
        loss, metrics = ppo_loss(module, decisions, *targets, rows)
        theirs.zero_grad()
        loss.backward()
        expected = flat_gradient(module)
        torch.nn.utils.clip_grad_norm_(module.parameters(), 0.5)
        theirs.step()

        rollout = rl.Rollout(
            agent.policy.layout, decisions, *targets, agent.policy.return_normalizer.transform, rows, settings
        )
        assert ours.take_steps(rollout, np.array([0, size]), OptimizerSettings(1e-3, 0.5))
        assert_same_gradient(ours, expected, parts)
        np.testing.assert_allclose(list(ours.means().values())[:-1], metrics, rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(
            mlp.parameters, torch.nn.utils.parameters_to_vector(module.parameters()).detach(), atol=2e-5
        )
        clipped += metrics[-1]
    assert clipped > 0


def one_more_step(agent):
    """Returns what that step drew, with observations as the networks saw them, and the value scale."""
    draws = copy.deepcopy(agent.buffer).sample(agent.config.batch_size, agent.config.gamma, agent.config.n_step)
    record = agent.opt_with_record()
    table, (shift, scale) = agent.buffer.transitions, agent.policy.observation_normalizer.transform
    seen, following = (
        doubles((rows - shift) * scale)
        for rows in (table.observations[draws.rows], table.next_observations[draws.last_rows])
    )
    return record, draws, seen, following, 1 / (10 * abs(table.rewards).max())


@pytest.mark.parametrize("double", [True, False])
def test_a_dqn_step_matches_torch(double):
    config = DqnConfig(
        buffer_size=600,
        learning_starts=50,
        batch_size=90,
        double=double,
        huber_delta=0.05,
        priority_exponent=0.6,
        tau=0.25,
    )
    agent = DqnAgent(ObservationEncoder(6), DiscreteActionMapper({"a": 3, "b": 2}), config, threads=1)
    practise(agent, 6, np.random.default_rng(0), 60, 10)
    online, target, earlier_targets = in_torch(agent.critics), in_torch(agent.targets), agent.targets.parameters.copy()
    record, draws, seen, following, scale = one_more_step(agent)

    table = agent.buffer.transitions
    later, allowed = target(following).detach(), torch.tensor(table.masks[draws.last_rows])
    judged = (online(following).detach() if double else later).masked_fill(~allowed, -np.inf)
    best = torch.stack([judged[:, :3].argmax(1), 3 + judged[:, 3:].argmax(1)], 1)
    goals = doubles(draws.returns) * scale + doubles(draws.discounts) * later.gather(1, best).mean(1)
    values = online(seen).gather(1, torch.tensor(table.actions[draws.rows]).long() + torch.tensor([0, 3]))
    losses = torch.nn.functional.huber_loss(values, goals[:, None].expand(-1, 2), reduction="none", delta=0.05)
    loss = (losses.mean(1) * doubles(draws.weights)).mean()
    loss.backward()

    assert 0.05 < ((values - goals[:, None]).abs() > 0.05).double().mean() < 0.95
    assert draws.weights.min() < 0.9
    assert_same_gradient(agent.optimizer, flat_gradient(online))
    assert (record["q_loss"], record["mean_q"]) == pytest.approx((loss.item(), values.mean().item() / scale), rel=1e-4)
    np.testing.assert_allclose(
        agent.targets.parameters, 0.75 * earlier_targets + 0.25 * agent.critics.parameters, atol=1e-6
    )


def test_sac_learns_alike_when_only_its_actor_is_large_enough_for_wide_tiles(monkeypatch):
    def second_record():
        mapper = ContinuousActionMapper({f"a{k}": (-1, 1) for k in range(17)})
        config, network = SacConfig(n_critics=1, buffer_size=600), NetworkConfig(hidden=(400, 300), activation="relu")
        agent, random = SacAgent(ObservationEncoder(50), mapper, config, network=network), np.random.default_rng(0)
        seen, ends = random.normal(size=(2, 512, 50)), np.zeros((2, 512), bool)
        agent.buffer.add(seen[0], random.uniform(-1, 1, (512, 17)), Experiences(seen[0, :, 0], seen[1], *ends))
        agent.opt_with_record()
        return agent.opt_with_record(), {
            network.workspace(agent.policy.observation_normalizer.transform).most_samples
            for network in (agent.policy.network, agent.critics)
        }

    mixed, sizes = second_record()
    assert len(sizes) == 2
    monkeypatch.setattr("simbridge.nn.graph_network._LARGE", 10**9)
    assert mixed == pytest.approx(second_record()[0], rel=1e-3)


@pytest.mark.parametrize(("n_critics", "entropy_coef"), [(2, "auto"), (3, 0.8), (1, 0.0)])
def test_a_sac_step_matches_torch(n_critics, entropy_coef):
    config = SacConfig(
        buffer_size=600,
        learning_starts=50,
        batch_size=90,
        n_critics=n_critics,
        entropy_coef=entropy_coef,
        reward_scale=2.0,
    )
    agent = SacAgent(ObservationEncoder(6), ContinuousActionMapper({"a": (2, 6), "b": (-1, 1)}), config, threads=1)
    practise(agent, 6, np.random.default_rng(0), 60, 10, masked=False)
    actor, critics, targets = map(in_torch, (agent.policy.network, agent.critics, agent.targets))
    keys, update, coefficient = agent.state()["keys"].tolist(), agent.updates, agent.entropy_coef
    record, draws, seen, following, scale = one_more_step(agent)
    alpha = coefficient * scale / 2.0

    def draw(observations, purpose):
        key = streams.bits(keys[1], 0, 2 * update + purpose)
        noise = doubles([rl.standard_normal(keys[0], key, 2 * k) for k in range(180)]).reshape(90, 2)
        mean, log_deviation = actor(observations).chunk(2, 1)
        raw = mean + noise * log_deviation.exp()
        return raw.tanh(), (Normal(mean, log_deviation.exp()).log_prob(raw) - (1 - raw.tanh() ** 2).log()).sum(1)

    with torch.no_grad():
        actions, log_density = draw(following, 0)
        soft_values = targets(torch.cat([following, actions], 1)).amin(1) - alpha * log_density
        goals = doubles(draws.returns) * scale + doubles(draws.discounts) * soft_values
    taken = (doubles(agent.buffer.transitions.actions[draws.rows]) - doubles([4, 0])) / doubles([2, 1])
    critic_loss = 0.5 * (critics(torch.cat([seen, taken], 1)) - goals[:, None]).square().sum(1).mean()
    critic_loss.backward()
    actions, log_density = draw(seen, 1)
    actor_loss = (alpha * log_density - critics(torch.cat([seen, actions], 1)).amin(1)).mean()
    actor_loss.backward(inputs=list(actor.parameters()))

    entropy, gradient = -log_density.mean().item(), agent.optimizer.adam.gradients[0]
    expected = flat_gradient(critics, actor)
    assert_same_gradient(agent.optimizer, expected)
    assert gradient[len(expected)] == pytest.approx(entropy + 2 if entropy_coef == "auto" else 0, rel=1e-4)
    wanted = critic_loss.item(), actor_loss.item(), entropy
    assert (record["critic_loss"], record["actor_loss"], record["entropy"]) == pytest.approx(wanted, rel=1e-4)
