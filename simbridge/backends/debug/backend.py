"""The `debug` back end, which calls each stage's function in one world after another."""

import functools
import math
import operator
from types import FunctionType, ModuleType
from typing import Any

from simbridge.core.errors import TickError
from simbridge.engine import failures
from simbridge.engine.backend import Backend
from simbridge.engine.ecs.memory import Memory
from simbridge.engine.ecs.stages import Stage
from simbridge.engine.ecs.views import Host
from simbridge.engine.program import Program
from simbridge.jit import reach, sites, tables, trig


class DebugBackend(Backend):
    """Runs every system as ordinary Python, so that breakpoints and `print` work."""

    def __init__(self, program: Program, memory: Memory, threads: int) -> None:
        super().__init__(program, memory, threads)
        self._copies: dict[Any, Any] = {}
        self._host = Host(memory, self._with_compiled_maths)
        self._failures: dict[int, tuple[Stage, Exception]] = {}

    def run(self, start: int, stop: int) -> bool:
        for group in self.program.groups[start:stop]:
            for world in range(self.memory.worlds):
                if group.where is None or self.memory.cells(group.where, world).any():
                    for stage in group.stages:
                        self._run_stage(stage, world)
        return bool(self._failures)

    def take_error(self) -> TickError:
        by_world, self._failures = self._failures, {}
        stage, cause = by_world[min(by_world)]
        line = failures.python_line(self.memory.layout, stage, cause)
        error = failures.tick_error(stage, line, cause, sorted(by_world))
        error.__cause__ = cause
        return error

    def _run_stage(self, stage: Stage, world: int) -> None:
        for row in range(stage.each.rows if stage.each else 1):
            try:
                self._host.run(stage, world, row)
            except Exception as error:
                if type(error).__name__ == "BdbQuit":  # leaving the debugger
                    raise
                self._failures.setdefault(world, (stage, error))

    def _with_compiled_maths(self, value: Any, names: frozenset[str] = frozenset(), *, widen: bool = False) -> Any:
        """Returns a copy that has the engine's `sin` and `cos` and 64-bit tables, as compiled code has them."""
        convert = functools.partial(self._with_compiled_maths, names=names, widen=widen)
        if type(value) in (list, tuple):
            items = type(value)(map(convert, value))
            return value if all(map(operator.is_, items, value)) else items
        if trig.in_place_of(value) is not value:
            return trig.in_place_of(value)
        if isinstance(value, FunctionType) and reach.as_helper(value):
            if value not in self._copies:
                self._copies[value] = reach.blank_copy(value, dict(value.__globals__))
                inside = functools.partial(self._with_compiled_maths, widen=not sites.is_engine(value.__code__))
                reach.fill(self._copies[value], value, inside)
            return self._copies[value]
        if isinstance(value, ModuleType) and (value is math or reach.is_namespace(value)):
            if (value, names) not in self._copies:
                module = self._copies[value, names] = ModuleType(value.__name__)
                vars(module).update(vars(value))
                vars(module).update({k: convert(v) for k, v in reach.attributes_used(value, names).items()})
            return self._copies[value, names]
        return tables.widened(value) if widen else value
