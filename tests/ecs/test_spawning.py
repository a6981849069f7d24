import copy

import numpy as np
import pytest

from simbridge import (
    Array,
    Commands,
    Component,
    Episode,
    Event,
    Events,
    Kind,
    Query,
    Resource,
    TickError,
    Without,
    Worlds,
    array,
)  # fmt: skip
from tiny import after, game


class Frozen(Component):
    ticks: int = 9


class Enemy(Kind, may_have=[Frozen]):
    name: int
    health: float = 3.0
    trail: Array[float] = array(2)


class Hunter(Kind):
    prey: Enemy | None
    seen: int


class Order(Resource):
    """Up to four commands, each a verb and an enemy's name."""

    verbs: Array[int] = array(4)
    names: Array[int] = array(4)
    refused: int
    visible: int
    thawed: int


NOTHING, SPAWN, DESPAWN, INSERT, REMOVE, TARGET = range(6)


def obey(order: Order, enemies: Query[Enemy], free: Query[Enemy, Without[Frozen]], hunter: Hunter, commands: Commands):
    order.refused = 0
    for k in range(4):
        verb, name = order.verbs[k], order.names[k]
        if verb == SPAWN and commands.try_spawn(Enemy(name=name)) is None:
            order.refused += 1
        for enemy in enemies:
            if enemy.name == name:
                if verb == DESPAWN:
                    commands.despawn(enemy)
                elif verb == INSERT:
                    commands.insert(enemy, Frozen(ticks=k))
                elif verb == REMOVE:
                    commands.remove(enemy, Frozen)
                elif verb == TARGET:
                    hunter.prey = enemy
    order.visible, order.thawed = len(enemies), len(free)


@pytest.mark.parametrize("capacity", [3, 12])
def test_commands_agree_with_a_plain_model(capacity, debug):
    worlds = Worlds(game(obey, spawn=[Hunter()], pools={Enemy: capacity}, time_limit=10_000), 2, debug=debug)
    random, names = np.random.default_rng(capacity), iter(range(1, 10_000))
    frozen_ticks, prey, refusals = {}, None, 0
    order = worlds[1].resource(Order)
    for _ in range(400):
        before, doomed, room, refused = copy.copy(frozen_ticks), set(), capacity - len(frozen_ticks), 0
        for k, verb in enumerate(random.choice(6, 4, p=[0.1, 0.25, 0.2, 0.2, 0.15, 0.1]).tolist()):
            name = next(names) if verb == SPAWN else int(random.choice([*before, 0]))
            order.verbs[k], order.names[k] = verb, name
            if verb == SPAWN and room:
                frozen_ticks[name], room = None, room - 1
            elif verb == SPAWN:
                refused += 1
            elif name and verb == DESPAWN:
                doomed.add(name)
            elif name and verb in (INSERT, REMOVE):
                frozen_ticks[name] = k if verb == INSERT else None
            elif name and verb == TARGET:
                prey = name
        frozen_ticks = {name: ticks for name, ticks in frozen_ticks.items() if name not in doomed}
        worlds.step()

        assert (order.refused, order.visible, order.thawed) == (refused, len(before), list(before.values()).count(None))
        found = {enemy.name: enemy.get(Frozen) for enemy in worlds[1].query(Enemy)}
        assert {name: part and part.ticks for name, part in found.items()} == frozen_ticks
        target = worlds[1].single(Hunter).prey
        assert (target and target.name) == (prey if prey in frozen_ticks else None)
        refusals += refused
    assert refusals > 0
    assert worlds[0].query(Enemy) == []


def test_a_spawn_starts_from_the_defaults_in_a_used_row(debug):
    def replace(enemies: Query[Enemy], commands: Commands, episode: Episode):
        for enemy in enemies:
            enemy.health, enemy.trail[1] = 0.0, 8.0
            commands.despawn(enemy)
            commands.despawn(enemy)
        if episode.tick == 1:
            commands.spawn(Enemy(name=2)).trail[0] = 5.0

    enemy = after(2, game(replace, spawn=[Enemy(name=1)], pools={Enemy: 1}), debug=debug)[0].single(Enemy)
    assert (enemy.name, enemy.health, list(enemy.trail)) == (2, 3, [5, 0])


def test_a_reference_knows_when_its_row_is_reused(debug):
    def hunt(hunter: Hunter, commands: Commands, episode: Episode):
        if hunter.prey:
            hunter.seen += hunter.prey.name
            commands.despawn(hunter.prey)
        if episode.tick == 1 and not hunter.prey:
            commands.spawn(Enemy(name=50))

    first = Enemy(name=7)
    world = after(4, game(hunt, spawn=[first, Hunter(prey=first)], pools={Enemy: 1}), debug=debug)[0]
    assert (world.single(Hunter).seen, world.single(Hunter).prey, world.single(Enemy).name) == (7, None, 50)


def test_a_system_is_skipped_while_its_single_entity_is_absent(debug):
    def meet(enemy: Enemy, hunter: Hunter, commands: Commands):
        hunter.seen += 1
        commands.despawn(enemy)

    assert after(5, game(meet, spawn=[Enemy(), Hunter()], pools={Enemy: 1}), debug=debug)[0].single(Hunter).seen == 1


def test_a_spawn_past_capacity_names_the_system_and_spares_other_worlds(debug):
    def breed(hunter: Hunter, commands: Commands):
        for _ in range(1 + hunter.seen):
            commands.spawn(Enemy())

    worlds = Worlds(game(breed, spawn=[Hunter()], pools={Enemy: 2}), 3, debug=debug)
    worlds[1].single(Hunter).seen = 2
    with pytest.raises(TickError, match=r"breed .* world 1\. OverflowError: the pool is full"):
        worlds.step()
    assert [len(world.query(Enemy)) for world in worlds] == [1, 2, 1]


def test_despawning_without_a_pool_says_how_to_declare_one(debug):
    def leave(hunter: Hunter, commands: Commands):
        commands.despawn(hunter)

    with pytest.raises(TickError, match=r"app\.add_pool"):
        after(1, game(leave, spawn=[Hunter(), Enemy()]), debug=debug)


class Ping(Event):
    number: int


class Heard(Resource):
    early: int
    late: int


def test_each_system_reads_each_event_once(debug):
    def early(pings: Events[Ping], heard: Heard):
        for ping in pings:
            heard.early = 10 * heard.early + ping.number

    def send(pings: Events[Ping], episode: Episode):
        pings.send(Ping(number=2 * episode.tick + 1))
        pings.send(Ping(number=2 * episode.tick + 2))

    def late(pings: Events[Ping], heard: Heard):
        for ping in pings:
            heard.late = 10 * heard.late + ping.number

    def with_capacity(capacity):
        return game(early, send, late, plugins=[lambda app: app.add_event(Ping, capacity)], time_limit=5)

    heard = after(4, with_capacity(2), debug=debug)[0].resource(Heard)
    assert (heard.early, heard.late) == (123456, 12345678)
    heard = after(6, with_capacity(2), debug=debug)[0].resource(Heard)
    assert (heard.early, heard.late) == (0, 12)
    with pytest.raises(TickError, match=r"send .*raise app\.add_event's capacity"):
        after(1, with_capacity(1), debug=debug)


def test_a_system_reads_its_own_events_at_the_next_tick(debug):
    def echo(pings: Events[Ping], heard: Heard, episode: Episode):
        pings.send(Ping(number=episode.tick + 1))
        for ping in pings:
            heard.late = 10 * heard.late + ping.number

    assert (
        after(4, game(echo, plugins=[lambda app: app.add_event(Ping, 1)]), debug=debug)[0].resource(Heard).late == 123
    )


def test_a_component_that_is_fixed_in_one_kind_and_optional_in_another(debug):
    class Statue(Kind, Frozen): ...

    def freeze(enemy: Enemy, frozen: Query[Frozen], commands: Commands):
        for one in frozen:
            one.ticks += 1
        if not enemy.has(Frozen):
            commands.insert(enemy, Frozen(ticks=0))

    world = after(3, game(freeze, spawn=[Statue(), Enemy()]), debug=debug)[0]
    assert [one.ticks for one in world.query(Frozen)] == [12, 2]
