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
    """The game's settings."""

    period: int = 4
    """Ticks from one decision to the next."""


class Move(IntEnum):
    """What the paddle can do in a tick."""

    LEFT, STAY, RIGHT = -1, 0, 1


class Ball(Kind, Position, Velocity):
    """The ball, which waits for `pause` ticks before each serve."""

    pause: int


class Paddle(Kind, Position, Brain):
    """The player, with the balls that it has left and the bricks that it has broken."""

    move: Move
    balls: int = 3
    broken: int


class Brick(Kind):
    """One brick of the wall. Rows count from the bottom."""

    column: int
    row: int


class Masonry(Resource):
    """The id of the brick in each place, so that the ball need not try them all."""

    brick_ids: Array[int] = array(COLUMNS, ROWS)


def lay_bricks(bricks: Query[Brick], masonry: Masonry) -> None:
    """Notes which brick lies where."""
    for brick in bricks:
        masonry.brick_ids[brick.column, brick.row] = brick.entity_id


def serve(ball: Ball, rng: Rng) -> None:
    """Puts the ball below the wall, bound downwards."""
    ball.x, ball.y, ball.pause = rng.uniform(0.3, 0.7), 0.55, PAUSE
    launch(ball, math.pi + rng.uniform(-0.5, 0.5), FIRST_SPEED)


def launch(ball: Ball, angle_from_up: float, speed: float) -> None:
    """Sends the ball off in a direction."""
    ball.vx, ball.vy = speed * math.sin(angle_from_up), speed * math.cos(angle_from_up)


def steer(paddle: Paddle) -> None:
    """Moves the paddle as its brain has chosen."""
    paddle.x = clamp(paddle.x + paddle.move * PADDLE_SPEED, REACH, 1 - REACH)


def fly(ball: Ball) -> None:
    """Moves the ball, and bounces it off the sides and the top."""
    moving = ball.pause == 0
    ball.pause = max(ball.pause - 1, 0)
    ball.x += ball.vx * moving
    ball.y += ball.vy * moving
    ball.vx = abs(ball.vx) if ball.x < 0 else -abs(ball.vx) if ball.x > 1 else ball.vx
    ball.vy = -abs(ball.vy) if ball.y > 1 else ball.vy


def smash(ball: Ball, paddle: Paddle, bricks: Query[Brick], masonry: Masonry, commands: Commands) -> None:
    """Breaks the brick that the ball is in, if there is one, and bounces the ball back."""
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
    """Returns or loses the ball, and ends the game when the wall or the last ball is gone.

    The further from its middle the paddle meets the ball, the flatter it goes. Each broken brick speeds it up.
    """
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
    """Returns the paddle's place, the ball's place and velocity, the gap between them, and the balls left."""
    return me.x, ball.x, ball.y, ball.vx, ball.vy, ball.x - me.x, float(me.balls)


def follow_ball(me: Paddle, ball: Ball) -> None:
    """Stays under the ball, a little ahead of it."""
    gap = ball.x + 4 * ball.vx - me.x
    me.move = Move.RIGHT if gap > REACH / 2 else Move.LEFT if gap < -REACH / 2 else Move.STAY


def follow(me: Paddle, mouse: Mouse) -> dict[str, Move]:
    """Moves a person's paddle towards the mouse."""
    return {"move": Move((mouse.x > me.x + REACH / 2) - (mouse.x < me.x - REACH / 2))}


def cleared(paddle: Paddle) -> float:
    """Measures the share of the wall that is broken."""
    return paddle.broken / (COLUMNS * ROWS)


def rules(app: App) -> None:
    """Declares the game's entities, systems and brain."""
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
