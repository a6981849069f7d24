"""The sum of several values, as in a residual connection."""

from typing import Any

from simbridge.core.errors import UsageError
from simbridge.nn.op import Op, OpTile
from simbridge.nn.products import add_to, copy_to


class Add(Op, frozen=True):
    """Adds up inputs of one size."""

    input_count = None
    backward_reads_output = False

    def output_size(self, *sizes: int) -> int:
        if len(set(sizes)) > 1:
            raise UsageError(f"Add takes inputs of one size, not {' and '.join(map(str, sizes))}.")
        return sizes[0]

    def forward(self, tile: OpTile) -> None:
        copy_to(tile.output, tile.inputs[0])
        for k in range(1, len(tile.inputs)):
            add_to(tile.output, tile.inputs[k])

    def backward(self, tile: OpTile) -> None:
        for dx in tile.input_gradients:
            copy_to(dx, tile.output_gradient)

    def torch_forward(self, *inputs: Any) -> Any:
        return sum(inputs[1:], inputs[0])
