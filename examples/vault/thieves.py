"""Gives the thieves of vault.py a brain. `python thieves.py [RUN]` plays against them, and they learn meanwhile."""

import sys

import pygame
from vault import CENTRE, SIZE, Game, main

import simbridge


def see(game, thief) -> tuple[float, float, float, float]:
    return *(CENTRE - thief.position), *(game.guard - thief.position)


def steer(game, thief, angle):
    thief.heading = pygame.Vector2(1, 0).rotate(angle)


def reward(game, thief):
    return {"rich": 1, "caught": -0.3, "lost": -1}.get(thief.fate, thief.heading.dot(CENTRE - thief.position) / 30_000)


thieves = simbridge.PythonGame(
    make=Game, step=Game.update, npcs=lambda game: game.thieves, end=lambda game: game.gold <= 0,
    observe=see, actions=range(0, 360, 45), act=steer, reward=reward, capacity=6, period=6,
    draw=Game.draw, window_size=(SIZE, SIZE), title="Vault", training={"steps": 300_000},
)  # fmt: skip

if __name__ == "__main__":
    main(thieves.live(*sys.argv[1:], learn=True).drive)
