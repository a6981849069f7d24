"""What a person's keys and clicks come to, with no display."""

import numpy as np
import pygame
import pytest

import simbridge
from simbridge import Array, Brain, Commands, Episode, GameError, Kind, Mouse, Query, Render, Sensor, Update, brain
from simbridge.viewer.keyboard import Keyboard
from simbridge.viewer.play_window import PlayWindow
from simbridge.viewer.style import WARM

CELL, TAKEN = 20, 3
KEYS = {"cell": {"1": 1, "2": 2, "3": TAKEN}, "tool": {"left shift": 2}}


class Builder(Kind, Brain):
    cell: int
    tool: int


def see(me: Builder, out: Array[float]):
    out[0, 4] = 1.0


def not_the_taken_cell(me: Builder, allowed: Array[bool]):
    allowed[TAKEN] = False


def build(me: Builder, mouse: Mouse):
    return {"cell": int(mouse.x), "tool": 1} if mouse.clicked else None


def paint(me: Builder, mouse: Mouse):
    return {"cell": int(mouse.x), "tool": 1} if mouse.held else None


def ask(builders: Query[Builder]):
    for builder in builders:
        builder.request_decision()


def draw(screen: pygame.Surface): ...


def open_site(to_pixel=lambda x, y: (x * CELL, y * CELL), players=1, **options):
    def site(app):
        app.time_limit, app.window_size, app.to_pixel = 1000, (200, 100), to_pixel
        app.spawn(*[Builder()] * players)
        app.add_systems(Render, draw)
        if options.get("on_demand"):
            app.add_systems(simbridge.Reset, ask)
            app.add_systems(Update, ask)
        usual = {"keys": KEYS, "mouse": build, "masks": {"cell": not_the_taken_cell}}
        app.add_plugins(brain(Builder, sensor=Sensor(see, (5, 5)), actions={"cell": 8, "tool": 3}, **usual | options))

    return simbridge.open_match(site, seed=0, players=players)


def mouse(match, kind, cell):
    held = {"buttons": (0, 0, 0)} if kind == pygame.MOUSEMOTION else {"button": 1}
    match.handle(pygame.Event(kind, pos=(cell * CELL + 5, 5), **held))


def click(match, *cells):
    for cell in cells:
        mouse(match, pygame.MOUSEBUTTONDOWN, cell)
        mouse(match, pygame.MOUSEBUTTONUP, cell)


def tap(target, *keys):
    for key in keys:
        for kind in pygame.KEYDOWN, pygame.KEYUP:
            target.handle(pygame.Event(kind, key=key))


def moves(match, count):
    """Returns the next decisions as (cell, tool), with None where the game waits."""
    made = []
    for _ in range(count):
        has_ticked = all(match.tick() for _ in range(match.env.port().action_mapper.spec.period))
        builder = match.world.seated("builder", 0)
        made.append((builder.cell, builder.tool) if has_ticked else None)
    return made


timings = pytest.mark.parametrize(("timing", "nothing"), [({"period": 5}, (0, 0)), ({"on_demand": True}, None)])


@timings
@pytest.mark.parametrize("function", [build, paint])
def test_quick_clicks_are_played_in_order_where_they_were_made(timing, nothing, function):
    match = open_site(mouse=function, **timing)
    click(match, 5, 5, 2)
    mouse(match, pygame.MOUSEMOTION, 7)
    assert moves(match, 4) == [(5, 1), (5, 1), (2, 1), nothing]


@timings
def test_quick_taps_are_played_in_order(timing, nothing):
    match = open_site(**timing)
    tap(match, pygame.K_2, pygame.K_2, pygame.K_1)
    click(match, 6)
    assert moves(match, 5) == [(2, 0), (2, 0), (1, 0), (6, 1), nothing]


@timings
def test_an_illegal_press_does_nothing(timing, nothing):
    match = open_site(**timing)
    click(match, TAKEN, 9)
    tap(match, pygame.K_3)
    match.act({"cell": TAKEN, "tool": 1})
    assert moves(match, 1) == [nothing]
    click(match, TAKEN, 4, TAKEN)
    assert moves(match, 2) == [(4, 1), nothing]


def follow(me: Builder, mouse: Mouse):
    return {"cell": int(mouse.x)}


def test_a_pointer_that_is_followed_stays_where_it_was_last_allowed():
    match = open_site(mouse=follow, period=5)
    click(match, 5, TAKEN)
    assert moves(match, 3) == [(5, 0)] * 3


def test_a_held_key_waits_its_turn_and_then_holds():
    match = open_site(period=5)
    tap(match, pygame.K_1, pygame.K_2)
    for _ in range(3):  # as with pygame.key.set_repeat
        match.handle(pygame.Event(pygame.KEYDOWN, key=pygame.K_LSHIFT))
    assert moves(match, 3) == [(1, 0), (2, 2), (0, 2)]
    match.handle(pygame.Event(pygame.KEYUP, key=pygame.K_LSHIFT))
    assert moves(match, 1) == [(0, 0)]


def test_a_button_that_stays_down_takes_one_turn():
    match = open_site(mouse=paint, on_demand=True)
    mouse(match, pygame.MOUSEBUTTONDOWN, 5)
    assert moves(match, 2) == [(5, 1), None]


def test_a_pause_keeps_earlier_presses_and_takes_no_more_and_a_restart_drops_them():
    window = PlayWindow(match := open_site(period=5), {}, [("builder", 0)])
    tap(window, pygame.K_SPACE, pygame.K_1, pygame.K_p, pygame.K_2, pygame.K_p)
    assert moves(match, 2) == [(1, 0), (0, 0)]
    tap(window, pygame.K_2, pygame.K_r)
    assert moves(match, 1) == [(0, 0)]


def test_presses_are_not_saved_up_for_the_next_life():
    def die_and_return(builders: Query[Builder], episode: Episode, commands: Commands):
        if episode.tick == 0:
            commands.despawn(builders[0])
        if episode.tick == 2:
            commands.spawn(Builder())

    def game(app):
        app.time_limit = 100
        app.spawn(Builder())
        app.add_pool(Builder)
        app.add_systems(Update, die_and_return)
        app.add_systems(Render, draw)
        app.add_plugins(brain(Builder, sensor=Sensor(see, (5, 5)), actions={"cell": 8}, keys={"cell": {"1": 1}}))

    match = simbridge.open_match(game, seed=0)
    for _ in range(3):
        tap(match, pygame.K_1, pygame.K_1)
        match.tick()
    assert moves(match, 1) == [(0, 0)]


@pytest.mark.parametrize("players", [1, 2])
def test_quick_clicks_go_to_whoever_has_the_next_turn(players):
    match, played = simbridge.open_match("connect4", players=players, seed=0), []
    for column in 2, 4:
        match.handle(pygame.Event(pygame.MOUSEBUTTONDOWN, pos=match.to_screen(0, column, 0), button=1))
    for _ in range(6):
        mover = match.env.port().deciding.argmax()
        if match.tick() and mover < players:
            played.append(match.world.seated("player", mover).column)
    assert played == [2, 4]


def test_a_snake_goes_on_as_it_faces_and_takes_two_quick_turns():
    match, ways = simbridge.open_match("snake", seat=1, seed=0), []
    for keys in [], [pygame.K_RIGHT], [pygame.K_UP, pygame.K_RIGHT], []:
        tap(match, *keys)
        match.tick()
        ways.append(match.world.seated("snake", 1).way.name)
    assert ways == ["LEFT", "LEFT", "UP", "RIGHT"]


@pytest.mark.parametrize(
    ("to_pixel", "expected"),
    [(None, (150, 60)), (lambda x, y: (int(2.5 * x), int(100 - 0.4 * y)), (60, 100))],
)
def test_the_pointer_is_found_in_pixels_or_through_a_function_that_rounds(to_pixel, expected):
    assert tuple(open_site(to_pixel, period=5).to_world(0, (150, 60))) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("name", "code"),
    [
        *[(name, pygame.K_LSHIFT) for name in ("left shift", "Left Shift", "lshift", "shift", pygame.K_LSHIFT)],
        *[("shift", pygame.K_RSHIFT), ("enter", pygame.K_RETURN), ("page up", pygame.K_PAGEUP), (",", pygame.K_COMMA)],
        *[("[1]", pygame.K_KP1), ("keypad 1", pygame.K_KP1), ("F1", pygame.K_F1), ("é", ord("é"))],
    ],
)
def test_keys_have_pygames_names(name, code):
    tap(match := open_site(period=5, keys={"cell": {name: 2}}), code)
    assert moves(match, 1) == [(2, 0)]


def test_a_mistyped_key_gets_a_suggestion():
    with pytest.raises(GameError, match="Did you mean 'left shift'"):
        open_site(period=5, keys={"cell": {"left shfit": 2}})


@pytest.mark.parametrize(
    ("actions", "place", "label", "meant"),
    [
        (["ws", "ad"], "w", "z", "w"),  # French
        (["ws", "ad"], "a", "q", "a"),
        (["ws", "ad", "q"], "a", "q", "a"),
        (["ws", "ad", "q"], "q", "a", "q"),
        (["ws", "m"], "semicolon", "m", "m"),
        (["a", "q"], "q", "a", "a"),
        (["abcdqsw"], "q", "a", "a"),
        (["123"], "2", "é", "2"),
        (["6", "-"], "6", "-", "6"),
        (["yz"], "z", "y", "y"),  # German
        (["ws", "f"], "f", "а", "f"),  # Russian
        (["ws"], "r", "к", "r"),
        (["ws"], "r", "p", "p"),  # Dvorak
        (["ws"], "p", "l", None),
    ],
)
def test_steering_and_digits_go_by_place_and_other_letters_by_label(actions, place, label, meant):
    event = pygame.Event(pygame.KEYDOWN, key=ord(label), scancode=getattr(pygame, f"KSCAN_{place.upper()}"))
    keyboard = Keyboard([list(map(ord, keys)) for keys in actions])
    assert keyboard.meant_by(event, [pygame.K_p, pygame.K_r]) == (meant and ord(meant))


def test_the_window_offers_another_key_where_the_game_has_taken_one():
    window = PlayWindow(match := open_site(period=5, keys={"cell": {"r": 2}}), {}, [("builder", 0)])
    assert window.hints_for({"pause": "pause", "restart": "restart"}) == [("P", "pause"), ("F2", "restart")]
    tap(window, pygame.K_SPACE, pygame.K_r)
    assert moves(match, 1) == [(2, 0)]
    tap(window, pygame.K_F2)
    assert match.world.resource(Episode).tick == 0


@pytest.mark.parametrize(
    ("to_pixel", "right_and_down"),
    [
        (lambda x, y: (x, y), (False, True)),
        (None, (False, True)),
        (lambda x, y: (x, 100 - y), (False, False)),
        (lambda x, y: (y, x), (True, False)),
    ],
)
def test_the_overlays_grids_lie_as_the_game_is_drawn(to_pixel, right_and_down):
    window, screen = PlayWindow(open_site(to_pixel, period=5), {}, []), pygame.Surface((600, 400))
    window.overlay.choose_next()
    window.paint(screen)
    lit = (pygame.surfarray.array3d(screen) == WARM).all(axis=2)
    # Letters have that colour too, but only the lit cell holds a solid square of it.
    xs, ys = np.lib.stride_tricks.sliding_window_view(lit, (12, 12)).all(axis=(2, 3)).nonzero()
    assert (xs.min() > 350, ys.min() > 110) == right_and_down


@pytest.mark.parametrize("colour", ["red", "#ff0000", pygame.Color("red"), [255, 0, 0], (255, 0, 0, 255)])
def test_text_takes_any_colour_that_pygame_does(colour):
    place = simbridge.draw_text(screen := pygame.Surface((60, 60)), 8, (30, 30), 50, colour)
    assert pygame.surfarray.array3d(screen.subsurface(place)).max(axis=(0, 1)).tolist() == [255, 0, 0]


def test_plain_pygame_is_named_when_drawing_and_does_not_stop_training(python):
    code = """
import pygame, simbridge
del pygame.IS_CE, pygame.Font, pygame.Event
from simbridge import Assets, draw_text
simbridge.Worlds(simbridge.load_game("cartpole")).step()
print("stepped")
simbridge.open_match("cartpole")
"""
    done = python("-c", code, check=False)
    assert done.stdout == "stepped\n"
    assert "pip uninstall -y pygame pygame-ce\n  pip install pygame-ce" in done.stderr
