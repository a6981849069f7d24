"""An ordinary pygame game, which knows nothing of simbridge. Guard the gold from thieves, with the mouse."""

import random

import pygame

SIZE = 600
CENTRE = pygame.Vector2(SIZE / 2, SIZE / 2)


class Thief:
    def __init__(self, position):
        self.position = position
        self.heading = pygame.Vector2()
        self.frames_left = 600
        self.fate = None

    def update(self, guard):
        self.position += 2.6 * self.heading
        self.frames_left -= 1
        if self.position.distance_to(guard) < 30:
            self.fate = "caught"
        elif self.position.distance_to(CENTRE) < 40:
            self.fate = "rich"
        elif self.frames_left == 0 or self.position.distance_to(CENTRE) > SIZE:
            self.fate = "lost"


class Game:
    def __init__(self, seed=None):
        self.random = random.Random(seed)
        self.guard = CENTRE + (0, 90)
        self.mouse = None
        self.thieves = []
        self.gold = 12
        self.frames = 0

    def update(self):
        """With nobody at the mouse, the guard runs at the thief who is nearest to the gold."""
        if self.frames % 70 == 0 and len(self.thieves) < 6:
            self.thieves.append(Thief(CENTRE + pygame.Vector2(SIZE / 2, 0).rotate(self.random.uniform(0, 360))))
        self.frames += 1
        nearest = min((thief.position for thief in self.thieves), key=CENTRE.distance_to, default=CENTRE)
        self.guard.move_towards_ip(self.mouse or nearest, 4 if self.mouse else 1.2)
        for thief in self.thieves:
            thief.update(self.guard)
            self.gold -= thief.fate == "rich"
        self.thieves = [thief for thief in self.thieves if not thief.fate]

    def draw(self, screen):
        screen.fill((20, 23, 33))
        for coin in range(self.gold):
            pygame.draw.aacircle(screen, (250, 214, 96), CENTRE + pygame.Vector2(2 * coin, 0).rotate(137 * coin), 7)
        for thief in self.thieves:
            pygame.draw.aacircle(screen, (244, 96, 104), thief.position, 12)
        pygame.draw.aacircle(screen, (86, 180, 250), self.guard, 19)


def main(before_frame=lambda game: None):
    screen, clock, game = pygame.display.set_mode((SIZE, SIZE)), pygame.time.Clock(), Game()
    while not pygame.event.get(pygame.QUIT):
        game.mouse = pygame.mouse.get_pos() if pygame.mouse.get_focused() else None
        before_frame(game)
        game.update()
        game.draw(screen)
        pygame.display.flip()
        clock.tick(60)
        game = game if game.gold > 0 else Game()
