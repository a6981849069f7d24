"""Pong, first to five points. The court runs from -1 to 1 across and from -0.6 to 0.6 up."""

from enum import IntEnum

from simbridge import App, Brain, Component, Episode, Kind, Mouse, Query, Reset, Rng, Update, brain, clamp

WALL, PADDLE_X, REACH, PADDLE_SPEED = 0.6, 0.92, 0.12, 0.02
SERVE_SPEED, TOP_SPEED, SPEED_UP, STEEPEST = 0.018, 0.07, 1.1, 1.1
POINTS_TO_WIN, PAUSE = 5, 40


class Position(Component):
    """A place on the court."""

    x: float
    y: float


class Move(IntEnum):
    """What a paddle can do in a tick."""

    DOWN, STAY, UP = -1, 0, 1


class Ball(Kind, Position):
    """The ball, which waits for `pause` ticks before each serve."""

    vx: float
    vy: float
    pause: int


class Paddle(Kind, Position, Brain):
    """A player. `facing` is 1 for the left paddle and -1 for the right."""

    move: Move
    facing: float
    points: int


def serve(ball: Ball, rng: Rng) -> None:
    """Puts the ball on the middle line, bound for a random side."""
    ball.x, ball.y, ball.pause = 0.0, rng.uniform(-0.4, 0.4), PAUSE
    ball.vx, ball.vy = SERVE_SPEED * rng.sign(), SERVE_SPEED * rng.uniform(-0.6, 0.6)


def steer(paddles: Query[Paddle]) -> None:
    """Moves each paddle as its brain has chosen."""
    for paddle in paddles:
        paddle.y = clamp(paddle.y + paddle.move * PADDLE_SPEED, -WALL, WALL)


def fly(ball: Ball) -> None:
    """Moves the ball, and bounces it off the top and bottom walls."""
    moving = ball.pause == 0
    ball.pause = max(ball.pause - 1, 0)
    ball.x += ball.vx * moving
    height = ball.y + ball.vy * moving
    ball.y = 2 * clamp(height, -WALL, WALL) - height
    ball.vy = -ball.vy if abs(height) > WALL else ball.vy


def hit(ball: Ball, paddles: Query[Paddle]) -> None:
    """Returns the ball. The further from its middle a paddle meets the ball, the steeper the return."""
    for paddle in paddles:
        past = (paddle.x - ball.x) * paddle.facing
        if 0 <= past < -ball.vx * paddle.facing and abs(ball.y - paddle.y) <= REACH:
            speed = min(abs(ball.vx) * SPEED_UP, TOP_SPEED)
            ball.vx, ball.vy = speed * paddle.facing, speed * STEEPEST * (ball.y - paddle.y) / REACH


def score(ball: Ball, paddles: Query[Paddle], episode: Episode, rng: Rng) -> None:
    """Gives a point when the ball leaves the court, and ends the match once a paddle has won."""
    if abs(ball.x) > 1:
        for paddle in paddles:
            scored = ball.x * paddle.facing > 0
            paddle.reward += 1 if scored else -1
            paddle.points += scored
            paddle.won = paddle.points == POINTS_TO_WIN
        serve(ball, rng)
    elif ball.pause == 1:  # not sooner, so that the final score is seen
        for paddle in paddles:
            if paddle.won:
                episode.end()


def see(me: Paddle, ball: Ball, paddles: Query[Paddle]) -> tuple[float, float, float, float, float, float, float]:
    """Returns what a paddle sees. It is mirrored, so that one brain can play both sides."""
    rival_y = 0.0
    for paddle in paddles:
        rival_y = rival_y if paddle is me else paddle.y
    return me.y, rival_y, ball.x * me.facing, ball.y, ball.y - me.y, ball.vx * me.facing, ball.vy


def chase_ball(me: Paddle, ball: Ball) -> None:
    """Follows a ball that is coming, looking a few ticks ahead, and otherwise goes back to the middle."""
    target = clamp(ball.y + 6 * ball.vy, -WALL, WALL) if ball.vx * me.facing < 0 else 0.0
    me.move = Move.UP if target > me.y + PADDLE_SPEED else Move.DOWN if target < me.y - PADDLE_SPEED else Move.STAY


def follow(me: Paddle, mouse: Mouse) -> dict[str, Move]:
    """Moves a person's paddle towards the mouse."""
    return {"move": Move((mouse.y > me.y + PADDLE_SPEED) - (mouse.y < me.y - PADDLE_SPEED))}


def rules(app: App) -> None:
    """Declares the game's entities, systems and brain."""
    app.time_limit = 60 * 60 * 3
    app.spawn(Ball(), Paddle(x=-PADDLE_X, facing=1), Paddle(x=PADDLE_X, facing=-1))
    app.add_systems(Reset, serve)
    app.add_systems(Update, steer, fly, hit, score)
    keys = [{"move": {"w": Move.UP, "s": Move.DOWN}}, {"move": {"up": Move.UP, "down": Move.DOWN}}]
    app.add_plugins(
        brain(Paddle, sensor=see, actions={"move": Move}, script=chase_ball, keys=keys, mouse=follow, team="facing")
    )
