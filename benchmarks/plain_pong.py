"""Pong's rules as most people would write them, with `if`, `return`, `continue` and `break` in place of arithmetic."""

from simbridge import App, Episode, Query, Reset, Rng, Update, brain
from simbridge_games.pong.rules import (
    PADDLE_SPEED,
    PADDLE_X,
    POINTS_TO_WIN,
    REACH,
    SPEED_UP,
    STEEPEST,
    TOP_SPEED,
    WALL,
    Ball,
    Move,
    Paddle,
    chase_ball,
    serve,
)


def steer(paddles: Query[Paddle]):
    for paddle in paddles:
        if paddle.move == Move.UP:
            paddle.y = min(paddle.y + PADDLE_SPEED, WALL)
        elif paddle.move == Move.DOWN:
            paddle.y = max(paddle.y - PADDLE_SPEED, -WALL)


def fly(ball: Ball):
    if ball.pause > 0:
        ball.pause -= 1
        return
    ball.x += ball.vx
    ball.y += ball.vy
    if ball.y > WALL:
        ball.y, ball.vy = 2 * WALL - ball.y, -ball.vy
    elif ball.y < -WALL:
        ball.y, ball.vy = -2 * WALL - ball.y, -ball.vy


def hit(ball: Ball, paddles: Query[Paddle]):
    for paddle in paddles:
        past = (paddle.x - ball.x) * paddle.facing
        if past < 0 or past >= -ball.vx * paddle.facing:
            continue
        if abs(ball.y - paddle.y) <= REACH:
            speed = min(abs(ball.vx) * SPEED_UP, TOP_SPEED)
            ball.vx, ball.vy = speed * paddle.facing, speed * STEEPEST * (ball.y - paddle.y) / REACH
            break


def score(ball: Ball, paddles: Query[Paddle], episode: Episode, rng: Rng):
    if abs(ball.x) <= 1:
        for paddle in paddles:
            if paddle.won and ball.pause == 1:
                episode.end()
        return
    for paddle in paddles:
        if ball.x * paddle.facing > 0:
            paddle.reward += 1
            paddle.points += 1
        else:
            paddle.reward -= 1
        if paddle.points == POINTS_TO_WIN:
            paddle.won = True
    serve(ball, rng)


def see(me: Paddle, ball: Ball, paddles: Query[Paddle]) -> tuple[float, float, float, float, float, float, float]:
    rival_y = 0.0
    for paddle in paddles:
        if paddle is not me:
            rival_y = paddle.y
            break
    return me.y, rival_y, ball.x * me.facing, ball.y, ball.y - me.y, ball.vx * me.facing, ball.vy


def plain_pong(app: App):
    app.time_limit = 60 * 60 * 3
    app.spawn(Ball(), Paddle(x=-PADDLE_X, facing=1), Paddle(x=PADDLE_X, facing=-1))
    app.add_systems(Reset, serve)
    app.add_systems(Update, steer, fly, hit, score)
    app.add_plugins(brain(Paddle, sensor=see, actions={"move": Move}, script=chase_ball, team="facing"))
