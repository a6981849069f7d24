"""Several values laid end to end."""

from typing import Any, Self

from simbridge.nn.op import Op, OpTile
from simbridge.nn.products import copy_to


class Concatenate(Op, frozen=True):
    """Lays its inputs end to end."""

    input_count = None
    backward_reads_output = False

    def output_size(self, *sizes: int) -> int:
        return sum(sizes)

    def forward(self, tile: OpTile) -> None:
        row = 0
        for x in tile.inputs:
            copy_to(tile.output[row : row + len(x)], x)
            row += len(x)

    def backward(self, tile: OpTile) -> None:
        row = 0
        for dx in tile.input_gradients:
            copy_to(dx, tile.output_gradient[row : row + len(dx)])
            row += len(dx)

    def torch_forward(self, *inputs: Any) -> Any:
        import torch

        return torch.cat(inputs, 1)

    @classmethod
    def examples(cls) -> list[tuple[Self, tuple[int, ...]]]:
        return [(cls(), (4,)), (cls(), (5, 1, 18))]
