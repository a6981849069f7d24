import numpy as np
import pytest

from simbridge import (
    Array,
    Between,
    Brain,
    Commands,
    Episode,
    GameError,
    Kind,
    Query,
    Rng,
    Sensor,
    TickError,
    Update,
    UsageError,
    Worlds,
    brain,
    stacked,
)  # fmt: skip
from tiny import Agent, after, game, mind


def count(agents: Query[Agent]):
    for agent in agents:
        agent.number += 1
        agent.reward += 1


def transitions(worlds, ticks, brain_name=None):
    """(tick, slot, reward, next observation, terminated, truncated) of every decision that closes."""
    found = []
    for tick in range(1, ticks + 1):
        worlds.step()
        batch = worlds.experiences(brain_name)
        columns = batch.slots, batch.rewards, batch.next_observations[:, 0], batch.terminated, batch.truncated
        found += [(tick, *row) for row in zip(*(column.tolist() for column in columns), strict=True)]
    return found


def test_the_time_limit_truncates_and_keeps_the_final_observation(debug):
    worlds = Worlds(game(count, spawn=[Agent()], plugins=[mind()], time_limit=2), debug=debug)
    assert transitions(worlds, 2) == [(1, 0, 1, 1, False, False), (2, 0, 1, 2, False, True)]
    assert worlds.port().observations.tolist() == [[0]]
    assert worlds.episode_ends() == [(0, {})]


def test_a_period_sums_rewards_until_a_death(debug):
    def die(agent: Agent, commands: Commands):
        if agent.number == 6:
            commands.despawn(agent)

    worlds = Worlds(game(count, die, spawn=[Agent()], pools={Agent: 1}, plugins=[mind(period=4)]), debug=debug)
    assert transitions(worlds, 12) == [(4, 0, 4, 4, False, False), (6, 0, 2, 6, True, False)]


def test_an_action_holds_for_its_period(debug):
    def add_choice(agent: Agent):
        agent.number = 10 * agent.number + agent.choice + 2 * agent.decided

    worlds = Worlds(game(add_choice, spawn=[Agent()], plugins=[mind(period=2)]), debug=debug)
    for action in 1, 0, 0, 1:
        worlds.step([action])
    assert worlds[0].single(Agent).number == 3120


def test_two_deaths_give_seven_transitions_and_one_penalty_each(debug):
    def die(agents: Query[Agent], episode: Episode, commands: Commands):
        for agent in agents:
            if agent.number == episode.tick + 1:
                agent.reward -= 1
                commands.despawn(agent)

    plugin = game(die, spawn=[Agent(number=2), Agent(number=5)], pools={Agent: 2}, plugins=[mind()])
    found = transitions(Worlds(plugin, debug=debug), 9)
    assert len(found) == 7
    assert [row[:3] for row in found if row[4]] == [(2, 0, -1), (5, 1, -1)]
    assert sum(row[2] for row in found) == -2


def test_a_newborn_decides_at_once_in_a_slot_that_starts_clean(debug):
    def replace(agents: Query[Agent], commands: Commands, episode: Episode):
        for agent in agents:
            if agent.number == 2:
                commands.despawn(agent)
        if episode.tick in (1, 2):
            commands.try_spawn(Agent(number=50.0))

    def see(me: Agent) -> float:
        return me.number

    plugin = game(count, replace, spawn=[Agent()], pools={Agent: 1}, plugins=[mind(sensor=stacked(3, see))])
    worlds, seen = Worlds(plugin, debug=debug), []
    for _ in range(4):
        worlds.step()
        seen.append(worlds.action_requests().observations.tolist())
    assert seen == [[[0, 0, 1]], [], [[50, 50, 50]], [[50, 50, 51]]]


def test_stacked_frames_do_not_cross_a_reset(debug):
    def see(me: Agent) -> tuple[float, float]:
        return me.number, -me.number

    worlds = after(
        3, game(count, spawn=[Agent(number=1)], plugins=[mind(sensor=stacked(2, see))], time_limit=3), debug=debug
    )
    assert worlds.port().final_observations.tolist() == [[3, -3, 4, -4]]
    assert worlds.port().observations.tolist() == [[1, -1, 1, -1]]


def test_the_loser_of_a_turn_gets_the_penalty_on_its_last_transition(debug):
    def begin(agents: Query[Agent]):
        agents[0].request_decision()

    def take_turn(agents: Query[Agent], episode: Episode):
        mover, other = agents[episode.tick % 2], agents[1 - episode.tick % 2]
        other.request_decision()
        if episode.tick == 2:
            mover.reward, other.reward, mover.won = 1.0, -1.0, True
            episode.end()

    plugin = game(
        take_turn, reset=[begin], spawn=[Agent(), Agent(number=1)], plugins=[mind(on_demand=True, team="number")]
    )
    worlds = Worlds(plugin, debug=debug)
    assert transitions(worlds, 3) == [(2, 0, 0, 0, False, False), (3, 0, 1, 0, True, False), (3, 1, -1, 1, True, False)]
    assert worlds.port().won.tolist() == [True, False]
    assert worlds.action_requests().slots.tolist() == [0]


class Car(Kind, Brain):
    gear: int
    horn: bool
    steer: float


def see_gear(me: Car, out: Array[float]):
    out[me.gear % 3] = 1


def allow_low_gears(me: Car, allowed: Array[bool]):
    allowed[2] = False
    allowed[0] = allowed[1] = not me.horn


def two_brains(script=None):
    actions = {"steer": Between(-1, 1), "gear": [1, 5, 6], "horn": bool}
    car = brain(Car, sensor=Sensor(see_gear, (3,)), actions=actions, masks={"gear": allow_low_gears}, script=script)
    return game(spawn=[Car(), Agent(), Car()], plugins=[car, mind()])


def test_several_brains_with_branches_and_a_range(debug):
    worlds = Worlds(two_brains(), 2, debug=debug)
    worlds.step({"car": [[0, 0, 0], [0, 0, 0], [0, 0, 0.25], [1, 0, -7]], "agent": [0, 1]})
    assert [(car.gear, car.steer) for car in worlds[1].query(Car)] == [(1, 0.25), (5, -1)]
    assert [world.single(Agent).choice for world in worlds] == [0, 1]
    assert worlds.port("car").observations[2:].tolist() == [[0, 1, 0], [0, 0, 1]]
    assert worlds.port("car").masks[0].tolist() == [True, True, False, True, True]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([3, 0, 0], "action 'gear' of the brain 'car' .* from 0 to 2"),
        ([0.5, 0, 0], "from 0 to 2"),
        ([2, 0, 0], "mask forbids"),
        ([0, 0, np.nan], "action 'steer' .*NaN"),
        ([0, 1, 0], "mask 'gear' of the brain 'car' .*no choice"),
    ],
)
def test_bad_actions_and_an_empty_mask_name_the_brain(action, message, debug):
    with pytest.raises(TickError, match=message):
        Worlds(two_brains(), debug=debug).step({"car": [action, action]})


def test_a_script_drives_only_its_slots_and_reports_its_actions(debug):
    def drive(me: Car):
        me.gear, me.steer = 5, 0.5

    worlds = Worlds(two_brains(drive), debug=debug)
    worlds.port("car").scripted[1] = True
    worlds.step()
    assert worlds.port("car").actions.tolist() == [[0, 0, 0], [1, 0, 0.5]]
    assert [car.gear for car in worlds[0].query(Car)] == [1, 5]


def wander(agent: Agent, rng: Rng):
    agent.number += rng.random() + agent.choice


def test_a_seed_and_the_actions_replay_a_scripted_episode():
    def toss(me: Agent, rng: Rng):
        me.choice = rng.integer(0, 2)

    plugin = game(wander, spawn=[Agent()], plugins=[mind(script=toss)])
    scripted, replayed = Worlds(plugin, 8, seed=3), Worlds(plugin, 8, seed=3)
    scripted.port().scripted[:] = True
    for _ in range(20):
        scripted.step()
        replayed.step(scripted.port().actions)
    assert np.array_equal(scripted.port().observations, replayed.port().observations)
    assert len(np.unique(scripted.port().actions)) == 2


def test_an_entity_spawns_into_a_seat_of_its_own_side(debug):
    def respawn(agents: Query[Agent], commands: Commands, episode: Episode):
        for agent in agents:
            if episode.tick == 0:
                commands.despawn(agent)
        if episode.tick == 1:
            commands.spawn(Agent(number=2.0))

    plugin = game(respawn, spawn=[Agent(number=1), Agent(number=2)], pools={Agent: 4}, plugins=[mind(team="number")])
    worlds = after(2, plugin, debug=debug)
    assert worlds.port().sides == (0, 1, 0, 1)
    assert worlds.action_requests().slots.tolist() == [1]


def test_snapshots_and_chosen_resets():
    plugin = game(wander, spawn=[Agent()], plugins=[mind()], time_limit=7)
    worlds = after(5, plugin, 70)
    saved, expected = worlds.snapshot(), transitions(worlds, 5)
    worlds.restore(saved)
    assert transitions(worlds, 5) == expected
    with pytest.raises(UsageError, match="not a snapshot of this game"):
        Worlds(plugin, 3).restore(saved)

    worlds.restore(saved)
    worlds.reset(seed=9, worlds=[65])
    mixed, fresh = transitions(worlds, 5), transitions(Worlds(plugin, 70, seed=9), 5)
    assert mixed == [new if new[1] == 65 else old for old, new in zip(expected, fresh, strict=True)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"actions": {"choise": 2}}, "Did you mean 'choice'"),
        ({"actions": {"choice": Between(0, 1)}}, "cannot hold its action"),
        ({"sensor": lambda me: 1}, "must say how many numbers"),
        ({"team": "number"}, "different values"),
        ({"keys": {"choice": {"a": 7}}}, "not a choice"),
    ],
)
def test_a_wrong_brain_is_explained(options, message):
    with pytest.raises(GameError, match=message):
        Worlds(game(spawn=[Agent()], plugins=[mind(**options)]))


def test_a_sensor_must_return_what_it_says():
    def see(me: Agent) -> tuple[float, float]:
        return me.number, 1.0, 2.0

    with pytest.raises(GameError, match="must return 2 numbers, but returns 3"):
        Worlds(game(spawn=[Agent()], plugins=[mind(sensor=see)]))


def test_a_sensor_that_fills_all_shows_zeros_while_its_entity_is_absent(debug):
    class Ball(Kind):
        x: float

    def see_ball(me: Agent, ball: Ball, out: Array[float]):
        out[0] = ball.x

    def pop(ball: Ball, commands: Commands):
        commands.despawn(ball)

    def ball_game(app):
        app.time_limit = 50
        app.spawn(Agent(), Ball(x=7.0))
        app.add_pool(Ball, 1)
        app.add_systems(Update, pop)
        app.add_plugins(mind(sensor=Sensor(see_ball, (1,), fills_all=True)))

    worlds = Worlds(ball_game, debug=debug)
    assert worlds.port().observations.item() == 7
    worlds.step([0])
    assert worlds.port().observations.item() == 0
