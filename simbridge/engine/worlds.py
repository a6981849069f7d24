"""Many copies of one game, stepped in lockstep."""

import copy
import functools
import hashlib
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from simbridge.core.arrays import Bools, Doubles, Floats, Indices, require_memory
from simbridge.core.errors import GameError, UsageError
from simbridge.core.limits import int_if_whole
from simbridge.core.protocols import Actions, BatchedEnv
from simbridge.core.seeds import seed_words
from simbridge.core.state import State, copy_arrays
from simbridge.engine.backend import Backend, find_backend
from simbridge.engine.brains.brain import brains_of
from simbridge.engine.brains.slots import Slots
from simbridge.engine.ecs.app import App, Plugin
from simbridge.engine.ecs.batches import run_python_stage
from simbridge.engine.ecs.columns import TILE
from simbridge.engine.ecs.components import Component, Event, Resource, field_owners
from simbridge.engine.ecs.fields import Field
from simbridge.engine.ecs.layout import Layout
from simbridge.engine.ecs.memory import Memory
from simbridge.engine.ecs.settings import span_of
from simbridge.engine.ecs.stages import One, StageGroup, all_stages
from simbridge.engine.ecs.upkeep import Upkeep
from simbridge.engine.ecs.views import Host
from simbridge.engine.program import tick_program
from simbridge.engine.reached import game_functions
from simbridge.engine.unseeded import refuse_unseeded
from simbridge.jit import reach
from simbridge.jit.threads import thread_count

C = TypeVar("C", bound=Component)
R = TypeVar("R", bound=Resource)

MAX_WORLDS = 2**24


class ActionRequests(NamedTuple):
    slots: Indices
    observations: Floats
    masks: Bools | None


class EpisodeEnd(NamedTuple):
    world: int
    metrics: dict[str, float]


class Worlds(BatchedEnv):
    """A compiled game, ready at the start of its first episodes. `debug` runs the systems uncompiled.

    `pausable` worlds can be left out of a step, and are slower.
    """

    may_add_metrics = False

    def __init__(
        self,
        game: Plugin | App,
        num_envs: int = 1,
        seed: int = 0,
        *,
        settings: Mapping[str, Any] | None = None,
        threads: int | None = None,
        debug: bool = False,
        backend: str | type[Backend] = "cpu",
        pausable: bool = False,
    ) -> None:
        if not isinstance(num_envs := int_if_whole(num_envs), int | np.integer) or not 1 <= num_envs <= MAX_WORLDS:
            raise UsageError(f"The number of worlds must be from 1 to {MAX_WORLDS}, not {num_envs!r}.")
        if isinstance(game, App) and settings:
            raise UsageError("An App has its settings already. Give them to App.of(game, settings).")
        if debug and backend not in ("cpu", "debug"):
            raise UsageError('debug=True is short for backend="debug", so it cannot go with another back end.')
        backend_class = find_backend("debug" if debug else backend)
        self.app = game if isinstance(game, App) else App.of(game, settings)
        self.num_envs = num_envs = int(num_envs)
        self.title, self.time_limit, self.tick_rate = self.app.title, self.app.time_limit, self.app.tick_rate
        self.layout = layout = Layout(self.app)
        require_memory(layout.tile_size * -(-num_envs // TILE), f"{num_envs:,} worlds")
        self._upkeep = Upkeep(layout)
        self.slots = {name: Slots(brain, layout, num_envs) for name, brain in brains_of(self.app).items()}
        self.brains = {name: slots.port for name, slots in self.slots.items()}
        running = layout.store_outside(1, Field(bool, stored_as="bool")) if pausable else None
        self._program = program = tick_program(layout, self._upkeep, list(self.slots.values()), running)
        for stage in all_stages(program.groups):
            refuse_unseeded(stage)
        if _mention_winning(program.groups):
            for port in self.brains.values():
                port.has_winners = True

        self.memory = memory = Memory(
            layout, num_envs, {c: a for s in self.slots.values() for c, a in s.arrays.items()}
        )
        self.host = Host(memory)
        self.ended: Bools = memory.arrays[self._upkeep.ended.array]
        """The worlds whose episode ended at the latest step. They have started their next."""
        self.metrics: dict[str, Doubles] = {name: memory.arrays[c.array] for name, c in self._upkeep.metrics.items()}
        """The game's own metrics, for each world's latest finished episode."""
        self.before_resets: Callable[[], None] | None = None
        """Called in every step, while the worlds that have ended are still as they ended."""
        self._running: Bools | None = running and memory.arrays[running.array]  # type: ignore[assignment]
        self._settings = dict(self.app.settings)
        self._group_count = len(program.groups)
        self._python_groups = [number for number, group in enumerate(program.groups) if group.then]
        self.backend = backend_class(program, memory, thread_count(threads))
        self.reset(seed)

    def step(self, actions: Actions | None = None, *, running: Bools | None = None) -> None:
        """Advances every world one tick, or those that are `running`.

        `actions` has a row for each slot, and is by brain if there are several.
        """
        if actions is not None:
            self._take_actions(actions)
        if self._running is not None:
            self._running[:], self.ended[:] = True if running is None else running, False
        elif running is not None:
            raise UsageError("Only worlds that were made with pausable=True can be left out of a step.")
        if self.before_resets:
            self._run(0, self._program.first_reset_group)
            self.before_resets()
        self._run(self._program.first_reset_group if self.before_resets else 0, self._group_count)

    def step_task(self) -> Callable[[], object]:
        needs_python = self._python_groups or self.before_resets or self._running is not None
        is_overridden = getattr(self.step, "__func__", None) is not Worlds.step
        return self.step if needs_python or is_overridden else self.backend.step_task(self.step)

    def reset(self, seed: int | None = None, worlds: Iterable[int] | None = None) -> None:
        """Starts new episodes in the chosen worlds, by default in all. With a seed, their first of that seed."""
        chosen = np.arange(self.num_envs) if worlds is None else np.array([self._checked(w) for w in worlds], np.intp)
        if seed is not None:
            first, second = np.array(seed_words(seed, "worlds", 2), np.uint32).view(np.int32)
            for name, value in {"seed": first, "second_seed": second, "episode": -1, "world": chosen[:, None]}.items():
                self.memory.write(self._upkeep.identity[name], chosen, value)
        for port in self.brains.values():
            port.clear_outcomes(chosen)
        self.restart(np.bincount(chosen, minlength=self.num_envs) > 0)

    def start(self, seed: int) -> None:
        self.reset(seed)

    def checksum(self) -> int:
        total = 0
        for table in (table for table in self.layout.tables.values() if not issubclass(table.cls, Event)):
            for name in ("_state", *field_owners(table.cls)):
                if name in table.columns:
                    total = zlib.crc32(self.memory.cells(table.columns[name], 0).tobytes(), total)
        return total

    def restart(self, chosen: Bools) -> None:
        """Starts the flagged worlds' next episodes. Unlike `reset`, it leaves the last outcomes in the ports."""
        self.ended[:] = chosen
        try:
            self._run(self._program.first_reset_group, self._group_count)
        finally:
            self.ended.fill(False)

    def configure(self, settings: Mapping[str, Any]) -> Mapping[str, Any]:
        """Changes settings, each to a value or a [low, high] range, from each world's next episode on.

        Returns what they were.
        """
        self.app.refuse_unknown_settings(settings)
        spans = {}
        for name, given in settings.items():
            spans[name] = span_of(name, self._upkeep.setting_spans[name][0].field.type, given)
            if name in self.app.fixed_settings and spans[name] != self.app.settings[name]:
                raise UsageError(f"game.{name} shapes the game, so it cannot change while the game runs.")
        for name, span in spans.items():
            for column, value in zip(self._upkeep.setting_spans[name], span, strict=True):
                self.memory.write(column, 0, value)
        before, self._settings = self._settings, self._settings | spans
        return {name: before[name] for name in spans}

    def action_requests(self, brain: str | None = None) -> ActionRequests:
        """Copies of what the slots that must decide before the next step can see."""
        port = self.port(brain)
        slots = np.flatnonzero(port.deciding)
        return ActionRequests(slots, port.observations[slots], None if port.masks is None else port.masks[slots])

    def episode_ends(self) -> list[EpisodeEnd]:
        """The episodes that the latest step ended."""
        worlds = np.flatnonzero(self.ended).tolist()
        return [EpisodeEnd(w, {name: float(values[w]) for name, values in self.metrics.items()}) for w in worlds]

    def snapshot(self) -> State:
        """A copy of all the worlds, their random streams included."""
        return copy.deepcopy(self.state())

    def state(self) -> State:
        arrays = {str(number): array for number, array in enumerate(self.memory.changing_arrays())}
        return {"shape": self._shape, "arrays": arrays}

    def fits(self, snapshot: State) -> bool:
        return isinstance(snapshot, Mapping) and snapshot.get("shape") == self._shape

    def restore(self, snapshot: State) -> None:
        if not self.fits(snapshot):
            raise UsageError("That is not a snapshot of this game, with this number of worlds.")
        copy_arrays(self.state()["arrays"], snapshot["arrays"])

    def __reduce__(self) -> NoReturn:
        """Machine code holds the arrays' addresses, so a copy would step the original."""
        raise UsageError("Worlds cannot be copied or pickled. Make new ones, and use snapshot() and restore().")

    def __getitem__(self, world: int) -> "World":
        return World(self.host, self._checked(world))

    def __iter__(self) -> Iterator["World"]:
        return (self[world] for world in range(self.num_envs))

    def _checked(self, world: int) -> int:
        if not isinstance(world, int | np.integer) or isinstance(world, bool) or not 0 <= world < self.num_envs:
            raise UsageError(f"There are worlds 0 to {self.num_envs - 1}, but no world {world!r}.")
        return int(world)

    @functools.cached_property
    def _shape(self) -> str:
        """Without the names of modules, which depend on how the game was loaded."""
        described = re.sub(
            r"<(class|enum) '[^']*\.", r"<\1 '", repr((self.num_envs, self.layout.tables, self.layout.outside))
        )
        return hashlib.sha256(described.encode()).hexdigest()

    def _run(self, start: int, stop: int) -> None:
        """Has the back end run some of the stage groups, and runs the Python systems between them.

        A failure is raised only at the end of the program, so that the other worlds finish their tick.
        """
        for number in self._python_groups:
            if start <= number < stop:
                self.backend.run(start, number + 1)
                group, start = self._program.groups[number], number + 1
                where = group.where
                worlds = np.arange(self.num_envs) if where is None else self.memory.arrays[where.array].nonzero()[0]
                if len(worlds) and group.then:
                    run_python_stage(group.then, self.memory, worlds)
        if self.backend.run(start, stop) and stop == self._group_count:
            raise self.backend.take_error()


def _mention_winning(groups: Sequence[StageGroup]) -> bool:
    """Says whether any of the game's code uses the name `won`, so that a win rate of 0 means something."""
    functions: list[Any] = [function for stage in all_stages(groups) for function in game_functions(stage)]
    functions += [group.then.function for group in groups if group.then]
    return any("won" in reach.names_used(function.__code__) for function in functions)


class World:
    """One world's live entities and resources, to read or change from ordinary Python."""

    def __init__(self, host: Host, index: int) -> None:
        self._host = host
        self.index = index

    def query(self, component: type[C]) -> list[C]:
        return list(self._host.argument(self._host.layout.select([component]), self.index))

    def single(self, component: type[C]) -> C:
        found = self.query(component)
        if len(found) != 1:
            raise UsageError(f"World {self.index} has {len(found)} of {component.__name__}, not one.")
        return found[0]

    def seated(self, brain: str, seat: int) -> Any:
        """The entity in one of a brain's seats, or None while that is empty."""
        kind = brains_of(self._host.layout.app)[brain].kind
        return self._host.argument(self._host.layout.select([kind]), self.index).get(
            self._host.layout.tables[kind].first_id + seat
        )

    def resource(self, resource: type[R]) -> R:
        if resource not in self._host.layout.tables or not issubclass(resource, Resource):
            raise GameError(f"The game has no resource {resource.__name__}.")
        found: R = self._host.argument(One(self._host.layout.view(resource)), self.index)
        return found
