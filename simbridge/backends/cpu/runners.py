"""The two ways to run a program's phases: compiled on threads, or uncompiled for debugging."""

import functools
import math
import operator
import time
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from simbridge.backends.cpu import failures
from simbridge.backends.cpu.handles import Schema
from simbridge.backends.cpu.kernel import STAGE_BITS, Failures, all_stages, compile_kernel, raise_noted
from simbridge.core.arrays import Indices, aligned_zeros
from simbridge.core.errors import TickError
from simbridge.engine.ecs.columns import TILE, Column
from simbridge.engine.ecs.fields import Field
from simbridge.engine.ecs.memory import Memory
from simbridge.engine.ecs.stages import Stage, StageGroup
from simbridge.engine.ecs.views import Host
from simbridge.jit import atomics, interrupts, reach, sites, tables, trig
from simbridge.jit.addresses import call_entry_point
from simbridge.jit.compile import address_of
from simbridge.jit.sites import Line
from simbridge.jit.tasks import Task, TaskKernel
from simbridge.jit.threads import Shared, share_of, workers_for

_SECONDS_FOR_A_THREAD = 8e-6  # of work, to outweigh moving its results to another core's cache
_RUNS_BETWEEN_TIMINGS, _FOR_EVER = 61, 2**62  # a prime, to keep out of step with decision periods
_FAILED, _TIMING_DUE = 1, 2

Program = tuple[int, int, int]
"""The addresses of a kernel and of its arrays' addresses, and the number of worlds."""


class CompiledRunner:
    """No world's result depends on how they are split among threads, so that follows the clock."""

    def __init__(self, memory: Memory, phases: Sequence[StageGroup], errors: Column, threads: int) -> None:
        # The lines of failures are no part of the worlds' state, so their array comes after the memory's own.
        noted = Failures(errors, Column(Field(int), 1, len(memory.addresses), world_step=4, tags=("sites",)))
        self._sites = aligned_zeros((memory.worlds,), np.int32)
        self._addresses = np.append(memory.addresses, self._sites.ctypes.data)
        self._kernel = compile_kernel(memory.layout.app.title, Schema(memory.layout), phases, noted)
        self._memory = memory
        self._address = self._addresses.ctypes.data
        self._program = address_of(self._kernel), self._address, memory.worlds
        self._stages = all_stages(phases)
        self._errors = errors
        self._threads = min(threads, memory.tiles)
        self._claims = atomics.new_lines(self._threads)
        self._paces = [_Pace(self._threads) for _ in range(len(phases) + 1)]
        self.failed = False

    def run(self, first_phase: int, last_phase: int) -> None:
        pace = self._paces[first_phase]
        if pace.runs_alone:
            pace.runs_alone -= 1
            status = self._kernel(self._address, 0, self._memory.worlds, first_phase, last_phase)
        elif (status := _run_on_threads.call(*self._work(first_phase, last_phase))) == _TIMING_DUE:
            status = pace.time(lambda: _run_on_threads.call(*self._work(first_phase, last_phase)))
        if status:
            self.failed = True
            if interrupts.is_pending():
                raise self.take_error()

    def task(self, last_phase: int, step: Callable[[], None]) -> Task:
        """Runs all the phases. `step` does the same from Python, and raises any error."""

        def otherwise(status: int) -> None:
            if status == _FAILED:
                raise self.take_error()
            self._paces[0].runs_alone = 0
            step()

        return _run_on_threads.task(lambda: self._work(0, last_phase), otherwise)

    def take_error(self) -> TickError:
        """Returns the first world's error, unless a signal's handler has raised one meanwhile, which this raises."""
        errors = self._memory.arrays[self._errors.array]
        failed = np.flatnonzero(errors).tolist()
        first = self._failure(failed[0]) if failed else None
        errors[:], self._sites[:], self.failed = 0, 0, False
        try:
            interrupts.raise_pending()
        except KeyboardInterrupt as interrupt:
            interrupt.args = (f"{failures.system_at(*first[:2])} was still running.",) if first else ()
            raise
        assert first
        return failures.tick_error(*first, failed[0], len(failed) - 1)

    def _failure(self, world: int) -> tuple[Stage, Line | None, Exception]:
        exception, number = divmod(int(self._memory.arrays[self._errors.array][world]) % 2**64, 2**STAGE_BITS)
        stage = self._stages[number - 1]
        cause: Exception = RuntimeError("unknown")
        try:
            raise_noted(exception)
        except Exception as error:
            cause = error
        return stage, failures.compiled_line(self._memory.layout, stage, int(self._sites[world])), cause

    def _work(self, first_phase: int, last_phase: int) -> tuple[Any, ...]:
        pace = self._paces[first_phase].numbers
        return workers_for(self._threads), pace, self._claims, self._program, first_phase, last_phase


class _Pace:
    """How many parts to split the runs from one phase into."""

    def __init__(self, threads: int) -> None:
        self.numbers = np.array([1, _FOR_EVER if threads == 1 else 0])
        """The parts, and the runs until one is timed."""
        self.runs_alone = self.numbers.item(1)
        """The same for Python, while there is one part: it then calls the game's kernel itself."""
        self._threads, self._seconds = threads, 0.0

    def time(self, run: Callable[[], int]) -> int:
        self.numbers[1], began = 1, time.perf_counter()
        status = run()
        # The quicker of two counts, since a run that was interrupted says nothing.
        earlier, self._seconds = self._seconds, (time.perf_counter() - began) * self.numbers.item(0)
        parts = max(1, min(self._threads, int(min(earlier, self._seconds) / _SECONDS_FOR_A_THREAD)))
        runs = _RUNS_BETWEEN_TIMINGS if earlier else 0
        self.numbers[:], self.runs_alone = (parts, runs), 4 * runs * (parts == 1)
        return status


@TaskKernel
def _run_on_threads(crew: Indices, pace: Indices, claims: Indices, program: Program, first: int, last: int) -> int:
    if pace[1] == 0:
        return _TIMING_DUE
    pace[1] -= 1
    claims[0, 0] += 2
    return _run_part(crew[: pace[0] - 1], (claims, claims[0, 0], program, first, last))


@Shared
def _run_part(part: int, parts: int, claims: Indices, run: int, program: Program, first: int, last: int) -> int:
    """The caller waits for the other parts here, where it can poll: only its thread may run signal handlers."""
    status = _run_if_unclaimed(part, parts, claims, run, program, first, last)
    for other in range(1, parts if part == 0 else 0):
        status |= _run_if_unclaimed(other, parts, claims, run, program, first, last)
        spins = 0
        while atomics.read(claims[other]) <= run:
            spins += 1
            if spins > atomics.SPINS_BEFORE_YIELDING:
                status |= interrupts.is_interrupted()
                atomics.let_others_run()
    return status


def _run_if_unclaimed(part: int, parts: int, claims: Indices, run: int, program: Program, first: int, last: int) -> int:
    """A part's line in `claims` holds the run's number while a thread works on it, and one more when it is done."""
    if part:
        before = atomics.read(claims[part])
        if before >= run or not atomics.swap(claims[part], before, run):
            return 0
    code, addresses, worlds = program
    start, stop = share_of(worlds, part, parts, TILE)
    status: int = call_entry_point(code, (addresses, start, stop, first, last))
    if part:
        atomics.increment(claims[part])
    return status


class DebugRunner:
    """Runs every system as ordinary Python, so that breakpoints and `print` work."""

    def __init__(self, memory: Memory, phases: Sequence[StageGroup]) -> None:
        self._twins: dict[Any, Any] = {}
        self._host = Host(memory, self._twin)
        self._phases = phases
        self._errors: dict[int, tuple[Stage, Exception]] = {}

    @property
    def failed(self) -> bool:
        return bool(self._errors)

    def run(self, first_phase: int, last_phase: int) -> None:
        memory = self._host.memory
        for phase in self._phases[first_phase:last_phase]:
            for world in range(memory.worlds):
                if phase.where is None or memory.cells(phase.where, world).any():
                    for stage in phase.stages:
                        self._run_stage(stage, world)

    def take_error(self) -> TickError:
        errors, self._errors = self._errors, {}
        stage, cause = errors[min(errors)]
        line = failures.python_line(self._host.layout, stage, cause)
        error = failures.tick_error(stage, line, cause, min(errors), len(errors) - 1)
        error.__cause__ = cause
        return error

    def _run_stage(self, stage: Stage, world: int) -> None:
        for row in range(stage.each.rows if stage.each else 1):
            try:
                self._host.run(stage, world, row)
            except Exception as error:
                if type(error).__name__ == "BdbQuit":  # leaving the debugger
                    raise
                self._errors.setdefault(world, (stage, error))

    def _twin(self, value: Any, names: frozenset[str] = frozenset(), *, widen: bool = False) -> Any:
        """Returns a copy that has the engine's `sin` and `cos` and 64-bit tables, as compiled code has them."""
        convert = functools.partial(self._twin, names=names, widen=widen)
        if type(value) in (list, tuple):
            items = type(value)(map(convert, value))
            return value if all(map(operator.is_, items, value)) else items
        if trig.in_place_of(value) is not value:
            return trig.in_place_of(value)
        if isinstance(value, FunctionType) and reach.as_helper(value):
            if value not in self._twins:
                self._twins[value] = reach.blank_copy(value, dict(value.__globals__))
                inside = functools.partial(self._twin, widen=not sites.is_engine(value.__code__))
                reach.fill(self._twins[value], value, inside)
            return self._twins[value]
        if isinstance(value, ModuleType) and (value is math or reach.is_namespace(value)):
            if (value, names) not in self._twins:
                module = self._twins[value, names] = ModuleType(value.__name__)
                vars(module).update(vars(value))
                vars(module).update({k: convert(v) for k, v in reach.attributes_used(value, names).items()})
            return self._twins[value, names]
        return tables.widened(value) if widen else value
