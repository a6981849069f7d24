"""Soft actor-critic (Haarnoja et al., 2018). Actor, critics and entropy coefficient take each step together."""

import math
from typing import Any, NamedTuple

import numpy as np

from simbridge import nn
from simbridge.core.arrays import FIRST_ROW, Doubles, Floats, Indices
from simbridge.core.checkpoint import require_same
from simbridge.core.encoder import ObservationEncoder
from simbridge.core.mappers import ActionMapper
from simbridge.core.protocols import ActMode
from simbridge.core.seeds import seed_words
from simbridge.core.state import State
from simbridge.jit import streams
from simbridge.jit.compile import Kernel
from simbridge.nn.config import NetworkLike
from simbridge.nn.network import NetworkSpec, Output, build_network, join
from simbridge.nn.normalizer import has_data
from simbridge.nn.optimizer import Optimizer, stepping_on
from simbridge.nn.workspace import Workspace
from simbridge.rl import squashed
from simbridge.rl.configs import SacConfig
from simbridge.rl.off_policy import OffPolicyAgent
from simbridge.rl.policy import Policy
from simbridge.rl.replay import ReplayBuffer, Sample, Transitions

f32 = np.float32
_FIRST_ENTROPY_COEF = 0.01  # in the critics' unit
_ACTIONS, _OFFSETS, _PULLS, _LOG_DENSITIES = range(4)


class SacAgent(OffPolicyAgent):
    config: SacConfig
    defaults = {
        "steps": 100_000,
        "num_envs": 4,
        "network": {"activation": "relu"},
        "self_play": {"snapshot_every": 2000},
    }
    imported_defaults = {"steps": 50_000, "num_envs": 1}
    search_space = {
        "learning_rate": (1e-4, 1e-2),
        "gamma": [0.9, 0.95, 0.98, 0.99, 0.995],
        "batch_size": [64, 128, 256],
        "n_step": [1, 3, 5],
        "tau": (2e-3, 0.1),
    }
    loss_metrics = "critic_loss", "mean_q", "actor_loss", "entropy"

    def __init__(
        self,
        encoder: ObservationEncoder,
        action_mapper: ActionMapper,
        config: SacConfig | None = None,
        device: str = "cpu",
        seed: int = 0,
        *,
        network: NetworkLike | None = None,
        threads: int | None = None,
        slots: int | None = None,
    ) -> None:
        policy = Policy(encoder, action_mapper, network, seed, threads, algorithm="sac", device=device)
        super().__init__(policy, SacConfig.or_default(config), seed)
        blueprint = NetworkSpec(
            encoder.spec,
            {"q": Output(1, 0.1, is_critic=True)},
            copies=self.config.n_critics,
            action_inputs=action_mapper.spec.width,
        )
        words = seed_words(seed, "critics", 4)
        self.critics, self.targets = (build_network(blueprint, policy.config, words, policy.device) for _ in range(2))
        parameters = join([self.critics, policy.network], spare=1)
        parameters[-1] = math.log(_FIRST_ENTROPY_COEF)
        policy.make_tiles()
        networks = [policy.network, self.critics, self.targets]
        self.optimizer = Optimizer(
            sac_steps,
            networks,
            parameters,
            policy.threads,
            self.targets.parameters,
            transform=policy.observation_normalizer.transform,
        )
        self._parameters = parameters
        self._keys = np.array(seed_words(seed, "updates", 2), np.int64)
        self._scratch = np.zeros((4, 0, 0), np.float32)

    @property
    def entropy_coef(self) -> float:
        """In the units of the scaled rewards."""
        if isinstance(self.config.entropy_coef, str):
            return math.exp(self._parameters[-1]) / self._value_scale() * self.config.reward_scale
        return self.config.entropy_coef

    def value(self, observation: Any) -> float:
        """The lowest of the critics' estimates for the best action. It includes the entropy's bonus."""
        policy, rows = self.policy, self.policy.encoder.encode(observation)[None]
        low, high = policy.head.bounds.T
        actions = 2 * (policy.act_batch(rows, ActMode.EXPLOIT) - low) / (high - low) - 1
        lowest = _lowest_value.runner(self.critics.is_compiled)
        return (
            lowest(self.critics.workspace(policy.observation_normalizer.transform), rows, actions) / self._value_scale()
        )

    def episode_extras(self) -> dict[str, float]:
        extras = super().episode_extras()
        return extras and extras | {"entropy_coef": self.entropy_coef}

    def require_fit(self, state: State, origin: object) -> None:
        super().require_fit(state, origin)
        require_same(origin, "sac.n_critics", state["n_critics"], self.config.n_critics)

    def state(self) -> State:
        own = {"critics": self.critics.arrays(), "log_entropy_coef": self._parameters[-1:], "keys": self._keys}
        return super().state() | own | {"n_critics": self.config.n_critics}

    def _lesson(self, buffer: ReplayBuffer, sample: Sample) -> Any:
        policy, config, scale = self.policy, self.config, self._value_scale()
        if len(sample.rows) > self._scratch.shape[1]:
            self._scratch = np.zeros((4, len(sample.rows), len(policy.head.bounds)), np.float32)
        if isinstance(config.entropy_coef, str):
            fixed = -1.0
        elif has_data(policy.return_normalizer):
            fixed = config.entropy_coef * scale / config.reward_scale
        else:  # Until the first reward, a coefficient in the rewards' unit cannot be put into the critics'.
            fixed = _FIRST_ENTROPY_COEF * bool(config.entropy_coef)
        return Lesson(
            buffer.transitions, sample, policy.head.bounds, policy.observation_normalizer.transform, scale, fixed,
            self._parameters, float(config.target_entropy), self._keys, self.updates, self._scratch,
        )  # fmt: skip


class Lesson(NamedTuple):
    table: Transitions
    sample: Sample
    bounds: Floats
    transform: Floats
    value_scale: float
    fixed_entropy_coef: float
    """Below 0 if it is learnt. Its logarithm is then the last of the parameters."""
    parameters: Floats
    target_entropy: float
    keys: Indices
    update: int
    scratch: Floats
    """Planes of [sample, action]."""


def add_gradient(
    networks: tuple[Workspace, ...], lesson: Lesson, start: int, stop: int, weight: np.float32,
    parameter_gradient: Floats,
    totals: Doubles,
) -> None:  # fmt: skip
    (actor, critics, targets), table = networks, lesson.table
    rows, last_rows = lesson.sample.rows[start:stop], lesson.sample.last_rows[start:stop]
    actions, pulls = lesson.scratch[_ACTIONS][start:stop], lesson.scratch[_PULLS][start:stop]

    outputs = nn.infer(actor, table.next_observations, last_rows)
    _draw_actions(lesson, outputs, start, stop, 0)
    values = nn.infer(targets, table.next_observations, last_rows, actions)
    _set_goals(lesson, values, start, stop)
    values, gradient = nn.forward(critics, table.observations, rows, actions)
    _critic_loss(lesson, values, gradient, start, stop, weight, totals)
    nn.backward(critics, stop - start, weight, parameter_gradient)

    outputs, actor_gradient = nn.forward(actor, table.observations, rows)
    _draw_actions(lesson, outputs, start, stop, 1)
    values, gradient = nn.forward(critics, table.observations, rows, actions)
    _lower_the_lowest(values, gradient, stop - start, weight, totals)
    nn.action_gradient(critics, pulls)
    _actor_loss(lesson, outputs, actor_gradient, start, stop, weight, parameter_gradient, totals)
    nn.backward(actor, stop - start, weight, parameter_gradient)


@Kernel
def _draw_actions(lesson: Lesson, outputs: Floats, start: int, stop: int, purpose: int) -> None:
    scratch, width = lesson.scratch, len(lesson.bounds)
    key = streams.bits(lesson.keys[1], lesson.update >> 31, 2 * lesson.update + purpose)
    for i in range(start, stop):
        for k in range(width):
            offset = scratch[_OFFSETS, i, k] = squashed.offset(lesson.keys[0], key, 2 * (i * width + k))
            scratch[_ACTIONS, i, k], scratch[_LOG_DENSITIES, i, k] = squashed.draw(outputs, i - start, k, offset)


@Kernel
def _set_goals(lesson: Lesson, later: Floats, start: int, stop: int) -> None:
    """The goals wait in `errors`. The actions that were taken replace the drawn ones, for the critics to see next."""
    sample, coefficient = lesson.sample, _entropy_coef(lesson)
    for i in range(start, stop):
        soft_value = later[_lowest(later, i - start), i - start]
        for k in range(len(lesson.bounds)):
            soft_value -= coefficient * lesson.scratch[_LOG_DENSITIES, i, k]
            low, high = lesson.bounds[k, 0], lesson.bounds[k, 1]
            lesson.scratch[_ACTIONS, i, k] = 2 * (lesson.table.actions[sample.rows[i], k] - low) / (high - low) - 1
        sample.errors[i] = sample.returns[i] * lesson.value_scale + sample.discounts[i] * soft_value


@Kernel
def _critic_loss(
    lesson: Lesson, values: Floats, gradient: Floats, start: int, stop: int, weight: np.float32, totals: Doubles
) -> None:
    """Half the squared error of each critic."""
    sample, share = lesson.sample, f32(1 / len(values))
    for i in range(start, stop):
        goal, sample.errors[i] = sample.errors[i], 0
        for critic in range(len(values)):
            error = values[critic, i - start] - goal
            gradient[critic, i - start] = error * sample.weights[i] * weight
            sample.errors[i] += abs(error) * share
            totals[0] += f32(0.5) * error * error * sample.weights[i]
            totals[1] += values[critic, i - start] * share


@Kernel
def _lower_the_lowest(values: Floats, gradient: Floats, samples: int, weight: np.float32, totals: Doubles) -> None:
    """The critics' part of the actor's loss, which is minus the lowest value."""
    gradient.fill(0)
    for sample in range(samples):
        critic = _lowest(values, sample)
        gradient[critic, sample] = -weight
        totals[2] -= values[critic, sample]


@Kernel
def _actor_loss(
    lesson: Lesson, outputs: Floats, gradient: Floats, start: int, stop: int, weight: np.float32,
    parameter_gradient: Floats, totals: Doubles,
) -> None:  # fmt: skip
    scratch, coefficient, log_density = lesson.scratch, _entropy_coef(lesson), 0.0
    for i in range(start, stop):
        for k in range(len(lesson.bounds)):
            drawn, weights = (
                (scratch[_OFFSETS, i, k], scratch[_ACTIONS, i, k]),
                (scratch[_PULLS, i, k], coefficient * weight),
            )
            squashed.differentiate(outputs, gradient, i - start, k, drawn, weights)
            log_density += scratch[_LOG_DENSITIES, i, k]
    totals[2] += coefficient * log_density
    totals[3] -= log_density
    if lesson.fixed_entropy_coef < 0:
        spare_entropy = -log_density - lesson.target_entropy * len(lesson.bounds) * (stop - start)
        parameter_gradient[len(lesson.parameters) - 1] += spare_entropy * weight


def _entropy_coef(lesson: Lesson) -> np.float32:
    return f32(np.exp(lesson.parameters[-1]) if lesson.fixed_entropy_coef < 0 else lesson.fixed_entropy_coef)


def _lowest(values: Floats, sample: int) -> int:
    lowest = 0
    for critic in range(1, len(values)):
        lowest = critic if values[critic, sample] < values[lowest, sample] else lowest
    return lowest


@Kernel
def _lowest_value(critics: Workspace, observations: Floats, actions: Floats) -> float:
    values = nn.infer(critics, observations, FIRST_ROW, actions)
    return float(values[_lowest(values, 0), 0])


sac_steps = stepping_on(add_gradient)
