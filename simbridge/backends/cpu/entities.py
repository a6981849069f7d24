"""Teaches numba the fields, methods and comparisons of entities, resources and events."""

import inspect
import math
import operator
from typing import Any

import numpy as np
from numba.core import cgutils, errors, types
from numba.core.imputils import lower_builtin, lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.cpython.builtins import generic_is
from numba.extending import intrinsic

from simbridge.backends.cpu import access, handles
from simbridge.backends.cpu.arrays import ArrayType
from simbridge.backends.cpu.handles import INT, BoundMethodType, EntityType, Place, QueryType, unpack
from simbridge.backends.cpu.members import member_of
from simbridge.core.errors import unknown
from simbridge.engine.ecs.columns import View
from simbridge.engine.ecs.components import Component, field_owners
from simbridge.jit.compile import GAME, helper
from simbridge.jit.lowering import GameBuilder


def field_type(entity: EntityType, name: str) -> Any:
    """Returns the numba type that a system gets when it reads a field."""
    field = entity.view.fields[name]
    if field.shape:
        return ArrayType(field, access.shared_tags(entity.view, name))
    if field.is_reference:
        return types.Optional(EntityType(entity.schema, entity.schema.layout.view(field.type)))
    return handles.read_type(field)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = EntityType

    def generic_resolve(self, entity: EntityType, name: str) -> Any:
        if name in entity.view.fields:
            return field_type(entity, name)
        if name == "entity_id":
            return types.int64
        if name in PRIMITIVES:
            return BoundMethodType(self.context.resolve_value_type(PRIMITIVES[name]), entity)
        member = member_of(entity, name)
        if inspect.isfunction(member):
            return BoundMethodType(types.Dispatcher(helper(member, GAME)), entity)
        if isinstance(member, property):
            return _getter(self.context, entity, member)[1].return_type
        if isinstance(member, int | float):
            return self.context.resolve_value_type(member)
        if member is not None:
            raise errors.TypingError(f"this takes no {type(member).__name__} from a class: keep `{name}` in the module")
        known = [field for field in (*entity.view.fields, *dir(entity.view.cls)) if not field.startswith("_")]
        raise errors.TypingError(unknown(f"field of {entity.view.cls.__name__}", name, dict.fromkeys(known)))


def _getter(typing_context: Any, entity: EntityType, member: property) -> tuple[Any, Any]:
    function_type = types.Dispatcher(helper(member.fget, GAME))
    return function_type, function_type.get_call_type(typing_context, (entity,), {})


@lower_getattr_generic(EntityType)
def _get(context: Any, builder: Any, entity: EntityType, value: Any, name: str) -> Any:
    place, field = unpack(builder, value), entity.view.fields.get(name)
    if name == "entity_id":
        return place.entity_id
    if field is None:
        member = member_of(entity, name)
        if isinstance(member, property):
            return context.get_function(*_getter(context.typing_context, entity, member))(builder, [value])
        return context.get_constant_generic(builder, context.typing_context.resolve_value_type(member), member)
    if field.shape:
        return builder.bitcast(access.pointer(builder, entity.view, name, place), cgutils.voidptr_t)
    number = access.load(builder, entity.view, name, place)
    if not field.is_reference:
        return number
    # A reference is the target's id and generation. A later entity in the same row has a later generation.
    target_type, target = field_type(entity, name).type, place.at(builder.and_(number, INT(2**32 - 1)))

    def same_generation() -> Any:
        generation = access.load(builder, target_type.view, "_generation", target)
        return builder.icmp_signed("==", generation, builder.ashr(number, INT(32)))

    valid = access.found(builder, entity.schema.layout.select([field.type]), target, same_generation)
    return access.optional(context, builder, target_type, target.pack(builder), valid)


@lower_setattr_generic(EntityType)
def _set(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    (entity, value_type), (handle, value) = signature.args, arguments
    # The engine's own counters and random keys wrap around.
    _write(context, builder, entity, unpack(builder, handle), name, value_type, value, isinstance(builder, GameBuilder))


def _write(
    context: Any, builder: Any, entity: EntityType, place: Place, name: str, value_type: Any, value: Any, checked: bool
) -> None:
    wanted = field_type(entity, name)
    value = context.cast(builder, value, value_type, wanted)
    if not isinstance(wanted, types.Optional):
        if checked:
            access.require_fit(context, builder, f"{entity.view.cls.__name__}.{name}", entity.view.fields[name], value)
        access.store(builder, entity.view, name, place, value)
        return
    access.store(builder, entity.view, name, place, INT(0))
    if wanted.type.view.spans:
        maybe = context.make_helper(builder, wanted, value)
        with builder.if_then(cgutils.as_bool_bit(builder, maybe.valid)):
            target = unpack(builder, maybe.data)
            generation = builder.shl(access.load(builder, wanted.type.view, "_generation", target), INT(32))
            access.store(builder, entity.view, name, place, builder.or_(generation, target.entity_id))


def _each_element(builder: Any, view: View, name: str, place: Place, value_at: Any) -> None:
    """Emits a loop that stores `value_at(index)` in each element of a field."""
    first = access.pointer(builder, view, name, place)
    with cgutils.for_range(builder, INT(math.prod(view.fields[name].shape))) as loop:
        cell = builder.gep(first, [loop.index], inbounds=True)
        access.tagged(builder, builder.store(value_at(loop.index), cell), access.shared_tags(view, name))


def _class_of(entity: EntityType, given: Any) -> type:
    """Returns the class that an argument names, or that it was made by."""
    if isinstance(given, types.Dispatcher):
        name = given.dispatcher.py_func.__code__.co_name
    elif isinstance(given, types.BaseNamedTuple):
        name = given.instance_class.__name__
    else:
        raise errors.TypingError(
            "this takes a class or a new value, and not an entity: write `Frozen`, or `Bullet(x=0.0)`"
        )
    if name not in entity.schema.classes:
        raise errors.TypingError(
            f"the game has no room for {name}: declare app.add_pool({name}, capacity), or list it in a may_have"
        )
    return entity.schema.classes[name]


@intrinsic
def _assign(typing_context: Any, entity: EntityType, values: Any) -> Any:
    """Sets all of a row's fields from a new value, such as `Bullet(x=0.0)`. Those not given get their defaults."""
    if not isinstance(values, types.BaseNamedTuple):
        raise errors.TypingError("this takes a new value: make one by calling its class, as in `Bullet(x=0.0)`")
    cls = _class_of(entity, values)
    if cls.__name__ != entity.view.cls.__name__:
        raise errors.TypingError(f"this takes no {cls.__name__}: give it a {entity.view.cls.__name__}")
    given = {
        name: n for n, name in enumerate(values.fields) if not isinstance(values[n], types.NoneType | types.Omitted)
    }
    for name, index in given.items() if entity.view.spans else ():
        entity.check_store(name, values[index], None)
        if not typing_context.can_convert(values[index], field_type(entity, name)):
            raise errors.TypingError(f"{cls.__name__}.{name} cannot hold {values[index]}")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = unpack(builder, arguments[0])
        for name in field_owners(cls) if entity.view.spans else ():
            if name in given:
                value = builder.extract_value(arguments[1], given[name])
                _write(context, builder, entity, place, name, values[given[name]], value, checked=True)
            else:
                column = entity.view.spans[0].columns[name]
                default = access.stored_type(column.field)(np.dtype(column.field.dtype).type(column.default).item())
                _each_element(builder, entity.view, name, place, lambda _, default=default: default)
        return context.get_dummy_value()

    return types.void(entity, values), emit


@intrinsic
def _copy_from(_: Any, entity: EntityType, other: EntityType) -> Any:
    """Copies every attribute from another row."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        for name in entity.view.fields:
            source = access.pointer(builder, other.view, name, unpack(builder, arguments[1]))

            def read(index: Any, source: Any = source, name: str = name) -> Any:
                cell = builder.gep(source, [index], inbounds=True)
                return access.tagged(builder, builder.load(cell), access.shared_tags(other.view, name))

            _each_element(builder, entity.view, name, unpack(builder, arguments[0]), read)
        return context.get_dummy_value()

    return types.void(entity, other), emit


@intrinsic
def _part(_: Any, entity: EntityType, component: Any) -> Any:
    """Returns the entity as one of its components, or None if it lacks that one."""
    cls, layout = _class_of(entity, component), entity.schema.layout
    selection = layout.select([cls], among=entity.view)
    part = EntityType(entity.schema, selection.parts[0] if selection.size else layout.view(cls))

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        valid = access.found(builder, selection, unpack(builder, arguments[0]))
        return access.optional(context, builder, part, arguments[0], valid)

    return types.Optional(part)(entity, component), emit


@intrinsic
def _pending(_: Any, entity: EntityType, component: Any) -> Any:
    """Returns the entity's waiting insert or removal of a component, or None if its kind cannot have that one."""
    cls = _class_of(entity, component)
    pending = EntityType(entity.schema, entity.schema.layout.pending(cls))
    if not issubclass(cls, Component) or not pending.view.spans:
        raise errors.TypingError(f"{cls.__name__} cannot be inserted or removed: list it in a kind's may_have=[...]")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        valid = access.holds(builder, pending.view, unpack(builder, arguments[0]).entity_id)
        return access.optional(context, builder, pending, arguments[0], valid)

    return types.Optional(pending)(entity, component), emit


@intrinsic
def _rows_of(_: Any, commands: EntityType, values: Any) -> Any:
    """Returns a query over every row of the pool that a new value belongs in."""
    rows = commands.schema.layout.every_row(_class_of(commands, values))
    return QueryType(commands.schema, rows)(commands, values), lambda context, builder, _, arguments: arguments[0]


@intrinsic
def _numbered(_: Any, events: Any, number: Any) -> Any:
    """Returns the event that has a number."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return access.event_at(builder, events, unpack(builder, arguments[0]), arguments[1])

    return events.item_type(events, types.int64), emit


PRIMITIVES = {
    "_assign": _assign, "_copy_from": _copy_from, "_part": _part, "_pending": _pending, "_rows_of": _rows_of,
    "_numbered": _numbered,
}  # fmt: skip
"""The methods that `Commands`, `Events` and the like are built on. `HostEntity` has the same ones in Python."""


def _is_entity(numba_type: Any) -> bool:
    return type(getattr(numba_type, "type", numba_type)) is EntityType


def _id_or_zero(context: Any, builder: Any, entity_type: Any, value: Any) -> Any:
    if not isinstance(entity_type, types.Optional):
        return unpack(builder, value).entity_id
    maybe = context.make_helper(builder, entity_type, value)
    return builder.select(cgutils.as_bool_bit(builder, maybe.valid), unpack(builder, maybe.data).entity_id, INT(0))


def _same(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    if not all(map(_is_entity, signature.args)):
        return generic_is(context, builder, signature, arguments)
    ids = (_id_or_zero(context, builder, *pair) for pair in zip(signature.args, arguments, strict=True))
    return builder.icmp_signed("==", *ids)


for _left in EntityType, types.Optional:
    for _right in EntityType, types.Optional:
        lower_builtin(operator.is_, _left, _right)(_same)
        lower_builtin(operator.eq, _left, _right)(_same)
        lower_builtin(operator.ne, _left, _right)(lambda c, builder, s, a: builder.not_(_same(c, builder, s, a)))


@infer_global(operator.eq)
@infer_global(operator.ne)
class _Comparison(AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        return types.boolean(*arguments) if all(map(_is_entity, arguments)) else None


@infer_global(bool)
@infer_global(operator.not_)
class _Truth(AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        return types.boolean(*arguments) if len(arguments) == 1 and _is_entity(arguments[0]) else None


def _exists(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.icmp_signed("!=", _id_or_zero(context, builder, signature.args[0], arguments[0]), INT(0))


for _operand in EntityType, types.Optional:
    lower_builtin(bool, _operand)(_exists)
    lower_builtin(operator.not_, _operand)(lambda c, builder, s, a: builder.not_(_exists(c, builder, s, a)))
