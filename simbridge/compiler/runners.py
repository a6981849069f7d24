"""The two ways to run a program's phases: compiled on threads, or uncompiled for debugging."""

import math
import re
import time
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from simbridge.compiler.handles import Schema
from simbridge.compiler.kernel import STAGE_BITS, all_stages, compile_kernel, raise_noted
from simbridge.core.arrays import Indices
from simbridge.core.errors import TickError
from simbridge.ecs.binding import place_of
from simbridge.ecs.columns import TILE, Column
from simbridge.ecs.memory import Memory
from simbridge.ecs.stages import Phase, Stage
from simbridge.ecs.views import Host
from simbridge.jit import reach, trig
from simbridge.jit.addresses import call_entry_point
from simbridge.jit.compile import address_of
from simbridge.jit.tasks import Task, TaskKernel
from simbridge.jit.threads import Shared, crew_for, share_of

_SECONDS_FOR_A_THREAD = 8e-6  # of work, to outweigh moving its results to another core's cache
_RUNS_BETWEEN_TIMINGS, _FOR_EVER = 61, 2**62  # a prime, to keep out of step with decision periods
_FAILED, _TIMING_DUE = 1, 2


class CompiledRunner:
    """No world's result depends on how they are split among threads, so that follows the clock."""

    def __init__(self, memory: Memory, phases: Sequence[Phase], failures: Column, threads: int) -> None:
        self._kernel = compile_kernel(memory.layout.app.title, Schema(memory.layout), phases, failures)
        self._memory = memory
        self._address = memory.addresses.ctypes.data
        self._program = address_of(self._kernel), self._address, memory.worlds
        self._stages = all_stages(phases)
        self._failures = failures
        self._threads = min(threads, memory.tiles)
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

    def task(self, last_phase: int, step: Callable[[], None]) -> Task:
        """Runs all the phases. `step` does the same from Python, and raises any error."""

        def otherwise(status: int) -> None:
            if status == _FAILED:
                raise self.take_error()
            self._paces[0].runs_alone = 0
            step()

        return _run_on_threads.bind(self._work(0, last_phase), otherwise)

    def take_error(self) -> TickError:
        failures = self._memory.arrays[self._failures.array]
        failed = np.flatnonzero(failures)
        world = int(failed[0])
        exception, number = divmod(int(failures[world]) % 2**64, 2**STAGE_BITS)
        failures[:], self.failed = 0, False
        cause: Exception = RuntimeError("unknown")
        try:
            raise_noted(exception)
        except Exception as error:
            cause = error
        return _tick_error(self._stages[number - 1], world, cause, len(failed) - 1)

    def _work(self, first_phase: int, last_phase: int) -> tuple[Any, ...]:
        return crew_for(self._threads), self._paces[first_phase].numbers, self._program, first_phase, last_phase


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
def _run_on_threads(crew: Indices, pace: Indices, program: tuple[int, int, int], first: int, last: int) -> int:
    if pace[1] == 0:
        return _TIMING_DUE
    pace[1] -= 1
    return _run_part(crew[: pace[0] - 1], (program, first, last))


@Shared
def _run_part(part: int, parts: int, program: tuple[int, int, int], first_phase: int, last_phase: int) -> int:
    code, addresses, worlds = program
    start, stop = share_of(worlds, part, parts, TILE)
    return call_entry_point(code, (addresses, start, stop, first_phase, last_phase))  # type: ignore[no-any-return]


class DebugRunner:
    """Runs every system as ordinary Python, so that breakpoints and `print` work."""

    def __init__(self, memory: Memory, phases: Sequence[Phase]) -> None:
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
        error = _tick_error(stage, min(errors), cause, len(errors) - 1)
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

    def _twin(self, value: Any, names: frozenset[str] = frozenset()) -> Any:
        """The same code, but with the engine's `sin` and `cos`, so that it agrees with the compiled one."""
        if trig.in_place_of(value) is not value:
            return trig.in_place_of(value)
        if isinstance(value, FunctionType) and reach.as_helper(value):
            if value not in self._twins:
                self._twins[value] = reach.blank_copy(value, dict(value.__globals__))
                reach.fill(self._twins[value], value, self._twin)
            return self._twins[value]
        if isinstance(value, ModuleType) and (value is math or reach.is_namespace(value)):
            if (value, names) not in self._twins:
                module = self._twins[value, names] = ModuleType(value.__name__)
                vars(module).update(vars(value))
                vars(module).update({k: self._twin(v, names) for k, v in reach.attributes_used(value, names).items()})
            return self._twins[value, names]
        return value


def _tick_error(stage: Stage, world: int, cause: Exception, others: int) -> TickError:
    if absent := re.fullmatch(r"expected (\w+)_[0-9a-f]{16}, got None", str(cause)):
        cause = TypeError(f"a {absent[1]} was None. Test a reference, or what get() gives, before using it")
    who = stage.owner or f"The system {place_of(stage.function)}"
    where = f"world {world}" + (f" and {others} more" if others else "")
    return TickError(f"{who} failed in {where}. {type(cause).__name__}: {cause}".removesuffix(": "), stage.name, world)
