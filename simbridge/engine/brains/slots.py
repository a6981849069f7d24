"""Builds the stages that join one brain's entities to its port. Each row of the kind's table is a slot."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simbridge.core import decisions
from simbridge.core.encoder import ObservationEncoder
from simbridge.core.errors import GameError, unknown
from simbridge.core.mappers import EncodedActionMapper
from simbridge.core.port import BrainPort
from simbridge.core.specs import ObservationSpec
from simbridge.engine.brains import actions, sensors
from simbridge.engine.brains.brain import BrainDeclaration
from simbridge.engine.brains.sensors import AnySensor, Sensor, Stack
from simbridge.engine.ecs.binding import bind
from simbridge.engine.ecs.columns import Column, constant
from simbridge.engine.ecs.components import ALIVE, DYING, field_owners
from simbridge.engine.ecs.fields import Field
from simbridge.engine.ecs.layout import Layout
from simbridge.engine.ecs.resources import Episode, Rng
from simbridge.engine.ecs.schedule import System
from simbridge.engine.ecs.stages import Cells, One, Stage, StageGroup, for_each

_SCRIPT_DRAWS = -(2**31)  # a script draws from its own stretch of the stream, so it never shifts the world's


class Slots:
    """Makes one brain's port, and the stages that read its actions and write its observations, masks and rewards."""

    def __init__(self, brain: BrainDeclaration, layout: Layout, num_envs: int) -> None:
        if brain.kind not in layout.tables:
            raise GameError(f"The brain {brain.name!r} has no entities: add some with app.spawn or app.add_pool.")
        self.brain, self._layout = brain, layout
        self._table = table = layout.tables[brain.kind]
        self.actions = actions.ActionFields(brain, table)
        self.sensors = sensors.resolve_recipes(brain.sensors, layout.app, brain.kind)
        spec = ObservationSpec(tuple(part for sensor in self.sensors for part in sensors.parts_of(sensor)))
        steady = brain.is_steady(layout.app)
        self.port = BrainPort(
            ObservationEncoder(spec), EncodedActionMapper(self.actions.spec), num_envs, sides=self._sides(),
            has_script=brain.script is not None, masked=bool(brain.masks), steady=steady,
        )  # fmt: skip
        self.arrays: dict[Column, NDArray[Any]] = {}
        """The port's arrays, by the columns through which stages reach them."""
        names = [
            "observations",
            "final_observations",
            "actions",
            "scripted",
            "rewards",
            "terminated",
            "truncated",
            "won",
        ]
        names += ["masks", "final_masks"] * bool(brain.masks) + ["deciding", "closed"] * (not steady)
        self.columns = {name: self._expose(getattr(self.port, name)) for name in names}
        # Where every slot decides at every tick, the bookkeeping is constant and the compiler drops it.
        for name in "open", "sensing":
            self.columns[name] = constant(True) if steady else layout.store(table, f"slot {name}", Field(bool))
        if steady:
            self.columns |= {"deciding": constant(True), "closed": constant(True)}
        self.columns["wait"] = layout.store(table, "slot wait", Field(int)) if brain.period > 1 else constant(0)
        self.columns |= {
            "state": table.columns["_state"], "earned": table.columns["reward"], "has_won": table.columns["won"],
            "decided": table.columns["decided"],
            "wants": constant(False) if steady else table.columns["_wants_decision"],
            "period": constant(brain.period), "on_demand": constant(brain.on_demand),
        }  # fmt: skip
        self._episode = One(layout.view(Episode))

    def script_groups(self) -> list[StageGroup]:
        """Returns the stages that run the script for the scripted slots, and write its decisions as their actions."""
        if self.brain.script is None:
            return []
        layout, rng = self._layout, self._layout.tables[Rng]
        if "script draws" not in rng.columns:
            layout.store(rng, "script draws", Field(int), _SCRIPT_DRAWS)
        own_stream = One(rng.view(Rng, **{**layout.view(Rng).spans[0].columns, "_draws": rng.columns["script draws"]}))
        stages = [bind(layout, self.brain.script, each=self._table, given={Rng: own_stream})]
        for name in self.actions.names:
            field_type = self._table.columns[name].field.type
            encode = actions.encoder(self.actions.choices[name], field_type) if name in self.actions.choices else None
            stages.append(self._action_stage(name, encode or actions.encode_range))
        return [StageGroup(tuple(self._only(_is_scripted, stages)), self.columns["scripted"])]

    def apply_actions(self) -> list[Stage]:
        """Returns the stages that begin a tick, and decode each deciding slot's action into its entity's fields."""
        stages = [self._stage(_begin_tick if not self.port.steady else _note_decision)]
        for name, values in self.actions.choices.items():
            decode = actions.decoder(values, self._table.columns[name].field.type, name in self.brain.masks)
            stages.append(self._action_stage(name, decode))
        for name, (low, high) in self.actions.bounds.items():
            stages.append(self._action_stage(name, actions.range_decoder(float(low), float(high))))
        return stages

    def close_the_dying(self) -> list[Stage]:
        """Returns the stages that end the lives of despawned entities, after a last observation."""
        if self.brain.kind not in self._layout.app.pools:
            return []
        last_look = self._only(_is_dying_with_open_decision, [*self._sense(), self._keep_final("observations")])
        return [*last_look, self._stage(_close_if_dying)]

    def close_and_observe(self, *, starting: bool = False) -> list[Stage]:
        """Returns the stages that observe for each slot that must decide or whose episode ends, and close its decision.

        When an episode is `starting` nothing is open, so they only observe.
        """
        fresh = {"open": constant(False)} if starting and self.port.steady else {}
        stages = [] if self.port.steady else [self._stage(_plan, self._episode)]
        settle = [] if fresh else [self._stage(_settle, self._episode)]
        stages += self._only(_is_sensing, [*self._sense(**fresh), *settle])
        return stages + self._mask()

    def keep_final_observations(self) -> list[Stage]:
        """Returns the stages that copy an ended world's last observations and masks, before its reset replaces them."""
        masks = [self._keep_final("masks")] if self.brain.masks else []
        return self._only(_is_closed, [self._keep_final("observations"), *masks])

    def _sense(self, **overrides: Column) -> list[Stage]:
        return self._sensor_stages(self.sensors, 0, overrides)

    def _sensor_stages(
        self, all_sensors: tuple[AnySensor, ...], start: int, overrides: dict[str, Column]
    ) -> list[Stage]:
        observations, stages = self.columns["observations"], []
        for sensor in all_sensors:
            size = sum(part.size for part in sensors.parts_of(sensor))
            clear = Stage(_clear, (Cells(observations.part(start, (size,))),), self._table)
            if isinstance(sensor, Stack):
                frames = Cells(observations.part(start, (sensor.frames, size // sensor.frames)))
                newest = self._sensor_stages(sensor.sensors, start + size - size // sensor.frames, overrides)
                stages += [
                    self._stage(_shift_frames, frames),
                    *newest,
                    self._stage(_repeat_first_frame, frames, **overrides),
                ]
            elif isinstance(sensor, Sensor):
                shape, step = sensor.shape[isinstance(sensor.function, tuple) :], size // len(sensor.functions)
                filling = [
                    self._bind(f, observations.part(start + n * step, shape)) for n, f in enumerate(sensor.functions)
                ]
                is_skippable = any(stage.when for stage in filling)
                stages += [clear] * (is_skippable or not sensor.fills_all) + filling
            else:
                stage = self._bind(sensor)
                if stage.when:  # it is skipped while its single entity is absent
                    stages.append(clear)
                stages.append(replace(stage, into=tuple(observations.part(start + k) for k in range(size))))
            start += size
        return stages

    def _mask(self) -> list[Stage]:
        stages = []
        for name, function in self.brain.masks.items():
            allowed = (Cells(self._mask_of(name)),)
            check = Stage(_require_a_choice, allowed, self._table, owner=self._owner("mask", name))
            masking = [Stage(_allow_all, allowed, self._table), self._bind(function, self._mask_of(name))]
            stages += self._only(_has_a_future, masking, self._episode) + self._only(
                _must_decide, [check], self._episode
            )
        return stages

    def _mask_of(self, name: str) -> Column:
        return self.columns["masks"].part(self.actions.mask_starts[name], (len(self.actions.choices[name]),))

    def _action_stage(self, name: str, function: System) -> Stage:
        number = self.columns["actions"].part(self.actions.names.index(name))
        columns = {"number": number, "value": self._table.columns[name], "deciding": self.columns["deciding"]}
        if name in self.brain.masks:
            columns["allowed"] = self._mask_of(name)
        return replace(for_each(self._table, function, **columns), owner=self._owner("action", name))

    def _keep_final(self, name: str) -> Stage:
        latest = One(self._table.view(numbers=self.columns[name]), current=True)
        return for_each(self._table, _copy, latest, numbers=self.columns[f"final_{name}"])

    def _owner(self, what: str, name: str) -> str:
        return f"The {what} {name!r} of the brain {self.brain.name!r}"

    def _bind(self, function: Any, out: Column | None = None) -> Stage:
        return bind(self._layout, function, each=self._table, out=out)

    def _stage(self, function: System, *others: One | Cells, **overrides: Column) -> Stage:
        return for_each(self._table, function, *others, **{**self.columns, **overrides})

    def _only(self, condition: System, stages: list[Stage], *others: One) -> list[Stage]:
        return [replace(stage, when=(self._stage(condition, *others), *stage.when)) for stage in stages]

    def _expose(self, array: NDArray[Any]) -> Column:
        field = Field(bool if array.dtype == np.bool_ else float, array.shape[1:], array.dtype.name)
        column = self._layout.store_outside(self._table.rows, field)
        self.arrays[column] = array
        return column

    def _sides(self) -> tuple[int, ...]:
        """Returns each seat's side.

        Seats that start empty take the sides in turn. An entity spawns only into a seat of its own side.
        """
        layout, table, team = self._layout, self._table, self.brain.team
        if team is None:
            return (0,) * table.rows
        if team not in field_owners(table.cls):
            raise GameError(unknown(f"field of {table.cls.__name__}", team, field_owners(table.cls)))
        column = table.columns[team]
        values = layout.start_values[layout.starts[column]][: len(layout.app.entities[self.brain.kind])].tolist()
        teams = list(dict.fromkeys(values))
        if len(teams) < 2 or column.field.shape:
            raise GameError(f"team={team!r} needs entities in app.spawn that start with different values of it.")
        values += [teams[seat % len(teams)] for seat in range(table.rows - len(values))]
        if self.brain.kind in layout.app.pools:
            table.columns.update(_team=column, _seat_team=layout.shared(column, values))
        return tuple(map(teams.index, values))


def _note_decision(slot: Any) -> None:
    slot.decided = True


def _begin_tick(slot: Any) -> None:
    slot.decided = slot.deciding
    slot.closed = slot.terminated = slot.truncated = slot.won = False
    slot.rewards = 0.0


def _plan(slot: Any, episode: Episode) -> None:
    """Works out whether the slot must decide before the next step, and whether it needs an observation."""
    alive, over = slot.state >= ALIVE, episode.terminated or episode.truncated
    slot.wait = max(slot.wait - 1, 0)
    slot.deciding = alive and not over and (slot.wants or (slot.wait == 0 and not slot.on_demand))
    slot.sensing = slot.deciding or (alive and over)


def _settle(slot: Any, episode: Episode) -> None:
    if decisions.settle(slot, episode.terminated, episode.truncated):
        slot.won = slot.has_won & (episode.terminated | episode.truncated)
    slot.wait, slot.wants = slot.period, False


def _close_if_dying(slot: Any) -> None:
    if slot.state == DYING:
        decisions.settle(slot, True, False)
        slot.won, slot.wait = slot.has_won, 0


def _is_scripted(slot: Any) -> Any:
    return slot.scripted and slot.deciding


def _is_sensing(slot: Any) -> Any:
    return slot.sensing


def _is_closed(slot: Any) -> Any:
    return slot.closed


def _is_dying_with_open_decision(slot: Any) -> Any:
    return slot.state == DYING and slot.open


def _must_decide(slot: Any, episode: Episode) -> Any:
    return slot.deciding and not (episode.terminated or episode.truncated)


def _has_a_future(slot: Any, episode: Episode) -> Any:
    """Says whether a slot needs a mask. It does at a time-out too, to bootstrap from the allowed choices."""
    return slot.sensing and not episode.terminated


def _copy(target: Any, source: Any) -> None:
    target._copy_from(source)


def _clear(out: Any) -> None:
    out.fill(0.0)


def _allow_all(allowed: Any) -> None:
    allowed.fill(True)


def _require_a_choice(allowed: Any) -> None:
    for choice in allowed:
        if choice:
            return
    raise ValueError("it allows no choice at all")


def _shift_frames(slot: Any, frames: Any) -> None:
    for frame in range(len(frames) - 1):
        for k in range(frames.shape[1]):
            frames[frame, k] = frames[frame + 1, k]


def _repeat_first_frame(slot: Any, frames: Any) -> None:
    if not slot.open:
        for frame in range(len(frames) - 1):
            for k in range(frames.shape[1]):
                frames[frame, k] = frames[len(frames) - 1, k]
