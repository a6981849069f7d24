"""Makes a game's arithmetic on NumPy values follow NumPy, by editing its numba IR once the types are known.

NumPy converts a Python number to the type of the NumPy value that it meets, where numba widens that value. The two
sorts of number have one type in numba, so refusals.py stops the cases in which it is unclear which sort a number is.
"""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.core import ir, ir_utils, types
from numba.extending import register_jitable
from numba.np.numpy_support import as_dtype

from simbridge.jit.flow import Flow, operation_of
from simbridge.jit.guards import as_float64, as_int64, call_statements


def amend(function_ir: Any, typemap: Any) -> bool:
    """Converts or checks operands, and returns whether there were any. If so, the types must be inferred again."""
    flow, has_changed = Flow(function_ir, typemap), False
    for block in function_ir.blocks.values():
        body = []
        for stmt in block.body:
            edit = next(_edits(stmt, flow), None) if isinstance(stmt, ir.Assign) else None
            if edit is None:
                body.append(stmt)
                continue
            operand, function = edit
            body += call_statements(function, [operand], block.scope, stmt.loc)
            stmt.value = ir_utils.replace_vars_inner(stmt.value, {operand.name: body[-1].target})
            # The copy keeps numba from fusing this with the next operation, and so widening what passes between them.
            result, stmt.target = stmt.target, block.scope.make_temp(stmt.loc)
            body += [stmt, ir.Assign(stmt.target, result, stmt.loc)]
            has_changed = True
        block.body = body
    if has_changed:
        function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)
    return has_changed


def widening_operands(stmt: Any, flow: Flow) -> Iterator[tuple[Any, Any]]:
    """Yields each operand that makes numba widen the other one, together with that other's narrow dtype."""
    operands = operation_of(stmt.value)[1]
    for narrow, other in (operands, operands[::-1]) if len(operands) == 2 else ():
        dtype, result = _dtype(narrow, flow), _dtype(stmt.target, flow)
        if dtype == types.float32:
            widens = flow.type_of(other) in (types.int64, types.float64)
        else:
            are_whole = isinstance(dtype, types.Integer) and isinstance(result, types.Integer)
            is_array = isinstance(flow.type_of(narrow), types.Array)
            widens = is_array and are_whole and flow.type_of(other) == types.int64 and result != dtype
        if widens:
            yield other, dtype


def _edits(stmt: Any, flow: Flow) -> Iterator[tuple[Any, Any]]:
    """Yields each operand of a statement that must first go through a function, with that function."""
    for operand, dtype in widening_operands(stmt, flow):
        if all(_is_python_number(value, flow) for value, _ in flow.origins(operand, through_operators=True)):
            yield operand, as_dtype(dtype).type
    function, operands = operation_of(stmt.value)
    if getattr(stmt.value, "op", None) == "call":
        function, operands = flow.callee(stmt.value), stmt.value.args
    if function in (operator.pow, pow, np.power) and len(operands) == 2:
        is_whole_array = isinstance(flow.type_of(stmt.target), types.Array) and isinstance(
            _dtype(stmt.target, flow), types.Integer
        )
        if is_whole_array and not _is_checked(operands[1], flow):
            yield operands[1], _not_negative
    if getattr(function, "__module__", None) == "math":
        yield from ((operand, np.float64) for operand in operands if flow.type_of(operand) == types.float32)


def _dtype(variable: Any, flow: Flow) -> Any:
    kind = flow.type_of(variable)
    return kind.dtype if isinstance(kind, types.Array) else kind


def _is_python_number(value: Any, flow: Flow) -> bool:
    """Returns whether an expression's value would be a Python number, and not a NumPy one, if it ran uncompiled."""
    if getattr(value, "op", None) == "call":
        callee = flow.callee(value)
        return callee in (as_int64, as_float64, len) or getattr(callee, "__module__", None) == "math"
    return type(flow.constant_in(value)) in (int, float, bool) or flow.field_behind(value) is not None


def _is_checked(exponent: Any, flow: Flow) -> bool:
    """Returns whether an exponent is already known not to be negative."""
    number, call = flow.constant(exponent), flow.only_origin(exponent, "call")
    while call and isinstance(flow.type_of(call.func), types.NumberClass):
        number, call = flow.constant(call.args[0]), flow.only_origin(call.args[0], "call")
    return (isinstance(number, int) and number >= 0) or bool(call and flow.callee(call) is _not_negative)


@register_jitable
def _not_negative(exponent: Any) -> Any:
    if np.any(np.asarray(exponent) < 0):
        raise ValueError("an array of whole numbers cannot take a negative power")
    return exponent
