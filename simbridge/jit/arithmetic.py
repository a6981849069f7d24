"""Makes compiled arithmetic follow Python's rules, in the places where numba follows the processor's.

Each rule emits one operation, with a check that raises wherever Python's answer cannot be given. LLVM drops most checks
on whole numbers, since it sees that fields have only 32 bits.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from simbridge.jit.flow import plain_type

INT, FLOAT = ir.IntType(64), ir.DoubleType()
NUMBERS = types.Integer, types.Boolean, types.IntEnumMember, types.Float

TOO_LARGE = "a whole number passed 64 bits. Use a float, or mask each step of a hash, as in `(h * 31) & 0xFFFFFFFF`"
_INEXACT = "a whole number above 2**53 cannot be mixed with floats exactly. Convert it with float(...)"

_LARGEST = FLOAT(math.nextafter(2.0**63, 0))  # that fits an int

Typed = tuple[Any, Any]
"""An LLVM value and its numba type."""


@dataclass
class Operation:
    """One use of an operator or a function on numbers, with the means to emit LLVM IR for it."""

    context: Any
    builder: Any
    function: Any
    operands: list[Typed]
    usual: Callable[[], Typed]
    """Emits numba's own code for the operation."""
    may_wrap: bool = False
    """Whether the result's high bits are masked away later, so that an overflow does no harm."""

    @property
    def is_whole(self) -> bool:
        """Whether no operand is a float."""
        return not any(self.is_float(index) for index in range(len(self.operands)))

    def is_float(self, index: int) -> bool:
        """Returns whether an operand is a float."""
        return isinstance(plain_type(self.operands[index][1]), types.Float)

    def whole(self, index: int) -> Any:
        """Returns an operand as a signed 64-bit number, with a check that it fits."""
        value = self.context.cast(self.builder, *self.operands[index], types.int64)
        if plain_type(self.operands[index][1]) == types.uint64:
            self.overflow_if(self.builder.icmp_signed("<", value, INT(0)))
        return value

    def real(self, index: int) -> Any:
        """Returns an operand as a 64-bit float."""
        if self.is_float(index) or plain_type(self.operands[index][1]) == types.uint64:
            return self.context.cast(self.builder, *self.operands[index], types.float64)
        return self.builder.sitofp(self.whole(index), FLOAT)

    def raise_if(self, condition: Any, error: type[Exception], message: str) -> None:
        """Emits an error that Python raises too, and that the game's code may therefore catch."""
        with cgutils.if_unlikely(self.builder, condition):
            self.context.call_conv.return_user_exc(self.builder, error, (message,))

    def give_up_if(self, condition: Any, error: type[Exception], message: str) -> None:
        """Emits an error that cannot be caught, for a case where Python has an answer and compiled code has none."""
        self.context.call_conv.give_up_if(self.builder, condition, error, message)

    def overflow_if(self, condition: Any) -> None:
        """Emits the error for a whole number that passes 64 bits, unless this result is allowed to wrap."""
        if not self.may_wrap:
            self.give_up_if(condition, OverflowError, TOO_LARGE)

    def checked(self, name: str, left: Any, right: Any) -> Any:
        """Emits "add", "sub" or "mul" of two whole numbers, with a check for overflow."""
        result = getattr(self.builder, f"s{name}_with_overflow")(left, right)
        self.overflow_if(self.builder.extract_value(result, 1))
        return self.builder.extract_value(result, 0)

    def llvm(self, name: str, *numbers: Any) -> Any:
        """Calls one of LLVM's own functions on 64-bit floats, such as "fabs"."""
        signature = ir.FunctionType(FLOAT, [FLOAT] * len(numbers))
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}.f64")
        return self.builder.call(function, numbers)

    def is_finite(self, number: Any) -> Any:
        """Emits the test that a float is neither infinite nor NaN."""
        return self.builder.fcmp_ordered("<", self.llvm("fabs", number), FLOAT(math.inf))


def is_outside(builder: Any, number: Any, low: int, high: int) -> Any:
    """Emits the test that a whole number is below `low` or above `high`."""
    return builder.icmp_unsigned(">", builder.sub(number, INT(low)), INT(high - low))


def require_exact_as_float(context: Any, builder: Any, number: Any, when: Any = cgutils.true_bit) -> None:
    """Emits an error for a whole number that is too large to become a float without rounding."""
    too_large = builder.and_(is_outside(builder, number, -(2**53), 2**53), when)
    context.call_conv.give_up_if(builder, too_large, OverflowError, _INEXACT)


def _add_subtract_multiply(op: Operation) -> Typed:
    if not op.is_whole:
        return op.usual()
    return op.checked(op.function.__name__, op.whole(0), op.whole(1)), types.int64


def _negate(op: Operation) -> Typed:
    return (op.checked("sub", INT(0), op.whole(0)), types.int64) if op.is_whole else op.usual()


def _absolute(op: Operation) -> Typed:
    if not op.is_whole:
        return op.usual()
    number = op.whole(0)
    op.overflow_if(op.builder.icmp_signed("==", number, INT(-(2**63))))
    return op.builder.select(op.builder.icmp_signed("<", number, INT(0)), op.builder.neg(number), number), types.int64


def _floor_divide(op: Operation) -> Typed:
    if op.is_whole:
        is_smallest = op.builder.icmp_signed("==", op.whole(0), INT(-(2**63)))
        op.overflow_if(op.builder.and_(is_smallest, op.builder.icmp_signed("==", op.whole(1), INT(-1))))
    return op.usual()


def _remainder(op: Operation) -> Typed:
    are_unsigned = all(plain_type(kind) == types.uint64 for _, kind in op.operands)
    for index in range(2 if op.is_whole and not are_unsigned else 0):
        op.whole(index)  # refuses a uint64 that numba would read as negative
    return op.usual()


def _divide(op: Operation) -> Typed:
    if op.is_whole:
        # Python rounds once. Rounding each operand first gives the same if the divisor is a power of two.
        rounds_twice = op.builder.icmp_unsigned(">", op.builder.ctpop(op.whole(1)), INT(1))
        for index in range(2):
            require_exact_as_float(op.context, op.builder, op.whole(index), rounds_twice)
    return op.usual()


def _compare(op: Operation) -> Typed:
    if op.is_float(0) != op.is_float(1):
        looks_equal = op.builder.fcmp_ordered("==", op.real(0), op.real(1))
        whole = int(op.is_float(0))
        is_rounded = op.builder.icmp_signed(
            "!=", op.builder.fptosi(op.llvm("minnum", op.real(whole), _LARGEST), INT), op.whole(whole)
        )
        require_exact_as_float(op.context, op.builder, op.whole(whole), op.builder.and_(looks_equal, is_rounded))
    return op.usual()


def _identical(op: Operation) -> Typed:
    """Emits `is` or `is not` for bools and members of one enum. refusals.py stops them on other numbers."""
    test = "==" if op.function is operator.is_ else "!="
    return op.builder.icmp_signed(test, op.whole(0), op.whole(1)), types.boolean


def _shift(op: Operation) -> Typed:
    builder, number, count = op.builder, op.whole(0), op.whole(1)
    op.raise_if(builder.icmp_signed("<", count, INT(0)), ValueError, "negative shift count")
    is_past = builder.icmp_signed(">", count, INT(63))
    count = builder.select(is_past, INT(63), count)
    if op.function is operator.rshift:
        return builder.ashr(number, count), types.int64
    result = builder.select(is_past, INT(0), builder.shl(number, count))
    op.overflow_if(builder.icmp_signed("!=", builder.ashr(result, count), number))
    return result, types.int64


def _power(op: Operation) -> Typed:
    builder = op.builder
    if op.is_whole:
        return _whole_power(op), types.int64
    base, exponent = op.real(0), op.real(1)
    result = op.llvm("pow", base, exponent)
    is_field = getattr(op.operands[0][0], "opname", None) == "fpext"
    if is_field and getattr(op.operands[1][1], "literal_value", None) in range(9):
        return result, types.float64  # even the largest float32 has room for these powers
    are_finite = builder.and_(op.is_finite(base), op.is_finite(exponent))
    is_fraction = builder.fcmp_ordered("!=", op.llvm("floor", exponent), exponent)
    is_complex = builder.and_(builder.fcmp_ordered("<", base, FLOAT(0)), builder.and_(is_fraction, are_finite))
    op.give_up_if(is_complex, ValueError, "a negative number to a fractional power is not a real number")
    is_infinite = builder.and_(are_finite, builder.fcmp_ordered("==", op.llvm("fabs", result), FLOAT(math.inf)))
    op.raise_if(is_infinite, OverflowError, "the power is too large for a float, or is a negative power of 0")
    return result, types.float64


def _whole_power(op: Operation) -> Any:
    builder, base, exponent = op.builder, op.whole(0), op.whole(1)
    message = "a negative power needs a float to raise, as in 2.0 ** -level"
    op.give_up_if(builder.icmp_signed("<", exponent, INT(0)), ValueError, message)
    # Any base but -1, 0 and 1 overflows by the 64th power. For those three, only whether it is odd matters.
    same_parity = builder.or_(INT(64), builder.and_(exponent, INT(1)))
    factors = builder.select(builder.icmp_signed(">", exponent, INT(64)), same_parity, exponent)
    result = cgutils.alloca_once_value(builder, INT(1))
    with cgutils.for_range(builder, factors):
        builder.store(op.checked("mul", builder.load(result), base), result)
    return builder.load(result)


def _extreme(op: Operation) -> Typed:
    """Emits `min` or `max`. It keeps the first of equals, and so treats NaN and -0.0 as Python does."""
    if op.is_whole:
        return op.usual()
    for index in range(len(op.operands)):
        if not op.is_float(index):
            require_exact_as_float(op.context, op.builder, op.whole(index))
    best = op.real(0)
    for other in map(op.real, range(1, len(op.operands))):
        best = op.builder.select(op.builder.fcmp_ordered("<" if op.function is min else ">", other, best), other, best)
    return best, types.float64


def _to_whole(op: Operation) -> Typed:
    if op.is_whole:
        return op.whole(0), types.int64
    fits = op.builder.fcmp_ordered("<", op.llvm("fabs", op.real(0)), FLOAT(2.0**63))
    op.give_up_if(op.builder.not_(fits), OverflowError, "NaN, infinity or a float past 64 bits cannot become an int")
    return op.usual()


def _round(op: Operation) -> Typed:
    """Emits `round`. It rounds the number's exact value, where numba rounds its product with a power of ten."""
    if len(op.operands) == 1:
        return _to_whole(op)
    builder, number, digits = op.builder, op.real(0), op.whole(1)
    op.give_up_if(is_outside(builder, digits, -22, 22), ValueError, "round() takes from -22 to 22 digits")
    if not op.is_float(0):
        require_exact_as_float(op.context, builder, op.whole(0))
    powers = ir.ArrayType(FLOAT, 45)([float(10 ** abs(count)) for count in range(-22, 23)])
    table = cgutils.global_constant(builder, "powers_of_ten", powers)
    power = builder.load(builder.gep(table, [INT(0), builder.add(digits, INT(22))]))
    to_tens = builder.icmp_signed("<", digits, INT(0))
    product, quotient = builder.fmul(number, power), builder.fdiv(number, power)
    scaled = builder.select(to_tens, quotient, product)
    lost = builder.select(
        to_tens,
        op.llvm("fma", builder.fneg(quotient), power, number),
        op.llvm("fma", number, power, builder.fneg(product)),
    )
    nearest = op.llvm("rint", scaled)
    looks_tied = builder.fcmp_ordered("==", op.llvm("fabs", builder.fsub(scaled, nearest)), FLOAT(0.5))
    untied = op.llvm("copysign", builder.fadd(scaled, op.llvm("copysign", FLOAT(0.5), lost)), number)
    nearest = builder.select(builder.and_(looks_tied, builder.fcmp_ordered("!=", lost, FLOAT(0))), untied, nearest)
    result = builder.select(to_tens, builder.fmul(nearest, power), builder.fdiv(nearest, power))
    has_more_digits = builder.fcmp_ordered("<", op.llvm("fabs", scaled), FLOAT(2.0**53))
    return builder.select(has_more_digits, result, number), types.float64


def _range(op: Operation) -> Typed:
    if op.is_whole and len(op.operands) > 1:
        op.checked("sub", op.whole(1), op.whole(0))  # from which numba finds its length
    return op.usual()


def _square_root(op: Operation) -> Typed:
    op.raise_if(op.builder.fcmp_ordered("<", op.real(0), FLOAT(0)), ValueError, "math domain error")
    return op.usual()


def _within_domain(op: Operation) -> Typed:
    """Raises as Python does when a maths function makes NaN out of numbers, or infinity out of finite ones."""
    builder, (value, kind) = op.builder, op.usual()
    result = op.context.cast(builder, value, kind, types.float64)
    is_new_nan = builder.fcmp_unordered("uno", result, result)
    is_new_infinity = builder.not_(op.is_finite(result))
    for operand in map(op.real, range(len(op.operands))):
        is_new_nan = builder.and_(is_new_nan, builder.fcmp_ordered("ord", operand, operand))
        is_new_infinity = builder.and_(is_new_infinity, op.is_finite(operand))
    message = f"math.{op.function.__name__} has no finite answer for this number"
    error = OverflowError if op.function in _GROWING else ValueError
    op.raise_if(builder.or_(is_new_nan, is_new_infinity), error, message)
    return value, kind


_GROWING = math.exp, math.expm1, math.exp2, math.sinh, math.cosh, math.ldexp
_PARTIAL = (
    math.log, math.log2, math.log10, math.log1p, math.asin, math.acos, math.tan, math.acosh, math.atanh, math.pow,
    math.gamma, math.lgamma,
)  # fmt: skip

RULES: dict[Any, Callable[[Operation], Typed]] = {
    **dict.fromkeys((operator.add, operator.sub, operator.mul), _add_subtract_multiply),
    **dict.fromkeys((operator.floordiv, divmod), _floor_divide),
    **dict.fromkeys((operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt), _compare),
    **dict.fromkeys((operator.is_, operator.is_not), _identical),
    **dict.fromkeys((operator.lshift, operator.rshift), _shift),
    **dict.fromkeys((operator.pow, pow), _power),
    **dict.fromkeys((min, max), _extreme),
    **dict.fromkeys((int, math.floor, math.ceil, math.trunc), _to_whole),
    **dict.fromkeys(_GROWING + _PARTIAL, _within_domain),
    operator.mod: _remainder,
    operator.neg: _negate,
    operator.truediv: _divide,
    abs: _absolute,
    range: _range,
    round: _round,
    math.sqrt: _square_root,
}
