"""Systems that read events only now and then, and queries that are read by index."""

import pytest

from simbridge import (
    App,
    Array,
    Commands,
    Component,
    Episode,
    Event,
    Events,
    GameError,
    Kind,
    Query,
    Resource,
    SimbridgeError,
    Update,
    Without,
    array,
)  # fmt: skip
from tiny import after, game


class Coin(Event):
    worth: int


class Bank(Resource):
    total: int
    visits: int


def earn(coins: Events[Coin], episode: Episode):
    coins.send(Coin(worth=episode.tick + 1))


def pay_in(coins: Events[Coin], bank: Bank):
    for coin in coins:
        bank.total += coin.worth


def is_payday(episode: Episode):
    return episode.tick % 5 == 4


def banking(capacity, *entries):
    def plugin(app):
        app.add_event(Coin, capacity)
        for system, conditions in entries:
            app.add_systems(Update, system, run_if=conditions)

    return game(plugins=[plugin])


def test_events_wait_for_a_reader_that_skips_ticks(debug):
    later = after(12, banking(4, (earn, ()), (pay_in, is_payday)), debug=debug)
    earlier = after(12, banking(5, (pay_in, is_payday), (earn, ())), debug=debug)
    assert [worlds[0].resource(Bank).total for worlds in (later, earlier)] == [55, 45]


def test_more_waiting_events_than_the_capacity_are_an_error(debug):
    with pytest.raises(SimbridgeError, match=r"pay_in.*waited.*capacity"):
        after(5, banking(3, (earn, ()), (pay_in, is_payday)), debug=debug)


def test_a_system_that_only_sends_may_skip_any_number_of_events():
    def bonus(coins: Events[Coin]):
        coins.send(Coin(worth=100))

    assert after(10, banking(2, (earn, ()), (bonus, is_payday), (pay_in, ())))[0].resource(Bank).total == 255


def test_a_condition_sees_the_events_of_a_later_sender():
    def any_coins(coins: Events[Coin]):
        return len(coins) > 0

    assert after(12, banking(2, (pay_in, any_coins), (earn, is_payday)))[0].resource(Bank).total == 15


class Numbered(Component):
    number: int


class Hidden(Component): ...


class Ant(Kind, Numbered): ...


class Bee(Kind, Numbered, may_have=[Hidden]): ...


class Cat(Kind, Numbered): ...


class Seen(Resource):
    count: int
    forwards: Array[int] = array(100)
    backwards: Array[int] = array(100)
    last_cat: int


def thin_out(ants: Query[Ant], bees: Query[Bee], episode: Episode, commands: Commands):
    for ant in ants:
        if ant.number % 3 == episode.tick:
            commands.despawn(ant)
    for bee in bees:
        if bee.number % 4 == episode.tick:
            commands.insert(bee, Hidden())


def number_at(things, place):
    return things[place].number


def look(things: Query[Numbered, Without[Hidden]], cats: Query[Cat], seen: Seen):
    seen.count, seen.last_cat = len(things), cats[-1].number
    for place in range(len(things)):
        seen.forwards[place], seen.backwards[place] = things[place].number, number_at(things, -1 - place)


def zoo(*systems):
    animals = [kind(number=start + n) for kind, start in ((Ant, 0), (Bee, 100), (Cat, 200)) for n in range(30)]
    return game(*systems, spawn=animals, pools={Ant: 40})


def test_indexing_follows_the_holes_in_several_kinds(debug):
    worlds = after(0, zoo(thin_out, look), debug=debug)
    for tick in range(3):
        worlds.step()
        expected = [n for n in range(30) if n % 3 >= tick] + [n for n in range(100, 130) if n % 4 >= tick]
        expected += range(200, 230)
        seen = worlds[0].resource(Seen)
        assert list(seen.forwards)[: seen.count] == expected
        assert list(seen.backwards)[: seen.count] == expected[::-1]
        assert seen.last_cat == 229


def test_an_index_past_the_living_entities_is_an_error(debug):
    def overreach(ants: Query[Ant]):
        ants[30].number = 0

    with pytest.raises(SimbridgeError, match="no entity at this index"):
        after(1, zoo(overreach), debug=debug)


def test_a_metric_needs_a_name_of_its_own():
    def episodes(bank: Bank):
        return bank.visits

    app = App()
    app.add_metric(is_payday)
    with pytest.raises(GameError, match="two metrics called `is_payday`"):
        app.add_metric(is_payday, "sum")
    with pytest.raises(GameError, match="cannot be called `episodes`"):
        app.add_metric(episodes)
