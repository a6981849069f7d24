"""Teaches numba `Array` fields: Python's indexing, with bounds checked against a shape that is known when compiling."""

import math
import operator
from dataclasses import replace
from typing import Any

from numba.core import cgutils, errors, types
from numba.core.imputils import RefType, iternext_impl, lower_builtin, lower_getattr
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.extending import intrinsic, models, register_model

from simbridge.backends.cpu import access, handles
from simbridge.backends.cpu.handles import INT, BoundMethodType
from simbridge.engine.ecs.fields import Field
from simbridge.jit.reach import fingerprint


class ArrayType(types.IterableType):
    """The numba type of an `Array`. Its value is a pointer to the first element."""

    def __init__(self, field: Field, tags: tuple[str, ...]) -> None:
        self.field = field
        self.tags = tags
        super().__init__(f"Array_{fingerprint(repr((field, tags)))[:16]}")

    @property
    def iterator_type(self) -> Any:
        return _ArrayCursorType(self)

    def field_behind(self, attribute: str | None) -> Field | None:
        """Returns the field in which the elements are stored, or None if an attribute is asked for."""
        return None if attribute else self.field

    def item_type(self, indices: int) -> Any:
        """Returns the type that this many indices give: a number, or a smaller array."""
        rest = self.field.shape[indices:]
        return ArrayType(replace(self.field, shape=rest), self.tags) if rest else handles.read_type(self.field)


class _ArrayCursorType(types.SimpleIteratorType):
    def __init__(self, source: ArrayType) -> None:
        self.source = source
        self.most_items = source.field.shape[0]
        super().__init__(f"Cursor_{source}", source.item_type(1))


register_model(ArrayType)(models.OpaqueModel)


@register_model(_ArrayCursorType)
class _ArrayCursorModel(models.StructModel):
    def __init__(self, manager: Any, cursor_type: Any) -> None:
        super().__init__(
            manager, cursor_type, [("array", cursor_type.source), ("next", types.EphemeralPointer(types.int64))]
        )


def _element(builder: Any, array_type: ArrayType, array: Any, indices: list[Any]) -> Any:
    cell = builder.bitcast(array, access.stored_type(array_type.field).as_pointer())
    for axis, index in enumerate(indices):
        step = INT(math.prod(array_type.field.shape[axis + 1 :]))
        cell = builder.gep(cell, [builder.mul(index, step, flags=["nsw"])], inbounds=True)
    return cell


def _item(builder: Any, array_type: ArrayType, array: Any, indices: list[Any]) -> Any:
    cell = _element(builder, array_type, array, indices)
    if len(indices) < len(array_type.field.shape):
        return builder.bitcast(cell, cgutils.voidptr_t)
    return access.widen(builder, array_type.field, access.tagged(builder, builder.load(cell), array_type.tags))


def _index_types(array_type: ArrayType, index_type: Any) -> list[Any]:
    found = list(index_type) if isinstance(index_type, types.BaseTuple) else [index_type]
    whole = all(isinstance(one, types.Integer | types.IntEnumMember | types.Boolean) for one in found)
    if not whole or len(found) > len(array_type.field.shape):
        raise errors.TypingError(f"this Array is indexed by up to {len(array_type.field.shape)} whole numbers")
    return found


def _checked_indices(context: Any, builder: Any, array_type: ArrayType, index_type: Any, index: Any) -> list[Any]:
    values = cgutils.unpack_tuple(builder, index) if isinstance(index_type, types.BaseTuple) else [index]
    indices = []
    for value, value_type, size in zip(
        values, _index_types(array_type, index_type), array_type.field.shape, strict=False
    ):
        given = context.cast(builder, value, value_type, types.int64)
        wrapped = builder.select(builder.icmp_signed("<", given, INT(0)), builder.add(given, INT(size)), given)
        with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", wrapped, INT(size))):
            context.call_conv.return_user_exc(
                builder, IndexError, (f"index is out of bounds for an Array of size {size}",)
            )
        indices.append(wrapped)
    return indices


def _put(context: Any, builder: Any, array_type: ArrayType, cell: Any, value: Any) -> None:
    access.require_fit(context, builder, "The Array", array_type.field, value)
    access.tagged(builder, builder.store(access.narrow(builder, array_type.field, value), cell), array_type.tags)


@infer_global(operator.getitem)
class _GetItem(AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        array, index = arguments
        if isinstance(array, ArrayType):
            index = getattr(index, "type", index)
            return array.item_type(len(_index_types(array, index)))(array, index)
        return None


@lower_builtin(operator.getitem, ArrayType, types.Any)
def _get_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    indices = _checked_indices(context, builder, signature.args[0], signature.args[1], arguments[1])
    return _item(builder, signature.args[0], arguments[0], indices)


@infer_global(operator.setitem)
class _SetItem(AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        array, index, value = arguments
        if isinstance(array, ArrayType):
            index = getattr(index, "type", index)
            if len(_index_types(array, index)) < len(array.field.shape):
                raise errors.TypingError(f"this Array is indexed by {len(array.field.shape)} whole numbers")
            handles.check_number("this Array", array.field, value)
            return types.void(array, index, handles.read_type(array.field))
        return None


@lower_builtin(operator.setitem, ArrayType, types.Any, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type = signature.args[0]
    indices = _checked_indices(context, builder, array_type, signature.args[1], arguments[1])
    _put(context, builder, array_type, _element(builder, array_type, arguments[0], indices), arguments[2])
    return context.get_dummy_value()


@intrinsic
def _fill(_: Any, array: ArrayType, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = _element(builder, array, arguments[0], [])
        with cgutils.for_range(builder, INT(math.prod(array.field.shape))) as loop:
            _put(context, builder, array, builder.gep(first, [loop.index], inbounds=True), arguments[1])
        return context.get_dummy_value()

    handles.check_number("this Array", array.field, value)
    return types.void(array, handles.read_type(array.field)), emit


@infer_getattr
class _Attributes(AttributeTemplate):
    key = ArrayType

    def resolve_shape(self, array: ArrayType) -> Any:
        return types.UniTuple(types.int64, len(array.field.shape))

    def resolve_fill(self, array: ArrayType) -> Any:
        return BoundMethodType(self.context.resolve_value_type(_fill), array)


@lower_getattr(ArrayType, "shape")
def _shape(context: Any, builder: Any, array_type: ArrayType, _: Any) -> Any:
    return cgutils.pack_array(builder, [INT(size) for size in array_type.field.shape])


@infer_global(len)
class _Length(AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        return types.int64(*arguments) if isinstance(arguments[0], ArrayType) else None


@lower_builtin(len, ArrayType)
def _length(context: Any, builder: Any, signature: Any, _: Any) -> Any:
    return INT(signature.args[0].field.shape[0])


@lower_builtin("getiter", ArrayType)
def _start(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return cgutils.make_anonymous_struct(builder, [arguments[0], cgutils.alloca_once_value(builder, INT(0))])


@lower_builtin("iternext", _ArrayCursorType)
@iternext_impl(RefType.UNTRACKED)
def _advance(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    array_type = signature.args[0].source
    array, counter = cgutils.unpack_tuple(builder, arguments[0], 2)
    index = builder.load(counter)
    more = builder.icmp_signed("<", index, INT(array_type.field.shape[0]))
    result.set_valid(more)
    with builder.if_then(more):
        result.yield_(_item(builder, array_type, array, [index]))
        builder.store(builder.add(index, INT(1), flags=["nsw"]), counter)
