"""The engine's own systems: the clock, deferred commands, metrics and resets."""

from dataclasses import replace
from typing import Any

from simbridge.engine.ecs.binding import bind, event_counters, forget_index
from simbridge.engine.ecs.columns import IN_TILE, Column, Table, constant
from simbridge.engine.ecs.components import ALIVE, BORN, CANCELLED, DYING, FREE, Kind, Settings, field_owners
from simbridge.engine.ecs.fields import Field
from simbridge.engine.ecs.layout import Layout
from simbridge.engine.ecs.resources import INSERT, KEEP, Episode, Rng
from simbridge.engine.ecs.stages import One, Stage, for_each
from simbridge.jit import streams

_SETTING_DRAWS = 2**30  # far from the draws that systems make, so a range does not shift their numbers
_DOUBLE = Field(float, stored_as="float64")


class Bookkeeping:
    """Adds the engine's own columns to a layout, and makes the stages that keep them up to date."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._episode = layout.tables[Episode]
        rng = layout.resource(Rng)
        self.identity = {
            name: layout.store(rng, name, Field(int), restored=False) for name in ("seed", "second_seed", "episode")
        }
        """The columns from which a world's random stream is keyed."""
        self.identity["world"] = layout.store(rng, "world", Field(int), restored=False)
        self.ended = layout.store_outside(1, Field(bool, stored_as="bool"))
        """The flag of a world whose episode has just ended."""
        self.metrics = {name: layout.store_outside(1, _DOUBLE) for name in layout.app.metrics}
        self.setting_bounds: dict[str, tuple[Column, Column]] = {}
        """The columns that hold each setting's lowest and highest value."""

    def begin_tick(self) -> list[Stage]:
        """Returns the stages that mark where this tick's events begin."""
        layout = self._layout
        return [Stage(_age_events, (event_counters(layout, layout.tables[event]),)) for event in layout.app.events]

    def advance_clock(self) -> list[Stage]:
        """Returns the stage that counts the tick, applies the time limit, and flags the world if it has ended."""
        return [for_each(self._episode, _advance_clock, **self._episode.columns, ended=self.ended)]

    def apply_commands(self) -> list[Stage]:
        """Returns the stages that carry out the spawns, despawns, inserts and removals that are waiting."""
        stages = []
        for table in self._layout.tables_with(Kind):
            columns = table.columns
            if columns["_changed"].array != IN_TILE:
                continue
            pool = One(table.view(changed=columns["_changed"], first_free=columns["_first_free"]))
            changes = [self._apply_component(table, cls) for cls in table.cls.optional_components]  # type: ignore[attr-defined]
            changes.append(for_each(table, _apply_life, state=columns["_state"]))
            stages += [replace(change, when=(Stage(_has_changed, (pool,)),)) for change in changes]
            stages.append(Stage(_settle_pool, (pool,)))
        return stages

    def measure(self) -> tuple[list[Stage], list[Stage]]:
        """Returns the metrics' stages for every tick, and those for the end of an episode."""
        layout, table = self._layout, self._episode
        each_tick: list[Stage] = []
        at_end: list[Stage] = []
        for name, metric in layout.app.metrics.items():
            latest, total = (layout.store(table, f"{role} of {name}", _DOUBLE) for role in ("latest", "total"))
            measuring = replace(bind(layout, metric.measure), into=(latest,))
            ticks = table.columns["tick"] if metric.over_episode == "mean" else constant(1)
            if metric.over_episode == "last":
                # With its entity gone by the end, a metric keeps the last value that it had.
                may_be_skipped = any(condition.function is not forget_index for condition in measuring.when)
                (each_tick if may_be_skipped else at_end).append(measuring)
                total = latest
            else:
                each_tick += [measuring, for_each(table, _add_up, latest=latest, total=total)]
            at_end.append(for_each(table, _report, total=total, ticks=ticks, result=self.metrics[name]))
        return each_tick, at_end

    def restart(self) -> list[Stage]:
        """Returns the stages that restore a world's starting values, key its random stream and draw its settings.

        Call this last, since it restores only the columns that the layout has by then.
        """
        layout, rng = self._layout, self._layout.tables[Rng]
        stages = []
        for table in layout.tables.values():
            restored = {name: column for name, column in table.columns.items() if column in layout.starts}
            for per_row in True, False:
                chosen = {f"c{n}": c for n, c in enumerate(restored.values()) if bool(c.row_step) == per_row}
                if chosen:
                    starts = table.view(**{name: layout.starts[column] for name, column in chosen.items()})
                    parameters = One(table.view(**chosen), per_row), One(starts, per_row)
                    stages.append(Stage(_restore, parameters, table if per_row else None))
        stream = One(rng.view(**rng.columns))
        stages.append(Stage(_key_stream, (stream,)))
        for table in layout.tables.values():
            for name in field_owners(table.cls) if issubclass(table.cls, Settings) else ():
                column = table.columns[name]
                low, high = layout.starts[column], layout.shared(column, layout.app.settings[name][1])
                self.setting_bounds[name] = low, high
                draw = _draw_fraction if column.field.type is float else _draw_whole
                number = constant(_SETTING_DRAWS + len(self.setting_bounds))
                stages.append(for_each(table, draw, stream, value=column, low=low, high=high, number=number))
        return stages

    def _apply_component(self, table: Table, component: type) -> Stage:
        name, columns = component.__name__, table.columns
        now, later = (
            One(table.view(**{field: columns[prefix + field] for field in field_owners(component)}), current=True)
            for prefix in (f"{name}.", f"{name} to come.")
        )
        flags = {"present": columns[f"has {name}"], "command": columns[f"{name} to come._command"]}
        return for_each(table, _apply_component, now, later, state=columns["_state"], **flags)


def _age_events(events: Any) -> None:
    events._sent_before_tick = events._sent


def _advance_clock(episode: Any) -> None:
    episode.tick += 1
    episode.truncated |= episode.tick >= episode.time_limit
    episode.ended = episode.terminated | episode.truncated


def _has_changed(pool: Any) -> Any:
    return pool.changed


def _apply_component(entity: Any, component: Any, to_come: Any) -> None:
    if entity.state not in (BORN, ALIVE):
        entity.present = False
    elif entity.command != KEEP:
        entity.present = entity.command == INSERT
        component._copy_from(to_come)
    entity.command = KEEP


def _apply_life(entity: Any) -> None:
    state = entity.state
    entity.state = ALIVE if state == BORN else FREE if state in (DYING, CANCELLED) else state


def _settle_pool(pool: Any) -> None:
    pool.changed, pool.first_free = False, 0


def _add_up(metric: Any) -> None:
    metric.total += metric.latest
    metric.latest = 0.0


def _report(metric: Any) -> None:
    metric.result = metric.total / metric.ticks


def _restore(row: Any, start: Any) -> None:
    row._copy_from(start)


def _key_stream(rng: Any) -> None:
    rng.episode += 1
    rng._key = streams.bits(rng.seed, streams.bits(rng.second_seed, 0, rng.world), rng.episode)
    rng._second_key = streams.bits(rng.second_seed, streams.bits(rng.seed, 1, rng.episode), rng.world)


def _draw_fraction(setting: Any, rng: Any) -> None:
    setting.value = setting.low + (setting.high - setting.low) * streams.unit(rng._key, rng._second_key, setting.number)


def _draw_whole(setting: Any, rng: Any) -> None:
    choices = setting.high - setting.low + 1
    setting.value = setting.low + int(choices * streams.unit(rng._key, rng._second_key, setting.number))
