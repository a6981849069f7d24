"""A head says which outputs a policy's network has, and how they become actions.

It is data that is stored with the policy, so a trained brain plays without any of its algorithm's code.
"""

import math
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from simbridge import nn
from simbridge.core.arrays import Bools, Floats, Indices
from simbridge.core.errors import UsageError
from simbridge.core.specs import ActionSpec, ObservationSpec
from simbridge.jit import streams
from simbridge.jit.compile import Kernel
from simbridge.rl import distribution, squashed
from simbridge.rl.buffer import Decisions, copy_row
from simbridge.rl.distribution import ActionLayout

SAMPLE, GREEDY, VALUE = range(3)
"""What is asked of a head: a random action, the best action, or the critic's value."""


class Question(NamedTuple):
    """What a head is asked about a batch of observations, and where its answers go."""

    wanted: int
    layout: ActionLayout
    keys: Indices
    batch: int
    """The number of batches sampled so far. With the keys, it picks the random numbers."""
    epsilon: float
    value_transform: Floats
    masks: Bools
    answers: Floats
    rows: Indices
    """The row of the masks and of the answers for each sample."""
    open_decisions: Decisions
    slots: Indices
    """The row of `open_decisions` for each sample. If it is empty, no decision is kept."""


@Kernel
def _answer_as_actor_critic(question: Question, outputs: Floats, start: int, stop: int, scratch: Floats) -> None:
    layout, kept = question.layout, question.open_decisions
    for i in range(start, stop):
        action, mask, sample = question.answers[question.rows[i]], _mask(question, i), i - start
        value = _in_reward_units(question, outputs[distribution.value_row(layout), sample])
        if question.wanted == VALUE:
            action[0] = value
            continue
        if question.wanted == GREEDY:
            distribution.choose_best(layout, outputs, sample, mask, action)
        else:
            log_prob = distribution.draw(layout, outputs, sample, mask, _noise(question, i), scratch, action)
            if len(question.slots):  # before it is clipped, since the log-probability is that of the draw
                copy_row(kept.actions, question.slots[i], question.answers, question.rows[i])
                kept.log_probs[question.slots[i]], kept.values[question.slots[i]] = log_prob, value
        distribution.to_bounds(layout, action)


@Kernel
def _answer_epsilon_greedily(question: Question, outputs: Floats, start: int, stop: int, scratch: Floats) -> None:
    layout, kept = question.layout, question.open_decisions
    for i in range(start, stop):
        action, mask, sample = question.answers[question.rows[i]], _mask(question, i), i - start
        distribution.choose_best(layout, outputs, sample, mask, action)
        total = np.float32(0)
        for branch in range(len(action)):
            total += outputs[layout.edges[branch] + int(action[branch]), sample]
        value = _in_reward_units(question, total / np.float32(len(action)))
        if _acts_at_random(question, i):
            for row in range(layout.edges[-1]):
                outputs[row, sample] = 0
            distribution.draw(layout, outputs, sample, mask, _noise(question, i), scratch, action)
        if question.wanted == VALUE:
            action[0] = value
        elif len(question.slots):
            copy_row(kept.actions, question.slots[i], question.answers, question.rows[i])
            kept.values[question.slots[i]] = value


@Kernel
def _answer_with_squashed_gaussian(question: Question, outputs: Floats, start: int, stop: int, scratch: Floats) -> None:
    for i in range(start, stop):
        action, (key, second_key, counter) = question.answers[question.rows[i]], _noise(question, i)
        for k in range(len(action)):
            if _acts_at_random(question, i):
                action[k] = 2 * streams.unit(key, second_key, counter + k) - 1
            else:
                is_sampled = question.wanted == SAMPLE
                offset = distribution.standard_normal(key, second_key, counter + 2 * k) if is_sampled else np.float32(0)
                action[k], _ = squashed.draw(outputs, i - start, k, len(action), offset)
        distribution.to_bounds(question.layout, action)
        if len(question.slots):
            copy_row(question.open_decisions.actions, question.slots[i], question.answers, question.rows[i])


def _mask(question: Question, i: int) -> Bools:
    return question.masks[min(question.rows[i], len(question.masks) - 1)]  # type: ignore[no-any-return]


def _noise(question: Question, i: int) -> tuple[int, int, int]:
    """Returns a sample's random stream. It owns two draws for each number of the action, and one for epsilon."""
    second_key = streams.bits(question.keys[1], question.batch >> 32, question.batch)
    return question.keys[0], second_key, (2 * question.answers.shape[1] + 1) * i


def _acts_at_random(question: Question, i: int) -> bool:
    key, second_key, counter = _noise(question, i + 1)
    return question.wanted == SAMPLE and streams.unit(key, second_key, counter - 1) < question.epsilon


def _in_reward_units(question: Question, value: np.float32) -> Any:
    return value / question.value_transform[1, 0] + question.value_transform[0, 0]


class Head(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind"):
    """The base of the three heads, from which an algorithm picks one."""

    label: str = "Actions"
    """The heading above the policy's preferences in the overlay."""
    extra_outputs: dict[str, int] = {}
    """The sizes of further outputs, by name, which only the loss reads. They follow the head's own."""

    answer: ClassVar[Kernel[Any, None]]
    action_outputs: ClassVar[tuple[str, ...]]
    value_output: ClassVar[str | None] = None
    has_q_values: ClassVar[bool] = False

    def network_spec(
        self, observation: ObservationSpec, action: ActionSpec, config: nn.NetworkConfig
    ) -> nn.NetworkSpec:
        """Returns what the policy's network must see and give."""
        extras = {name: nn.Output(size, 0.1) for name, size in self.extra_outputs.items()}
        return nn.NetworkSpec(observation, self._own_outputs(action) | extras)

    def require_fit(self, action: ActionSpec, algorithm: str) -> None:
        """Raises an error if this head cannot take such actions."""

    def _own_outputs(self, action: ActionSpec) -> dict[str, nn.Output]:
        raise NotImplementedError


class ActorCritic(Head, frozen=True, tag="actor-critic"):
    """Draws each choice from a softmax and each number from a Gaussian, and has a critic beside them.

    The outputs are `policy` (the logits, then the means) and `value`. Learnt log deviations come last.
    """

    answer = _answer_as_actor_critic
    action_outputs = ("policy",)
    value_output = "value"

    def network_spec(
        self, observation: ObservationSpec, action: ActionSpec, config: nn.NetworkConfig
    ) -> nn.NetworkSpec:
        """Returns what the policy's network must see and give."""
        log_deviations = [math.log(config.initial_deviation)] * len(action.ranges)
        return (
            super()
            .network_spec(observation, action, config)
            ._replace(apart=not config.shared, constants=log_deviations)
        )

    def _own_outputs(self, action: ActionSpec) -> dict[str, nn.Output]:
        policy = nn.Output(action.choices + len(action.ranges), 0.01)
        return {"policy": policy, "value": nn.Output(1, 1.0, is_critic=True)}


class EpsilonGreedy(Head, frozen=True, tag="epsilon-greedy"):
    """Takes the choice with the highest Q-value in each branch, or with the chance `epsilon` a random action.

    The output `q` has a Q-value for each choice. An observation's value is the mean of its branches' highest.
    """

    answer = _answer_epsilon_greedily
    action_outputs = ("q",)
    value_output = "q"
    has_q_values = True

    def require_fit(self, action: ActionSpec, algorithm: str) -> None:
        """Raises an error if the action has a range."""
        for span in action.ranges:
            raise UsageError(f"{algorithm} picks among choices, but {span.name!r} is continuous. {_TAKES_ANY}")

    def _own_outputs(self, action: ActionSpec) -> dict[str, nn.Output]:
        return {"q": nn.Output(action.choices, 0.1)}


class SquashedGaussian(Head, frozen=True, tag="squashed-gaussian"):
    """Draws each number from a Gaussian that tanh squashes into its range, or with the chance `epsilon` uniformly.

    The outputs are `mean` and `log_deviation`. It has no critic.
    """

    answer = _answer_with_squashed_gaussian
    action_outputs = "mean", "log_deviation"

    def require_fit(self, action: ActionSpec, algorithm: str) -> None:
        """Raises an error if the action has a branch, or a range without bounds."""
        for branch in action.branches:
            raise UsageError(f"{algorithm} needs continuous actions, but {branch.name!r} is a choice. {_TAKES_ANY}")
        for span in action.ranges:
            if not 0 < span.high - span.low < math.inf:
                raise UsageError(
                    f"{algorithm} needs finite bounds, but {span.name!r} goes from {span.low} to {span.high}. "
                    + _TAKES_ANY
                )

    def _own_outputs(self, action: ActionSpec) -> dict[str, nn.Output]:
        return dict.fromkeys(self.action_outputs, nn.Output(len(action.ranges), 0.01))


_TAKES_ANY = "The default algorithm takes any actions: leave out --algo."
