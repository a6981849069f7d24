"""Turns a game's own functions into LLVM IR that gives Python's answers, names the failing line, and can be stopped.

The engine's own functions are known to need none of this, and take numba's usual way.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir as llvm
from numba.core import callconv, cgutils, cpu, errors, funcdesc, imputils, ir, lowering, types

from simbridge.jit import arithmetic, interrupts, sites, sums
from simbridge.jit.arithmetic import INT, NUMBERS, Operation, Typed
from simbridge.jit.flow import MODULAR, Flow, operation_of
from simbridge.jit.loops import LONGEST_WALK, WORK_BETWEEN_POLLS, count_work, ranges_walked

_STOPPED = "it was stopped here, in a tick that did not end"
_BITWISE = operator.and_, operator.or_, operator.xor


class GameBuilder(llvm.IRBuilder):
    """An IR builder whose functions return the failing line's site in place of numba's code for an exception.

    Callers pass that code on, so the kernel learns the innermost line. See sites.py.
    """

    site = 1

    def ret(self, value: Any) -> Any:
        """Emits a return, with the present line's site as its code if it reports a new exception."""
        has_no_line = self.icmp_signed("==", value, callconv.RETCODE_USEREXC)
        return super().ret(self.select(has_no_line, value.type(self.site), value))


class _Convention(callconv.CPUCallConv):
    """numba's calling convention, with errors that `except` cannot catch."""

    def give_up_if(self, builder: Any, condition: Any, error: type[Exception], message: str) -> None:
        """Raises an error that no `except` catches, since that would lead to another answer than Python's."""
        with cgutils.if_unlikely(builder, condition):
            self.set_static_user_exc(builder, error, (message,))
            builder.ret(callconv.errcode_t(builder.site | sites.UNCATCHABLE))

    def return_status_propagate(self, builder: Any, status: Any) -> None:
        with builder.if_then(builder.icmp_signed(">=", status.code, status.code.type(sites.UNCATCHABLE))):
            builder.store(status.excinfoptr, self._get_excinfo_argument(builder.function))
            builder.ret(status.code)
        super().return_status_propagate(builder, status)


class _Context(cpu.CPUContext):
    @property
    def call_conv(self) -> _Convention:
        return _Convention(self)

    def get_env_manager(self, builder: Any, return_pyobject: bool = False) -> Any:
        """Refuses whatever needs numba's environment, which inlined code does not have.

        On finding that out at run time, numba's `print` would never release the GIL.
        """
        return _NoEnvironment()


class _NoEnvironment:
    def __getattr__(self, _: str) -> Any:
        raise errors.TypingError(
            "Refused: Compiled code cannot show this value. | Print numbers and text, or use --debug."
        )


class GameLower(lowering.Lower):
    """Lowers one of a game's functions as numba does, but with checked arithmetic, line numbers and polls."""

    builder: Any

    def init(self) -> None:
        super().init()
        self.context.__class__ = _Context  # it is this function's own copy
        self._sites = sites.sites_by_line(self.func_ir.func_id.code)
        self._flow = Flow(self.func_ir, self.fndesc.typemap)
        self._polled_loops, self.metadata["work"] = count_work(self.func_ir, self._flow, self.fndesc.calltypes)
        self._is_masked = False

    def setup_function(self, description: Any) -> None:
        super().setup_function(description)
        self.builder = GameBuilder(self.entry_block)

    def pre_lower(self) -> None:
        super().pre_lower()
        self._work = cgutils.alloca_once_value(self.builder, INT(0))

    def pre_block(self, block: Any) -> None:
        """Starts a block. At the top of a long loop it counts the work done, and polls for Ctrl-C now and then."""
        super().pre_block(block)
        if work := self._polled_loops.get(id(block)):
            builder = self.builder
            self._move_to(block.terminator.loc if len(block.terminator.get_targets()) > 1 else block.body[0].loc)
            done = builder.add(builder.load(self._work), INT(work))
            builder.store(done, self._work)
            with cgutils.if_unlikely(builder, builder.icmp_unsigned(">", done, INT(WORK_BETWEEN_POLLS))):
                builder.store(INT(0), self._work)
                self.call_conv.give_up_if(builder, interrupts.poll(builder), TimeoutError, _STOPPED)

    def lower_inst(self, stmt: Any) -> None:
        """Emits a statement, after checking that any number that it stores keeps its value."""
        self._move_to(stmt.loc)
        self._is_masked = isinstance(stmt, ir.Assign) and stmt.target.name in self._flow.masked
        if isinstance(stmt, ir.Assign) and isinstance(stmt.value, ir.Var):
            self._check_conversion(stmt.value, self._flow.type_of(stmt.target), is_variable=True)
        elif isinstance(stmt, ir.SetItem | ir.StaticSetItem):
            self._check_conversion(stmt.value, getattr(self._flow.type_of(stmt.target), "dtype", None))
        super().lower_inst(stmt)

    def lower_expr(self, result_type: Any, expression: Any) -> Any:
        """Emits an expression, by Python's rules wherever those differ from numba's."""
        function, operands = operation_of(expression)
        if expression.op == "call" and not (expression.kws or expression.vararg):
            function, operands = self._flow.callee(expression), expression.args
        kinds = [self._flow.type_of(operand) for operand in operands]
        usual = super().lower_expr

        if expression.op == "inplace_binop" and all(isinstance(kind, types.Array) and kind.mutable for kind in kinds):
            return self._update_array(result_type, expression)
        for variable in ranges_walked(expression, self._flow):
            self._limit_range(variable)
        if function is sum and not isinstance(kinds[0], types.Array):
            return self._sum(self.fndesc.calltypes[expression].return_type, result_type, operands)
        if expression.op == "call" and isinstance(callee := self._flow.type_of(expression.func), types.NumberClass):
            self._check_conversion(operands[0], callee.instance_type)
        if not (kinds and all(isinstance(kind, NUMBERS) for kind in kinds)):
            return usual(result_type, expression)
        own_type = self.fndesc.calltypes[expression].return_type
        result = self._calculate(function, operands, lambda: (usual(own_type, expression), own_type))
        if expression.op != "call" and function not in _BITWISE and not self._is_masked:
            self._check_narrow_result(result, operands)
        return self.context.cast(self.builder, *result, result_type)

    def _calculate(self, function: Any, operands: list[Any], usual: Callable[[], Typed]) -> Typed:
        rule = arithmetic.RULES.get(function)
        values = [(self.loadvar(operand.name), self.typeof(operand.name)) for operand in operands]
        may_wrap = self._is_masked and (function in MODULAR or function is operator.lshift)
        return rule(Operation(self.context, self.builder, function, values, usual, may_wrap)) if rule else usual()

    def _check_narrow_result(self, result: Typed, operands: list[Any]) -> None:
        """Checks that a result fits the NumPy type that it came from, which NumPy keeps and numba widens."""
        if isinstance(result[1], types.Integer):
            for narrow in sorted({found for operand in operands for found in self._flow.narrow_types(operand)}):
                self._require_within(*result, narrow, "Read it with int(...) before calculating")

    def _lower_call_RecursiveCall(self, function_type: Any, call: Any, signature: Any) -> Any:  # noqa: N802
        """Emits a recursive call, which polls for Ctrl-C and raises before the stack runs out."""
        builder, convention = self.builder, self.call_conv
        arguments = self.fold_call_args(function_type, signature, call.args, call.vararg, call.kws)
        target = function_type.get_overloads(signature.args)
        mangle = self.context.mangler or funcdesc.default_mangler
        name = mangle(target.qualname, signature.args, abi_tags=self.fndesc.abi_tags, uid=target.uid)
        callee = builder.function
        if not callee.name.startswith(name):
            kind = convention.get_function_type(signature.return_type, signature.args)
            callee = self.context.codegen().insert_unresolved_ref(builder, kind, name)

        convention.give_up_if(builder, interrupts.poll(builder), TimeoutError, _STOPPED)
        with interrupts.recursing(builder) as is_too_deep:
            convention.give_up_if(builder, is_too_deep, RecursionError, "maximum recursion depth exceeded")
            status, result = convention.call_function(builder, callee, signature.return_type, signature.args, arguments)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return imputils.fix_returning_optional(self.context, builder, signature, status, result)

    def _move_to(self, location: Any) -> None:
        self.builder.site = self._sites.get(location.line, self.builder.site)

    def _update_array(self, result_type: Any, update: Any) -> Any:
        """Emits `cells[1:] += cells[:-1]` with a copy of the right side, which NumPy reads before it writes."""
        signature = self.fndesc.calltypes[update]
        left, right = map(self._cast_var, (update.lhs, update.rhs), signature.args)
        copy, copy_type = self._call(np.copy, (right, signature.args[1]))
        result = self._call(update.fn, (left, signature.args[0]), (copy, copy_type))
        self.decref(copy_type, copy)
        return self.context.cast(self.builder, *result, result_type)

    def _limit_range(self, variable: Any) -> None:
        """Refuses a huge range that is given to one of numba's own functions, since those never poll."""
        kind = self._flow.type_of(variable)
        length = self.context.cast(self.builder, *self._call(len, (self._cast_var(variable, kind), kind)), types.int64)
        is_too_long = self.builder.icmp_unsigned(">", length, INT(LONGEST_WALK))
        self.call_conv.give_up_if(
            self.builder, is_too_long, OverflowError, "only a `for` loop can take so long a range"
        )

    def _sum(self, total_type: Any, result_type: Any, operands: list[Any]) -> Any:
        adder = sums.add_floats if isinstance(total_type, types.Float) else sums.add_ints
        start = self._cast_var(operands[1], total_type) if operands[1:] else self.context.get_constant(total_type, 0)
        signature = types.Tuple([total_type, types.boolean])(self.typeof(operands[0].name), total_type)
        result = self.context.compile_internal(self.builder, adder, signature, [self.loadvar(operands[0].name), start])
        total, has_overflowed = cgutils.unpack_tuple(self.builder, result)
        self.call_conv.give_up_if(self.builder, has_overflowed, OverflowError, arithmetic.TOO_LARGE)
        return self.context.cast(self.builder, total, total_type, result_type)

    def _call(self, function: Any, *arguments: Typed) -> Typed:
        values, kinds = zip(*arguments, strict=True)
        function_type = self.context.typing_context.resolve_value_type(function)
        signature = function_type.get_call_type(self.context.typing_context, kinds, {})
        return self.context.get_function(function_type, signature)(self.builder, values), signature.return_type

    def _check_conversion(self, variable: Any, target: Any, *, is_variable: bool = False) -> None:
        """Checks that a number keeps its value when it goes into a variable, a list or a NumPy array."""
        kind = self._flow.type_of(variable)
        if kind == target or not isinstance(kind, NUMBERS) or self._flow.may_be_none(variable):
            return
        value = self.loadvar(variable.name)
        if kind == types.int64 and target == types.float64:
            if not (is_variable and self._flow.is_only_a_bound(variable)):
                arithmetic.require_exact_as_float(self.context, self.builder, value)
        elif isinstance(target, types.Integer):
            operation = Operation(self.context, self.builder, int, [(value, kind)], lambda: (value, kind))
            self._require_within(*arithmetic.RULES[int](operation), target, "Use a wider dtype")

    def _require_within(self, value: Any, kind: Any, narrow: Any, fix: str) -> None:
        number = self.context.cast(self.builder, value, kind, types.int64)
        is_outside = arithmetic.is_outside(self.builder, number, narrow.minval, min(narrow.maxval, 2**63 - 1))
        self.call_conv.give_up_if(
            self.builder, is_outside, OverflowError, f"the number overflows NumPy's {narrow}. {fix}"
        )
