"""Deep Q-learning (Mnih et al., 2015), with double targets (van Hasselt et al., 2016) and n-step returns.

Each branch of an action has Q-values of its own, and all learn one target (Tavakoli et al., 2018).
"""

from typing import Any, NamedTuple

import numpy as np

from simbridge import nn
from simbridge.core.arrays import Doubles, Floats
from simbridge.core.encoder import ObservationEncoder
from simbridge.core.mappers import ActionMapper
from simbridge.jit.compile import Kernel
from simbridge.nn.blocks import prefetch
from simbridge.nn.config import NetworkLike
from simbridge.nn.optimizer import Optimizer, stepping_on
from simbridge.nn.workspace import Workspace
from simbridge.rl import distribution
from simbridge.rl.configs import DqnConfig
from simbridge.rl.distribution import Head
from simbridge.rl.off_policy import OffPolicyAgent
from simbridge.rl.policy import Policy
from simbridge.rl.replay import ReplayBuffer, Sample, Transitions

f32 = np.float32


class DqnAgent(OffPolicyAgent):
    config: DqnConfig
    defaults = {
        "steps": 300_000,
        "num_envs": 8,
        "network": {"activation": "relu"},
        "self_play": {"snapshot_every": 2000},
    }
    imported_defaults = {"num_envs": 4}
    search_space = {
        "learning_rate": (1e-4, 1e-2),
        "gamma": [0.9, 0.95, 0.98, 0.99, 0.995],
        "batch_size": [64, 128, 256],
        "n_step": [1, 3, 5],
        "tau": (2e-3, 0.1),
        "final_epsilon": (5e-3, 0.2),
    }
    loss_metrics = "q_loss", "mean_q"

    def __init__(
        self,
        encoder: ObservationEncoder,
        action_mapper: ActionMapper,
        config: DqnConfig | None = None,
        device: str = "cpu",
        seed: int = 0,
        *,
        network: NetworkLike | None = None,
        threads: int | None = None,
        slots: int | None = None,
    ) -> None:
        policy = Policy(encoder, action_mapper, network, seed, threads, algorithm="dqn", device=device)
        super().__init__(policy, DqnConfig.or_default(config), seed)
        policy.epsilon = self.config.initial_epsilon
        self.critics, self.targets = policy.network, policy.frozen_copy().network
        networks = [self.critics, self.targets]
        self.optimizer = Optimizer(
            dqn_steps,
            networks,
            self.critics.parameters,
            policy.threads,
            self.targets.parameters,
            transform=policy.observation_normalizer.transform,
        )

    def episode_extras(self) -> dict[str, float]:
        extras = super().episode_extras()
        return extras and extras | {"epsilon": self._epsilon()}

    def _epsilon(self) -> float:
        return self.config.epsilon_at(self._clock)

    def _lesson(self, buffer: ReplayBuffer, sample: Sample) -> Any:
        policy, config = self.policy, self.config
        transforms = policy.observation_normalizer.transform, policy.return_normalizer.transform
        return Lesson(
            policy.head, buffer.transitions, sample, *transforms, bool(config.double), float(config.huber_delta)
        )


class Lesson(NamedTuple):
    head: Head
    table: Transitions
    sample: Sample
    transform: Floats
    value_transform: Floats
    double: bool
    huber_delta: float


def add_gradient(
    networks: tuple[Workspace, ...], lesson: Lesson, start: int, stop: int, weight: np.float32,
    parameter_gradient: Floats,
    totals: Doubles,
) -> None:  # fmt: skip
    (online, target), table = networks, lesson.table
    rows, last_rows = lesson.sample.rows[start:stop], lesson.sample.last_rows[start:stop]
    later = nn.infer(target, table.next_observations, last_rows)
    judge = later
    if lesson.double:
        judge = nn.infer(online, table.next_observations, last_rows)
    _set_goals(lesson, later, judge, start, stop)
    values, gradient = nn.forward(online, table.observations, rows)
    _huber_loss(lesson, values, gradient, start, stop, weight, totals)
    nn.backward(online, stop - start, weight, parameter_gradient)


@Kernel
def _set_goals(lesson: Lesson, later: Floats, judge: Floats, start: int, stop: int) -> None:
    """`judge` picks among the allowed next actions, and `later` values the pick. The goals wait in `errors`."""
    edges, sample = lesson.head.edges, lesson.sample
    for i in range(start, stop):
        prefetch(lesson.table.actions, sample.rows[i])
        mask, total = lesson.table.masks[sample.last_rows[i]], f32(0)
        for branch in range(len(edges) - 1):
            total += later[distribution.best(judge, i - start, edges[branch], edges[branch + 1], mask), i - start]
        reward = sample.returns[i] * lesson.value_transform[1, 0]
        sample.errors[i] = reward + sample.discounts[i] * total / f32(len(edges) - 1)


@Kernel
def _huber_loss(
    lesson: Lesson, values: Floats, gradient: Floats, start: int, stop: int, weight: np.float32, totals: Doubles
) -> None:
    edges, sample, delta = lesson.head.edges, lesson.sample, f32(lesson.huber_delta)
    share = f32(1 / (len(edges) - 1))
    gradient.fill(0)
    for i in range(start, stop):
        goal, sample.errors[i] = sample.errors[i], 0
        for branch in range(len(edges) - 1):
            row = edges[branch] + int(lesson.table.actions[sample.rows[i], branch])
            error = values[row, i - start] - goal
            slope = delta if error > delta else -delta if error < -delta else error  # unlike `min`, it passes a NaN on
            gradient[row, i - start] = slope * share * sample.weights[i] * weight
            sample.errors[i] += abs(error) * share
            totals[0] += slope * (error - f32(0.5) * slope) * share * sample.weights[i]
            totals[1] += values[row, i - start] * share


dqn_steps = stepping_on(add_gradient)
