"""The `cpu` back end, which compiles a program to one kernel and shares the worlds out among threads."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from simbridge.backends.cpu.handles import Schema
from simbridge.backends.cpu.kernel import STAGE_BITS, FailureColumns, compile_program, raise_noted
from simbridge.core.arrays import Indices, aligned_zeros
from simbridge.core.errors import TickError
from simbridge.engine import failures
from simbridge.engine.backend import Backend
from simbridge.engine.ecs.columns import TILE, Column
from simbridge.engine.ecs.fields import Field
from simbridge.engine.ecs.memory import Memory
from simbridge.engine.ecs.stages import Stage, all_stages
from simbridge.engine.program import Program
from simbridge.jit import atomics, interrupts
from simbridge.jit.addresses import call_entry_point
from simbridge.jit.compile import address_of
from simbridge.jit.sites import Line
from simbridge.jit.tasks import Task, TaskKernel
from simbridge.jit.threads import Shared, share_of, workers_for

_SECONDS_FOR_A_THREAD = 8e-6  # of work, to outweigh moving its results to another core's cache
_RUNS_BETWEEN_TIMINGS, _FOR_EVER = 61, 2**62  # a prime, to keep out of step with decision periods
_FAILED, _TIMING_DUE = 1, 2

_Job = tuple[int, int, int, int, int]
"""The addresses of a kernel and of its arrays' addresses, the number of worlds, and the groups' start and stop."""


class CpuBackend(Backend):
    """Runs a program as machine code, on as many of its threads as there is work for.

    No world's result depends on how the worlds are split among threads, so the split can follow the clock.
    """

    def __init__(self, program: Program, memory: Memory, threads: int) -> None:
        super().__init__(program, memory, min(threads, memory.tiles))
        # The lines of failures are no part of the worlds' state, so their array comes after the memory's own.
        sites = Column(Field(int), 1, len(memory.addresses), world_step=4, tags=("sites",))
        self._errors, self._sites = memory.arrays[program.errors.array], aligned_zeros((memory.worlds,), np.int32)
        self._addresses = np.append(memory.addresses, self._sites.ctypes.data)
        self._address = self._addresses.ctypes.data
        self.kernel = compile_program(Schema(memory.layout), program.groups, FailureColumns(program.errors, sites))
        self._code = address_of(self.kernel)
        self._claims = atomics.new_lines(self.threads)
        self._splits = [_WorkSplit(self.threads) for _ in range(len(program.groups) + 1)]

    def run(self, start: int, stop: int) -> bool:
        """Runs the groups: by a direct call while one thread is enough, and otherwise through the workers."""
        split = self._splits[start]
        if split.runs_alone:
            split.runs_alone -= 1
            status = self.kernel(self._address, 0, self.memory.worlds, start, stop)
        elif (status := _run_on_threads.call(*self._arguments(start, stop))) == _TIMING_DUE:
            status = split.time(lambda: _run_on_threads.call(*self._arguments(start, stop)))
        if status and interrupts.is_pending():
            raise self.take_error()
        return status != 0

    def step_task(self, step: Callable[[], None]) -> Task:
        """Returns a native task, which comes back to Python only for an error, or to be timed."""

        def on_status(status: int) -> None:
            if status == _FAILED:
                raise self.take_error()
            self._splits[0].runs_alone = 0  # The tick has not run, since it is due to be timed, which `run` does.
            step()

        return _run_on_threads.task(lambda: self._arguments(0, len(self.program.groups)), on_status)

    def take_error(self) -> TickError:
        """Returns the first world's error, unless a signal's handler has raised one meanwhile, which this raises."""
        failed = np.flatnonzero(self._errors).tolist()
        first = self._failure(failed[0]) if failed else None
        self._errors[:], self._sites[:] = 0, 0
        try:
            interrupts.raise_pending()
        except KeyboardInterrupt as interrupt:
            interrupt.args = (f"{failures.system_at(*first[:2])} was still running.",) if first else ()
            raise
        assert first
        return failures.tick_error(*first, failed)

    def _failure(self, world: int) -> tuple[Stage, Line | None, Exception]:
        """Decodes what the kernel noted of a world's failure."""
        exception, number = divmod(int(self._errors[world]) % 2**64, 2**STAGE_BITS)
        stage = all_stages(self.program.groups)[number - 1]
        cause: Exception = RuntimeError("unknown")
        try:
            raise_noted(exception)
        except Exception as error:
            cause = error
        return stage, failures.compiled_line(self.memory.layout, stage, int(self._sites[world])), cause

    def _arguments(self, start: int, stop: int) -> tuple[Any, ...]:
        job = self._code, self._address, self.memory.worlds, start, stop
        return workers_for(self.threads), self._splits[start].numbers, self._claims, job


class _WorkSplit:
    """Chooses how many threads share the runs that start at one stage group, by timing such a run now and then."""

    def __init__(self, threads: int) -> None:
        self.numbers = np.array([1, _FOR_EVER if threads == 1 else 0])
        """The number of parts to split a run into, and the number of runs until one is timed."""
        self.runs_alone = self.numbers.item(1)
        """The runs for which Python may still call the game's kernel directly, because there is only one part."""
        self._threads, self._seconds = threads, 0.0

    def time(self, run: Callable[[], int]) -> int:
        """Times one run, chooses the number of parts for the next runs, and returns the run's status."""
        self.numbers[1], began = 1, time.perf_counter()
        status = run()
        # The quicker of two counts, since a run that was interrupted says nothing.
        earlier, self._seconds = self._seconds, (time.perf_counter() - began) * self.numbers.item(0)
        parts = max(1, min(self._threads, int(min(earlier, self._seconds) / _SECONDS_FOR_A_THREAD)))
        runs = _RUNS_BETWEEN_TIMINGS if earlier else 0
        self.numbers[:], self.runs_alone = (parts, runs), 4 * runs * (parts == 1)
        return status


@TaskKernel
def _run_on_threads(workers: Indices, split: Indices, claims: Indices, job: _Job) -> int:
    """Runs a job in as many parts as `split` says. If a timing is due, it runs nothing and says so."""
    if split[1] == 0:
        return _TIMING_DUE
    split[1] -= 1
    claims[0, 0] += 2
    return _run_part(workers[: split[0] - 1], (claims, claims[0, 0], job))


@Shared
def _run_part(part: int, parts: int, claims: Indices, run: int, job: _Job) -> int:
    """Runs one part of the worlds. The first part's thread then runs any part that is left, and waits for the rest.

    It waits here, where it can poll, because only the main thread may run signal handlers.
    """
    status = _run_if_unclaimed(part, parts, claims, run, job)
    for other in range(1, parts if part == 0 else 0):
        status |= _run_if_unclaimed(other, parts, claims, run, job)
        spins = 0
        while atomics.read(claims[other]) <= run:
            spins += 1
            if spins > atomics.SPINS_BEFORE_YIELDING:
                status |= interrupts.is_interrupted()
                atomics.let_others_run()
    return status


def _run_if_unclaimed(part: int, parts: int, claims: Indices, run: int, job: _Job) -> int:
    """Runs a part, unless another thread has taken it.

    A part's line in `claims` holds the run's number while a thread works on it, and one more when it is done.
    """
    if part:
        before = atomics.read(claims[part])
        if before >= run or not atomics.swap(claims[part], before, run):
            return 0
    code, addresses, worlds, start_group, stop_group = job
    start, stop = share_of(worlds, part, parts, TILE)
    status: int = call_entry_point(code, (addresses, start, stop, start_group, stop_group))
    if part:
        atomics.increment(claims[part])
    return status
