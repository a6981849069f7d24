import json
import signal
from pathlib import Path

import numpy as np
import pytest

import simbridge
from simbridge import ActMode, Episode, Query, Rng, RunError, Settings, UsageError, Worlds
from simbridge.rl.registry import find_algorithm
from simbridge.runs.combining import combine
from simbridge.runs.config import SelfPlayConfig
from simbridge.runs.folder import Run
from simbridge.runs.settings_dicts import parse_assignments
from simbridge.runtime.driver import DrivenEnv, Driver
from simbridge.runtime.lineup import rows_by_player
from simbridge.runtime.tick import Tick
from simbridge.training.self_play import OpponentPool
from tiny import Agent, game, mind

QUICK = {"num_envs": 8, "ppo.n_steps": 15, "ppo.batch_size": 64}


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(plugin, steps=1, overrides=None, **options):
    return simbridge.train(plugin, steps=steps, config=QUICK, overrides=overrides, progress=False, **options)


def resolve(dicts, brains, algo="ppo"):
    return combine(dicts, brains, find_algorithm(algo))


def rows_of(run):
    return [json.loads(line) for line in (Path(run) / "metrics.jsonl").read_text().splitlines()]


def pay(agents: Query[Agent]):
    for agent in agents:
        agent.reward += 1


THREE_STEPS = game(pay, spawn=[Agent()], plugins=[mind()], time_limit=3)


def test_every_episode_reports_its_own_length_and_return():
    result = train(THREE_STEPS, steps=30, num_envs=1)
    figures = [row["brains"]["agent"] for row in rows_of(result)]
    assert [(row["episodes"], row["mean_length"], row["mean_return"]) for row in figures] == [(5, 3, 3)] * 2
    assert {"policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction"} <= figures[0].keys()
    assert result.steps == 30


def test_evaluation_does_not_favour_short_episodes():
    def toss(agent: Agent, rng: Rng):
        agent.number = rng.chance(0.5)

    def finish(agent: Agent, episode: Episode):
        agent.reward = agent.number * (episode.tick == 99)
        if agent.number == 0:
            episode.end()

    result = simbridge.evaluate(game(finish, reset=[toss], spawn=[Agent()], plugins=[mind()]), episodes=4000)
    assert result["mean_return"] == pytest.approx(0.5, abs=0.025)
    assert result["mean_length"] == pytest.approx(1 + 99 * result["mean_return"])
    assert result["ci95"] == pytest.approx(1.96 * 0.5 / 4000**0.5, rel=0.01)


def duel(agents: Query[Agent], episode: Episode):
    """The higher choice wins."""
    for agent in agents:
        for other in agents:
            if other is not agent:
                agent.reward += agent.choice - other.choice
                agent.won = agent.choice > other.choice
    episode.end()


def choose_one(me: Agent):
    me.choice = 1


DUEL = game(
    duel, spawn=[Agent(), Agent(number=1)], plugins=[mind(actions={"choice": 3}, team="number", script=choose_one)]
)


@pytest.mark.parametrize("opponent", ["script", "random", "past", "a run"])
def test_only_learning_slots_are_trained_on(opponent):
    opponent = str(train(DUEL).run) if opponent == "a run" else opponent
    result = train(DUEL, control={"agent": f"learn,{opponent}"})
    assert result.steps == rows_of(result)[0]["brains"]["agent"]["episodes"] == 8 * 15


def test_a_learner_beats_the_script_from_both_sides_and_its_rating_rises():
    result = train(DUEL, 6000, {"self_play.snapshot_every": 5}, control={"agent": ["learn,script", "learn,past"]})
    assert simbridge.evaluate(result, game=DUEL, episodes=50)["win_rate"] == 1
    assert simbridge.evaluate(result, game=DUEL, episodes=50, against=result)["win_rate"] == 0
    assert simbridge.evaluate(DUEL, against="random", episodes=3000)["win_rate"] == pytest.approx(1 / 3, abs=0.03)
    assert rows_of(result)[-1]["brains"]["agent"]["elo"] > 1050


def test_a_side_that_never_got_to_move_still_wins():
    def ask_the_first(agents: Query[Agent]):
        agents[0].request_decision()

    def resign(agents: Query[Agent], episode: Episode):
        agents[0].reward, agents[1].reward, agents[1].won = -1.0, 1.0, True
        episode.end()

    turns = [mind(on_demand=True, team="number")]
    result = simbridge.evaluate(game(resign, reset=[ask_the_first], spawn=[Agent(), Agent(number=1)], plugins=turns))
    assert (result["win_rate"], result["mean_return"]) == (0.5, 0)
    with pytest.raises(simbridge.GameError, match="No learning brain has made a decision"):
        train(game(resign, spawn=[Agent(), Agent(number=1)], plugins=turns))


def test_a_lead_is_not_a_win_until_the_end():
    def lead_at_first(agent: Agent, episode: Episode):
        agent.won = episode.tick == 0

    worlds = Worlds(game(lead_at_first, spawn=[Agent()], plugins=[mind()]))
    worlds.step()
    assert not worlds.port().won.any()


def test_lineups_take_worlds_and_sides_in_turn():
    seats = rows_by_player("agent", Worlds(DUEL, 4).port(), [["a"], ["a", "b"]])
    assert {name: rows.tolist() for name, rows in seats.items()} == {"a": [0, 1, 2, 4, 5, 7], "b": [3, 6]}


def always(choice, policy):
    policy.arrays()["layers.0.bias"][:3] = 50 * (np.arange(3) == choice)


def against_past_selves(worlds, config):
    """Returns a policy that has every first seat and picks 0, a pool of its past selves, and the worlds they drive."""
    port = worlds.port()
    policy = simbridge.Policy(port.encoder, port.action_mapper, simbridge.NetworkConfig(hidden=()))
    always(0, policy)
    rows = np.arange(0, len(port.actions), 2), np.arange(1, len(port.actions), 2)
    pool = OpponentPool(policy, port, rows, worlds.ended, config, seed=0)
    drivers = [Driver(port, own, actor, ActMode.EXPLORE) for own, actor in zip(rows, (policy, pool), strict=True)]
    return policy, pool, DrivenEnv(worlds, drivers)


def test_opponents_change_only_at_resets():
    worlds = Worlds(DUEL, 50)
    policy, pool, driven = against_past_selves(worlds, SelfPlayConfig(pool_size=1))
    always(2, policy)
    assert (pool.snapshot_if_due(19), pool.snapshot_if_due(20)) == (False, True)
    tick = Tick(driven, step=lambda: np.less(np.arange(50), 10, out=worlds.ended))
    for newest in 0, 10:
        tick.run()
        assert worlds.port().actions[1::2, 0].tolist() == [2] * newest + [0] * (50 - newest)


def test_the_rating_follows_elo_and_old_selves_are_dropped():
    policy, pool, driven = against_past_selves(Worlds(DUEL, 50), SelfPlayConfig(pool_size=1, snapshot_every=1))
    always(2, policy)
    Tick(driven).run()
    assert pool.rating == 1000 + 50 * 2 * 0.5  # fifty wins at even odds
    Tick(driven).run()
    assert pool.rating == pytest.approx(1050 + 50 * 2 / (1 + 10 ** (50 / 400)))
    for updates in range(1, 5):
        pool.snapshot_if_due(updates)
        Tick(driven).run()
    assert list(pool.members) == [3, 4]


def test_a_curriculum_moves_on_at_its_thresholds():
    class Rules(Settings):
        prize: float = 100.0

    def award(agent: Agent, rules: Rules):
        agent.reward += rules.prize

    plugin = game(award, spawn=[Agent()], plugins=[mind(), lambda app: app.add_settings(Rules)], time_limit=1)
    lessons = [{"game": {"prize": 1}, "until": 0.5}, {"game": {"prize": 2}, "until": 1.5}]
    rows = rows_of(train(plugin, 720, {"curriculum": lessons}))
    assert [row["lesson"] for row in rows] == [0, 1, 1, 2, 2, 2]
    assert [rows[k]["brains"]["agent"]["mean_return"] for k in (0, 2, 4)] == [1, 2, 100]
    harder = [{"game": {"prize": 1000}, "until": 1}, {"game": {"prize": 0}, "until": 1}]
    assert rows_of(train(plugin, 720, {"curriculum": harder}))[-1]["lesson"] == 1


def test_two_runs_in_one_second_and_the_later_checkpoint(monkeypatch):
    monkeypatch.setattr("time.strftime", lambda _: "-noon")
    first, second = train(THREE_STEPS), train(THREE_STEPS)
    assert first.run != second.run
    for name in "9", "10", "11.partial":
        (first.run / "checkpoints" / name).mkdir()
    assert [path.name for path in Run(first).checkpoints()][:2] == ["9", "10"]


def test_out_never_overwrites():
    train(THREE_STEPS, out="run")
    before = Path("run/metrics.jsonl").read_bytes()
    with pytest.raises(RunError, match="exists already"):
        train(THREE_STEPS, out="run")
    assert Path("run/metrics.jsonl").read_bytes() == before


def test_a_runs_config_repeats_the_run():
    first = train(DUEL, 500, {"ppo.gamma": 0.5}, seed=4)
    again = simbridge.train(DUEL, config=first.run / "config.toml", progress=False)
    other = simbridge.train(
        DUEL, config=first.run / "config.toml", overrides={"ppo.learning_rate": 0.01}, progress=False
    )
    weights = [simbridge.load_policy(run).network.parameters.tolist() for run in (first, again, other)]
    assert weights[0] == weights[1] != weights[2]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_run(number):
    presses = [number]
    with pytest.raises(KeyboardInterrupt, match="--resume run"):
        train(THREE_STEPS, 30_000, out="run", recorders=[lambda _: presses and signal.raise_signal(presses.pop())])
    assert 0 < int(Run("run").checkpoints()[-1].name) < 1000


def test_damaged_and_future_runs_are_named():
    run = train(THREE_STEPS).run
    file = Run(run).checkpoint_of("agent")
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(RunError, match=r"Cannot read the checkpoint .*agent\.safetensors"):
        simbridge.load_policy(run)
    (run / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(RunError, match="run format 99"):
        simbridge.load_policy(run)


def test_pythons_spelling_of_false_is_not_a_word():
    assert parse_assignments(["a=False", "b=false", "c='False'"]) == {"a": False, "b": False, "c": "False"}


def test_later_layers_and_then_named_brains_win():
    typed = parse_assignments(["ppo.gamma=0.5", "brains.b.ppo.gamma = 0.25", "network.activation=relu", "steps=1e6"])
    config = resolve([{"brains": {"a": {"ppo": {"gamma": 0.1}}}, "num_envs": 3}, typed, {"ppo.n_envs": 7}], "ab")
    assert [brain.hyperparameters["gamma"] for brain in config.brains.values()] == [0.5, 0.25]
    assert (config.steps, config.num_envs, config.brains["a"].network.activation) == (1_000_000, 7, "relu")
    assert config.brains["b"].hyperparameters["schedule_steps"] == 1_000_000


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("ppo.gama=1", "Did you mean 'ppo.gamma'"),
        ("netwrk.hidden=[1]", "Did you mean 'network'"),
        ("ppo.gamma=2", "ppo.gamma takes a number from 0 to 1"),
        ("ppo.n_steps=many", "ppo.n_steps: Expected `int`"),
        ("network.activation=swish", "Unknown network.activation 'swish'"),
        ("brains.c.ppo.gamma=1", "Unknown brain 'c'"),
        ("ppo=3", "ppo is a table"),
        ("steps=-1", "steps takes a whole number from 0 up"),
        ("steps=0", "steps or seconds above 0"),
        ("sac.entropy_coef=often", "takes .auto. or a number"),
        ("gamma", "KEY=VALUE"),
    ],
)
def test_bad_settings_are_named(assignment, message):
    with pytest.raises(UsageError, match=message):
        resolve([parse_assignments([assignment])], "ab", "sac" if assignment.startswith("sac") else "ppo")


def test_a_runs_config_with_more_steps_gets_a_longer_schedule():
    longer = simbridge.train(THREE_STEPS, config=train(THREE_STEPS, 100).run / "config.toml", steps=300, progress=False)
    assert Run(longer).config.brains["agent"].hyperparameters["schedule_steps"] == 300


def test_steps_typed_as_text_set_the_schedule_too():
    config = resolve([{"steps": 150_000}, {"steps": "2000", "seconds": "0"}], ["a"])
    assert (config.steps, config.brains["a"].hyperparameters["schedule_steps"]) == (2000, 2000)
