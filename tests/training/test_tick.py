import math
from contextlib import ExitStack

import numpy as np
import pytest

from simbridge import (
    ActMode,
    AgentEnvLoop,
    Between,
    Brain,
    DqnAgent,
    DqnConfig,
    Episode,
    Interrupter,
    Kind,
    PpoAgent,
    PpoConfig,
    Query,
    RandomActor,
    Settings,
    Update,
    UsageError,
    Worlds,
    brain,
)
from simbridge.catalog.finding import find_game
from simbridge.catalog.settings import resolve
from simbridge.core.specs import ActionSpec, Branch, Range
from simbridge.jit.tasks import NativeTask
from simbridge.runtime.driver import DrivenEnv, Driver
from simbridge.runtime.tick import Tick
from simbridge.training.setup import set_up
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


def test_off_policy_training_stops_at_the_first_tick_past_its_steps():
    driven, agent = snakes(DqnAgent, DqnConfig(learning_starts=10**6))
    trainer = Trainer(driven)
    for steps in range(5000, 50_000, 5000):
        trainer.advance(steps, math.inf, Interrupter())
        assert steps <= agent.total_steps < steps + len(driven.drivers[0].rows)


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


class Agent(Kind, Brain):
    effort: float
    number: float


def see_number(me: Agent) -> float:
    return me.number


class Rules(Settings):
    prize: float = 1.0


def race(agents: Query[Agent], rules: Rules, episode: Episode):
    for agent in agents:
        agent.reward += rules.prize
        agent.won = agent.effort > 0.5
        if agent.won:
            episode.end()


def prize(rules: Rules) -> float:
    return rules.prize


@pytest.mark.parametrize(
    ("algo", "effort", "late_updates"),
    [
        ("ppo", [0.0, 1.0], {"n_steps": 500}),
        ("dqn", [0.0, 1.0], {"learning_starts": 10_000}),
        ("sac", Between(0, 1), {"learning_starts": 10_000}),
    ],
)
def test_training_stays_in_machine_code_between_updates(algo, effort, late_updates):
    def racing(app):
        app.time_limit = 10
        app.spawn(Agent(), Agent(number=1))
        app.add_settings(Rules)
        app.add_systems(Update, race)
        app.add_metric(prize)
        app.add_plugins(brain(Agent, sensor=see_number, actions={"effort": effort}, team="number"))

    settings = {"algo": algo, algo: late_updates, "num_envs": 4, "threads": 1, "eval": {"episodes": 0}}
    settings |= {"control": ["learn,past", "learn,random"], "curriculum": [{"game": {"prize": 3}, "until": 10**9}]}
    game = find_game(racing)
    with ExitStack() as closing:
        trainer = set_up(game, resolve(game, settings, [])[1], closing).trainer
        tick = trainer.new_tick()
        assert all(isinstance(task, NativeTask) for task in tick.tasks)
        runs = [tick.run(20) for _ in range(10)]  # a run is cut short only where the buffer has to grow
        assert runs.count(20) >= 8
        figures = trainer.take_figures()
    assert trainer.steps == 4 * sum(runs)
    assert figures["game"] == {"prize": 3}
    assert figures["brains"]["agent"]["episodes"] > 100
    assert figures["brains"]["agent"]["elo"] != 1000


def test_random_play_draws_what_numpy_would():
    """Stored runs hold the state of a NumPy generator, and must go on as they would have."""
    branches = Branch("one", ("a",)), Branch("three", ("a", "b", "c"))
    actor = RandomActor(
        ActionSpec(branches, (Range("near", -1, 3), Range("far", 0, math.inf), Range("free", -math.inf, math.inf)))
    )
    numpy, masks = np.random.default_rng(), np.tile([True, True, False, True], (99, 1))
    numpy.bit_generator.state = actor.state()
    for allowed in None, masks:
        if allowed is None:
            choices = [numpy.integers(count, size=99) for count in (1, 3)]
        else:
            choices = [(own + numpy.random(own.shape)).argmax(axis=1) for own in (masks[:, :1], masks[:, 1:])]
        numbers = numpy.uniform(-1, 3, 99), numpy.normal(size=99).clip(0), numpy.normal(size=99)
        expected = np.array([*choices, *numbers], np.float32)
        np.testing.assert_equal(actor.act_batch(np.zeros((99, 1)), ActMode.EXPLORE, masks=allowed), expected.T)
    with pytest.raises(UsageError, match=r"masks of shape \(99, 4\)"):
        actor.act_batch(np.zeros((99, 1)), ActMode.EXPLORE, masks=masks[:, :3])


def test_a_loop_notices_what_is_done_to_its_agent_between_calls():
    worlds = Worlds(snake, 4)
    agent = PpoAgent(worlds.port().encoder, worlds.port().action_mapper)
    loop = AgentEnvLoop(worlds, agent)
    loop.run_steps(100)
    agent.eval()
    steps_learnt = agent.total_steps
    loop.run_steps(100)
    assert agent.total_steps == steps_learnt >= 100
