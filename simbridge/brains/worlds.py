"""Many copies of one game, stepped in lockstep."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simbridge.brains.brain import brains_of
from simbridge.brains.slots import Slots
from simbridge.brains.tick import tick_program
from simbridge.compiler.kernel import all_stages
from simbridge.compiler.mistakes import refuse_unseeded
from simbridge.compiler.runners import CompiledRunner, DebugRunner
from simbridge.core.arrays import Doubles, Flags, Floats, Indices, require_memory
from simbridge.core.errors import GameError, UsageError, unknown
from simbridge.core.experience import Experiences
from simbridge.core.port import BrainPort
from simbridge.ecs.app import App, Plugin
from simbridge.ecs.batches import run_python_stage
from simbridge.ecs.columns import TILE
from simbridge.ecs.components import Component, Resource
from simbridge.ecs.fields import Field
from simbridge.ecs.layout import Layout
from simbridge.ecs.memory import Memory
from simbridge.ecs.settings import span_of
from simbridge.ecs.stages import One
from simbridge.ecs.upkeep import Upkeep
from simbridge.ecs.views import Host
from simbridge.jit.streams import seed_words
from simbridge.jit.threads import thread_count

C = TypeVar("C", bound=Component)
R = TypeVar("R", bound=Resource)

MAX_WORLDS = 2**24


class ActionRequests(NamedTuple):
    slots: Indices
    observations: Floats
    masks: Flags | None


class EpisodeEnd(NamedTuple):
    world: int
    metrics: dict[str, float]


@dataclass(frozen=True)
class Snapshot:
    """A copy of all the worlds, their random streams included."""

    shape: str
    arrays: tuple[NDArray[Any], ...]


class Worlds:
    """A `BatchedEnv`, ready at the start of its first episodes. `debug` runs the systems uncompiled."""

    def __init__(
        self,
        game: Plugin | App,
        num_envs: int = 1,
        seed: int = 0,
        *,
        settings: Mapping[str, Any] | None = None,
        threads: int | None = None,
        debug: bool = False,
    ) -> None:
        if not isinstance(num_envs, int | np.integer) or not 1 <= num_envs <= MAX_WORLDS:
            raise UsageError(f"The number of worlds must be from 1 to {MAX_WORLDS}, not {num_envs!r}.")
        if isinstance(game, App) and settings:
            raise UsageError("An App has its settings already. Give them to App.of(game, settings).")
        self.app = game if isinstance(game, App) else App.of(game, settings)
        self.num_envs = num_envs = int(num_envs)
        self.layout = layout = Layout(self.app)
        require_memory(layout.tile_size * -(-num_envs // TILE), f"{num_envs:,} worlds")
        self._upkeep = Upkeep(layout)
        self.slots = {name: Slots(brain, layout, num_envs) for name, brain in brains_of(self.app).items()}
        self.brains = {name: slots.port for name, slots in self.slots.items()}
        phases, self._first_reset_phase = tick_program(layout, self._upkeep, list(self.slots.values()))
        for stage in all_stages(phases):
            refuse_unseeded(stage)
        failures = layout.store_outside(1, Field(int, stored_as="int64"))

        self.memory = memory = Memory(
            layout, num_envs, {c: a for s in self.slots.values() for c, a in s.arrays.items()}
        )
        self.host = Host(memory)
        self.ended: Flags = memory.arrays[self._upkeep.ended.array]
        """The worlds whose episode ended at the latest step. They have started their next."""
        self.metrics: dict[str, Doubles] = {name: memory.arrays[c.array] for name, c in self._upkeep.metrics.items()}
        """The game's own metrics, for each world's latest finished episode."""
        self._phases = phases
        self._python_phases = [number for number, phase in enumerate(phases) if phase.then]
        self._runner = (
            DebugRunner(memory, phases) if debug else CompiledRunner(memory, phases, failures, thread_count(threads))
        )
        self.reset(seed)

    def step(self, actions: ArrayLike | dict[str, ArrayLike] | None = None) -> None:
        """Advances every world one tick. `actions` has a row for each slot, and is by brain if there are several."""
        if actions is not None:
            by_brain: Any = actions.items() if isinstance(actions, dict) else [(None, actions)]
            for name, rows in by_brain:
                self.port(name).take_actions(rows)
        self._run(0)

    def reset(self, seed: int | None = None, worlds: Sequence[int] | None = None) -> None:
        """Starts new episodes in the chosen worlds, by default in all. With a seed, their first of that seed."""
        chosen = np.arange(self.num_envs) if worlds is None else np.array([self._checked(w) for w in worlds], np.intp)
        if seed is not None:
            first, second = np.array(seed_words(seed, "worlds", 2), np.uint32).view(np.int32)
            for name, value in {"seed": first, "second_seed": second, "episode": -1, "world": chosen[:, None]}.items():
                self.memory.write(self._upkeep.identity[name], chosen, value)
        self.ended[:] = False
        self.ended[chosen] = True
        for port in self.brains.values():
            port.clear_outcomes(chosen)
        try:
            self._run(self._first_reset_phase)
        finally:
            self.ended[:] = False

    def configure(self, settings: Mapping[str, Any]) -> None:
        """Changes settings, each to a value or a [low, high] range, from each world's next episode on."""
        self.app.refuse_unknown_settings(settings)
        spans = {}
        for name, given in settings.items():
            spans[name] = span_of(name, self._upkeep.setting_spans[name][0].field.type, given)
            if name in self.app.fixed_settings and spans[name] != self.app.settings[name]:
                raise UsageError(f"game.{name} shapes the game, so it cannot change while the game runs.")
        for name, span in spans.items():
            for column, value in zip(self._upkeep.setting_spans[name], span, strict=True):
                self.memory.write(column, 0, value)

    def port(self, brain: str | None = None) -> BrainPort:
        """A brain's arrays. The name can be left out in a game with one brain."""
        if brain is None and len(self.brains) == 1:
            return next(iter(self.brains.values()))
        if brain not in self.brains:
            raise UsageError(unknown("brain", str(brain), self.brains))
        return self.brains[brain]

    def action_requests(self, brain: str | None = None) -> ActionRequests:
        """Copies of what the slots that must decide before the next step can see."""
        port = self.port(brain)
        slots = np.flatnonzero(port.deciding)
        return ActionRequests(slots, port.observations[slots], None if port.masks is None else port.masks[slots])

    def experiences(self, brain: str | None = None) -> Experiences:
        """Copies of what came of the decisions that the latest step closed."""
        port = self.port(brain)
        slots = np.flatnonzero(port.closed)
        return port.experiences(slots, slots)

    def episode_ends(self) -> list[EpisodeEnd]:
        """The episodes that the latest step ended."""
        worlds = np.flatnonzero(self.ended).tolist()
        return [EpisodeEnd(w, {name: float(values[w]) for name, values in self.metrics.items()}) for w in worlds]

    def snapshot(self) -> Snapshot:
        return Snapshot(self._shape(), tuple(array.copy() for array in self.memory.changing_arrays()))

    def restore(self, snapshot: Snapshot) -> None:
        if snapshot.shape != self._shape():
            raise UsageError("The snapshot is of another game, or of another number of worlds.")
        for array, saved in zip(self.memory.changing_arrays(), snapshot.arrays, strict=True):
            array[...] = saved

    def __getitem__(self, world: int) -> "World":
        return World(self.host, self._checked(world))

    def __iter__(self) -> Iterator["World"]:
        return (self[world] for world in range(self.num_envs))

    def _checked(self, world: int) -> int:
        if not isinstance(world, int | np.integer) or isinstance(world, bool) or not 0 <= world < self.num_envs:
            raise UsageError(f"There are worlds 0 to {self.num_envs - 1}, but no world {world!r}.")
        return int(world)

    def _shape(self) -> str:
        return hashlib.sha256(repr((self.num_envs, self.layout.tables, self.layout.outside)).encode()).hexdigest()

    def _run(self, first: int) -> None:
        for number in self._python_phases:
            if number >= first:
                self._runner.run(first, number + 1)
                phase, first = self._phases[number], number + 1
                worlds = np.arange(self.num_envs) if phase.where is None else np.flatnonzero(self.ended)
                if len(worlds) and phase.then:
                    run_python_stage(phase.then, self.memory, worlds)
        self._runner.run(first, len(self._phases))
        if self._runner.failed:
            raise self._runner.take_error()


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

    def resource(self, resource: type[R]) -> R:
        if resource not in self._host.layout.tables or not issubclass(resource, Resource):
            raise GameError(f"The game has no resource {resource.__name__}.")
        found: R = self._host.argument(One(self._host.layout.view(resource)), self.index)
        return found
