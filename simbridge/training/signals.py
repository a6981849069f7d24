"""Turns Ctrl-C and SIGTERM into a request to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from simbridge.jit.interrupts import ask_to_stop


@contextmanager
def noting_signals(note: Callable[[], None]) -> Iterator[list[int]]:
    """Has the first Ctrl-C or SIGTERM only call `note`, so that the tick finishes and what is saved is whole.

    A second signal does not wait, and a compiled tick that is still going a few seconds after the first one fails.
    This yields a list, which gets the number of a signal that comes.
    """
    heard: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield heard
        return

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def handle(number: int, _: object) -> None:
        heard.append(number)
        ask_to_stop()
        note()
        restore()

    previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield heard
    finally:
        ask_to_stop(False)
        restore()
