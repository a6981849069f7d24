"""Reads a system's signature as its query, and makes a stage of it."""

import dis
import inspect
import itertools
import typing
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from simbridge.core.errors import GameError
from simbridge.engine.ecs.app import as_tuple
from simbridge.engine.ecs.columns import CONSTANT, Column, Selection, Table, View, constant
from simbridge.engine.ecs.components import ALIVE, Component, Event, Kind, Resource, Settings, is_subclass
from simbridge.engine.ecs.fields import Array, Field
from simbridge.engine.ecs.layout import Layout
from simbridge.engine.ecs.parameters import Batch, Events, Query, WaitingEvents, With, Without
from simbridge.engine.ecs.resources import Commands, Episode
from simbridge.engine.ecs.schedule import AddedSystems, Schedule, System, in_order
from simbridge.engine.ecs.stages import Cells, EventRing, IndexedSelection, One, Parameter, PythonStage, Stage

_FEW_TO_COUNT = 32  # rows, among which counting from the first is about as quick as an index
_PLAIN_USES = ("GET_ITER", "LOAD_ATTR", "LOAD_METHOD", "TO_BOOL", "UNARY_NOT", "POP_JUMP_IF_FALSE", "POP_JUMP_IF_TRUE")


def stages_of(layout: Layout, schedule: Schedule) -> list[Stage | PythonStage]:
    """Returns the stages of a schedule's systems in running order, each with its conditions."""
    stages: list[Stage | PythonStage] = []
    for system, added in in_order(layout.app.schedules[schedule]):
        hints = annotations(system, layout)
        if any(typing.get_origin(hint) is Batch for hint in hints.values()):
            stages.append(_python_stage(layout, system, added))
            continue
        stage = bind(layout, system, may_command=True)
        if schedule is not Schedule.UPDATE:
            stages.append(conditional(layout, stage, added))
            continue
        # Each reader takes its new events just before it is asked or run, so a failed condition leaves them waiting.
        chain: list[Stage] = []
        for number, reader in enumerate([*(bind(layout, condition) for condition in added.run_if), stage]):
            taking, reader = _with_own_cursors(layout, reader, may_wait=number > 0)
            (chain if number else stages).extend(taking)
            chain.append(reader)
        stages.append(replace(chain[-1], when=(*chain[:-1], *stage.when)))
    return stages


def conditional(layout: Layout, stage: Stage, added: AddedSystems) -> Stage:
    """Returns a stage with the `run_if` conditions of its call to `add_systems` put before its own."""
    return replace(stage, when=(*(bind(layout, condition) for condition in added.run_if), *stage.when))


def bind(
    layout: Layout, system: System, *, each: Table | None = None, out: Column | None = None,
    given: Mapping[Any, Any] | None = None, may_command: bool = False,
) -> Stage:  # fmt: skip
    """Makes a stage of a system, by finding the memory that each annotation in its signature asks for.

    Args:
        layout: The game's layout. It gains storage for any resource that is new to it.
        system: The function.
        each: A table for whose every row the stage is to run. The first parameter is then the entity in that row.
        out: A column of that table. An `Array` parameter gets the entity's elements of it.
        given: Ready parameters, by annotation.
        may_command: Whether the system may take `Commands`.
    """
    parameters: list[Parameter] = []
    when: list[Stage] = []
    for name, hint in annotations(system, layout).items():
        try:
            if each and not parameters and is_subclass(hint, Component) and issubclass(each.cls, hint):
                parameters.append(One(layout.view(each.cls, [each]), current=True))
            elif given and hint in given:
                parameters.append(given[hint])
            elif out and typing.get_origin(hint) is Array:
                parameters.append(Cells(out))
            elif hint is Commands and not may_command:
                raise GameError("only Reset and Update systems can take Commands.")
            elif is_subclass(hint, Component):
                selection = _single(layout, hint)
                parameters.append(One(selection.parts[0]))
                when += _presence_tests(selection)
            else:
                parameter = _parameter(layout, hint)
                if isinstance(parameter, Selection) and _needs_index(layout, parameter, system, name):
                    parameter = _indexed(layout, parameter)
                    when.append(Stage(forget_index, (One(parameter.index),)))
                parameters.append(parameter)
        except GameError as error:
            raise GameError(f"{place_of(system)}, parameter `{name}`: {error}") from None
    return Stage(system, tuple(parameters), each, tuple(when))


def annotations(system: System, layout: Layout) -> dict[str, Any]:
    """Returns the annotation of each of a system's parameters, with quoted names resolved. All must have one."""
    if not inspect.isfunction(system) or inspect.iscoroutinefunction(system) or inspect.isgeneratorfunction(system):
        raise GameError(f"A system is a plain function, not {system!r}. Give it values through a closure.")
    try:
        hints = typing.get_type_hints(system, localns={**layout.classes(), **inspect.getclosurevars(system).nonlocals})
    except (NameError, ValueError) as error:
        raise GameError(f"{place_of(system)} has an annotation that cannot be found: {error}.") from None
    names = inspect.signature(system).parameters
    for name in names.keys() - hints.keys():
        raise GameError(
            f"{place_of(system)}, parameter `{name}`: a system's signature is its query, so annotate it, "
            "as in `ball: Ball`, `enemies: Query[Enemy]` or `rng: Rng`."
        )
    return {name: hints[name] for name in names}


def place_of(function: Any) -> str:
    """Returns a function's name, file and line, for a message."""
    return f"{function.__name__} ({function.__code__.co_filename}:{function.__code__.co_firstlineno})"


def event_counters(layout: Layout, table: Table) -> EventRing:
    """Returns the parameter through which a reader sees the latest tick's events of one class."""
    if "_sent" not in table.columns:
        for name in "_sent", "_sent_before_tick":
            layout.store(table, name, Field(int), per_world=True)
    return _ring(layout, table, table.columns["_sent_before_tick"], table.columns["_sent"])


def _parameter(layout: Layout, hint: Any) -> Parameter:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Query:
        return _selection(layout, arguments)
    if origin is Events and is_subclass(arguments[0], Event):
        if arguments[0] not in layout.tables:
            raise GameError(f"declare the event first, with app.add_event({arguments[0].__name__}).")
        return event_counters(layout, layout.tables[arguments[0]])
    if is_subclass(hint, Resource):
        return One(layout.view(hint, [_resource(layout, hint)]))
    shown = hint.__name__ if isinstance(hint, type) else hint
    advice = " Only Render systems can draw." if shown == "Surface" else ""
    raise GameError(f"a system takes entities, Query[...], resources and Events[...], not {shown}.{advice}")


def _resource(layout: Layout, cls: type) -> Table:
    if issubclass(cls, Settings) and cls not in layout.tables:
        raise GameError(f"declare the settings first, with app.add_settings({cls.__name__}).")
    return layout.resource(cls)


def _selection(layout: Layout, arguments: tuple[Any, ...]) -> Selection:
    parts, required, excluded = (
        [(typing.get_args(a) or (a,))[0] for a in arguments if typing.get_origin(a) is origin]
        for origin in (None, With, Without)
    )
    named = parts + required + excluded
    if not parts or len(named) != len(arguments) or not all(is_subclass(cls, Component) for cls in named):
        raise GameError("a Query takes components and kinds, then With[...] and Without[...] filters.")
    selection = layout.select(parts, required, excluded)
    if not selection.size:
        names = " and ".join(cls.__name__ for cls in parts + required)
        names += "".join(f" without {cls.__name__}" for cls in excluded)
        raise GameError(f"no entity can be a {names}. Add one with app.spawn(...) or app.add_pool(...).")
    return selection


def _single(layout: Layout, cls: type) -> Selection:
    selection = _selection(layout, (cls,))
    if selection.size > 1:
        raise GameError(f"a world can hold {selection.size} of {cls.__name__}, so ask for Query[{cls.__name__}].")
    return selection


def _presence_tests(selection: Selection) -> list[Stage]:
    """Returns the condition that skips a system while its single entity is absent, if it ever can be."""
    span = selection.filter.spans[0]
    state, present = span.columns["_state"], span.columns["with0"]
    if (state, present) == (constant(ALIVE), constant(True)):
        return []
    return [Stage(_exists, (One(View(selection.filter.cls, (span,))),))]


def _python_stage(layout: Layout, system: System, added: AddedSystems) -> PythonStage:
    tables = []
    for name, hint in annotations(system, layout).items():
        cls: Any = typing.get_args(hint)[0] if typing.get_origin(hint) is Batch else None
        if not (is_subclass(cls, Resource) or (is_subclass(cls, Kind) and cls in layout.tables)):
            raise GameError(
                f"{place_of(system)}, parameter `{name}`: a Python system takes only Batch[...] of a resource or of "
                "a kind that the game has."
            )
        tables.append(layout.tables[cls] if is_subclass(cls, Kind) else _resource(layout, cls))
    if added.run_if:
        raise GameError(f"{place_of(system)} runs on all worlds at once, so it cannot have a run_if.")
    return PythonStage(system, tuple(tables))


def _needs_index(layout: Layout, selection: Selection, system: System, name: str) -> bool:
    """Returns whether finding an entity by index would be slow, and the system may do more than loop over them."""
    if layout.sealed or selection.size <= _FEW_TO_COUNT or is_always_full(selection):
        return False
    return name in system.__code__.co_cellvars or any(
        "LOAD_FAST" in inst.opname and name in as_tuple(inst.argval) and following.opname not in _PLAIN_USES
        for inst, following in itertools.pairwise(dis.get_instructions(system))
    )


def is_always_full(selection: Selection) -> bool:
    """Returns whether a query yields every one of its rows, whatever happens in the game."""
    return all(column.array == CONSTANT for span in selection.filter.spans for column in span.columns.values())


def _indexed(layout: Layout, selection: Selection) -> IndexedSelection:
    table = layout.tables[Episode]
    fields = {"count": Field(int), "listed": Field(bool), "rows": Field(int, (selection.size,))}
    columns = {
        name: layout.store(table, f"index {name} {len(table.columns)}", field, restored=False)
        for name, field in fields.items()
    }
    return IndexedSelection(selection.parts, selection.filter, table.view(**columns))


def forget_index(index: Any) -> bool:
    """Clears a query's index. It is a condition that always holds, so that it runs just before each call."""
    index.count, index.listed = -1, False
    return True


def _with_own_cursors(layout: Layout, stage: Stage, may_wait: bool) -> tuple[list[Stage], Stage]:
    """Gives a stage its own cursor in each stream of events that it reads.

    Returns the stages that advance those cursors, and the changed stage.
    """
    taking, parameters = [], list(stage.parameters)
    for index, ring in enumerate(parameters):
        if isinstance(ring, EventRing):
            table = layout.tables[ring.events.cls]
            names = [f"{end} {len(table.columns)}" for end in ("read", "stop")]
            read, stop = (layout.store(table, name, Field(int), per_world=True) for name in names)
            taking.append(
                Stage(_take_waiting_events if may_wait else _take_new_events, (_ring(layout, table, read, stop),))
            )
            parameters[index] = _ring(layout, table, read, stop, may_wait)
    return taking, replace(stage, parameters=tuple(parameters))


def _ring(layout: Layout, table: Table, read: Column, stop: Column, may_wait: bool = False) -> EventRing:
    counters = {name: table.columns[name] for name in ("_sent", "_sent_before_tick")}
    cls, start = (WaitingEvents, {"_oldest": read}) if may_wait else (Events, {"_read": read})
    view = table.view(cls, **start, _stop=stop, _capacity=constant(table.rows // 2), **counters)
    return EventRing(view, layout.view(table.cls))


def _exists(entity: Any) -> bool:
    return bool(entity._state >= ALIVE and entity.with0)


def _take_new_events(events: Any) -> None:
    events._read, events._stop = events._stop, events._sent


def _take_waiting_events(events: Any) -> bool:
    """Takes new events as a condition that always holds, and so only once the conditions before it have held."""
    _take_new_events(events)
    return True
