"""No game may hang for good, or kill the process."""

import signal
import threading

import numpy as np
import pytest

from simbridge import Array, Kind, TickError, Worlds, array
from simbridge.training.signals import noting_signals
from tiny import after, game


class Task(Kind):
    kind: int
    size: int
    total: float
    cells: Array[int] = array(8)


def branch(depth):
    return 1 if depth == 0 else branch(depth - 1) + branch(depth - 1)


def innermost(task):
    for _ in range(2000):
        task.total = 0.5 * task.total + 1


def middle(task):
    for _ in range(2000):
        innermost(task)


def work(task: Task):
    task.cells[0] = 1
    while task.kind == 1:
        task.total += 1
    for step in range(task.size * 2**32 if task.kind == 2 else 0):
        task.total = 0.5 * task.total + step
    if task.kind == 3:
        task.total = branch(task.size)
    if task.kind == 4:
        for _ in range(2000):
            for _ in range(2000):
                middle(task)
    for _ in range(300):  # enough to be shared among threads
        task.total = 0.5 * task.total + 1


def signal_once_started(task, number):
    def wait_and_signal():
        while not task.cells[0]:
            threading.Event().wait(0.01)
        signal.raise_signal(number)

    task.cells[0] = 0
    thread = threading.Thread(target=wait_and_signal)
    thread.start()
    return thread


@pytest.fixture
def ctrl_c_raises():
    """A test run in the background starts with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c_raises")
@pytest.mark.parametrize(
    ("kind", "threads", "function", "line"),
    [(1, 1, work, 2), (1, 2, work, 2), (2, 1, work, 4), (3, 1, branch, 1), (4, 1, middle, 1)],
    ids=["while", "while on a worker thread", "for", "recursion", "loops in helpers"],
)
def test_ctrl_c_ends_an_endless_tick_and_names_its_line(kind, threads, function, line):
    worlds = after(5, game(work, spawn=[Task(size=200)]), 1024, threads=threads)
    task = worlds[1000].single(Task)
    task.kind = kind
    thread = signal_once_started(task, signal.SIGINT)
    with pytest.raises(
        KeyboardInterrupt, match=rf"work \(.*test_stopping.py:{function.__code__.co_firstlineno + line}\b"
    ):
        worlds.step()
    thread.join()

    task.kind, task.size = 3, 16
    worlds.step()
    assert task.total == 2


def test_in_training_one_signal_is_enough_to_end_an_endless_tick():
    worlds = Worlds(game(work, spawn=[Task(kind=1)]))
    with noting_signals(lambda: None) as heard:
        thread = signal_once_started(worlds[0].single(Task), signal.SIGTERM)
        with pytest.raises(TickError, match=rf"test_stopping.py:{work.__code__.co_firstlineno + 2}\).*did not end"):
            worlds.step()
    thread.join()
    assert heard == [signal.SIGTERM]


def is_even(number):
    if number == 0:
        return True
    return is_odd(number - 1)


def is_odd(number):
    if number == 0:
        return False
    return is_even(number - 1)


def depth_of(number):
    return 0 if number == 0 else 1 + depth_of(number - 1)


@pytest.mark.parametrize("function", [depth_of, is_even])
def test_recursion_goes_as_deep_as_in_python_and_runaway_recursion_is_an_error(function):
    def recurse(task: Task):
        task.total = function(task.size)

    worlds = after(5, game(recurse, spawn=[Task(size=900)]), 256, threads=2)
    for world in 0, 255:
        worlds[world].single(Task).size = -1
        with pytest.raises(TickError, match=f"recurse .* world {world}. RecursionError"):
            worlds.step()
        worlds[world].single(Task).size = 900
    worlds.step()
    assert {world.single(Task).total for world in worlds} == {function(900)}


CHATTY = """
from simbridge import Kind, TickError, Update, Worlds
class Task(Kind):
    size: int = 3
def report(task: Task):
    print("size", task.size, task.size / 2)
    assert task.size < 3, f"{task.size} is too large"
def game(app):
    app.time_limit = 9
    app.spawn(Task())
    app.add_systems(Update, report)
try:
    Worlds(game).step()
except TickError as error:
    print(str(error).split(". ")[-1])
"""


def test_print_and_formatted_errors_work(python, tmp_path):
    (tmp_path / "chatty.py").write_text(CHATTY, "utf-8")
    assert python("chatty.py").stdout.splitlines() == ["size 3 1.5", "AssertionError: 3 is too large"]


def test_memory_that_would_run_out_is_an_error():
    def hoard(task: Task):
        task.total = np.ones(task.size * 100).sum()
        kept = [0]
        while task.kind:
            kept.append(1)

    worlds = Worlds(game(hoard, spawn=[Task()]))
    task = worlds[0].single(Task)
    for task.size, task.kind in (10**8, 0), (1, 1):
        with pytest.raises(TickError, match="MemoryError"):
            worlds.step()
