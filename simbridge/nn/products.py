"""The matrix products, sums and copies that ops are built from, on tiles stored as [feature, sample].

With samples along the vector lanes a layer may have any size, and its weights never need transposing.
"""

import numpy as np

from simbridge.core.arrays import Floats, Indices
from simbridge.nn.blocks import LANES, ROWS, dot_block, flat, gather_block, prefetch, product_block, transpose_block

PANEL = 4 * LANES

_SLICE, _BAND = 80, 96
_ZEROS = np.zeros(8, np.float32)

_wide, _wide_row = product_block(ROWS, 4), product_block(1, 4)
_narrow, _narrow_row = product_block(8, 1), product_block(1, 1)
_add_wide, _add_wide_row, _transpose = product_block(ROWS, 4, True), product_block(1, 4, True), transpose_block()
_dots, _dots_row, _dots_column, _dot = dot_block(ROWS, 4), dot_block(1, 4), dot_block(ROWS, 1), dot_block(1, 1)
_gather = gather_block()


def gather(out: Floats, table: Floats, rows: Indices, size: int, width: int) -> None:
    """Sets the flat `out` to `table[rows, :size].T`. The spare lanes repeat the last row."""
    for row in rows:
        prefetch(table, row)
    for first in range(0, width, LANES):
        last = len(rows) - 1 - first
        for column in range(0, size if size >= 4 else 0, 4):
            start = min(column, size - 4)
            _gather((out, start * width + first), (table, start), (rows, first), width, table.shape[1], last)
    for column in range(size if size < 4 else 0):
        for sample in range(width):
            out[column * width + sample] = table[rows[min(sample, len(rows) - 1)], column]


def multiply(out: Floats, weights: Floats, steps: tuple[int, int], bias: Floats, inputs: Floats, width: int) -> None:
    """Sets `out` to `weights @ inputs + bias`. All are flat, `steps` are the weights' strides, `bias` may be empty."""
    rows, depth = len(out) // width, len(inputs) // width
    row_step, all_steps = steps[0], (width, steps[0], steps[1], width)
    start, start_step = (bias, 1) if len(bias) else (_ZEROS, 0)
    # A large product goes in pieces, so that the inputs of one stay in the first cache and its weights in the second.
    wide_columns, slices = width // PANEL * PANEL, max(1, depth // _SLICE)
    for piece in range(-(-rows // _BAND) * slices):
        first_row, number = piece // slices * _BAND, piece % slices
        skipped, last_row = depth * number // slices, min(first_row + _BAND, rows)
        taken = depth * (number + 1) // slices - skipped
        for column in range(0, wide_columns, PANEL):
            row, right = first_row, (inputs, skipped * width + column)
            while row < last_row:
                target, left = (out, row * width + column), (weights, row * row_step + skipped * steps[1])
                tall, first = last_row - row >= ROWS, (start, row * start_step)
                if tall and not skipped:
                    _wide(target, left, right, first, all_steps, taken)
                elif tall:
                    _add_wide(target, left, right, first, all_steps, taken)
                elif not skipped:
                    _wide_row(target, left, right, first, all_steps, taken)
                else:
                    _add_wide_row(target, left, right, first, all_steps, taken)
                row += ROWS if tall else 1
    for column in range(wide_columns, width, LANES):
        row = 0
        while row < rows:
            target, left, first = (out, row * width + column), (weights, row * row_step), (start, row * start_step)
            if rows - row >= 8:
                _narrow(target, left, (inputs, column), first, all_steps, depth)
                row += 8
            else:
                _narrow_row(target, left, (inputs, column), first, all_steps, depth)
                row += 1


def add_outer(out: Floats, left: Floats, right: Floats, width: int, panel: Floats) -> None:
    """Adds `left @ right.T` to `out`. All are flat. `panel` is working memory, `width` by PANEL."""
    rows, columns = len(left) // width, len(right) // width
    # Dot products each end in a sum across lanes. With many rows it is quicker to transpose `right` instead.
    transposed = columns // PANEL * PANEL if rows >= 16 else 0
    for column in range(0, transposed, PANEL):
        for first in range(0, PANEL, LANES):
            for sample in range(0, width, 4):
                _transpose((panel, sample * PANEL + first), (right, (column + first) * width + sample), PANEL, width)
        row, steps = 0, (columns, width, 1, PANEL)
        while row < rows:
            target, source = (out, row * columns + column), (left, row * width)
            if rows - row >= ROWS:
                _add_wide(target, source, (panel, 0), target, steps, width)
                row += ROWS
            else:
                _add_wide_row(target, source, (panel, 0), target, steps, width)
                row += 1
    _add_dots(out, left, right, width, transposed)


def add_row_sums(out: Floats, tile: Floats, spare_row: Floats) -> None:
    """Adds the sum of each row of a tile to `out`. It overwrites `spare_row`, which is as long as they are."""
    spare_row.fill(1)
    _add_dots(out, spare_row, flat(tile), len(spare_row), 0)


def copy_to(out: Floats, tile: Floats) -> None:
    """Copies a tile to another of the same shape."""
    targets, sources = flat(out), flat(tile)
    for i in range(len(targets)):
        targets[i] = sources[i]


def add_to(out: Floats, tile: Floats) -> None:
    """Adds a tile to another of the same shape."""
    targets, sources = flat(out), flat(tile)
    for i in range(len(targets)):
        targets[i] += sources[i]


def _add_dots(out: Floats, left: Floats, right: Floats, width: int, first_column: int) -> None:
    """Does as `add_outer` does, by dot products, for the columns from `first_column` on."""
    rows, columns = len(left) // width, len(right) // width
    row = 0
    while row < rows:
        tall = rows - row >= ROWS
        column = first_column
        while column < columns:
            broad = columns - column >= 4
            target, first, second = (out, row * columns + column), (left, row * width), (right, column * width)
            if tall and broad:
                _dots(target, first, second, columns, width)
            elif broad:
                _dots_row(target, first, second, columns, width)
            elif tall:
                _dots_column(target, first, second, columns, width)
            else:
                _dot(target, first, second, columns, width)
            column += 4 if broad else 1
        row += ROWS if tall else 1
