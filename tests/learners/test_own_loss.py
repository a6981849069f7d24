"""A loss that a user writes in place of PPO's, compiled or in torch."""

import math
import re
from collections import namedtuple

import numpy as np
import pytest

from simbridge import (
    ActMode,
    DiscreteActionMapper,
    Experiences,
    ObservationEncoder,
    PpoAgent,
    PpoConfig,
    UsageError,
    clamp,
    rl,
)
from simbridge.core.mappers import EncodedActionMapper
from simbridge.core.specs import ActionSpec, Branch, Range
from simbridge.rl import autodiff


def arithmetic(x, y):
    return (x + 2) * (1.5 - y) / (3 + x * x) - 2 / (y - 9) + x**3 - (-y) + 2.0**y + (x * x + 1) ** y


def functions_of(lib):
    return lambda x, y: lib.exp(x) * lib.tanh(y) + lib.log(2 + abs(x)) + lib.log1p(y * y) - lib.sqrt(1 + x * x)


def choices_of(lib):
    return lambda x, y: lib.clip(x, -0.5, 0.3) * lib.where(x > y, x, 2 * y) + lib.square(y)


def branches_and_loops(x, y):
    total = 0.0
    for k in range(3):
        if x > y or k == 1:
            total += x * k
        else:
            total -= min(y * y, 0.5) * max(0, x, y)
    return total + clamp(x, -0.5, 0.5) + float(x) * y


def only_one(x, y):
    return 3 * y


@pytest.mark.parametrize(
    ("formula", "library"),
    [
        *((one, None) for one in (arithmetic, branches_and_loops, only_one)),
        (functions_of, math),
        (functions_of, np),
        (choices_of, np),
    ],
)
@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_a_formulas_slopes_match_autograd(formula, library):
    torch = pytest.importorskip("torch")
    formula, in_torch = (formula(library), formula(torch)) if library else (formula, formula)

    @rl.compiled
    def compiled(x, y):
        both = autodiff.variables((x, y))
        result = formula(both[0], both[1])
        return (float(result), *autodiff.slopes(result, both, 2.0))

    for point in np.random.default_rng(0).normal(size=(20, 2)).tolist():
        x, y = (torch.tensor(number, dtype=torch.float64, requires_grad=True) for number in point)
        result = in_torch(x, y)
        slopes = torch.autograd.grad(2 * result, [x, y], materialize_grads=True)
        assert compiled(*point) == pytest.approx([result.item(), *map(float, slopes)], rel=1e-4, abs=1e-5)


class TiltedConfig(PpoConfig):
    tilt: float = 0.3


class Compiled(PpoAgent):
    config: TiltedConfig

    @staticmethod
    def loss(sample, config):
        gain = np.exp(sample.log_prob - sample.old_log_prob) * sample.advantage - sample.log_ratio**2
        gain += config.tilt * sample.log_prob * sample.action[0] + 0.1 * sample.entropy * sample.observation[1]
        return (sample.value - sample.target_value) ** 2 + (sample.value - sample.old_value) ** 2 - gain


class InTorch(PpoAgent):
    config: TiltedConfig

    @staticmethod
    def torch_loss(batch, config):
        gain = (batch.log_prob - batch.old_log_prob).exp() * batch.advantage - batch.log_ratio**2
        gain += config.tilt * batch.log_prob * batch.action[:, 0] + 0.1 * batch.entropy * batch.observation[:, 1]
        return (batch.value - batch.target_value) ** 2 + (batch.value - batch.old_value) ** 2 - gain


def trained(kind, ticks=6, spec=None, **settings):
    spec = spec or ActionSpec((Branch("a", tuple("xyz")),), (Range("b", 2, 6),))
    config = kind.config_class()(n_steps=2, batch_size=150, **settings)
    agent = kind(ObservationEncoder(2), EncodedActionMapper(spec), config, threads=1, slots=100)
    random, masks = np.random.default_rng(0), np.arange(300).reshape(100, 3) % 7 > 0
    for _ in range(ticks):
        seen = random.normal(size=(100, 2))
        rewards = agent.act_batch(seen, ActMode.EXPLORE, masks=masks).sum(axis=1) * seen[:, 0]
        agent.observe_batch(Experiences(rewards, seen, np.ones(100), np.zeros(100)))
    return agent


def test_a_loss_trains_alike_compiled_and_in_torch():
    pytest.importorskip("torch")
    compiled, in_torch, plain = map(trained, (Compiled, InTorch, PpoAgent))
    np.testing.assert_allclose(in_torch.policy.network.parameters, compiled.policy.network.parameters, atol=2e-5)
    assert in_torch.episode_extras() == pytest.approx(compiled.episode_extras(), rel=1e-3, abs=1e-5)
    assert abs(plain.policy.network.parameters - compiled.policy.network.parameters).max() > 5e-3


def test_a_torch_loss_on_the_logits_leads_to_the_distribution_that_it_asks_for():
    torch = pytest.importorskip("torch")

    class Matching(PpoAgent):
        @staticmethod
        def torch_loss(batch, config):
            return -(torch.tensor([0.1, 0.2, 0.7]) * batch.logits.log_softmax(1)).sum(1).mean()

    agent = trained(Matching, 60, DiscreteActionMapper(3).spec)
    assert agent.policy.preferences(np.ones(2, np.float32))[0][0] == pytest.approx([0.1, 0.2, 0.7], abs=0.02)


def test_a_torch_loss_that_was_broadcast_by_mistake_is_refused():
    pytest.importorskip("torch")

    class Broadcast(PpoAgent):
        @staticmethod
        def torch_loss(batch, config):
            return batch.action[:, :1] * batch.log_prob

    with pytest.raises(UsageError, match=r"not \(100, 100\)"):
        trained(Broadcast)


def test_an_edited_field_order_is_not_served_from_the_cache():
    def first(pair):
        return pair.a

    pairs = [namedtuple("Pair", fields)(1.0, 2.0) for fields in ("a b", "b a")]
    assert [rl.compiled(first)(pair) for pair in pairs] == [1.0, 2.0]
    one_kernel = rl.compiled(first)
    assert [one_kernel(pairs[0]._replace(a=a)) for a in (1.5, 7, True)] == [1.5, 7, True]


def misspelt(sample, config):
    return sample.log_prob * sample.advantages


def two_results(sample, config):
    return sample.log_prob, sample.value


def past_the_end(sample, config):
    return sample.log_prob * sample.action[5]


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (staticmethod(misspelt), r"misspelt does not compile.*line \d+.*sample\.advantages.*Unknown attribute"),
        (staticmethod(two_results), "must return one number"),
        (staticmethod(past_the_end), "index is out of range"),
        (misspelt, "@staticmethod"),
    ],
)
def test_a_mistake_in_a_loss_is_named(loss, message):
    with pytest.raises(UsageError, match=re.compile(message, re.DOTALL)):
        trained(type("Mistaken", (PpoAgent,), {"loss": loss}))
