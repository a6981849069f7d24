"""Follows values through a function's numba IR, to learn what their types alone don't tell."""

import functools
import operator
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from numba.core import ir, ir_utils, types

# The low bits of the result of each of these depend only on the low bits of its operands.
MODULAR = {
    operator.add, operator.sub, operator.mul, operator.neg, operator.invert, operator.and_, operator.or_, operator.xor,
}  # fmt: skip
_KEEPING_WHOLE = MODULAR | {operator.floordiv, operator.mod, operator.pow, pow, divmod, int, round}


def plain_type(numba_type: Any) -> Any:
    """Returns a numba type without its notes that the value may be None, or is a certain constant."""
    return types.unliteral(numba_type.type if isinstance(numba_type, types.Optional) else numba_type)


def operation_of(value: Any) -> tuple[Any, list[Any]]:
    """Returns the operator and operands of an expression such as `a + b` or `-a`, or `(None, [])` for any other."""
    kind = value.op if isinstance(value, ir.Expr) else None
    if kind in ("binop", "inplace_binop"):
        return value.fn if kind == "binop" else value.immutable_fn, [value.lhs, value.rhs]
    return (value.fn, [value.value]) if kind == "unary" else (None, [])


class Flow:
    """Answers questions about where the values in one typed function come from, and where they go."""

    def __init__(self, function_ir: Any, typemap: Any) -> None:
        self.statements = [stmt for block in function_ir.blocks.values() for stmt in block.body]
        self._definitions = ir_utils.build_definitions(function_ir.blocks)
        self._typemap = typemap

    def type_of(self, variable: Any) -> Any:
        """Returns a variable's plain type."""
        return plain_type(self._typemap[variable.name])

    def may_be_none(self, variable: Any) -> bool:
        """Returns whether a variable is None on some paths."""
        return isinstance(self._typemap[variable.name], types.Optional)

    def callee(self, call: Any) -> Any:
        """Returns the builtin or library function that a call is to."""
        return getattr(self._typemap[call.func.name], "typing_key", None)

    def origins(self, variable: Any, *, through_operators: bool = False) -> Iterator[tuple[Any, Any]]:
        """Yields each expression that a variable's value may have been copied from, with its type."""
        waiting, seen = [variable], {variable.name}
        for current in waiting:
            for value in self._definitions[current.name]:
                sources = _copied(value) or (operation_of(value)[1] if through_operators else [])
                if not sources:
                    yield value, self.type_of(current)
                waiting += [source for source in sources if source.name not in seen]
                seen.update(source.name for source in sources)

    def only_origin(self, variable: Any, kind: str) -> Any:
        """Returns the expression that a variable's value comes from, if there is just one and it is of this kind."""
        values = [value for value, _ in self.origins(variable)]
        return values[0] if len(values) == 1 and getattr(values[0], "op", None) == kind else None

    def constant(self, variable: Any) -> Any:
        """Returns the value of a variable that only ever holds one constant, or else None."""
        values = [value for value, _ in self.origins(variable)]
        return self.constant_in(values[0]) if len(values) == 1 else None

    def field_behind(self, value: Any) -> Any:
        """Returns the entity's or resource's field that an expression reads, or else None."""
        if getattr(value, "op", None) not in ("getattr", "getitem", "static_getitem"):
            return None
        owner = self.type_of(value.value)
        name = value.attr if value.op == "getattr" else None
        return owner.field_behind(name) if hasattr(owner, "field_behind") else None

    def is_only_a_bound(self, variable: Any) -> bool:
        """Returns whether a variable is a constant that no whole number is calculated from.

        An example is `best = 10**18` before a search.
        """
        if self.constant(variable) is None:
            return False
        source = next(self.origins(variable))[0]
        for stmt in self.statements:
            function, operands = operation_of(getattr(stmt, "value", None))
            if getattr(getattr(stmt, "value", None), "op", None) == "call":
                function, operands = self.callee(stmt.value), stmt.value.args
            if function in _KEEPING_WHOLE and any(
                value is source for one in operands for value, _ in self.origins(one)
            ):
                return False
        return True

    def narrow_types(self, variable: Any) -> set[Any]:
        """Returns the types of the NumPy integers, other than int64, that a number was calculated from."""
        if not self._has_narrow_types:
            return set()
        found = self.origins(variable, through_operators=True)
        return {kind for value, kind in found if _is_narrow(kind) and not self._is_python_number(value)}

    def _is_python_number(self, value: Any) -> bool:
        """Returns whether a value is a plain int in Python, though numba makes it narrow, as with `abs(True)`."""
        is_call = getattr(value, "op", None) == "call"
        return self.callee(value) is abs if is_call else isinstance(self.constant_in(value), int)

    @functools.cached_property
    def masked(self) -> set[str]:
        """The variables whose high bits are all masked away before anything looks at them, as in a hash.

        These may wrap around at 64 bits, and the function still gives Python's answer.
        """
        needed: list[str] = []
        sources = defaultdict(list)
        for stmt in self.statements:
            if not isinstance(stmt, ir.Assign):
                needed += [variable.name for variable in stmt.list_vars()]
                continue
            function, operands = operation_of(stmt.value)
            read = _copied(stmt.value) or (stmt.value.list_vars() if isinstance(stmt.value, ir.Inst) else [])
            if not all(isinstance(self.type_of(one), types.Integer) for one in (stmt.target, *read)):
                needed += [variable.name for variable in read]
            elif self._masks(function, operands):
                continue
            elif function is operator.lshift:
                sources[stmt.target.name].append(operands[0].name)
                needed.append(operands[1].name)
            else:
                keeps_low_bits = function in MODULAR or _copied(stmt.value)
                (sources[stmt.target.name] if keeps_low_bits else needed).extend(variable.name for variable in read)
        for name in needed:
            needed += sources.pop(name, [])
        return self._typemap.keys() - set(needed)  # type: ignore[no-any-return]

    def _masks(self, function: Any, operands: list[Any]) -> bool:
        """Returns whether an operation keeps only low bits, as `x & 0xFF` and `x % 256` do."""
        numbers = [self.constant(operand) for operand in operands] if function in (operator.and_, operator.mod) else []
        fitting = [number if isinstance(number, int) and 0 <= number < 2**63 else None for number in numbers]
        if function is operator.mod:
            return fitting[1] is not None and fitting[1].bit_count() == 1
        return any(number is not None for number in fitting)

    @functools.cached_property
    def _has_narrow_types(self) -> bool:
        return any(_is_narrow(plain_type(kind)) for kind in self._typemap.values())

    def constant_in(self, value: Any) -> Any:
        """Returns the value of an expression that is a constant, a global or a module's attribute, or else None."""
        if isinstance(value, ir.Expr) and value.op == "getattr":
            owner = self.type_of(value.value)
            return getattr(owner.pymod, value.attr) if isinstance(owner, types.Module) else None
        if operation_of(value)[0] is operator.neg:
            number = self.constant(value.value)
            return -number if isinstance(number, int | float) else None
        return value.value if isinstance(value, ir.Const | ir.Global | ir.FreeVar) else None


def _is_narrow(kind: Any) -> bool:
    return isinstance(kind, types.Integer) and kind != types.int64


def _copied(value: Any) -> list[Any]:
    is_phi = isinstance(value, ir.Expr) and value.op == "phi"
    return [source for source in (value.incoming_values if is_phi else [value]) if isinstance(source, ir.Var)]
