"""Finds the loops that can go on for long, which must poll for Ctrl-C. A poll would stop the others vectorising.

Work is counted in turns of a simple loop.
"""

from typing import Any

from numba.core import analysis, types

from simbridge.jit.flow import Flow

WORK_BETWEEN_POLLS = 2**14
LONGEST_WALK = 2**28  # of a range that is given to one of numba's own functions, which never poll
_WORK_ON_A_SEQUENCE = 2**10  # for an operation on a whole list or NumPy array, whose length is not known


def count_work(function_ir: Any, flow: Flow, call_types: Any) -> tuple[dict[int, int], int]:
    """Returns the work of one turn of each loop that must poll, by the id of the loop's first block.

    It also returns the most work that a call of the function can do without polling.
    """
    blocks = function_ir.blocks
    work = {
        label: sum(_work_of(expression, flow, call_types) for expression in block.find_exprs())
        for label, block in blocks.items()
    }
    polled = {}
    for loop in sorted(analysis.compute_cfg_from_blocks(blocks).loops().values(), key=lambda loop: len(loop.body)):
        turn = 1 + sum(work.pop(label, 0) for label in loop.body)
        turns = _most_turns(blocks[loop.header], flow)
        if turns is None or turns * turn > WORK_BETWEEN_POLLS:
            polled[id(blocks[loop.header])], turns = turn, 0
        work[loop.header] = turns * turn
    return polled, min(WORK_BETWEEN_POLLS, sum(work.values()) + WORK_BETWEEN_POLLS * bool(polled))


def ranges_walked(expression: Any, flow: Flow) -> list[Any]:
    """Lists the ranges that a call gives to a builtin or library function, which may go through all of them."""
    if expression.op != "call" or flow.callee(expression) is len or _dispatcher_of(expression, flow):
        return []
    return [argument for argument in expression.args if isinstance(flow.type_of(argument), types.RangeType)]


def _dispatcher_of(call: Any, flow: Flow) -> Any:
    callee = flow.type_of(call.func)
    return getattr(getattr(callee, "function_type", callee), "dispatcher", None)


def _work_of(expression: Any, flow: Flow, call_types: Any) -> int:
    """Estimates the work of one expression. Only calls and operations on whole sequences count."""
    if expression.op not in ("call", "binop", "inplace_binop", "arrayexpr"):
        return 0
    signature, kinds = call_types.get(expression), [flow.type_of(variable) for variable in expression.list_vars()]
    if expression.op == "call":
        if ranges_walked(expression, flow):
            return _WORK_ON_A_SEQUENCE
        if dispatcher := _dispatcher_of(expression, flow):
            return max((known.metadata.get("work", 0) for known in dispatcher.overloads.values()), default=0)
        if flow.callee(expression) in (len, "list.append", "list.pop"):
            return 0
        kinds += [signature.return_type, signature.recvr]
    return _WORK_ON_A_SEQUENCE * any(isinstance(kind, types.Array | types.Container) and kind.mutable for kind in kinds)


def _most_turns(header: Any, flow: Flow) -> int | None:
    """Returns the most turns that a loop can take, or None if that is not known at compile time."""
    for advance in header.find_exprs("iternext"):
        cursor = flow.type_of(advance.value)
        if isinstance(cursor, types.UniTupleIter):
            return len(cursor.container)
        if isinstance(cursor, types.RangeIteratorType):
            start = flow.only_origin(advance.value, "getiter")
            call = start and flow.only_origin(start.value, "call")
            ends = list(map(flow.constant, call.args)) if call and flow.callee(call) is range else []
            return 2 * max(map(abs, ends)) if ends and all(isinstance(end, int) for end in ends) else None
        return getattr(cursor, "most_items", None)
    return None
