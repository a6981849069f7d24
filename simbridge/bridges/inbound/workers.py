"""Steps slow environments in worker processes, on Gymnasium's `AsyncVectorEnv`.

Each worker holds a batch of its own, and poses as one environment whose observation is the bytes of its ports.
"""

import ast
import contextlib
import functools
import inspect
import io
import linecache
import multiprocessing
import os
import pickle
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from numpy.typing import NDArray

from simbridge.core import code
from simbridge.core.errors import GameError, SimbridgeError
from simbridge.core.port import BrainPort
from simbridge.core.protocols import BatchedEnv
from simbridge.core.python_batch import PythonBatch
from simbridge.jit.threads import share_of

MakeBatch = Callable[[int, int], BatchedEnv]
"""Makes a batch, from its number of worlds and the place of its first world among them all."""

# A fork needs no `if __name__ == "__main__"` in the user's script, and starts at once.
_CONTEXT = "fork" if sys.platform == "linux" else "spawn"


def for_workers(make: MakeBatch) -> MakeBatch | None:
    """Returns `make` as a worker process can take it, or None if the worlds have to stay in this process."""
    if multiprocessing.current_process().daemon:  # it may have no children
        return None
    if _CONTEXT == "fork":
        return make
    if not _script_is_guarded():
        return None
    try:
        return functools.partial(_unpickle_and_make, cloudpickle.dumps(make), code.files_by_module())
    except (TypeError, pickle.PicklingError):  # a class in the script uses a window, a font or the like
        return None


def _script_is_guarded() -> bool:
    """Says whether the main script called us under `if __name__ ...`, so that a spawned process may run it again."""
    main = sys.modules["__main__"]
    file, name = getattr(main, "__file__", None), getattr(main.__spec__, "name", "")
    if not file or name.rpartition(".")[2] == "__main__":  # multiprocessing runs neither again
        return True
    guards = [
        range(node.lineno, (node.end_lineno or 0) + 1)
        for node in ast.parse("".join(linecache.getlines(file))).body
        if isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)
    ]
    calls = [call.lineno for call in inspect.stack(0) if call.frame.f_locals is vars(main)]
    return any(line in guard for line in calls for guard in guards)


def _unpickle_and_make(pickled: bytes, files: dict[str, str], count: int, first: int) -> BatchedEnv:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return super().find_class(
                code.module_at(files[module], "game").__name__ if module in files else module, name
            )

    make: MakeBatch = Unpickler(io.BytesIO(pickled)).load()
    return make(count, first)


class WorkerBatch(PythonBatch):
    """Splits a batch of worlds among worker processes, and gathers their ports into its own after each step.

    `brains` are the ports for all the worlds, of which each worker fills its part.
    """

    def __init__(self, make: MakeBatch, brains: Mapping[str, BrainPort], time_limit: int, workers: int) -> None:
        any_port = next(iter(brains.values()))
        super().__init__(brains, num_envs := len(any_port.actions) // any_port.per_world)
        self.time_limit = time_limit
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
        self.closing.callback(self._end_workers)

    def reset(self, seed: int | None = None) -> None:
        """Starts a new episode in every worker's worlds."""
        self._gather(lambda: self._workers.reset(options={"seed": seed}))

    def _step(self) -> None:
        for views, row in zip(self._inputs, self._actions, strict=True):
            _pack(views, row)
        self._gather(lambda: self._workers.step(self._actions))

    def _end_workers(self) -> None:
        if self._is_between_calls:
            with contextlib.suppress(EOFError, ConnectionError):
                self._workers.close()
        for process in self._workers.processes:
            process.terminate()
            process.join()
        self._workers.closed = True

    def _gather(self, call: Callable[[], Sequence[Any]]) -> None:
        """Makes a call on the workers, and copies what they return into the ports and the metrics."""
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
            for world in self.ended[start:stop].nonzero()[0].tolist() if metrics else ():
                self._record(start + world, {name: values[world] for name, values in metrics})


class _Worker(gymnasium.Env[Any, Any]):
    """Poses as one Gymnasium environment, and steps a whole batch inside a worker process.

    It makes its batch at the first reset, since Gymnasium builds one of these in the main process too.
    """

    def __init__(self, make: MakeBatch, count: int, first: int, input_size: int, output_size: int) -> None:
        self._make = functools.partial(make, count, first)
        self._batch: BatchedEnv | None = None
        self.metadata = {}  # Gymnasium 1.1 writes the autoreset mode here, and the default is shared by every Env
        self.action_space = gymnasium.spaces.Box(0, 255, (input_size,), np.uint8)
        self.observation_space = gymnasium.spaces.Box(0, 255, (output_size,), np.uint8)
        self._row = np.zeros(output_size, np.uint8)
        if multiprocessing.current_process().name.startswith("Worker<"):
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            if hasattr(os, "setpgid"):
                os.setpgid(0, 0)  # a signal to the trainer's group must leave it time to save
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy", SDL_NO_SIGNAL_HANDLERS="1")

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
        """Does the work, packs the ports into the observation, and returns the info.

        An error goes back as text, since Gymnasium would build it anew from the wrong arguments.
        """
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
    """Returns views of the bytes that worlds `start` to `stop` have in each array."""
    return [array.reshape(worlds, -1)[start:stop].ravel().view(np.uint8) for array in arrays]


def _pack(views: Sequence[NDArray[np.uint8]], row: NDArray[np.uint8]) -> None:
    np.concatenate(views, out=row[: sum(map(len, views))])


def _unpack(row: NDArray[np.uint8], views: Sequence[NDArray[np.uint8]]) -> None:
    start = 0
    for view in views:
        view[:] = row[start : (start := start + len(view))]
