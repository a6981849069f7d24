"""Trains in a process of its own while a window is open. A thread would cost the window its frames."""

import functools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, Self

from simbridge.core.errors import RunError, SimbridgeError
from simbridge.core.protocols import Acting
from simbridge.core.state import copy_arrays
from simbridge.rl.policy import Policy
from simbridge.runs.config import TrainConfig
from simbridge.runs.folder import Run
from simbridge.runs.players import policy_of
from simbridge.runtime.interrupter import Interrupter
from simbridge.training.setup import TrainableGame, set_up, train_in_run


class Plan(NamedTuple):
    """Tells the other process what to train. It is pickled."""

    load_game: Callable[[], TrainableGame]
    source: str
    """The name by which the new run will find its game again."""
    config: TrainConfig
    start: Path | None
    """A run whose weights the brains start with."""
    folder: Path


class BackgroundTraining:
    """Trains in another process, and copies what that has learnt into `policies` whenever `take_news` is called.

    Args:
        plan: what to train, and into which folder.
        policies: by brain, the policies to keep up to date.
        acting: how they are to act, in place of the way that training chooses.
        on_record: gets each record, and None when the training is over.
    """

    def __init__(
        self,
        plan: Plan,
        policies: Mapping[str, Policy],
        acting: Acting | None,
        on_record: Callable[[Mapping[str, Any] | None], None],
    ) -> None:
        self.folder, self.policies, self._acting, self._on_record = plan.folder, policies, acting, on_record
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_train, args=(theirs, plan))
        self._process.start()
        theirs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        """Asks the training to stop, and waits until the run is saved."""
        with suppress(OSError):
            self._pipe.send(None)
        while not self._pipe.closed:
            self._take(self._receive(), quietly=kind is not None)
        self._process.join()

    def take_news(self) -> None:
        """Takes in all that the other process has sent, without waiting. It raises that process's error, if any."""
        while not self._pipe.closed and self._pipe.poll():
            self._take(self._receive())

    def _receive(self) -> Any:
        try:
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            return RunError("The process that was training has died. Its own error, if it had one, is above.")

    def _take(self, message: Any, quietly: bool = False) -> None:
        if not isinstance(message, tuple):
            self._pipe.close()
            self._on_record(None)
            if message and not quietly:
                raise message
            return
        record, arrays, acting = message
        for name, policy in self.policies.items():
            copy_arrays(policy.arrays(), arrays[name])
            policy.acting = self._acting or acting[name]
        self._on_record(record)


def _train(pipe: Connection, plan: Plan) -> None:
    """Sends each record with whole copies of the policies, and at the end None or an error."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the window's process hears it too, and then asks for a stop
    if hasattr(os, "nice"):
        os.nice(10)
    stop = Interrupter()

    def stop_when_told() -> None:
        pipe.poll(None)  # or when the window's process has gone
        stop.stop()

    threading.Thread(target=stop_when_told, daemon=True).start()

    def send(message: Any) -> None:
        with suppress(OSError):  # the window has gone, and the run is still to be saved
            pipe.send(message)

    try:
        with ExitStack() as closing:
            setup, run = set_up(plan.load_game(), plan.config, closing), Run(plan.start) if plan.start else None
            agents = setup.trainer.agents
            for name, agent in agents.items():
                if run and name in run.trained_brains():
                    agent.policy.take_weights(policy_of(run, name))

            def publish(record: Mapping[str, Any]) -> None:
                arrays = {name: agent.policy.arrays() for name, agent in agents.items()}
                send((record, arrays, {name: agent.policy.acting for name, agent in agents.items()}))

            open_run = functools.partial(Run.create, plan.folder, "", plan.source, setup.config)
            train_in_run(setup, open_run, progress=False, recorders=[publish], interrupter=stop, save_first=True)
    except KeyboardInterrupt:
        send(None)
    except SimbridgeError as error:
        send(SimbridgeError(str(error)))
    else:
        send(None)
