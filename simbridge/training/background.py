"""Trains in a process of its own while a window is open. A thread would cost the window its frames."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

from simbridge.catalog.finding import find_game
from simbridge.catalog.game_with_run import GameWithRun
from simbridge.catalog.settings import resolve
from simbridge.core import code
from simbridge.core.errors import RunError, SimbridgeError, UsageError
from simbridge.core.protocols import BatchedEnv
from simbridge.core.state import copy_arrays
from simbridge.jit.threads import thread_count
from simbridge.nn.config import require_trusted
from simbridge.rl.registry import AlgorithmLike, find_algorithm
from simbridge.runs.config import TrainConfig, as_table
from simbridge.runs.folder import Run, new_folder, refuse_used
from simbridge.runs.players import policy_of
from simbridge.runtime.interrupter import Interrupter
from simbridge.runtime.lineup import LEARN, lineups_in
from simbridge.training.trainer import Trainer
from simbridge.viewer.play_window import LearningCurve

_POINTS = 33
_MOST_WORLDS, _FEWEST_STEPS = 2048, 20


class LearningBehind:
    """`policies` start untrained, or as those of the run that was named, and `take_news` keeps them up to date."""

    def __init__(
        self,
        subject: GameWithRun,
        env: BatchedEnv,
        seed: int,
        out: str | os.PathLike[str] | None,
        algo: AlgorithmLike | None,
    ) -> None:
        if not subject.game.source:
            raise UsageError("Another process does the learning, so the game must be one that can be imported by name.")
        start = subject.run if subject.run_was_named else None
        config = _config(subject, start, seed, algo)
        if code.is_unnamed(config.algo):
            raise UsageError("Another process does the learning, so the algorithm must be a class that it can import.")
        algorithm = find_algorithm(config.algo)
        learning = [
            name for name, own in config.brains.items() if any(LEARN in lineup for lineup in lineups_in(own.control))
        ]
        self.policies = {}
        for name in learning:
            self.policies[name] = config.brains[name].new_agent(algorithm, env.brains[name], threads=1, slots=1).policy
            if start and name in start.trained_brains():
                self.policies[name].take_weights(policy_of(start, name))
            self.policies[name].acting = subject.acting or self.policies[name].acting
        self._acting = subject.acting
        rival = "the script" if all(port.has_script for port in env.brains.values()) else "rivals"
        has_rivals = [port.side_count for port in env.brains.values()] != [1]
        self.curve = LearningCurve(measure=f"{learning[0]}'s return" + f" against {rival}" * has_rivals, slots=_POINTS)
        self._worlds = config.num_envs
        self.folder = new_folder(env.title.lower()) if out is None else Path(out)
        refuse_used(self.folder)
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        arguments = theirs, subject.game.source, config, start.path if start else None, self.folder
        self._process = context.Process(target=_train, args=arguments)
        self._process.start()
        theirs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        """Waits until the run is saved."""
        with suppress(OSError):
            self._pipe.send(None)
        while not self._pipe.closed:
            self._take(self._receive(), quietly=kind is not None)
        self._process.join()

    def take_news(self) -> None:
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
            self.curve.caption = "Training is over"
            if message and not quietly:
                raise message
            return
        record, arrays, acting = message
        for name, policy in self.policies.items():
            copy_arrays(policy.arrays(), arrays[name])
            policy.acting = self._acting or acting[name]
        self.curve.caption = f"Learning in {self._worlds:,} worlds"
        self.curve.progress = f"{record['steps']:,} steps in {record['seconds']:.0f} s"
        self.curve.scores += [next(iter(record["eval"].values()))["mean_return"]] if "eval" in record else []


def _config(subject: GameWithRun, start: Run | None, seed: int, algo: AlgorithmLike | None) -> TrainConfig:
    if start:
        algo = start.algorithm(algo).source
        for own in start.config.brains.values():
            require_trusted(own.network, start.folder)
    own_settings = {"seed": seed, "threads": max(1, thread_count(None) - 1), "game": dict(subject.settings)}
    _, config = resolve(
        subject.game, start.folder / "config.toml" if start else None, [own_settings | ({"algo": algo} if algo else {})]
    )
    changes: dict[str, Any] = {
        "steps": config.planned_steps,
        "seconds": 0.0,  # the window stays open for as long as the person likes
        "eval.every": max(1, config.planned_steps // _POINTS),
        "eval.episodes": config.eval.episodes or 16,
    }
    if subject.game.is_compiled and all("n_steps" in own.hyperparameters for own in config.brains.values()):
        # On one core many worlds step more cheaply than few. The rollouts keep their size.
        n_steps = {name: own.hyperparameters["n_steps"] for name, own in config.brains.items()}
        factor = max(1.0, min(_MOST_WORLDS / config.num_envs, min(n_steps.values()) / _FEWEST_STEPS))
        changes |= {
            f"brains.{name}.{own.algorithm}.n_steps": round(n_steps[name] / factor)
            for name, own in config.brains.items()
        }
        changes["num_envs"] = round(config.num_envs * factor)
    return resolve(subject.game, as_table(config), [changes])[1]


def _train(pipe: Connection, source: str, config: TrainConfig, start: Path | None, folder: Path) -> None:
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
            game, run = find_game(source), Run(start) if start else None
            trainer = Trainer(game.as_trained_in(run) if run else game, config, closing)
            agents = trainer.practice.agents
            for name, agent in agents.items():
                if run and name in run.trained_brains():
                    agent.policy.take_weights(policy_of(run, name))

            def publish(record: Mapping[str, Any]) -> None:
                arrays = {name: agent.policy.arrays() for name, agent in agents.items()}
                send((record, arrays, {name: agent.policy.acting for name, agent in agents.items()}))

            trainer.train(
                lambda: Run.create(folder, "", source, trainer.config), progress=False, interrupter=stop,
                save_first=True, recorders=[publish],
            )  # fmt: skip
    except KeyboardInterrupt:
        send(None)
    except SimbridgeError as error:
        send(SimbridgeError(str(error)))
    else:
        send(None)
