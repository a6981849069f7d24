"""Two against two. The team with more goals after a minute, or the first to three, wins."""

import math
from typing import Any

from simbridge import (
    App,
    Array,
    Body,
    Brain,
    Episode,
    Kind,
    Query,
    Reset,
    Rng,
    Sensor,
    Update,
    Wall,
    brain,
    clamp,
    distance,
    physics,
    wall,
)  # fmt: skip

HALF_LENGTH, HALF_WIDTH, HALF_GOAL, CORNER, NET = 1.0, 0.6, 0.22, 0.14, 0.1
RUN, KICK, KICK_REACH = 0.0011, 0.022, 0.025
GOALS_TO_WIN, MATCH = 3, 60 * 60


class Ball(Kind, Body):
    """The ball, which is lighter than a player."""

    radius: float = 0.028
    mass: float = 0.4
    drag: float = 0.015
    bounce: float = 0.6


class Player(Kind, Body, Brain):
    """A player, who cannot kick again for `recovering` ticks. `goals` is its team's score."""

    radius: float = 0.045
    drag: float = 0.09
    bounce: float = 0.0
    facing: float
    """1 for the team that attacks to the right, -1 for the other."""
    forward: int
    sideways: int
    kick: bool
    recovering: int
    goals: int


def kick_off(ball: Ball, players: Query[Player], rng: Rng) -> None:
    """Puts the ball on the middle line, and each player somewhere in its own half."""
    ball.x, ball.y, ball.vx, ball.vy = 0.0, rng.uniform(-0.3, 0.3), 0.0, 0.0
    for player in players:
        player.x, player.y = -player.facing * rng.uniform(0.3, 0.8), rng.uniform(-0.45, 0.45)
        player.vx = player.vy = 0.0


def run_and_kick(players: Query[Player], ball: Ball) -> None:
    """Speeds each player up as its brain has chosen, and lets it kick a ball that is within reach."""
    for player in players:
        push = RUN / math.sqrt(2) if player.forward and player.sideways else RUN
        player.vx += push * player.forward * player.facing
        player.vy += push * player.sideways
        player.recovering = max(player.recovering - 1, 0)
        gap = distance(player, ball)
        if player.kick and not player.recovering and 0 < gap < player.radius + ball.radius + KICK_REACH:
            ball.vx += KICK * (ball.x - player.x) / gap
            ball.vy += KICK * (ball.y - player.y) / gap
            player.recovering = 15


def referee(ball: Ball, players: Query[Player], episode: Episode, rng: Rng) -> None:
    """Counts goals, and ends the match once a team has enough.

    A goal pays 1 and costs the others 1. Moving the ball upfield pays a little, to get learning started.
    """
    goal = abs(ball.x) > HALF_LENGTH + ball.radius
    for player in players:
        player.reward += 0.2 * ball.vx * player.facing
        if goal:
            player.reward += math.copysign(1.0, ball.x) * player.facing
            player.goals += ball.x * player.facing > 0
    if goal:
        kick_off(ball, players, rng)
    left, right = players[0].goals, players[-1].goals
    for player in players:
        player.won = (left - right) * player.facing > 0
    if max(left, right) == GOALS_TO_WIN and not goal:  # a tick later, so that the final score is seen
        episode.end()


def see_self_and_ball(
    me: Player, ball: Ball
) -> tuple[float, float, float, float, float, float, float, float, float, float, float]:
    """Returns where a player and the ball are, mirrored so that every player attacks to the right."""
    x, y, gap = (ball.x - me.x) * me.facing, ball.y - me.y, distance(me, ball) + 1e-6
    return me.x * me.facing, me.y, me.vx * me.facing, me.vy, x, y, x / gap, y / gap, gap, ball.vx * me.facing, ball.vy


def see_others(me: Player, players: Query[Player], ball: Ball, out: Array[float]) -> None:
    """Fills a row for the team mate, and then one for each of the two rivals."""
    rival_row = 1
    for other in players:
        if other is not me:
            row = 0 if other.facing == me.facing else rival_row
            rival_row += row > 0
            out[row, 0], out[row, 1] = (other.x - me.x) * me.facing, other.y - me.y
            out[row, 2], out[row, 3], out[row, 4] = other.vx * me.facing, other.vy, distance(other, ball)


def attack_or_keep_goal(me: Player, players: Query[Player], ball: Ball) -> None:
    """Sends the player nearer to the ball behind it to shoot, and keeps the other between ball and goal."""
    attacking = True
    for mate in players:
        attacking &= mate is me or mate.facing != me.facing or distance(me, ball) <= distance(mate, ball)
    x, y = ball.x + 6 * ball.vx, ball.y + 6 * ball.vy
    aim_x, aim_y = me.facing * (HALF_LENGTH + NET) - ball.x, -ball.y
    length = math.sqrt(aim_x**2 + aim_y**2) + 1e-6
    aim_x, aim_y = aim_x / length, aim_y / length
    lined_up = ((ball.x - me.x) * aim_x + (ball.y - me.y) * aim_y) / (distance(me, ball) + 1e-6)
    if not attacking:
        x, y = -me.facing * (HALF_LENGTH - 0.12), clamp(0.6 * y, -HALF_GOAL, HALF_GOAL)
    elif lined_up < 0.8:
        round_by = math.copysign(0.1, (me.y - y) * aim_x - (me.x - x) * aim_y) * (lined_up < 0)
        x, y = x - 0.1 * aim_x - round_by * aim_y, y - 0.1 * aim_y + round_by * aim_x
    x, y = x - me.x - 4 * me.vx, y - me.y - 4 * me.vy
    slack = max(0.01, 0.4 * max(abs(x), abs(y)))
    me.forward = int(x * me.facing > slack) - int(x * me.facing < -slack)
    me.sideways = int(y > slack) - int(y < -slack)
    me.kick = lined_up > 0.8 or (ball.x * me.facing < 0 and (ball.x - me.x) * me.facing > 0)


def outline() -> list[tuple[float, float]]:
    """Returns the pitch's edge, anticlockwise, with its corners cut so that the ball cannot stick in them."""
    half = [(HALF_LENGTH - CORNER, -HALF_WIDTH), (HALF_LENGTH, CORNER - HALF_WIDTH), (HALF_LENGTH, -HALF_GOAL)]
    half += [(HALF_LENGTH + NET, -HALF_GOAL), (HALF_LENGTH + NET, HALF_GOAL)]
    half += [(x, -y) for x, y in reversed(half[:3])]
    return half + [(-x, -y) for x, y in half]


def boards(thickness: float = 0.2) -> list[Wall]:
    """Returns the walls that stand just outside the pitch's edge."""
    built = []
    for (x1, y1), (x2, y2) in zip(outline(), outline()[1:] + outline()[:1], strict=True):
        outward = thickness / 2 / math.dist((x1, y1), (x2, y2))
        x, y = (y2 - y1) * outward, (x1 - x2) * outward
        built.append(wall(x1 + x, y1 + y, x2 + x, y2 + y, thickness))
    return built


def goals(players: Query[Player]) -> int:
    """Measures the goals of both teams together."""
    return players[0].goals + players[-1].goals


def keys_for(left: str, right: str, up: str, down: str, kick: str) -> dict[str, dict[str, Any]]:
    """Returns one person's keys. Left and right are the screen's, whichever way the player faces."""
    forward = {left: lambda me: -round(me.facing), right: lambda me: round(me.facing)}
    return {"forward": forward, "sideways": {up: 1, down: -1}, "kick": {kick: True}}


def rules(app: App) -> None:
    """Declares the game's entities, systems and brain."""
    app.time_limit = MATCH
    app.spawn(Ball(), *(Player(facing=facing) for facing in (1, 1, -1, -1)), *boards())
    app.add_systems(Reset, kick_off)
    app.add_systems(Update, run_and_kick)
    app.add_plugins(physics())
    app.add_systems(Update, referee)
    app.add_metric(goals)
    app.add_plugins(
        brain(
            Player,
            sensor=(see_self_and_ball, Sensor(see_others, (3, 5))),
            actions={"forward": (-1, 0, 1), "sideways": (-1, 0, 1), "kick": bool},
            script=attack_or_keep_goal,
            keys=[keys_for("a", "d", "w", "s", "space"), keys_for("left", "right", "up", "down", "return")],
            team="facing",
            period=5,
        )
    )
