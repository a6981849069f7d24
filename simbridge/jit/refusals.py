"""Refuses code that numba would compile to another answer than Python's. compiler/mistakes.toml explains each case."""

import enum
import operator
from typing import Any, NoReturn

from numba.core import errors, ir, types

from simbridge.jit import guards, numpy_rules, tables
from simbridge.jit.arithmetic import NUMBERS
from simbridge.jit.flow import Flow, operation_of, plain_type

_COLLECTIONS = types.List, types.Set, types.DictType
_ADDING_MANY = {"list.extend", "set.update", "set.symmetric_difference_update"}
_TAKING_ANY_ORDER = {len, bool, min, max, sorted, set}


def vet(state: Any, *, is_engine: bool) -> None:
    """A type takes part by having `vet_store`, for its attributes, and `field_behind`, for the numbers in it."""
    flow = Flow(state.func_ir, state.typemap)
    for step in flow.steps:
        if isinstance(step, ir.SetAttr):
            _vet_attribute_store(step, flow, state.typemap[step.value.name])
        elif is_engine:
            continue
        elif isinstance(step, ir.SetItem | ir.StaticSetItem):
            _vet_item_store(step, flow)
        elif isinstance(step, ir.Assign):
            _vet_constant(step, flow)
            if isinstance(step.value, ir.Expr):
                _vet_operator(step.value, flow)
                _vet_widening(step, flow)
                _vet_access(step.value, flow)
                _vet_conversions(step.value, flow, state.calltypes.get(step.value))


def _refuse(step: Any, cause: str, fix: str) -> NoReturn:
    raise errors.TypingError(f"Refused: {cause} | {fix}", step.loc)


def _vet_attribute_store(step: Any, flow: Flow, value_type: Any) -> None:
    target = flow.type_of(step.target)
    if isinstance(target, types.BaseNamedTuple):
        fix = "Give the field in the call, or set it on what commands.spawn returns."
        _refuse(step, "A value made by calling a class cannot be changed.", fix)
    if hasattr(target, "vet_store"):
        target.vet_store(step.attr, value_type, step.loc)


def _vet_item_store(step: Any, flow: Flow) -> None:
    target, value = flow.type_of(step.target), flow.type_of(step.value)
    _vet_indexed(step, target)
    if isinstance(value, types.Integer) and flow.constant(step.value) in (0, 1):
        value = types.boolean  # which any collection of numbers can take
    if isinstance(target, types.DictType):
        _vet_item(step, flow.type_of(getattr(step, "index_var", None) or step.index), target.key_type)
        _vet_item(step, value, target.value_type)
    elif isinstance(target, types.List):
        is_slice = isinstance(flow.type_of(getattr(step, "index_var", None) or step.index), types.SliceType)
        _vet_item(step, value.dtype if is_slice else value, target.dtype)


def _vet_indexed(step: Any, kind: Any) -> None:
    if isinstance(kind, types.NumpyFlatType):
        _refuse(step, "Compiled code does not check an index into `flat`.", "Index the array itself, or its ravel().")


def _vet_item(step: Any, given: Any, held: Any) -> None:
    if _loses_value(given, held):
        cause = "This list, set or dict began with whole numbers or bools, and cannot take this number as it is."
        _refuse(step, cause, "Begin it with the type that it will hold, as in `[0.0] * n` or `[0] * n`.")


def _loses_value(given: Any, wanted: Any) -> bool:
    given, wanted = plain_type(given), plain_type(wanted)
    if isinstance(given, types.BaseTuple) and isinstance(wanted, types.BaseTuple):
        return any(map(_loses_value, given, wanted))
    if isinstance(wanted, types.Boolean):
        return isinstance(given, NUMBERS) and not isinstance(given, types.Boolean)
    return isinstance(given, types.Float) and isinstance(wanted, types.Integer)


def _vet_constant(step: Any, flow: Flow) -> None:
    is_too_large = flow.type_of(step.target) == types.uint64 and type(flow.constant(step.target)) is int
    if is_too_large and step.target.name not in flow.masked:
        fix = "Write it as a float, or mask a hash to 63 bits or fewer."
        _refuse(step, "A whole number in compiled code must be below 2**63.", fix)


def _vet_operator(expression: Any, flow: Flow) -> None:
    function, operands = operation_of(expression)
    kinds = [flow.type_of(operand) for operand in operands]
    if function in (operator.is_, operator.is_not):
        _vet_identity(expression, flow, operands)
    elif function in (operator.eq, operator.ne):
        if any(map(_is_new_value, kinds)):
            _refuse(expression, "A value made by calling a class equals no other.", "Compare their fields.")
        for field, other in (operands, operands[::-1]):
            _vet_equality(expression, flow, field, flow.constant(other))
    elif function is operator.contains and isinstance(choices := flow.constant(operands[0]), tuple):
        for choice in choices:
            _vet_equality(expression, flow, operands[1], choice)
    if function in (operator.eq, operator.ne, operator.contains):
        _vet_global_lists(expression, flow, *operands, as_items=function is operator.contains)
    if function is operator.invert and kinds == [types.boolean]:
        _refuse(expression, "`~True` is -2 in Python, and False in NumPy.", "Use `not`.")
    if function in (operator.add, operator.sub, operator.neg) and set(kinds) == {types.boolean}:
        origins = (value for operand in operands for value, _ in flow.origins(operand, through_operators=True))
        if any(_is_from_numpy(value, flow) for value in origins):
            _refuse(expression, "In NumPy, True + True is True.", "Count with int(...) around each side.")


def _vet_global_lists(expression: Any, flow: Flow, left: Any, right: Any, *, as_items: bool) -> None:
    if isinstance(flow.type_of(right), types.BaseTuple):
        sides = _items(_constants_in(left, flow)) if as_items else _constants_in(left, flow), _constants_in(right, flow)
        if len({any(map(tables.was_list, side)) for side in sides}) > 1:
            _refuse(expression, "In Python, a list never equals a tuple.", "Write the global's lists as tuples.")


def _constants_in(variable: Any, flow: Flow, depth: int = 6) -> list[Any]:
    """Lists the constants that a variable may hold, even if it has them by indexing or looping over others."""
    found = []
    for value, _ in flow.origins(variable) if depth else ():
        kind = getattr(value, "op", None)
        if kind in ("getitem", "static_getitem", "iternext", "getiter", "pair_first", "exhaust_iter"):
            inner = _constants_in(value.value, flow, depth - 1)
            is_slice = kind == "static_getitem" and isinstance(value.index, slice)
            found += _items(inner) if kind in ("getitem", "static_getitem", "iternext") and not is_slice else inner
        else:
            found.append(flow.constant_in(value))
    return found


def _items(constants: list[Any]) -> list[Any]:
    return [item for constant in constants if isinstance(constant, tuple) for item in constant]


def _vet_widening(step: Any, flow: Flow) -> None:
    for _, dtype in numpy_rules.widening_operands(step, flow):
        cause = f"NumPy may calculate this in {dtype.bitwidth} bits, and compiled code otherwise."
        _refuse(step, cause, "Leave out the array's dtype, or read one element with float(...) or int(...).")
    if getattr(step.value, "op", None) == "call" and flow.callee(step.value) in (str, repr, guards.type_is_tested):
        found = {kind for argument in step.value.args[:1] for _, kind in flow.origins(argument)}
        if len(found) > 1 and all(isinstance(kind, NUMBERS) for kind in found):
            _refuse(step, "This number's type depends on the path taken to it.", "Give it one type throughout.")


def _vet_identity(expression: Any, flow: Flow, operands: list[Any]) -> None:
    kinds = [flow.type_of(operand) for operand in operands]
    if types.none in kinds or not any(isinstance(k, (*NUMBERS, types.BaseTuple, types.UnicodeType)) for k in kinds):
        return
    classes = [_singletons_in(operand, flow) for operand in operands]
    if None in classes or classes[0] != classes[1] or any(map(flow.may_be_none, operands)):
        _refuse(expression, "Compiled code cannot tell whether these two are the same object.", "Use == or !=.")


def _singletons_in(variable: Any, flow: Flow) -> str | None:
    """Names the class of a variable's values if that is bool or an enum, whose equal values are the same object."""
    if flow.type_of(variable) == types.boolean:
        return "bool"
    names = set()
    for value, kind in flow.origins(variable):
        field = flow.field_behind(value)
        cls = field.type if field else getattr(kind, "instance_class", None)
        names.add(cls.__name__ if isinstance(cls, enum.EnumType) else None)
    return names.pop() if len(names) == 1 else None


def _vet_equality(expression: Any, flow: Flow, variable: Any, number: Any) -> None:
    fields = [flow.field_behind(value) for value, _ in flow.origins(variable)] if isinstance(number, float) else []
    if fields and all(field and not field.can_equal(number) for field in fields):
        cause = f"A field holds floats in 32 bits, so it is never exactly {number}."
        _refuse(expression, cause, f"Write `abs(value - {number}) < 1e-6`, or keep an int or an IntEnum in the field.")


def _vet_access(expression: Any, flow: Flow) -> None:
    if expression.op in ("getitem", "static_getitem"):
        _vet_indexed(expression, flow.type_of(expression.value))
    if expression.op == "getattr" and _is_new_value(owner := flow.type_of(expression.value)):
        given = owner[owner.fields.index(expression.attr)]
        if isinstance(given, types.NoneType | types.Omitted):
            cause = f"`{expression.attr}` was not given when this value was made, and compiled code lacks its default."
            _refuse(expression, cause, "Give it in the call, or read it from what commands.spawn returns.")
    if expression.op == "call":
        callee, method_of = flow.callee(expression), getattr(flow.type_of(expression.func), "this", None)
        is_builtin = not isinstance(flow.type_of(expression.func), types.Dispatcher) and method_of is None
        ordered = map(flow.type_of, expression.args) if is_builtin and callee not in _TAKING_ANY_ORDER else []
        ordered = [method_of] if callee == "set.pop" else list(ordered)
    else:
        ordered = [flow.type_of(expression.value)] if expression.op in ("getiter", "exhaust_iter") else []
    if any(isinstance(kind, types.Set) for kind in ordered):
        _refuse(expression, "A compiled set has another order than Python's.", "Use sorted(...) of it, or a tuple.")


def _vet_conversions(expression: Any, flow: Flow, signature: Any) -> None:
    """numba converts an argument to whatever type the callee takes, however much is lost."""
    function, operands = operation_of(expression)
    kinds = [flow.type_of(operand) for operand in operands]
    holder = None
    if expression.op == "call":
        function, kinds = flow.callee(expression), [flow.type_of(argument) for argument in expression.args]
        holder = getattr(flow.type_of(expression.func), "this", None)
    elif expression.op == "getitem":
        holder, kinds = flow.type_of(expression.value), [flow.type_of(expression.value), flow.type_of(expression.index)]
    elif kinds and isinstance(kinds[0], _COLLECTIONS):
        holder = kinds[0]

    if isinstance(holder, types.DictType) and kinds:
        for given, held in zip(kinds[kinds[0] == holder :], (holder.key_type, holder.value_type), strict=False):
            _vet_item(expression, given, held)
    elif isinstance(holder, _COLLECTIONS) and (expression.op == "inplace_binop" or function in _ADDING_MANY):
        _vet_item(expression, getattr(kinds[-1], "dtype", holder.dtype), holder.dtype)
    is_pythons = function is round or getattr(function, "__module__", None) == "math"
    if is_pythons and signature.return_type == types.float32:
        cause = "Python would calculate this in 64 bits, and compiled code in 32."
        _refuse(expression, cause, "Put float(...) around a float32, or int(...) around a bool.")
    is_meant = function in (bool, operator.not_) or hasattr(holder, "field_behind")
    if signature and not is_meant and any(map(_loses_value, kinds, signature.args)):
        cause = "This takes a whole number or a bool, and would change the number that it is given."
        _refuse(expression, cause, "Convert it yourself, with int(...), round(...), // or bool(...).")


def _is_new_value(kind: Any) -> bool:
    return isinstance(kind, types.BaseNamedTuple) and hasattr(kind.instance_class, "nothing_")


def _is_from_numpy(value: Any, flow: Flow) -> bool:
    if getattr(value, "op", None) == "call":
        return str(getattr(flow.callee(value), "__module__", "")).startswith("numpy")
    return getattr(value, "op", None) in ("getitem", "static_getitem") and isinstance(
        flow.type_of(value.value), types.Array
    )
