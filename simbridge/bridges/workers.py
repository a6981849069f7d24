"""Steps slow environments in worker processes, on Gymnasium's `AsyncVectorEnv`.

Each worker holds a batch of its own, and poses as one environment whose observation is the bytes of its ports.
"""

import contextlib
import functools
import multiprocessing
import os
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from numpy.typing import NDArray

from simbridge.core.errors import GameError, SimbridgeError
from simbridge.core.protocols import ActMode, BatchedEnv
from simbridge.jit.threads import share_of
from simbridge.training.actors import RandomActor

MakeBatch = Callable[[int, int], BatchedEnv]
"""From a number of worlds, and the place of the first among them all."""

_SECONDS_FOR_WORKERS = 600e-6  # in a tick, to outweigh the messages
# A fork needs no `if __name__ == "__main__"` in the user's script, and starts at once.
_CONTEXT = "fork" if sys.platform == "linux" else None


def is_slow(make: MakeBatch, num_envs: int) -> bool:
    """By what two more worlds add to a tick of random play. No result depends on the answer."""
    return (_seconds_a_tick(make, 3) - _seconds_a_tick(make, 1)) / 2 * num_envs > _SECONDS_FOR_WORKERS


def _seconds_a_tick(make: MakeBatch, count: int) -> float:
    with make(count, 0) as env:
        env.reset(0)
        actors = [(port, RandomActor(port.action_mapper.spec)) for port in env.brains.values()]
        times: list[float] = []
        while len(times) < 30 and sum(times) < 0.1:
            for port, actor in actors:
                port.actions[...] = actor.act_batch(port.observations, ActMode.EXPLORE, masks=port.masks)
            began = time.perf_counter()
            env.step()
            times.append(time.perf_counter() - began)
    return float(np.quantile(times, 0.25))


class WorkerBatch(BatchedEnv):
    def __init__(self, make: MakeBatch, num_envs: int, workers: int) -> None:
        with make(1, 0) as one:
            self.brains = {name: port.for_worlds(num_envs) for name, port in one.brains.items()}
            self.time_limit = one.time_limit
        self.num_envs, self.metrics, self.ended = num_envs, {}, np.zeros(num_envs, np.bool_)
        self._parts = parts = [share_of(num_envs, part, workers) for part in range(workers)]
        self._inputs, self._outputs = (
            [_bytes_of(arrays(self), num_envs, *part) for part in parts] for arrays in (_inputs, _outputs)
        )
        sizes = [max(sum(map(len, views)) for views in each) for each in (self._inputs, self._outputs)]
        self._actions = np.zeros((len(parts), sizes[0]), np.uint8)
        self._is_between_calls = True
        makers = [functools.partial(_Worker, make, stop - start, start, *sizes) for start, stop in parts]
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # our own threads are safe to fork
            self._workers = AsyncVectorEnv(makers, copy=False, context=_CONTEXT, autoreset_mode=AutoresetMode.DISABLED)

    def reset(self, seed: int | None = None) -> None:
        self._take(lambda: self._workers.reset(options={"seed": seed}))

    def step(self) -> None:
        for views, row in zip(self._inputs, self._actions, strict=True):
            _pack(views, row)
        self._take(lambda: self._workers.step(self._actions))

    def close(self) -> None:
        if self._is_between_calls:
            with contextlib.suppress(EOFError, ConnectionError):
                self._workers.close()
        for process in self._workers.processes:
            process.terminate()
            process.join()
        self._workers.closed = True

    def _take(self, call: Callable[[], Sequence[Any]]) -> None:
        self._is_between_calls = False
        try:
            rows, *_, info = call()
        except (EOFError, ConnectionError):
            raise GameError("A worker process died while it stepped the environment.") from None
        self._is_between_calls = True
        for error in info.get("error", ()):
            if error is not None:
                raise error
        for views, row in zip(self._outputs, rows, strict=True):
            _unpack(row, views)
        for (start, stop), metrics in zip(self._parts, info.get("metrics", ()), strict=False):
            for name, values in metrics or ():
                self.metrics.setdefault(name, np.zeros(self.num_envs))[start:stop] = values  # type: ignore[attr-defined]


class _Worker(gymnasium.Env[Any, Any]):
    """It makes its batch at the first reset, since Gymnasium builds one of these in the main process too."""

    def __init__(self, make: MakeBatch, count: int, first: int, input_size: int, output_size: int) -> None:
        self._make = functools.partial(make, count, first)
        self._batch: BatchedEnv | None = None
        self.action_space = gymnasium.spaces.Box(0, 255, (input_size,), np.uint8)
        self.observation_space = gymnasium.spaces.Box(0, 255, (output_size,), np.uint8)
        self._row = np.zeros(output_size, np.uint8)
        if multiprocessing.current_process().name.startswith("Worker<"):
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            if hasattr(os, "setpgid"):
                os.setpgid(0, 0)  # a signal to the trainer's group must leave it time to save
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy", SDL_NO_SIGNAL_HANDLERS="1")
            np.random.seed()  # a fork would repeat its siblings' numbers

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        def start() -> None:
            batch = self._batch = self._batch or self._make()
            self._inputs, self._outputs = (_bytes_of(arrays(batch), 1, 0, 1) for arrays in (_inputs, _outputs))
            batch.reset(options["seed"])

        return self._row, self._outcome(start)

    def step(self, action: Any) -> Any:
        assert self._batch
        _unpack(action, self._inputs)
        return self._row, 0.0, False, False, self._outcome(self._batch.step)

    def close(self) -> None:
        if self._batch:
            self._batch.close()

    def _outcome(self, work: Callable[[], None]) -> dict[str, Any]:
        """An error goes back as text, since Gymnasium would build it anew from the wrong arguments."""
        try:
            work()
        except Exception as error:
            return {"error": GameError(_described(error))}
        assert self._batch
        _pack(self._outputs, self._row)
        return {"metrics": list(self._batch.metrics.items())} if self._batch.metrics and self._batch.ended.any() else {}


def _described(error: Exception) -> str:
    trace = (
        "" if isinstance(error, SimbridgeError) else "\n" + "".join(traceback.format_tb(error.__traceback__)).rstrip()
    )
    return f"The environment failed in a worker process. {type(error).__name__}: {error}{trace}"


def _inputs(env: BatchedEnv) -> list[NDArray[Any]]:
    return [port.actions for port in env.brains.values()]


def _outputs(env: BatchedEnv) -> list[NDArray[Any]]:
    return [env.ended, *(array for port in env.brains.values() for array in port.outputs())]


def _bytes_of(arrays: Sequence[NDArray[Any]], worlds: int, start: int, stop: int) -> list[NDArray[np.uint8]]:
    return [array.reshape(worlds, -1)[start:stop].ravel().view(np.uint8) for array in arrays]


def _pack(views: Sequence[NDArray[np.uint8]], row: NDArray[np.uint8]) -> None:
    np.concatenate(views, out=row[: sum(map(len, views))])


def _unpack(row: NDArray[np.uint8], views: Sequence[NDArray[np.uint8]]) -> None:
    start = 0
    for view in views:
        view[:] = row[start : (start := start + len(view))]
