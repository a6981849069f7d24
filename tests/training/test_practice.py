import math

import numpy as np
import pytest

from simbridge import ActMode, AgentEnvLoop, DqnAgent, DqnConfig, Interrupter, PpoAgent, PpoConfig, Worlds
from simbridge.runtime.driver import Driver
from simbridge.training.practice import Practice
from simbridge_games.snake import snake


def snakes(kind, config):
    """They die, and have masks. The script has every third seat."""
    worlds = Worlds(snake, 70)
    port = worlds.port()
    agent = kind(port.encoder, port.action_mapper, config)
    seats = np.flatnonzero(np.arange(len(port.actions)) % 3)
    return AgentEnvLoop(worlds, [Driver(port, seats, agent, ActMode.EXPLORE)]), agent


@pytest.mark.parametrize(
    ("kind", "config"), [(PpoAgent, PpoConfig(n_steps=20, n_envs=93)), (DqnAgent, DqnConfig(learning_starts=500))]
)
def test_training_learns_bit_for_bit_what_single_ticks_do(kind, config):
    (loop, trained), (other_loop, ticked) = snakes(kind, config), snakes(kind, config)
    Practice(loop).advance(8000, math.inf, Interrupter())
    while ticked.total_steps < trained.total_steps:
        other_loop.tick()
    assert (ticked.total_steps, ticked.updates) == (trained.total_steps, trained.updates)
    assert trained.updates >= 4
    np.testing.assert_equal(ticked.policy.arrays(), trained.policy.arrays())


def test_training_calls_the_methods_that_a_subclass_overrides():
    seen = []

    class Watchful(PpoAgent):
        def observe_batch(self, experiences, ticks=1):
            seen.append(len(experiences.slots))
            super().observe_batch(experiences, ticks)

    loop, agent = snakes(Watchful, PpoConfig(n_steps=5))
    Practice(loop).advance(1, math.inf, Interrupter())
    assert sum(seen) == agent.total_steps > 0


def test_training_calls_a_step_that_was_wrapped():
    loop, _ = snakes(PpoAgent, PpoConfig(n_steps=5))
    step, calls = loop.env.step, []
    loop.env.step = lambda: calls.append(step())
    Practice(loop).advance(1, math.inf, Interrupter())
    assert len(calls) == 5
