"""The game of marbles.replay, which has gravity, over forty bodies and choices that 32 bits cannot hold."""

import pygame

from simbridge import Body, Brain, Kind, Render, Update, brain, physics, walls_around


class Marble(Kind, Body):
    radius: float = 0.04


class Plough(Kind, Body, Brain):
    push: float


def drive(plough: Plough):
    plough.vx += plough.push * 0.013
    plough.reward += plough.x


def see(me: Plough) -> float:
    return me.x


def draw(screen: pygame.Surface):
    screen.fill("black")


def marbles(app):
    app.time_limit = 100
    app.spawn(Plough(y=-0.9, half_width=0.1, half_height=0.1), *walls_around(1, 1))
    app.spawn(*(Marble(x=k / 25 - 0.9, y=k % 5 / 10) for k in range(45)))
    app.add_systems(Update, drive)
    app.add_systems(Render, draw)
    keys = {"push": {"left": -0.3, "right": 0.3}}
    app.add_plugins(physics((0, -0.001)), brain(Plough, sensor=see, actions={"push": [-0.3, 0.0, 0.3]}, keys=keys))
