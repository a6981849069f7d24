"""Everything behind the window, with no display."""

import numpy as np
import pygame
import pytest
from PIL import Image, ImageSequence

import simbridge
from simbridge import (
    Assets,
    DrawingState,
    Episode,
    Event,
    Events,
    Frame,
    GameError,
    Render,
    Reset,
    RunError,
    Settings,
    Update,
)
from simbridge.api.play import recording
from simbridge.api.watch import following_checkpoints
from simbridge.catalog.game_with_run import GameWithRun
from simbridge.runtime.replays import Replay
from simbridge.viewer.match import Match, TickClock
from simbridge.viewer.play_window import PlayWindow
from simbridge.viewer.timeline import Timeline
from tiny import Agent, mind

DOWN, STAY, UP = range(3)


def key(code, kind=pygame.KEYDOWN):
    return pygame.Event(kind, key=code)


def click(position):
    return pygame.Event(pygame.MOUSEBUTTONDOWN, pos=position, button=1)


@pytest.mark.parametrize("frame_rate", [7, 60, 144])
def test_ticks_keep_their_rate_at_any_frame_rate(frame_rate):
    clock = TickClock(50)
    assert sum(clock.advance(1 / frame_rate) for _ in range(10 * frame_rate)) in (499, 500)


def test_a_stall_is_not_made_up_for():
    assert TickClock(60).advance(30) == 15


def test_a_tap_between_decisions_is_exactly_one_action():
    match = simbridge.open_match("breakout", seed=0)

    def decide():
        for _ in range(match.env.port().action_mapper.spec.period):
            match.tick()
        return match.world.seated("paddle", 0).move

    match.handle(key(pygame.K_LEFT))
    match.handle(key(pygame.K_LEFT, pygame.KEYUP))
    assert [decide(), decide()] == [-1, 0]
    match.handle(key(pygame.K_RIGHT))
    assert [decide(), decide()] == [1, 1]
    match.handle(key(pygame.K_RIGHT, pygame.KEYUP))
    match.act({"move": -1})
    assert [decide(), decide()] == [-1, 0]


def test_a_game_of_turns_waits_for_a_click_on_a_scaled_picture():
    match, screen = simbridge.open_match("connect4", players=2, seed=0), pygame.Surface((1000, 400))
    place = match.draw(screen, (100, 50, 900, 300))
    assert not match.tick()
    for share, column in (0.9, 6), (0.1, 0):
        match.handle(click((place.left + share * place.width, 200)))
        mover = match.env.port().deciding.argmax()
        assert [match.tick(), match.tick(), match.world.seated("player", mover).column] == [True, False, column]


def test_soccers_keys_point_the_same_way_for_both_sides():
    match = simbridge.open_match("soccer", players=2, seed=0)
    match.handle(key(pygame.K_d))
    match.handle(key(pygame.K_RIGHT))
    match.tick()
    assert [match.world.seated("player", seat).vx > 0 for seat in (0, 2)] == [True, True]


@pytest.mark.parametrize(
    ("game", "pressed", "action"), [("gym:CartPole-v1", pygame.K_RIGHT, 1), ("gym:Pendulum-v1", pygame.K_LEFT, -2)]
)
def test_an_imported_game_gets_keys(game, pressed, action):
    match = simbridge.open_match(game, seed=0)
    match.handle(key(pressed))
    match.tick()
    assert match.env.brains["agent"].actions.item() == action


class Ping(Event):
    tick: int


class Heard(DrawingState):
    def __init__(self):
        self.pings, self.seconds = [], 0.0


def pinger(states):
    def ping(episode: Episode, pings: Events[Ping]):
        pings.send(Ping(tick=episode.tick))

    def greet(pings: Events[Ping]):
        pings.send(Ping(tick=-1))

    def listen(pings: Events[Ping], heard: Heard, frame: Frame):
        heard.pings += [event.tick for event in pings]
        heard.seconds += frame.seconds
        states[id(heard)] = heard

    def game(app):
        app.time_limit, app.window_size = 5, (40, 40)
        app.add_event(Ping, 1)
        app.add_systems(Reset, greet)
        app.add_systems(Update, ping)
        app.add_systems(Render, listen)

    return simbridge.App.of(game)


@pytest.mark.parametrize("seed", range(3))
def test_drawing_gets_each_event_once_however_ticks_and_frames_interleave(seed):
    states, random = {}, np.random.default_rng(seed)
    match = Match(simbridge.Worlds(pinger(states), 3), [])
    for _ in range(60):
        match.tick()
        for _ in range(random.choice([0, 0, 0, 0, 1, 3])):
            match.painter.frame(seconds=0)
    match.painter.frame()
    assert [state.pings for state in states.values()] == [[-1, 0, 1, 2, 3, 4] * 12 + [-1]] * 3
    assert [state.seconds for state in states.values()] == pytest.approx([1] * 3)


def test_between_ticks_things_are_drawn_between_places_and_nothing_changes():
    match = simbridge.open_match("pong", seed=1)
    for _ in range(50):
        match.tick()
    before = match.env.checksum()
    frames = [pygame.surfarray.array3d(match.painter.frame(share=share)) for share in (0, 0.5, 1)]
    first, middle, last = (np.nonzero((frame == (238, 241, 248)).all(axis=2))[0].mean() for frame in frames)
    assert abs(last - first) > 5
    assert (middle, match.env.checksum()) == (pytest.approx((first + last) / 2, abs=0.6), before)


def test_assets_load_from_the_games_folder_only_to_draw(python, tmp_path):
    def draw(screen: pygame.Surface, assets: Assets):
        screen.blit(assets.picture("missing.png"))

    def game(app):
        app.time_limit = 5
        app.add_systems(Render, draw)

    with pytest.raises(GameError, match=r"Cannot load .*tests.viewer.missing\.png"):
        simbridge.watch(game, out=tmp_path / "frame.png")
    code = "import simbridge, sys; simbridge.train('arena', steps=1, num_envs=4); print('pygame' in sys.modules)\n"
    code += "simbridge.open_match('arena').tick(); print('torch' in sys.modules)"
    assert python("-c", code).stdout.split() == ["False", "False"]


def test_arena_has_its_own_title_and_shows_the_end_of_its_game():
    match, screen = simbridge.open_match("arena", seed=0), pygame.Surface((880, 716))
    window = PlayWindow(match, {}, [("player", 0)])

    def share_of_yellow():
        window.paint(screen)
        return (pygame.surfarray.array3d(screen)[:, 240:280] == (250, 214, 96)).all(axis=2).mean()

    window.advance(0.2)
    assert (match.ticks, share_of_yellow() > 0.02) == (0, True)
    window.handle(key(pygame.K_SPACE))
    assert share_of_yellow() == 0
    while not match.env.ended[0]:
        window.advance(0.2)
    assert share_of_yellow() > 0.02
    with match.painter.drawing.as_of(final=True):
        assert match.world.seated("player", 0).health <= 0
    assert match.world.seated("player", 0).health == 5


def test_going_back_and_forth_in_time_shows_the_same_match():
    match = simbridge.open_match("snake", players=0, seed=0, control={"snake": "script,random"})
    timeline, checksums = Timeline(match), [match.env.checksum()]
    for _ in range(700):
        timeline.tick()
        checksums.append(match.env.checksum())
    for tick in 5, 650, 299, 300, 0, 700:
        timeline.seek(tick)
        assert match.env.checksum() == checksums[tick]


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_the_overlay_shows_what_the_policy_does(algo, tmp_path):
    run = simbridge.train(
        "connect4", algo=algo, steps=3000, num_envs=8, out=tmp_path, progress=False, overrides={"eval.episodes": 0}
    )
    policy, seen, mask = simbridge.load_policy(run), np.zeros(126, np.float32), np.arange(7) != 3
    (shown,), _ = policy.preferences(seen, mask=mask)
    assert shown[3] == -np.inf
    if algo == "dqn":
        assert (shown.argmax(), shown.max()) == (
            policy.act(seen, mask=mask),
            pytest.approx(policy.values([seen], masks=[mask])[0]),
        )
    else:
        drawn = policy.act_batch(
            np.tile(seen, (20_000, 1)), simbridge.ActMode.EXPLORE, masks=np.tile(mask, (20_000, 1))
        )
        assert np.bincount(drawn[:, 0].astype(int), minlength=7) / 20_000 == pytest.approx(shown.clip(0), abs=0.01)


def test_watching_follows_the_newest_checkpoint(tmp_path):
    run = simbridge.train("cartpole", steps=1000, out=tmp_path, progress=False)
    match, subject = simbridge.open_match(run, players=0), GameWithRun.named(run)
    simbridge.resume(run, steps=8000, progress=False)
    assert following_checkpoints(subject, match)() == "checkpoint 8,192"
    assert np.array_equal(match.drivers[0].actor.network.parameters, simbridge.load_policy(run).network.parameters)


def test_films_hold_the_frames_that_the_game_drew(tmp_path):
    replay = simbridge.record("pong", tmp_path / "match", seconds=2, seed=0)
    for name in "film.gif", "film.mp4":
        simbridge.watch(replay, out=tmp_path / name)
    simbridge.watch(replay, out=tmp_path / "moment.png", seconds=1.6)
    with (
        Image.open(tmp_path / "film.gif") as gif,
        Image.open(tmp_path / "moment.png") as png,
        pytest.importorskip("av").open(tmp_path / "film.mp4") as mp4,
    ):
        moment, small = np.array(png, float), [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]
        large = [frame.to_ndarray(format="rgb24") for frame in mp4.decode(video=0)]
    assert (len(small), len(large)) == (50, 120)
    assert np.argmin([(abs(frame - moment) > 60).mean() for frame in small]) in (40, 41)
    assert np.argmin([(abs(frame - moment) > 60).mean() for frame in large]) in (96, 97)


def test_progress_shows_three_brains_side_by_side(tmp_path):
    run = simbridge.train("cartpole", steps=40_000, out=tmp_path / "run", progress=False)
    simbridge.watch(run, progress=True, out=tmp_path / "stages.png", seconds=1)
    with Image.open(tmp_path / "stages.png") as picture:
        assert picture.size == (1278, 243)
    early, best = (simbridge.evaluate(run.run / name, episodes=20)["mean_return"] for name in ("early", "best"))
    assert early < best


class Rules(Settings):
    gain: float = 1.0


def drifting(step, script=None):
    def drift(agent: Agent, rules: Rules, episode: Episode):
        agent.number += rules.gain * (step if episode.tick > 100 else 1) * agent.choice

    def draw(screen: pygame.Surface): ...

    def game(app):
        app.time_limit = 110
        app.spawn(Agent())
        app.add_settings(Rules)
        app.add_systems(Update, drift, pay)
        app.add_systems(Render, draw)
        app.add_plugins(mind(script=script))

    return game


def pay(agent: Agent):
    agent.reward += agent.number


def keep_notes(me: Agent):
    me.choice, me.number = 1, me.number + 1


@pytest.mark.parametrize("script", [None, keep_notes])
def test_a_replay_knows_when_the_rules_have_changed(script, tmp_path):
    replay = simbridge.record(drifting(1, script), tmp_path / "match", seconds=5, seed=0, overrides={"game.gain": 3.0})
    simbridge.watch(replay, game=drifting(1, script), out=tmp_path / "frame.png")
    with pytest.raises(RunError, match=r"rules have changed since .* by tick 120"):
        simbridge.watch(replay, game=drifting(2, script), out=tmp_path / "frame.png")
    with pytest.raises(RunError, match="exists already"):
        simbridge.record("pong", replay)


def test_a_cloned_script_plays_nearly_as_well_before_any_ppo(cli, tmp_path):
    for seed in 0, 1:
        simbridge.record("pong", tmp_path / f"match{seed}", seconds=200, seed=seed, control={"paddle": "script"})
    cli("train", "pong", "--imitate", "match0", "match1", "--steps", 1, "--out", "run")
    cloned = simbridge.evaluate(tmp_path / "run/checkpoints/000000000000", episodes=200)["mean_return"]
    random, script = (
        simbridge.evaluate("pong", episodes=200, control={"paddle": who})["mean_return"] for who in ("random", "script")
    )
    assert (cloned - random) / (script - random) > 0.8
    assert (tmp_path / "match0").stat().st_size < 20_000


def test_a_recording_that_is_broken_off_inside_a_tick_still_plays(tmp_path):
    match = simbridge.open_match("pong", seed=0)
    with pytest.raises(KeyboardInterrupt), recording(match, GameWithRun.named("pong"), 0, tmp_path / "match"):
        for _ in range(70):
            match.tick()
        match.env.step()
        raise KeyboardInterrupt
    assert len(Replay(tmp_path / "match").tape_for(simbridge.make_env("pong"))) == 70


@pytest.mark.parametrize("learners", [{"enemy": "script"}, {}])
def test_a_scripted_enemy_does_not_keep_the_player_from_being_cloned(learners, tmp_path, caplog):
    replay = simbridge.record("arena", tmp_path / "match", seconds=5, seed=0, control={"enemy": "script"})
    options = {"control": learners, "overrides": {"eval.episodes": 0}, "progress": False}
    simbridge.train("arena", imitate=[replay], steps=1, num_envs=4, out=tmp_path / "run", **options)
    assert "Cloned player from 75 decisions" in caplog.text
    assert ("Cloned enemy" in caplog.text) == (not learners)
