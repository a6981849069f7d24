import pygame

from simbridge import App, Episode, Position, Query, Render, draw_text

from ..palette import BLUE, DIM, LINE, NIGHT, RED, SLATE, WHITE, YELLOW
from .rules import HALF_HEIGHT, HALF_WIDTH, Bullet, Enemy, Player, Rock, Waves

SCALE, TOP = 440, 44
WIDTH, HEIGHT = int(2 * HALF_WIDTH * SCALE), int(2 * HALF_HEIGHT * SCALE) + TOP


def pixel(place: Position) -> pygame.Vector2:
    return pygame.Vector2((HALF_WIDTH + place.x) * SCALE, TOP + (HALF_HEIGHT - place.y) * SCALE)


def draw_floor(screen: pygame.Surface, rocks: Query[Rock]) -> None:
    screen.fill(NIGHT)
    for line in range(0, WIDTH, 44):
        screen.fill((26, 30, 43), (line, 0, 1, HEIGHT))
        screen.fill((26, 30, 43), (0, line, WIDTH, 1))
    for rock in rocks:
        pygame.draw.aacircle(screen, LINE, pixel(rock), rock.radius * SCALE)
        pygame.draw.aacircle(screen, SLATE, pixel(rock), rock.radius * SCALE - 5)


def draw_fighters(screen: pygame.Surface, player: Player, enemies: Query[Enemy], bullets: Query[Bullet]) -> None:
    for bullet in bullets:
        pygame.draw.aaline(screen, YELLOW, pixel(bullet), pixel(bullet) - (bullet.vx * SCALE, -bullet.vy * SCALE), 3)
        pygame.draw.aacircle(screen, YELLOW, pixel(bullet), 4)
    for enemy in enemies:
        spike = pygame.Vector2(enemy.radius * SCALE, 0).rotate(3 * enemy.age)
        pygame.draw.polygon(
            screen, RED, [pixel(enemy) + spike.rotate(30 * k) * (1.2 - k % 2 * 0.45) for k in range(12)]
        )
        pygame.draw.aacircle(screen, WHITE, pixel(enemy), 7)
        pygame.draw.aacircle(screen, NIGHT, pixel(enemy) + (3 * enemy.move_x, -3 * enemy.move_y), 3)
    if aim := pygame.Vector2(player.aim_x, -player.aim_y):
        pygame.draw.aaline(screen, WHITE, pixel(player), pixel(player) + 28 * aim.normalize(), 7)
    pygame.draw.aacircle(screen, BLUE, pixel(player), player.radius * SCALE)
    pygame.draw.aacircle(screen, WHITE, pixel(player), 7)


def draw_scores(screen: pygame.Surface, player: Player, waves: Waves, episode: Episode) -> None:
    screen.fill(SLATE, (0, 0, WIDTH, TOP))
    for heart in range(Player.health):
        pygame.draw.aacircle(screen, BLUE if heart < player.health else LINE, (24 + 26 * heart, TOP / 2), 9)
    draw_text(screen, f"Wave {waves.number}      Shot {player.kills}", (WIDTH / 2, TOP / 2 + 2), 32, WHITE)
    draw_text(screen, f"{(episode.time_limit - episode.tick) // 60} s", (WIDTH - 16, TOP / 2 + 2), 30, DIM, "midright")


def drawing(app: App) -> None:
    app.window_size = WIDTH, HEIGHT
    app.add_systems(Render, draw_floor, draw_fighters, draw_scores)
