"""Differentiates a formula of a few numbers in compiled code, so that a loss needs no hand-written gradient.

This is forward-mode automatic differentiation. `variables` turns numbers into dual numbers, each of which carries its
slopes by the variables through arithmetic. A dual number's type lists the variables that it depends on, so no slope
that is known to be zero is ever computed.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model

from simbridge.core.errors import UsageError

_FLOAT = ir.FloatType()
_PLAIN = types.Number, types.Boolean


class DualType(types.Type):
    """The numba type of a float32 that carries its slopes by some variables."""

    def __init__(self, variables: frozenset[int]) -> None:
        self.variables = sorted(variables)
        super().__init__(f"differentiable{self.variables}")

    def unify(self, context: Any, other: Any) -> Any:
        """Returns the type of a name that holds this on one path through the code, and `other` on another."""
        return _joint_type(self, other) if isinstance(other, (DualType, *_PLAIN)) else None


@register_model(DualType)
class _DualModel(models.PrimitiveModel):
    def __init__(self, manager: Any, dual_type: DualType) -> None:
        super().__init__(manager, dual_type, ir.ArrayType(_FLOAT, 1 + len(dual_type.variables)))


class _Dual(NamedTuple):
    """A number while its code is being generated: LLVM values for it and for its slope by each variable."""

    value: Any
    slopes: dict[int, Any]


def _joint_type(*number_types: Any) -> DualType:
    return DualType(frozenset(variable for one in number_types for variable in getattr(one, "variables", ())))


def _unpack(context: Any, builder: Any, number_type: Any, number: Any) -> _Dual:
    if not isinstance(number_type, DualType):
        return _Dual(context.cast(builder, number, number_type, types.float32), {})
    value, *slopes = cgutils.unpack_tuple(builder, number, 1 + len(number_type.variables))
    return _Dual(value, dict(zip(number_type.variables, slopes, strict=True)))


def _pack(builder: Any, dual_type: DualType, dual: _Dual) -> Any:
    slopes = [dual.slopes.get(variable, _FLOAT(0)) for variable in dual_type.variables]
    return cgutils.pack_array(builder, [dual.value, *slopes])


@lower_cast(types.Number, DualType)
@lower_cast(types.Boolean, DualType)
@lower_cast(DualType, DualType)
def _cast(context: Any, builder: Any, source: Any, target: DualType, number: Any) -> Any:
    return _pack(builder, target, _unpack(context, builder, source, number))


def _variables(_: Any, numbers: Any) -> Any:
    """Returns a tuple of numbers as the variables by which `slopes` differentiates."""
    duals = [DualType(frozenset([k])) for k in range(len(numbers))]

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        given = zip(numbers, cgutils.unpack_tuple(builder, arguments[0]), strict=True)
        values = [_unpack(context, builder, *pair).value for pair in given]
        packed = [_pack(builder, duals[k], _Dual(value, {k: _FLOAT(1)})) for k, value in enumerate(values)]
        return context.make_tuple(builder, call.return_type, packed)

    return types.Tuple(duals)(numbers), emit


def _slopes(_: Any, result: Any, variables: Any, weight: Any) -> Any:
    """Returns `weight` times the slope of a result by each of the `variables`, as a tuple of float32."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        known = _unpack(context, builder, result, arguments[0]).slopes
        # Its own flags keep numba's off the product, so it is rounded alike whatever the caller does with it.
        weighted = {k: builder.fmul(slope, arguments[2], flags=["nsz"]) for k, slope in known.items()}
        return cgutils.pack_array(builder, [weighted.get(k, _FLOAT(0)) for k in range(len(variables))])

    if not isinstance(result, (DualType, *_PLAIN)):
        raise UsageError("A compiled loss must return one number, on every path through it.")
    return types.UniTuple(types.float32, len(variables))(result, variables, types.float32), emit


variables: Any = intrinsic(_variables)
slopes: Any = intrinsic(_slopes)


class _Code:
    """Float32 arithmetic on an LLVM builder, in the terms that the rules of differentiation need."""

    def __init__(self, context: Any, builder: Any) -> None:
        self._context, self._builder = context, builder
        self.add, self.sub, self.mul, self.div = builder.fadd, builder.fsub, builder.fmul, builder.fdiv

    def call(self, function: Any, *values: Any) -> Any:
        """Emits a call of one of Python's functions on floats."""
        call = signature(types.float32, *[types.float32] * len(values))
        return self._context.get_function(function, call)(self._builder, values)

    def chain(self, value: Any, *terms: tuple[_Dual, Callable[[], Any]]) -> _Dual:
        """Applies the chain rule. Each term is an operand, and a function that emits the result's slope by it."""
        total: dict[int, Any] = {}
        for operand, slope_by_it in terms:
            factor = slope_by_it() if operand.slopes else None
            for variable, slope in operand.slopes.items():
                product = self.mul(factor, slope)
                total[variable] = self.add(total[variable], product) if variable in total else product
        return _Dual(value, total)

    def pick(self, condition: Any, first: _Dual, second: _Dual) -> _Dual:
        """Gives `first` where the condition holds, and otherwise `second`."""
        select, zero = self._builder.select, _FLOAT(0)
        variables = first.slopes.keys() | second.slopes.keys()
        picked = {k: select(condition, first.slopes.get(k, zero), second.slopes.get(k, zero)) for k in variables}
        return _Dual(select(condition, first.value, second.value), picked)

    def compare(self, symbol: str, first: Any, second: Any) -> Any:
        """Compares two values as Python does."""
        return (self._builder.fcmp_unordered if symbol == "!=" else self._builder.fcmp_ordered)(symbol, first, second)


def _rule(*functions: Any, result: Any = None, counts: tuple[int, ...] = ()) -> Callable[[Any], Any]:
    """Teaches numba these functions on dual numbers. The rule takes a `_Code` and a `_Dual` for each argument.

    `result` is the type of a result that has no slopes. With `counts`, a rule for two is folded over so many arguments.
    """

    def register(rule: Any) -> Any:
        lengths = counts or (rule.__code__.co_argcount - 1,)

        def type_call(_: Any, arguments: Any, keywords: Any) -> Any:
            are_numbers = len(arguments) in lengths and all(isinstance(one, (DualType, *_PLAIN)) for one in arguments)
            if are_numbers and not keywords and any(isinstance(one, DualType) for one in arguments):
                return signature(result or _joint_type(*arguments), *arguments)
            return None

        def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
            operands = [_unpack(context, builder, *pair) for pair in zip(call.args, values, strict=True)]
            apply = functools.partial(rule, _Code(context, builder))
            answer = functools.reduce(apply, operands) if counts else apply(*operands)
            return answer if result else _pack(builder, call.return_type, answer)

        for function in functions:
            template = type("DualTemplate", (AbstractTemplate,), {"key": function, "generic": type_call})
            infer_global(function, types.Function(template))
            for length in lengths:
                for operands in itertools.product([DualType, *_PLAIN], repeat=length):
                    if DualType in operands:
                        lower_builtin(function, *operands)(emit)
        return rule

    return register


def _one() -> Any:
    return _FLOAT(1)


def _minus_one() -> Any:
    return _FLOAT(-1)


@_rule(operator.add, operator.iadd)
def _add(code: _Code, a: _Dual, b: _Dual) -> _Dual:
    return code.chain(code.add(a.value, b.value), (a, _one), (b, _one))


@_rule(operator.sub, operator.isub)
def _subtract(code: _Code, a: _Dual, b: _Dual) -> _Dual:
    return code.chain(code.sub(a.value, b.value), (a, _one), (b, _minus_one))


@_rule(operator.mul, operator.imul)
def _multiply(code: _Code, a: _Dual, b: _Dual) -> _Dual:
    return code.chain(code.mul(a.value, b.value), (a, lambda: b.value), (b, lambda: a.value))


@_rule(operator.truediv, operator.itruediv)
def _divide(code: _Code, a: _Dual, b: _Dual) -> _Dual:
    quotient, inverse = code.div(a.value, b.value), code.div(_one(), b.value)
    return code.chain(quotient, (a, lambda: inverse), (b, lambda: code.mul(code.mul(quotient, inverse), _minus_one())))


@_rule(operator.pow, operator.ipow, math.pow)
def _power(code: _Code, a: _Dual, b: _Dual) -> _Dual:
    power, lower = (code.call(math.pow, a.value, exponent) for exponent in (b.value, code.sub(b.value, _one())))
    by_exponent = b, lambda: code.mul(power, code.call(math.log, a.value))
    return code.chain(power, (a, lambda: code.mul(b.value, lower)), by_exponent)


@_rule(np.square)
def _square(code: _Code, a: _Dual) -> _Dual:
    return _multiply(code, a, a)  # type: ignore[no-any-return]


@_rule(operator.neg)
def _negate(code: _Code, a: _Dual) -> _Dual:
    return code.chain(code.mul(a.value, _minus_one()), (a, _minus_one))


@_rule(abs, math.fabs, np.abs)
def _absolute(code: _Code, a: _Dual) -> _Dual:
    return code.pick(code.compare("<", a.value, _FLOAT(0)), _negate(code, a), a)


@_rule(min, np.minimum, counts=(2, 3))
def _minimum(code: _Code, a: _Dual, b: _Dual) -> _Dual:
    return code.pick(code.compare("<", b.value, a.value), b, a)


@_rule(max, np.maximum, counts=(2, 3))
def _maximum(code: _Code, a: _Dual, b: _Dual) -> _Dual:
    return code.pick(code.compare(">", b.value, a.value), b, a)


@_rule(np.clip)
def _clip(code: _Code, a: _Dual, low: _Dual, high: _Dual) -> _Dual:
    return _minimum(code, _maximum(code, a, low), high)  # type: ignore[no-any-return]


@_rule(np.where)
def _where(code: _Code, condition: _Dual, a: _Dual, b: _Dual) -> _Dual:
    return code.pick(code.compare("!=", condition.value, _FLOAT(0)), a, b)


@_rule(math.exp, np.exp)
def _exp(code: _Code, a: _Dual) -> _Dual:
    value = code.call(math.exp, a.value)
    return code.chain(value, (a, lambda: value))


@_rule(math.log, np.log)
def _log(code: _Code, a: _Dual) -> _Dual:
    return code.chain(code.call(math.log, a.value), (a, lambda: code.div(_one(), a.value)))


@_rule(math.log1p, np.log1p)
def _log1p(code: _Code, a: _Dual) -> _Dual:
    return code.chain(code.call(math.log1p, a.value), (a, lambda: code.div(_one(), code.add(_one(), a.value))))


@_rule(math.sqrt, np.sqrt)
def _sqrt(code: _Code, a: _Dual) -> _Dual:
    root = code.call(math.sqrt, a.value)
    return code.chain(root, (a, lambda: code.div(_FLOAT(0.5), root)))


@_rule(math.tanh, np.tanh)
def _tanh(code: _Code, a: _Dual) -> _Dual:
    value = code.call(math.tanh, a.value)
    return code.chain(value, (a, lambda: code.sub(_one(), code.mul(value, value))))


def _comparing(symbol: str) -> Any:
    return lambda code, a, b: code.compare(symbol, a.value, b.value)


_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
for _symbol, _name in _COMPARISONS.items():
    _rule(getattr(operator, _name), result=types.boolean)(_comparing(_symbol))

_rule(float, result=types.float32)(lambda code, a: a.value)  # `float(x)` is `x` without its slopes
