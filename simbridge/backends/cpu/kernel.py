"""Strings a program's stages into one kernel. Each stage runs over a whole tile of worlds before the next starts.

A world's place in its tile is its lane. A stage's loop over the lanes is what LLVM turns into vector instructions.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple

import llvmlite.binding
from llvmlite import ir
from numba.core import callconv, cgutils, types
from numba.extending import intrinsic

from simbridge.backends.cpu import access, entities, enums, handles, queries  # noqa: F401  (importing registers the types)
from simbridge.backends.cpu.allocations import limit_allocations
from simbridge.backends.cpu.arrays import ArrayType
from simbridge.backends.cpu.blending import blend_masked_accesses
from simbridge.backends.cpu.handles import INT, EntityType, EventsType, Place, QueryType, Schema
from simbridge.backends.cpu.mistakes import check_result, explaining_mistakes
from simbridge.engine.ecs.columns import TILE, Column, Selection, Span, View
from simbridge.engine.ecs.resources import Commands, Rng
from simbridge.engine.ecs.stages import Cells, EventRing, One, Parameter, Stage, StageGroup, all_stages
from simbridge.jit import interrupts
from simbridge.jit.compile import GAME, Inlinable, entry_point, inlinable
from simbridge.jit.reach import fingerprint

ProgramKernel = Callable[[int, int, int, int, int], int]
"""Takes the address of `Memory.addresses`, then start and stop for worlds and for groups. Returns 1 if any failed."""

# So that the observations of neighbouring worlds, up to this many numbers each, are stored as whole vectors.
llvmlite.binding.set_option("simbridge", "--max-interleave-group-factor=16")

STAGE_BITS = 16
"""The low bits of a noted failure, which hold the stage's number."""


class FailureColumns(NamedTuple):
    """The columns in which the kernel notes each world's first failure."""

    errors: Column
    """The address of numba's note of the exception and, in the STAGE_BITS below, 1 plus the place in `all_stages`."""
    sites: Column
    """The stage's return code, which tells the line."""


def compile_program(schema: Schema, groups: Sequence[StageGroup], failures: FailureColumns) -> ProgramKernel:
    """Returns the kernel for a program's stage groups, from the cache if it is there."""
    stages = all_stages(groups)
    shape = [(len(group.stages), group.where) for group in groups], failures, schema.layout.tile_size
    wiring = [(stage.parameters, stage.each and stage.each.first_id, len(stage.when), stage.into) for stage in stages]
    key = fingerprint(schema.digest, repr((shape, wiring)), [stage.function for stage in stages])

    def build() -> Any:
        conditions = {id(condition) for stage in stages for condition in stage.when}
        compiled = {}
        for stage in stages:
            argument_types = tuple(_type_of(schema, parameter) for parameter in stage.parameters)
            with explaining_mistakes(stage):
                compiled[id(stage)] = inlinable(stage.function, GAME, argument_types), argument_types
            check_result(stage, compiled[id(stage)][0].return_type, id(stage) in conditions)

        @intrinsic
        def emit(_: Any, addresses: Any, start: Any, stop: Any, start_group: Any, stop_group: Any) -> Any:
            def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
                return _KernelWriter(context, builder, stages, compiled, failures).kernel(schema, groups, *arguments)

            return types.int64(*[types.int64] * 5), write

        return lambda addresses, start, stop, start_group, stop_group: emit(
            addresses, start, stop, start_group, stop_group
        )

    def rewrite(llvm_text: str) -> str:
        return limit_allocations(blend_masked_accesses(llvm_text))

    kernel: ProgramKernel = entry_point(schema.layout.app.title, key, GAME, (types.int64,) * 5, build, rewrite)
    return kernel


def raise_noted(exception: int) -> None:
    """Raises the exception that a kernel noted."""
    entry_point("error reporting", fingerprint(_propagate), GAME, (types.int64,), lambda: lambda at: _propagate(at))(
        exception
    )


@intrinsic
def _propagate(_: Any, exception: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        noted = builder.inttoptr(arguments[0], callconv.excinfo_ptr_t)
        with builder.if_then(builder.icmp_signed("!=", arguments[0], INT(0))):
            status = context.call_conv._get_return_status(builder, callconv.RETCODE_USEREXC, noted)
            context.call_conv.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.void(types.int64), write


def _type_of(schema: Schema, parameter: Parameter) -> Any:
    """Returns the numba type that a stage's function gets for a parameter."""
    if isinstance(parameter, One):
        return EntityType(schema, parameter.view)
    if isinstance(parameter, Selection):
        return QueryType(schema, parameter)
    if isinstance(parameter, EventRing):
        return EventsType(schema, parameter)
    assert isinstance(parameter, Cells)
    return ArrayType(parameter.column.field, parameter.column.tags)


def _is_scalar(stage: Stage) -> bool:
    """Returns whether a stage takes `Rng` or `Commands`, and so is better not vectorised.

    Draws and commands tend to sit behind a rare branch, which vector code would run for every world.
    """
    return any(isinstance(parameter, One) and parameter.view.cls in (Rng, Commands) for parameter in stage.parameters)


def _interleave(builder: Any, loop_index: Any) -> None:
    """Has LLVM work on two vectors of worlds at once. A system with no query is one chain of dependent steps."""
    module, (_, latch) = builder.module, loop_index.incomings[-1]
    hint = module.add_metadata(["llvm.loop.interleave.count", cgutils.int32_t(2)])
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = loop, hint
    latch.terminator.set_metadata("llvm.loop", loop)


def _view_of(column: Column) -> View:
    """Returns a view whose only attribute, `cell`, is this column."""
    return View(object, (Span(0, column.rows, {"cell": column}),))


class _KernelWriter:
    """Emits the kernel's LLVM IR: the loops over tiles, groups and lanes, around calls of the compiled stages."""

    def __init__(
        self,
        context: Any,
        builder: Any,
        stages: list[Stage],
        compiled: dict[int, tuple[Inlinable, Any]],
        failures: FailureColumns,
    ) -> None:
        self._context = context
        self._builder = builder
        self._numbers = {id(stage): number for number, stage in enumerate(stages, 1)}
        self._compiled = compiled
        self._failures = failures
        context.add_linking_libs({function.symbol: function.library for function, _ in compiled.values()}.values())

    def kernel(
        self, schema: Schema, groups: Sequence[StageGroup], addresses: Any, start: Any, stop: Any, *chosen: Any
    ) -> Any:
        """Emits the kernel's body, and returns its result: 1 if any world has a failure noted, or else 0."""
        builder = self._builder
        arrays = builder.inttoptr(addresses, cgutils.voidptr_t.as_pointer())
        failed = cgutils.alloca_once_value(builder, INT(0))
        interrupts.note_progress(builder)
        with cgutils.for_range_slice(builder, start, stop, INT(TILE)) as (first_world, _):
            offset = builder.mul(builder.sdiv(first_world, INT(TILE)), INT(schema.layout.tile_size))
            tile = Place(builder.gep(builder.load(arrays), [offset]), arrays, first_world, INT(0), INT(0))
            left = builder.sub(stop, first_world)
            lanes = builder.select(builder.icmp_signed("<", left, INT(TILE)), left, INT(TILE))
            for number, group in enumerate(groups):
                wanted = builder.and_(*map(builder.icmp_signed, ("<=", ">"), chosen, [INT(number)] * 2))
                with builder.if_then(wanted):
                    self._group(group, tile, lanes)
            with self._lanes(tile, lanes) as world:
                builder.store(builder.or_(builder.load(failed), self._load(self._failures.errors, world)), failed)
        return builder.zext(builder.icmp_signed("!=", builder.load(failed), INT(0)), INT)

    def _group(self, group: StageGroup, tile: Place, lanes: Any) -> None:
        """Emits a group for one tile: a loop for each stage or, with a `where`, one loop over the flagged worlds."""
        if group.where is None:
            for stage in group.stages:
                is_one_chain = not any(isinstance(parameter, Selection) for parameter in stage.parameters)
                with (
                    self._own_function(stage.function.__name__, tile, lanes) as own,
                    self._lanes(*own, is_one_chain) as world,
                ):
                    if _is_scalar(stage):
                        self._builder.function.attributes.add("noimplicitfloat")  # turns the vectoriser off
                    self._stage(stage, world)
        elif group.stages:
            with self._own_function("where", tile, lanes) as own, self._lanes_where(group.where, *own) as world:
                for stage in group.stages:
                    self._stage(stage, world)

    @contextmanager
    def _own_function(self, name: str, tile: Place, lanes: Any) -> Iterator[tuple[Place, Any]]:
        """Writes into a new function, and calls it. LLVM's loop analysis gives up on one huge body."""
        caller, arguments = self._builder, [tile.tile, tile.arrays, tile.world, lanes]
        signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        function = ir.Function(caller.module, signature, caller.module.get_unique_name(f"stage_{name}"))
        function.linkage = "internal"
        function.attributes.add("noinline")
        self._builder = builder = ir.IRBuilder(function.append_basic_block())
        # The same count, in a form from which LLVM sees that a column's lanes never reach the next column.
        count = builder.add(builder.and_(builder.sub(function.args[3], INT(1)), INT(TILE - 1)), INT(1))
        yield Place._make([*function.args[:3], INT(0), INT(0)]), count
        builder.ret_void()
        self._builder = caller
        caller.call(function, arguments)

    @contextmanager
    def _lanes(self, tile: Place, lanes: Any, interleaved: bool = True) -> Iterator[Place]:
        """Emits a loop over the worlds of a tile, and yields the place of the present one."""
        with cgutils.for_range(self._builder, lanes) as loop:
            yield tile._replace(world=self._builder.add(tile.world, loop.index, flags=["nsw"]), lane=loop.index)
        if interleaved:
            _interleave(self._builder, loop.index)

    @contextmanager
    def _lanes_where(self, flags: Column, tile: Place, lanes: Any) -> Iterator[Place]:
        """Gathers the flags as bits and visits those that are set, which spares a mispredicted branch for each."""
        builder = self._builder
        bits = cgutils.alloca_once_value(builder, INT(0))
        with self._lanes(tile, lanes) as world, cgutils.for_range(builder, INT(flags.rows)) as row:
            flag = builder.zext(self._load(flags, world, row.index), INT)
            builder.store(builder.or_(builder.load(bits), builder.shl(flag, world.lane)), bits)
        with cgutils.for_range(builder, builder.ctpop(builder.load(bits))):
            left = builder.load(bits)
            builder.store(builder.and_(left, builder.sub(left, INT(1))), bits)
            lane = builder.cttz(left, cgutils.true_bit)
            yield tile._replace(world=builder.add(tile.world, lane), lane=lane)

    def _stage(self, stage: Stage, world: Place) -> None:
        """Emits a stage for one world: a call for each of its rows, and the stores of what that returns."""
        with (
            cgutils.for_range(self._builder, INT(stage.each.rows if stage.each else 1)) as loop,
            ExitStack() as branches,
        ):
            return_type, result = self._call(stage, world, loop.index, branches)
            several = isinstance(return_type, types.BaseTuple)
            for index, column in enumerate(stage.into):
                number = self._builder.extract_value(result, index) if several else result
                wanted = handles.read_type(column.field)
                number = self._context.cast(
                    self._builder, number, return_type[index] if several else return_type, wanted
                )
                access.store(self._builder, _view_of(column), "cell", world.at(loop.index), number)

    def _call(self, stage: Stage, world: Place, row: Any, branches: ExitStack) -> tuple[Any, Any]:
        """Emits a call of a stage's function that notes any failure, and returns the result's type and value.

        It leaves the builder inside `branches`, where the stage's conditions hold.
        """
        builder, convention = self._builder, self._context.call_conv
        for condition in stage.when:
            answer_type, answer = self._call(condition, world, row, branches)
            branches.enter_context(builder.if_then(self._context.cast(builder, answer, answer_type, types.boolean)))
        function, argument_types = self._compiled[id(stage)]
        signature = convention.get_function_type(function.return_type, argument_types)
        callee = cgutils.get_or_insert_function(builder.module, signature, function.symbol)
        handed = [self._argument(parameter, world, row) for parameter in stage.parameters]
        # Both are cleared for each call: a value carried from one world to the next would stop the vectoriser.
        result, exception = (cgutils.alloca_once_value(builder, out.pointee(None)) for out in signature.args[:2])
        flat = self._context.get_arg_packer(argument_types).as_arguments(builder, handed)
        status = convention._get_return_status(
            builder, builder.call(callee, [result, exception, *flat]), builder.load(exception)
        )

        # Where a system cannot fail, LLVM drops all of this. The vectoriser needs it to have no branch.
        with cgutils.if_unlikely(builder, status.is_error) if _is_scalar(stage) else nullcontext():
            note = builder.shl(builder.ptrtoint(builder.load(exception), INT), INT(STAGE_BITS))
            is_first = builder.icmp_signed("==", self._load(self._failures.errors, world), INT(0))
            note, site = builder.or_(note, INT(self._numbers[id(stage)])), builder.sext(status.code, INT)
            self._store_if(builder.and_(is_first, status.is_error), self._failures.errors, world, note)
            has_line = builder.icmp_signed(">", status.code, callconv.RETCODE_USEREXC)
            self._store_if(builder.and_(is_first, has_line), self._failures.sites, world, site)
        return function.return_type, self._context.get_returned_value(
            builder, function.return_type, builder.load(result)
        )

    def _store_if(self, condition: Any, column: Column, world: Place, value: Any) -> None:
        chosen = self._builder.select(condition, value, self._load(column, world))
        access.store(self._builder, _view_of(column), "cell", world, chosen)

    def _argument(self, parameter: Parameter, world: Place, row: Any) -> Any:
        builder = self._builder
        if isinstance(parameter, Cells):
            return builder.bitcast(access.address(builder, parameter.column, world, row), cgutils.voidptr_t)
        if isinstance(parameter, Selection):
            return world.pack(builder)
        assert isinstance(parameter, One | EventRing)
        first_id = INT((parameter.counters if isinstance(parameter, EventRing) else parameter.view).spans[0].first_id)
        current = isinstance(parameter, One) and parameter.current
        return world.at(builder.add(first_id, row) if current else first_id).pack(builder)

    def _load(self, column: Column, world: Place, row: Any = 0) -> Any:
        return access.load(self._builder, _view_of(column), "cell", world.at(row))
