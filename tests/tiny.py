"""Builds the smallest game that a test needs."""

from simbridge import Brain, Kind, Reset, Update, Worlds, brain


class Agent(Kind, Brain):
    choice: int
    number: float


def see_number(me: Agent) -> float:
    return me.number


def mind(**options):
    return brain(Agent, **{"sensor": see_number, "actions": {"choice": 2}, **options})


def game(*systems, spawn=(), reset=(), plugins=(), pools=None, time_limit=100):
    def tiny(app):
        app.time_limit = time_limit
        app.spawn(*spawn)
        for kind, capacity in (pools or {}).items():
            app.add_pool(kind, capacity)
        app.add_systems(Reset, *reset)
        app.add_systems(Update, *systems)
        app.add_plugins(*plugins)

    return tiny


def after(ticks, plugin, num_envs=1, **options):
    worlds = Worlds(plugin, num_envs, **options)
    for _ in range(ticks):
        worlds.step()
    return worlds
