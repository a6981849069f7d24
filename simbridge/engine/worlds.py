"""Many copies of one game, stepped in lockstep."""

import copy
import functools
import hashlib
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from simbridge.core.arrays import Bools, Doubles, Floats, Indices, require_memory
from simbridge.core.errors import UsageError
from simbridge.core.limits import int_if_whole
from simbridge.core.protocols import Actions, BatchedEnv
from simbridge.core.seeds import seed_words
from simbridge.core.state import State, copy_arrays
from simbridge.engine.backend import Backend, find_backend
from simbridge.engine.brains.brain import brains_of
from simbridge.engine.brains.slots import Slots
from simbridge.engine.ecs.app import App, Plugin
from simbridge.engine.ecs.batches import run_python_stage
from simbridge.engine.ecs.bookkeeping import Bookkeeping
from simbridge.engine.ecs.columns import TILE
from simbridge.engine.ecs.components import Event, field_owners
from simbridge.engine.ecs.fields import Field
from simbridge.engine.ecs.layout import Layout
from simbridge.engine.ecs.memory import Memory
from simbridge.engine.ecs.settings import bounds_of
from simbridge.engine.ecs.stages import all_stages
from simbridge.engine.ecs.views import Host
from simbridge.engine.program import tick_program
from simbridge.engine.reached import mentions_winning
from simbridge.engine.unseeded import refuse_unseeded
from simbridge.engine.world import World
from simbridge.jit.threads import thread_count

MAX_WORLDS = 2**24


class ActionRequests(NamedTuple):
    """The slots that must decide before the next step, with a row of observations and of masks for each."""

    slots: Indices
    observations: Floats
    masks: Bools | None


class EpisodeEnd(NamedTuple):
    """A world whose episode has just ended, and the game's metrics for that episode."""

    world: int
    metrics: dict[str, float]


class Worlds(BatchedEnv):
    """Many copies of one game, which are stepped together and start their next episodes by themselves.

    A world's course depends on the seed, its number and the actions, but not on the number of worlds or of threads.
    `worlds[i]` gives one `World` to read or change.

    Args:
        game: The game's plugin function, or an `App` that is already built.
        num_envs: The number of worlds.
        seed: The seed of all the worlds' random streams.
        settings: Values, or [low, high] ranges, for the game's `Settings`, by field name.
        threads: The most threads to use. By default there is one for each core.
        debug: Whether to run the systems uncompiled, so that breakpoints work. It is short for `backend="debug"`.
        backend: What runs the game: the name of an installed back end, or a subclass of
            `simbridge.engine.backend.Backend`.
        pausable: Whether `step` can leave some worlds out. Such worlds are slower.

    Example:
        ```python
        worlds = Worlds(load_game("cartpole"), num_envs=4, seed=0)
        for _ in range(10):
            angles = worlds.port().observations[:, 2]
            worlds.step(angles > 0)
        ```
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
        self._bookkeeping = Bookkeeping(layout)
        self.slots = {name: Slots(brain, layout, num_envs) for name, brain in brains_of(self.app).items()}
        self.brains = {name: slots.port for name, slots in self.slots.items()}
        running = layout.store_outside(1, Field(bool, stored_as="bool")) if pausable else None
        self._program = program = tick_program(layout, self._bookkeeping, list(self.slots.values()), running)
        for stage in all_stages(program.groups):
            refuse_unseeded(stage)
        if mentions_winning(program.groups):
            for port in self.brains.values():
                port.has_winners = True

        self.memory = memory = Memory(
            layout, num_envs, {c: a for s in self.slots.values() for c, a in s.arrays.items()}
        )
        self.host = Host(memory)
        self.ended: Bools = memory.arrays[self._bookkeeping.ended.array]
        """A flag for each world whose episode ended at the latest step. Such a world has started its next."""
        self.metrics: dict[str, Doubles] = {
            name: memory.arrays[c.array] for name, c in self._bookkeeping.metrics.items()
        }
        """The game's own metrics, for each world's latest finished episode."""
        self.before_resets: Callable[[], None] | None = None
        """A function to call in every step, while the worlds that have ended are still as they ended."""
        self._running: Bools | None = running and memory.arrays[running.array]  # type: ignore[assignment]
        self._settings = dict(self.app.settings)
        self._group_count = len(program.groups)
        self._python_groups = [number for number, group in enumerate(program.groups) if group.then]
        self.backend = backend_class(program, memory, thread_count(threads))
        """The back end that runs the game's program."""
        self.reset(seed)

    def step(self, actions: Actions | None = None, *, running: Bools | None = None) -> None:
        """Advances every world by one tick, and resets those whose episodes end.

        Args:
            actions: A row for each slot, or a dict of those by brain. By default, the actions that are in the ports.
            running: For pausable worlds, a flag for each world that says whether it takes part.

        Raises:
            TickError: If a system fails in some world. The other worlds finish their tick first.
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
        """Returns `step` as a task, which is machine code unless the game or the caller needs Python in a tick."""
        needs_python = self._python_groups or self.before_resets or self._running is not None
        is_overridden = getattr(self.step, "__func__", None) is not Worlds.step
        return self.step if needs_python or is_overridden else self.backend.step_task(self.step)

    def reset(self, seed: int | None = None, worlds: Iterable[int] | None = None) -> None:
        """Starts new episodes in the chosen worlds, by default in all.

        With a seed, each starts the first episode of that seed. Without one, each goes on to its next.
        """
        chosen = np.arange(self.num_envs) if worlds is None else np.array([self._checked(w) for w in worlds], np.intp)
        if seed is not None:
            first, second = np.array(seed_words(seed, "worlds", 2), np.uint32).view(np.int32)
            for name, value in {"seed": first, "second_seed": second, "episode": -1, "world": chosen[:, None]}.items():
                self.memory.write(self._bookkeeping.identity[name], chosen, value)
        for port in self.brains.values():
            port.clear_outcomes(chosen)
        self.restart(np.bincount(chosen, minlength=self.num_envs) > 0)

    def start(self, seed: int) -> None:
        """Resets all worlds with a user's seed."""
        self.reset(seed)

    def checksum(self) -> int:
        """Returns a checksum of the first world's entities and resources, by which a replay checks its course."""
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
        """Changes settings from each world's next episode on, and returns the [low, high] ranges that they had.

        Each setting takes a value or a [low, high] range. One that shapes the game cannot change.
        """
        self.app.refuse_unknown_settings(settings)
        bounds = {}
        for name, given in settings.items():
            bounds[name] = bounds_of(name, self._bookkeeping.setting_bounds[name][0].field.type, given)
            if name in self.app.fixed_settings and bounds[name] != self.app.settings[name]:
                raise UsageError(f"game.{name} shapes the game, so it cannot change while the game runs.")
        for name, ends in bounds.items():
            for column, value in zip(self._bookkeeping.setting_bounds[name], ends, strict=True):
                self.memory.write(column, 0, value)
        before, self._settings = self._settings, self._settings | bounds
        return {name: before[name] for name in bounds}

    def action_requests(self, brain: str | None = None) -> ActionRequests:
        """Returns the slots of a brain that must decide before the next step, with copies of what they see."""
        port = self.port(brain)
        slots = np.flatnonzero(port.deciding)
        return ActionRequests(slots, port.observations[slots], None if port.masks is None else port.masks[slots])

    def episode_ends(self) -> list[EpisodeEnd]:
        """Returns the worlds whose episodes the latest step ended, with their metrics."""
        worlds = np.flatnonzero(self.ended).tolist()
        return [EpisodeEnd(w, {name: float(values[w]) for name, values in self.metrics.items()}) for w in worlds]

    def snapshot(self) -> State:
        """Returns a copy of all the worlds for `restore`, their random streams included."""
        return copy.deepcopy(self.state())

    def state(self) -> State:
        """Returns a snapshot that shares the worlds' memory, and so is valid only until the next step."""
        arrays = {str(number): array for number, array in enumerate(self.memory.changing_arrays())}
        return {"shape": self._shape, "arrays": arrays}

    def fits(self, snapshot: State) -> bool:
        """Returns whether a snapshot is of this game, with this number of worlds."""
        return isinstance(snapshot, Mapping) and snapshot.get("shape") == self._shape

    def restore(self, snapshot: State) -> None:
        """Puts all the worlds back to a snapshot. The settings for later episodes stay as they are now."""
        if not self.fits(snapshot):
            raise UsageError("That is not a snapshot of this game, with this number of worlds.")
        copy_arrays(self.state()["arrays"], snapshot["arrays"])

    def __reduce__(self) -> NoReturn:
        """Refuses copying and pickling. Machine code holds the arrays' addresses, so a copy would step the original."""
        raise UsageError("Worlds cannot be copied or pickled. Make new ones, and use snapshot() and restore().")

    def __getitem__(self, world: int) -> World:
        return World(self.host, self._checked(world))

    def __iter__(self) -> Iterator[World]:
        return (self[world] for world in range(self.num_envs))

    def _checked(self, world: int) -> int:
        if not isinstance(world, int | np.integer) or isinstance(world, bool) or not 0 <= world < self.num_envs:
            raise UsageError(f"There are worlds 0 to {self.num_envs - 1}, but no world {world!r}.")
        return int(world)

    @functools.cached_property
    def _shape(self) -> str:
        """A hash of the memory's layout. It leaves out modules' names, which depend on how the game was loaded."""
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
