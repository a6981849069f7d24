"""Clear the wall with three balls. The field runs from 0 to 1 across and up."""

import math
from enum import IntEnum

from simbridge import (
    App,
    Array,
    Brain,
    Commands,
    Episode,
    Kind,
    Mouse,
    Position,
    Query,
    Reset,
    Resource,
    Rng,
    Settings,
    Update,
    Velocity,
    alive,
    array,
    brain,
    clamp,
)  # fmt: skip

COLUMNS, ROWS, WALL_BOTTOM, BRICK_HEIGHT = 18, 6, 0.66, 0.04
PADDLE_Y, REACH, PADDLE_SPEED = 0.06, 0.075, 0.018
FIRST_SPEED, TOP_SPEED, FLATTEST, PAUSE = 0.012, 0.022, 1.05, 45


class Rules(Settings):
    period: int = 4
    """Ticks from one decision to the next."""


class Move(IntEnum):
    LEFT, STAY, RIGHT = -1, 0, 1


class Ball(Kind, Position, Velocity):
    pause: int


class Paddle(Kind, Position, Brain):
    move: Move
    balls: int = 3
    broken: int


class Brick(Kind):
    column: int
    row: int


class Masonry(Resource):
    """Which brick lies where, so that the ball need not try them all."""

    brick_ids: Array[int] = array(COLUMNS, ROWS)


def lay_bricks(bricks: Query[Brick], masonry: Masonry) -> None:
    for brick in bricks:
        masonry.brick_ids[brick.column, brick.row] = brick.entity_id


def serve(ball: Ball, rng: Rng) -> None:
    ball.x, ball.y, ball.pause = rng.uniform(0.3, 0.7), 0.55, PAUSE
    launch(ball, math.pi + rng.uniform(-0.5, 0.5), FIRST_SPEED)


def launch(ball: Ball, angle_from_up: float, speed: float) -> None:
    ball.vx, ball.vy = speed * math.sin(angle_from_up), speed * math.cos(angle_from_up)


def steer(paddle: Paddle) -> None:
    paddle.x = clamp(paddle.x + paddle.move * PADDLE_SPEED, REACH, 1 - REACH)


def fly(ball: Ball) -> None:
    moving = ball.pause == 0
    ball.pause = max(ball.pause - 1, 0)
    ball.x += ball.vx * moving
    ball.y += ball.vy * moving
    ball.vx = abs(ball.vx) if ball.x < 0 else -abs(ball.vx) if ball.x > 1 else ball.vx
    ball.vy = -abs(ball.vy) if ball.y > 1 else ball.vy


def smash(ball: Ball, paddle: Paddle, bricks: Query[Brick], masonry: Masonry, commands: Commands) -> None:
    column, row = math.floor(ball.x * COLUMNS), math.floor((ball.y - WALL_BOTTOM) / BRICK_HEIGHT)
    if 0 <= row < ROWS and 0 <= column < COLUMNS and (brick := bricks.get(masonry.brick_ids[column, row])):
        commands.despawn(brick)
        paddle.reward += 1
        paddle.broken += 1
        if math.floor((ball.y - ball.vy - WALL_BOTTOM) / BRICK_HEIGHT) == row:
            ball.vx = -ball.vx
        else:
            ball.vy = -ball.vy


def hit_or_miss(ball: Ball, paddle: Paddle, episode: Episode, rng: Rng) -> None:
    """The further from its middle the paddle meets the ball, the flatter it goes. Each brick speeds it up."""
    if ball.y <= PADDLE_Y < ball.y - ball.vy and abs(ball.x - paddle.x) <= REACH:
        speed = min(FIRST_SPEED * (1 + paddle.broken / 50), TOP_SPEED)
        launch(ball, FLATTEST * (ball.x - paddle.x) / REACH, speed)
    elif ball.y < 0:
        paddle.balls -= 1
        paddle.reward -= 1
        serve(ball, rng)
    paddle.won = paddle.broken == COLUMNS * ROWS
    if paddle.won or paddle.balls == 0:
        episode.end()


def see(me: Paddle, ball: Ball) -> tuple[float, float, float, float, float, float, float]:
    return me.x, ball.x, ball.y, ball.vx, ball.vy, ball.x - me.x, float(me.balls)


def follow_ball(me: Paddle, ball: Ball) -> None:
    """Stays under the ball, a little ahead of it."""
    gap = ball.x + 4 * ball.vx - me.x
    me.move = Move.RIGHT if gap > REACH / 2 else Move.LEFT if gap < -REACH / 2 else Move.STAY


def follow(me: Paddle, mouse: Mouse) -> dict[str, Move]:
    return {"move": Move((mouse.x > me.x + REACH / 2) - (mouse.x < me.x - REACH / 2))}


def cleared(paddle: Paddle) -> float:
    return paddle.broken / (COLUMNS * ROWS)


def rules(app: App) -> None:
    app.time_limit = 60 * 60 * 4
    period = app.add_settings(Rules).period
    app.spawn(Ball(), Paddle(x=0.5, y=PADDLE_Y), *(Brick(column=c, row=r) for r in range(ROWS) for c in range(COLUMNS)))
    app.add_pool(Brick)
    app.add_systems(Reset, lay_bricks, serve)
    app.add_systems(Update, steer, fly, smash, hit_or_miss)
    app.add_metric(cleared)
    senses, keys = (see, alive(Brick)), {"move": {"left": Move.LEFT, "right": Move.RIGHT}}
    app.add_plugins(
        brain(Paddle, sensor=senses, actions={"move": Move}, script=follow_ball, keys=keys, mouse=follow, period=period)
    )
