import math

import numpy as np
import pytest

from simbridge import ActMode, DqnAgent, DqnConfig, Interrupter, PpoAgent, PpoConfig, Worlds
from simbridge.runtime.driver import DrivenEnv, Driver
from simbridge.runtime.tick import Tick
from simbridge.training.trainer import Trainer
from simbridge_games.snake import snake


def snakes(kind, config):
    """They die, and have masks. The script has every third seat."""
    worlds = Worlds(snake, 70)
    port = worlds.port()
    agent = kind(port.encoder, port.action_mapper, config)
    seats = np.flatnonzero(np.arange(len(port.actions)) % 3)
    return DrivenEnv(worlds, [Driver(port, seats, agent, ActMode.EXPLORE)]), agent


@pytest.mark.parametrize(
    ("kind", "config"), [(PpoAgent, PpoConfig(n_steps=20, n_envs=93)), (DqnAgent, DqnConfig(learning_starts=500))]
)
def test_training_learns_bit_for_bit_what_single_ticks_do(kind, config):
    (driven, trained), (other_driven, ticked) = snakes(kind, config), snakes(kind, config)
    Trainer(driven).advance(8000, math.inf, Interrupter())
    while ticked.total_steps < trained.total_steps:
        Tick(other_driven).run()
    assert (ticked.total_steps, ticked.updates) == (trained.total_steps, trained.updates)
    assert trained.updates >= 4
    np.testing.assert_equal(ticked.policy.arrays(), trained.policy.arrays())


def test_training_calls_the_methods_that_a_subclass_overrides():
    seen = []

    class Watchful(PpoAgent):
        def observe_batch(self, experiences, ticks=1):
            seen.append(len(experiences.slots))
            super().observe_batch(experiences, ticks)

    driven, agent = snakes(Watchful, PpoConfig(n_steps=5))
    Trainer(driven).advance(1, math.inf, Interrupter())
    assert sum(seen) == agent.total_steps > 0


def test_training_calls_a_step_that_was_wrapped():
    driven, _ = snakes(PpoAgent, PpoConfig(n_steps=5))
    step, calls = driven.env.step, []
    driven.env.step = lambda: calls.append(step())
    Trainer(driven).advance(1, math.inf, Interrupter())
    assert len(calls) == 5
