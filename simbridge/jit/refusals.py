"""Refuses code that numba would compile to another answer than Python's, with the cause and a fix."""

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


def check_function(state: Any, *, is_engine: bool) -> None:
    """Raises a typing error at the first statement of a typed function that would not do what it does in Python.

    The numba types of entities take part through two methods: `check_store` checks a value that is given to an
    attribute, and `field_behind` returns the field that an attribute or an element is stored in.
    """
    flow = Flow(state.func_ir, state.typemap)
    for stmt in flow.statements:
        if isinstance(stmt, ir.SetAttr):
            _check_attribute_store(stmt, flow, state.typemap[stmt.value.name])
        elif is_engine:
            continue
        elif isinstance(stmt, ir.SetItem | ir.StaticSetItem):
            _check_item_store(stmt, flow)
        elif isinstance(stmt, ir.Assign):
            _check_constant(stmt, flow)
            if isinstance(stmt.value, ir.Expr):
                _check_operator(stmt.value, flow)
                _check_widening(stmt, flow)
                _check_access(stmt.value, flow)
                _check_conversions(stmt.value, flow, state.calltypes.get(stmt.value))


def _refuse(stmt: Any, cause: str, fix: str) -> NoReturn:
    """Raises the refusal in the form that the CPU back end's mistakes.toml takes apart again."""
    raise errors.TypingError(f"Refused: {cause} | {fix}", stmt.loc)


def _check_attribute_store(stmt: Any, flow: Flow, value_type: Any) -> None:
    target = flow.type_of(stmt.target)
    if isinstance(target, types.BaseNamedTuple):
        fix = "Give the field in the call, or set it on what commands.spawn returns."
        _refuse(stmt, "A value made by calling a class cannot be changed.", fix)
    if hasattr(target, "check_store"):
        target.check_store(stmt.attr, value_type, stmt.loc)


def _check_item_store(stmt: Any, flow: Flow) -> None:
    target, value = flow.type_of(stmt.target), flow.type_of(stmt.value)
    _check_indexed(stmt, target)
    if isinstance(value, types.Integer) and flow.constant(stmt.value) in (0, 1):
        value = types.boolean  # which any collection of numbers can take
    if isinstance(target, types.DictType):
        _check_item(stmt, flow.type_of(getattr(stmt, "index_var", None) or stmt.index), target.key_type)
        _check_item(stmt, value, target.value_type)
    elif isinstance(target, types.List):
        is_slice = isinstance(flow.type_of(getattr(stmt, "index_var", None) or stmt.index), types.SliceType)
        _check_item(stmt, value.dtype if is_slice else value, target.dtype)


def _check_indexed(stmt: Any, kind: Any) -> None:
    if isinstance(kind, types.NumpyFlatType):
        _refuse(stmt, "Compiled code does not check an index into `flat`.", "Index the array itself, or its ravel().")


def _check_item(stmt: Any, given: Any, held: Any) -> None:
    """Refuses to put a number into a list, set or dict whose type of item cannot hold it."""
    if _loses_value(given, held):
        cause = "This list, set or dict began with whole numbers or bools, and cannot take this number as it is."
        _refuse(stmt, cause, "Begin it with the type that it will hold, as in `[0.0] * n` or `[0] * n`.")


def _loses_value(given: Any, wanted: Any) -> bool:
    given, wanted = plain_type(given), plain_type(wanted)
    if isinstance(given, types.BaseTuple) and isinstance(wanted, types.BaseTuple):
        return any(map(_loses_value, given, wanted))
    if isinstance(wanted, types.Boolean):
        return isinstance(given, NUMBERS) and not isinstance(given, types.Boolean)
    return isinstance(given, types.Float) and isinstance(wanted, types.Integer)


def _check_constant(stmt: Any, flow: Flow) -> None:
    is_too_large = flow.type_of(stmt.target) == types.uint64 and type(flow.constant(stmt.target)) is int
    if is_too_large and stmt.target.name not in flow.masked:
        fix = "Write it as a float, or mask a hash to 63 bits or fewer."
        _refuse(stmt, "A whole number in compiled code must be below 2**63.", fix)


def _check_operator(expression: Any, flow: Flow) -> None:
    function, operands = operation_of(expression)
    kinds = [flow.type_of(operand) for operand in operands]
    if function in (operator.is_, operator.is_not):
        _check_identity(expression, flow, operands)
    elif function in (operator.eq, operator.ne):
        if any(map(_is_new_value, kinds)):
            _refuse(expression, "A value made by calling a class equals no other.", "Compare their fields.")
        for field, other in (operands, operands[::-1]):
            _check_equality(expression, flow, field, flow.constant(other))
    elif function is operator.contains and isinstance(choices := flow.constant(operands[0]), tuple):
        for choice in choices:
            _check_equality(expression, flow, operands[1], choice)
    if function in (operator.eq, operator.ne, operator.contains):
        _check_global_lists(expression, flow, *operands, as_items=function is operator.contains)
    if function is operator.invert and kinds == [types.boolean]:
        _refuse(expression, "`~True` is -2 in Python, and False in NumPy.", "Use `not`.")
    if function in (operator.add, operator.sub, operator.neg) and set(kinds) == {types.boolean}:
        origins = (value for operand in operands for value, _ in flow.origins(operand, through_operators=True))
        if any(_is_from_numpy(value, flow) for value in origins):
            _refuse(expression, "In NumPy, True + True is True.", "Count with int(...) around each side.")


def _check_global_lists(expression: Any, flow: Flow, left: Any, right: Any, *, as_items: bool) -> None:
    """Refuses to compare a tuple with a global list, which compiled code sees as a tuple too."""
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


def _check_widening(stmt: Any, flow: Flow) -> None:
    for _, dtype in numpy_rules.widening_operands(stmt, flow):
        cause = f"NumPy may calculate this in {dtype.bitwidth} bits, and compiled code otherwise."
        _refuse(stmt, cause, "Leave out the array's dtype, or read one element with float(...) or int(...).")
    if getattr(stmt.value, "op", None) == "call" and flow.callee(stmt.value) in (str, repr, guards.type_is_tested):
        found = {kind for argument in stmt.value.args[:1] for _, kind in flow.origins(argument)}
        if len(found) > 1 and all(isinstance(kind, NUMBERS) for kind in found):
            _refuse(stmt, "This number's type depends on the path taken to it.", "Give it one type throughout.")


def _check_identity(expression: Any, flow: Flow, operands: list[Any]) -> None:
    """Refuses `is` on numbers, text and tuples, except on bools and on members of one enum."""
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


def _check_equality(expression: Any, flow: Flow, variable: Any, number: Any) -> None:
    """Refuses to compare a 32-bit field with a constant that it can never equal, such as 0.1."""
    fields = [flow.field_behind(value) for value, _ in flow.origins(variable)] if isinstance(number, float) else []
    if fields and all(field and not field.can_equal(number) for field in fields):
        cause = f"A field holds floats in 32 bits, so it is never exactly {number}."
        _refuse(expression, cause, f"Write `abs(value - {number}) < 1e-6`, or keep an int or an IntEnum in the field.")


def _check_access(expression: Any, flow: Flow) -> None:
    """Refuses an unchecked index, a field that a new value was not given, and anything that sees a set's order."""
    if expression.op in ("getitem", "static_getitem"):
        _check_indexed(expression, flow.type_of(expression.value))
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


def _check_conversions(expression: Any, flow: Flow, signature: Any) -> None:
    """Refuses an argument that loses its value when numba converts it to the type that the callee takes."""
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
            _check_item(expression, given, held)
    elif isinstance(holder, _COLLECTIONS) and (expression.op == "inplace_binop" or function in _ADDING_MANY):
        _check_item(expression, getattr(kinds[-1], "dtype", holder.dtype), holder.dtype)
    is_pythons = function is round or getattr(function, "__module__", None) == "math"
    if is_pythons and signature.return_type == types.float32:
        cause = "Python would calculate this in 64 bits, and compiled code in 32."
        _refuse(expression, cause, "Put float(...) around a float32, or int(...) around a bool.")
    is_meant = function in (bool, operator.not_) or hasattr(holder, "field_behind")
    if signature and not is_meant and any(map(_loses_value, kinds, signature.args)):
        cause = "This takes a whole number or a bool, and would change the number that it is given."
        _refuse(expression, cause, "Convert it yourself, with int(...), round(...), // or bool(...).")


def _is_new_value(kind: Any) -> bool:
    """Returns whether a type is that of a value made by calling a class, as in `Bullet(x=1.0)`."""
    return isinstance(kind, types.BaseNamedTuple) and hasattr(kind.instance_class, "nothing_")


def _is_from_numpy(value: Any, flow: Flow) -> bool:
    if getattr(value, "op", None) == "call":
        return str(getattr(flow.callee(value), "__module__", "")).startswith("numpy")
    return getattr(value, "op", None) in ("getitem", "static_getitem") and isinstance(
        flow.type_of(value.value), types.Array
    )
