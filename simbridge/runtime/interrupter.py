"""Lets one thread ask a loop in another to stop."""


class Interrupter:
    """Asks a loop, an evaluation or a training to stop after its present tick.

    Example:
        ```python
        interrupter = simbridge.Interrupter()
        threading.Timer(60, interrupter.stop).start()
        simbridge.train("pong", interrupter=interrupter)  # saves and returns after a minute at most
        ```
    """

    def __init__(self) -> None:
        self.should_stop = False
        """Whether `stop` has been called since the last `reset`."""

    def stop(self) -> None:
        """Asks for a stop. Any thread may call this, and the request holds until `reset`."""
        self.should_stop = True

    def reset(self) -> None:
        """Withdraws the request, so that the interrupter can be used again."""
        self.should_stop = False
