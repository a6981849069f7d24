"""Lets compiled code call an `IntEnum` class with a number, as in `Way(2)`, which numba itself cannot do."""

from typing import Any

from numba.core import cgutils, types
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AttributeTemplate, infer_getattr, make_callable_template


@infer_getattr
class _Attributes(AttributeTemplate):
    key = types.IntEnumClass

    def resolve___call__(self, enum_type: Any) -> Any:
        def member(value: Any) -> Any:
            return enum_type.member_type if isinstance(value, types.Integer | types.IntEnumMember) else None

        return types.Function(make_callable_template(types.IntEnumClass, member))


@lower_builtin(types.IntEnumClass, types.Any)
def _member(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    members = signature.return_type.instance_class
    value = context.cast(builder, arguments[0], signature.args[0], signature.return_type.dtype)
    unknown = cgutils.true_bit
    for member in members:
        unknown = builder.and_(unknown, builder.icmp_signed("!=", value, value.type(int(member))))
    with cgutils.if_unlikely(builder, unknown):
        context.call_conv.return_user_exc(builder, ValueError, (f"the number is not a valid {members.__name__}",))
    return value
