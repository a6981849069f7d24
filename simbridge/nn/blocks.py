"""Small blocks of a matrix product, written as LLVM vector code so that the sums stay in registers."""

from typing import Any

import llvmlite.binding
import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from simbridge.core.arrays import CACHE_LINE


def _vector_unit() -> tuple[int, int]:
    """Returns the number of float32 lanes in a vector register, and the number of such registers."""
    features = numba.config.CPU_FEATURES
    if features is None:
        features = llvmlite.binding.get_host_cpu_features().flatten()
    enabled = features.split(",")
    if "+avx512f" in enabled:
        return 16, 32
    if "+avx" in enabled:
        return 8, 16
    return 4, (32 if "+neon" in enabled else 16)


LANES, _REGISTERS = _vector_unit()
ROWS = 4 if _REGISTERS == 32 else 3
"""A block of ROWS by four vectors of sums leaves just enough registers for its operands."""


def product_block(rows: int, vectors: int, adding: bool = False) -> Any:
    """Makes `block(out, left, right, bias, steps, depth)`, where each array is a (flat, offset) pair.

    For `r` in `range(rows)` it sets that many vectors of `out[r]` to `Σ left[r, k] * right[k]`, plus `bias[r]` or, if
    `adding`, plus what was there. `steps` are those of `out`, of `left` by `r` and by `k`, and of `right`.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = _Vectors(context, builder)
        out, left, right, bias = (code.pointer(signature.args[k], arguments[k]) for k in range(4))
        out_step, row_step, depth_step, right_step = cgutils.unpack_tuple(builder, arguments[4])
        cells = {(r, v): code.at(code.at(out, r, out_step), v * LANES) for r in range(rows) for v in range(vectors)}
        sums = {
            (r, v): code.variable(code.load(cell) if adding else code.splat(code.at(bias, r)))
            for (r, v), cell in cells.items()
        }
        with cgutils.for_range(builder, arguments[5]) as loop:
            column = code.at(left, loop.index, depth_step)
            weights = [code.splat(code.at(column, r, row_step)) for r in range(rows)]
            for v in range(vectors):
                values = code.load(code.at(code.at(right, loop.index, right_step), v * LANES))
                for r in range(rows):
                    code.add_product(sums[r, v], weights[r], values)
        for key, cell in cells.items():
            code.store(builder.load(sums[key]), cell)

    def block(_, out, left, right, bias, steps, depth):  # type: ignore[no-untyped-def]
        return types.void(out, left, right, bias, types.UniTuple(types.intp, 4), types.intp), emit

    return _intrinsic(block, rows, vectors, adding, LANES)


def transpose_block() -> Any:
    """Makes `block(out, source, out_step, source_step)`, which turns `LANES` rows of four into four vectors."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = _Vectors(context, builder)
        out, source = (code.pointer(signature.args[k], arguments[k]) for k in range(2))
        code.store_transposed([code.at(source, r, arguments[3]) for r in range(LANES)], out, arguments[2])

    def block(_, out, source, out_step, source_step):  # type: ignore[no-untyped-def]
        return types.void(out, source, types.intp, types.intp), emit

    return _intrinsic(block, LANES)


def gather_block() -> Any:
    """Makes `block(out, table, rows, out_step, table_step, last)`, as `transpose_block` does, for rows that are listed.

    Past the place `last` in the list, it takes that one again.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code, last = _Vectors(context, builder), arguments[5]
        out, table, rows = (code.pointer(signature.args[k], arguments[k]) for k in range(3))
        places = [
            builder.select(builder.icmp_signed("<", last, last.type(r)), last, last.type(r)) for r in range(LANES)
        ]
        sources = [code.at(table, builder.load(code.at(rows, place)), arguments[4]) for place in places]
        code.store_transposed(sources, out, arguments[3])

    def block(_, out, table, rows, out_step, table_step, last):  # type: ignore[no-untyped-def]
        return types.void(out, table, rows, types.intp, types.intp, types.intp), emit

    return _intrinsic(block, LANES)


def _prefetch(_: Any, array: Any, row: Any) -> Any:
    """Asks the processor to bring `array[row]` into its cache, ahead of its use. Only compiled code can call it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        parts = context.make_array(array)(context, builder, arguments[0])
        step, start = builder.extract_value(parts.strides, 0), builder.bitcast(parts.data, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        first, hints = builder.gep(start, [builder.mul(arguments[1], step)]), map(cgutils.int32_t, (0, 3, 1))
        with cgutils.for_range_slice(builder, step.type(0), step, step.type(CACHE_LINE)) as (offset, _):
            builder.call(fetch, [builder.gep(first, [offset]), *hints])

    return types.void(array, types.intp), emit


def _flat(_: Any, array: Any) -> Any:
    """Returns a contiguous array with one axis. numba's own `reshape` and `ravel` would call a C function for that."""
    result = array.copy(ndim=1)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = context.make_array(array)(context, builder, arguments[0])
        view, step = context.make_array(result)(context, builder), whole.itemsize
        populate_array(view, whole.data, [whole.nitems], [step], step, meminfo=None)
        return view._getvalue()

    return (result(array), emit) if array.layout == "C" else None


prefetch: Any = intrinsic(_prefetch)
flat: Any = intrinsic(_flat)


def dot_block(rows: int, columns: int) -> Any:
    """Makes `block(out, left, right, out_step, width)`, which adds `left[r] · right[c]` to `out[r, c]`.

    `columns` is 1 or 4. Rows of `left` and `right` are `width` long, a multiple of the lanes.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = _Vectors(context, builder)
        out, left, right = (code.pointer(signature.args[k], arguments[k]) for k in range(3))
        out_step, width = arguments[3:]
        sums = [[code.variable(ir.Constant(code.type, None)) for _ in range(columns)] for _ in range(rows)]
        with cgutils.for_range_slice(builder, width.type(0), width, width.type(LANES)) as (index, _):
            lefts = [code.load(code.at(code.at(left, r, width), index)) for r in range(rows)]
            for c in range(columns):
                values = code.load(code.at(code.at(right, c, width), index))
                for r in range(rows):
                    code.add_product(sums[r][c], lefts[r], values)
        for r in range(rows):
            totals = code.totals([builder.load(vector) for vector in sums[r]])
            target = builder.bitcast(code.at(out, r, out_step), totals.type.as_pointer())
            builder.store(builder.fadd(builder.load(target, align=4), totals), target, align=4)

    def block(_, out, left, right, out_step, width):  # type: ignore[no-untyped-def]
        return types.void(out, left, right, types.intp, types.intp), emit

    return _intrinsic(block, rows, columns, LANES)


def _intrinsic(definition: Any, *shape: int) -> Any:
    definition.__qualname__ += str(shape)  # the compile cache tells intrinsics apart by name
    return intrinsic(definition)


class _Vectors:
    """Writes float32 vector instructions with an LLVM builder."""

    def __init__(self, context: Any, builder: Any, lanes: int = LANES) -> None:
        self._context = context
        self._builder = builder
        self.type = ir.VectorType(ir.FloatType(), lanes)

    def pointer(self, pair_type: Any, pair: Any) -> Any:
        array, offset = cgutils.unpack_tuple(self._builder, pair)
        return self.at(self._context.make_array(pair_type[0])(self._context, self._builder, array).data, offset)

    def at(self, pointer: Any, index: Any, step: Any = None) -> Any:
        index = cgutils.intp_t(index) if isinstance(index, int) else index
        return self._builder.gep(pointer, [index if step is None else self._builder.mul(index, step)])

    def variable(self, value: Any) -> Any:
        return cgutils.alloca_once_value(self._builder, value)

    def load(self, pointer: Any) -> Any:
        return self._builder.load(self._builder.bitcast(pointer, self.type.as_pointer()), align=4)

    def store(self, vector: Any, pointer: Any) -> None:
        self._builder.store(vector, self._builder.bitcast(pointer, self.type.as_pointer()), align=4)

    def splat(self, pointer: Any) -> Any:
        empty = ir.Constant(self.type, ir.Undefined)
        vector = self._builder.insert_element(empty, self._builder.load(pointer), cgutils.int32_t(0))
        return self._pick(vector, vector, [0] * LANES)

    def add_product(self, total: Any, first: Any, second: Any) -> None:
        signature = ir.FunctionType(self.type, [self.type] * 3)
        fused = cgutils.get_or_insert_function(self._builder.module, signature, f"llvm.fmuladd.v{LANES}f32")
        self._builder.store(self._builder.call(fused, [first, second, self._builder.load(total)]), total)

    def totals(self, vectors: list[Any]) -> Any:
        """Returns one vector that holds the sum of each of up to four vectors."""
        a, b, c, d = (vectors * 4)[:4]
        total = self._add_neighbours(self._add_neighbours(a, b), self._add_neighbours(c, d))
        while (half := total.type.count // 2) >= 4:
            low, high = (self._pick(total, total, list(range(start, start + half))) for start in (0, half))
            total = self._builder.fadd(low, high)
        return self._pick(total, total, list(range(len(vectors))))

    def store_transposed(self, sources: list[Any], out: Any, out_step: Any) -> None:
        """Loads four numbers from each lane's source, and stores them as four vectors."""
        rows = [_Vectors(self._context, self._builder, 4).load(source) for source in sources]
        for c, column in enumerate(self._transpose_fours([self._join(rows[r::4]) for r in range(4)])):
            self.store(column, self.at(out, c, out_step))

    def _join(self, pieces: list[Any]) -> Any:
        while len(pieces) > 1:
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [self._pick(low, high, list(range(2 * low.type.count))) for low, high in pairs]
        return pieces[0]

    def _transpose_fours(self, rows: list[Any]) -> list[Any]:
        """Transposes four vectors within each group of four lanes."""
        (even_01, odd_01), (even_23, odd_23) = self._unzip(*rows[:2]), self._unzip(*rows[2:])
        (first, third), (second, fourth) = self._unzip(even_01, even_23), self._unzip(odd_01, odd_23)
        return [first, second, third, fourth]

    def _add_neighbours(self, first: Any, second: Any) -> Any:
        return self._builder.fadd(*self._unzip(first, second))

    def _unzip(self, first: Any, second: Any) -> tuple[Any, Any]:
        """Returns the even and the odd lanes of both, within each group of four: those shuffles are the cheap ones."""
        evens = [group + k for group in range(0, LANES, 4) for k in (0, 2, LANES, LANES + 2)]
        return self._pick(first, second, evens), self._pick(first, second, [k + 1 for k in evens])

    def _pick(self, first: Any, second: Any, lanes: list[int]) -> Any:
        return self._builder.shuffle_vector(
            first, second, ir.Constant(ir.VectorType(cgutils.int32_t, len(lanes)), lanes)
        )
