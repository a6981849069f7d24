"""Draws Arena with pygame."""

import functools
import random
from dataclasses import dataclass

import pygame

from simbridge import App, Assets, DrawingState, Episode, Events, Frame, GameOver, Query, Render, Title, draw_text

from ..palette import BLUE, DIM, NIGHT, RED, SLATE, WHITE, YELLOW
from .rules import HALF_HEIGHT, HALF_WIDTH, Bullet, Enemy, Fired, Hit, NewWave, Player, Rock, Waves

SCALE, TOP = 440, 44
WIDTH, HEIGHT = int(2 * HALF_WIDTH * SCALE), int(2 * HALF_HEIGHT * SCALE) + TOP
FONT = "art/dots.ttf"


@dataclass
class Spark:
    """One particle of a burst, in pixels and seconds."""

    place: pygame.Vector2
    velocity: pygame.Vector2
    colour: tuple[int, int, int]
    seconds_left: float


class Effects(DrawingState):
    """The sparks and timers that exist only on the screen, and have no part in the rules."""

    def __init__(self) -> None:
        self.sparks: list[Spark] = []
        self.random = random.Random(0)
        self.flash = self.announcement = 0.0  # seconds left

    def burst(self, place: pygame.Vector2, colour: tuple[int, int, int], count: int) -> None:
        """Throws sparks in all directions from a place."""
        for _ in range(count):
            velocity = pygame.Vector2(self.random.uniform(40, 260), 0).rotate(self.random.uniform(0, 360))
            self.sparks.append(Spark(place.copy(), velocity, colour, self.random.uniform(0.2, 0.55)))


def pixel(x: float, y: float) -> pygame.Vector2:
    """Returns the pixel at which a point of the game is drawn."""
    return pygame.Vector2((HALF_WIDTH + x) * SCALE, TOP + (HALF_HEIGHT - y) * SCALE)


def stamp(screen: pygame.Surface, picture: pygame.Surface, place: pygame.Vector2 | tuple[float, float]) -> None:
    """Draws a picture with its centre at a place."""
    screen.blit(picture, picture.get_rect(center=place))


@functools.lru_cache(maxsize=128)
def resized(picture: pygame.Surface, side: int) -> pygame.Surface:
    """Returns a picture scaled to a square."""
    return pygame.transform.scale(picture, (side, side))


@functools.cache
def floor() -> pygame.Surface:
    """Returns the chequered floor, which is drawn only once."""
    tiles = pygame.Surface((WIDTH, HEIGHT))
    tiles.fill(NIGHT)
    for x in range(0, WIDTH, 44):
        for y in range(x // 44 % 2 * 44, HEIGHT, 88):
            tiles.fill((24, 28, 40), (x, y, 44, 44))
    return tiles


def react(fired: Events[Fired], hits: Events[Hit], waves: Events[NewWave], effects: Effects, assets: Assets) -> None:
    """Starts the sounds and effects for the events since the last frame."""
    for _ in fired:
        assets.play("art/shot.wav", 0.4)
    for hit in hits:
        assets.play("art/hurt.wav" if hit.hurt_player else "art/pop.wav")
        effects.burst(pixel(hit.x, hit.y), BLUE if hit.hurt_player else RED, 22)
        effects.burst(pixel(hit.x, hit.y), YELLOW, 8)
        effects.flash = max(effects.flash, 0.25 * hit.hurt_player)
    for _ in waves:
        assets.play("art/wave.wav", 0.6)
        effects.announcement = 1.2


def draw_floor(screen: pygame.Surface, rocks: Query[Rock], assets: Assets) -> None:
    """Draws the floor and the rocks."""
    screen.blit(floor())
    for rock in rocks:
        stamp(screen, resized(assets.picture("art/rock.png"), round(2 * rock.radius * SCALE)), pixel(rock.x, rock.y))


def draw_fighters(
    screen: pygame.Surface, player: Player, enemies: Query[Enemy], bullets: Query[Bullet], assets: Assets
) -> None:
    """Draws the bullets, the enemies and the player."""
    for bullet in bullets:
        tip = pixel(bullet.x, bullet.y)
        pygame.draw.line(screen, YELLOW, tip, tip - (bullet.vx * SCALE, -bullet.vy * SCALE), 4)
        screen.fill(WHITE, (tip - (3, 3), (6, 6)))
    for enemy in enemies:
        stamp(screen, assets.picture(f"art/bug_{enemy.age // 10 % 2}.png"), pixel(enemy.x, enemy.y))
    centre = pixel(player.x, player.y)
    if aim := pygame.Vector2(player.aim_x, -player.aim_y):
        pygame.draw.aaline(screen, WHITE, centre, centre + 29 * aim.normalize(), 7)
    stamp(screen, assets.picture("art/player.png"), centre)


def draw_effects(screen: pygame.Surface, effects: Effects, frame: Frame, waves: Waves, assets: Assets) -> None:
    """Advances and draws the sparks, the flash of a bite and a new wave's number."""
    for spark in effects.sparks:
        spark.place += spark.velocity * frame.seconds
        spark.velocity *= 0.02**frame.seconds
        spark.seconds_left -= frame.seconds
        screen.fill(
            spark.colour, pygame.Rect(0, 0, *[max(0, 2 + 10 * spark.seconds_left)] * 2).move_to(center=spark.place)
        )
    effects.sparks = [spark for spark in effects.sparks if spark.seconds_left > 0]
    if effects.flash > 0:
        pygame.draw.rect(screen, RED, (0, TOP, WIDTH, HEIGHT - TOP), 1 + int(40 * effects.flash))
    if effects.announcement > 0:
        draw_text(screen, f"Wave {waves.number}", (WIDTH / 2, TOP + 60), assets.font(FONT, 40), YELLOW)
    effects.flash -= frame.seconds
    effects.announcement -= frame.seconds


def draw_scores(screen: pygame.Surface, player: Player, waves: Waves, episode: Episode, assets: Assets) -> None:
    """Draws the bar with the player's health, the score and the clock."""
    screen.fill(SLATE, (0, 0, WIDTH, TOP))
    font, middle = assets.font(FONT, 24), TOP / 2 + 2
    for heart in range(Player.health):
        stamp(
            screen,
            assets.picture("art/heart.png" if heart < player.health else "art/lost_heart.png"),
            (26 + 32 * heart, TOP / 2),
        )
    draw_text(screen, f"Wave {waves.number}   Shot {player.kills}", (WIDTH / 2, middle), font, WHITE)
    draw_text(screen, str((episode.time_limit - episode.tick) // 60), (WIDTH - 16, middle), font, DIM, "midright")


def draw_card(screen: pygame.Surface, assets: Assets, heading: str, line: str, advice: str) -> None:
    """Dims the screen, and writes three lines over it."""
    screen.fill((90, 90, 100), special_flags=pygame.BLEND_RGB_MULT)
    draw_text(screen, heading, (WIDTH / 2 + 6, 176), assets.font(FONT, 96), RED)
    draw_text(screen, heading, (WIDTH / 2, 170), assets.font(FONT, 96), WHITE)
    draw_text(screen, line, (WIDTH / 2, 262), assets.font(FONT, 24), YELLOW)
    draw_text(screen, advice, (WIDTH / 2, 500), assets.font(FONT, 24), WHITE)


def draw_title(screen: pygame.Surface, assets: Assets) -> None:
    """Draws the title screen."""
    draw_card(screen, assets, "Arena", "Last one minute", "Press Space to start")
    for x, name in (-130, "bug_0"), (0, "player"), (130, "bug_1"):
        stamp(screen, resized(assets.picture(f"art/{name}.png"), 78), (WIDTH / 2 + x, 366))


def draw_game_over(screen: pygame.Surface, assets: Assets, player: Player, waves: Waves) -> None:
    """Draws how the game ended."""
    heading = "Survived" if player.health > 0 else "Game over"
    draw_card(screen, assets, heading, f"{player.kills} shot by wave {waves.number}", "Press Space to play again")


def drawing(app: App) -> None:
    """Declares the window and the systems that draw in it."""
    app.window_size, app.to_pixel, app.smoothing = (WIDTH, HEIGHT), pixel, 0.05
    app.add_systems(Render, react, draw_floor, draw_fighters, draw_effects, draw_scores)
    app.add_systems(Title, draw_title)
    app.add_systems(GameOver, draw_game_over)
