"""Edits a function's numba IR before its types are known, in places where numba would crash or lose precision."""

import dis
from typing import Any

from numba.core import analysis, cgutils, ir, ir_utils, types
from numba.extending import intrinsic, register_jitable


def check_unset_variables(function_ir: Any) -> None:
    """Adds checks that raise `UnboundLocalError`, as Python does, if a variable is read before it is set."""
    blocks = function_ir.blocks
    entry, doubtful = blocks[min(blocks)], _possibly_unset(function_ir)
    flags = {name: entry.scope.make_temp(entry.loc) for name in doubtful}
    for block in blocks.values():
        body = [ir.Assign(ir.Const(False, block.loc), flag, block.loc) for flag in flags.values() if block is entry]
        for stmt in block.body:
            for name in sorted(doubtful & _read_by(stmt)):
                label = block.scope.make_temp(stmt.loc)
                body.append(ir.Assign(ir.Const(name.partition(".")[0], stmt.loc), label, stmt.loc))
                body += call_statements(_require_set, [flags[name], label], block.scope, stmt.loc)
            body.append(stmt)
            if isinstance(stmt, ir.Assign) and stmt.target.name in doubtful:
                body.append(ir.Assign(ir.Const(True, stmt.loc), flags[stmt.target.name], stmt.loc))
        block.body = body
    function_ir._definitions = ir_utils.build_definitions(blocks)


def guard_builtins(function_ir: Any) -> None:
    """Makes `float(x)` and `int(x)` give 64 bits, as numba does not, and marks what `isinstance` is asked of."""
    for block in function_ir.blocks.values():
        body = []
        for stmt in block.body:
            body.append(stmt)
            is_call = isinstance(stmt, ir.Assign) and getattr(stmt.value, "op", None) == "call"
            callee = ir_utils.guard(ir_utils.get_definition, function_ir, stmt.value.func) if is_call else None
            if isinstance(callee, ir.Global) and (callee.value is float or callee.value is int):
                result, stmt.target = stmt.target, block.scope.make_temp(stmt.loc)
                body += call_statements(
                    as_float64 if callee.value is float else as_int64, [stmt.target], block.scope, stmt.loc
                )
                body[-1].target = result
            elif isinstance(callee, ir.Global) and callee.value is isinstance:
                body[-1:-1] = call_statements(type_is_tested, stmt.value.args[:1], block.scope, stmt.loc)
        block.body = body
    function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)


@register_jitable
def type_is_tested(_: Any) -> None:
    """Stands for a call of `isinstance`, which numba replaces by its answer before refusals.py can see it."""


def _possibly_unset(function_ir: Any) -> set[str]:
    """Returns the variables that some path through the function reads before it sets them."""
    blocks, code = function_ir.blocks, function_ir.func_id.code
    uses = analysis.compute_use_defs(blocks)
    # The variables that some path from each block reads before it sets them.
    needed = {label: set(uses.usemap[label]) for label in blocks}
    growing = True
    while growing:
        growing = False
        for label, block in blocks.items():
            later = set().union(*(needed[target] for target in block.terminator.get_targets())) - uses.defmap[label]
            growing |= not later <= needed[label]
            needed[label] |= later
    # Closures and comprehensions take hold of a variable without needing its value.
    held = {inst.argval for inst in dis.get_instructions(code) if inst.opname == "LOAD_FAST_AND_CLEAR"}
    own = set(code.co_varnames) - set(code.co_cellvars) - held
    return {name for name in needed[min(blocks)] if name.partition(".")[0] in own}


def _read_by(stmt: Any) -> set[str]:
    if not isinstance(stmt, ir.Assign):
        return {variable.name for variable in stmt.list_vars()}
    sources = stmt.value.list_vars() if isinstance(stmt.value, ir.Inst) else [stmt.value]
    return {source.name for source in sources if isinstance(source, ir.Var)}


def call_statements(function: Any, arguments: list[Any], scope: Any, location: Any) -> list[Any]:
    """Returns the numba IR statements that call a function. The last one's target holds the result."""
    callee = scope.make_temp(location)
    return [
        ir.Assign(ir.Global("guard", function, location), callee, location),
        ir.Assign(ir.Expr.call(callee, arguments, (), location), scope.make_temp(location), location),
    ]


@intrinsic
def as_float64(_: Any, number: Any) -> Any:
    """Converts a number to a 64-bit float."""
    return types.float64(types.float64), lambda context, builder, signature, arguments: arguments[0]


@intrinsic
def as_int64(_: Any, number: Any) -> Any:
    """Converts a number to a 64-bit whole number."""
    return types.int64(types.int64), lambda context, builder, signature, arguments: arguments[0]


@intrinsic(prefer_literal=True)
def _require_set(_: Any, is_set: Any, name: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        with cgutils.if_unlikely(builder, builder.not_(arguments[0])):
            message = f"`{name.literal_value}` is read before it is given a value"
            context.call_conv.return_user_exc(builder, UnboundLocalError, (message,))
        return context.get_dummy_value()

    return types.void(types.boolean, name), emit
