"""The two matrix products that a dense layer needs, on tiles stored as [feature, sample].

With samples along the vector lanes a layer may have any size, and its weights never need transposing.
"""

import numpy as np

from simbridge.core.arrays import Floats
from simbridge.networks.blocks import LANES, ROWS, dot_block, product_block

_ZEROS = np.zeros(8, np.float32)

_wide, _wide_row = product_block(ROWS, 4), product_block(1, 4)
_narrow, _narrow_row = product_block(8, 1), product_block(1, 1)
_dots, _dots_row, _dots_column, _dot = dot_block(ROWS, 4), dot_block(1, 4), dot_block(ROWS, 1), dot_block(1, 1)


def multiply(out: Floats, weights: Floats, steps: tuple[int, int], bias: Floats, inputs: Floats, width: int) -> None:
    """out = weights @ inputs + bias. All are flat; `steps` are the weights' strides, and `bias` may be empty."""
    rows, depth = len(out) // width, len(inputs) // width
    row_step, depth_step = steps
    start, start_step = (bias, 1) if len(bias) else (_ZEROS, 0)
    column = 0
    while column < width:
        wide = width - column >= 4 * LANES
        row = 0
        while row < rows:
            target, left, right = (out, row * width + column), (weights, row * row_step), (inputs, column)
            first = start, row * start_step
            if wide and rows - row >= ROWS:
                _wide(target, left, right, first, row_step, depth_step, depth, width)
                row += ROWS
            elif wide:
                _wide_row(target, left, right, first, row_step, depth_step, depth, width)
                row += 1
            elif rows - row >= 8:
                _narrow(target, left, right, first, row_step, depth_step, depth, width)
                row += 8
            else:
                _narrow_row(target, left, right, first, row_step, depth_step, depth, width)
                row += 1
        column += 4 * LANES if wide else LANES


def add_outer(out: Floats, left: Floats, right: Floats, width: int) -> None:
    """out += left @ right.T, all flat."""
    rows, columns = len(left) // width, len(right) // width
    row = 0
    while row < rows:
        tall = rows - row >= ROWS
        column = 0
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
