"""The op through which observations enter a graph."""

from typing import Self

from simbridge.nn.op import Op


class Input(Op, frozen=True):
    """Gives `size` numbers of the normalised observation and the action inputs after it, from `start` on.

    `nn.inputs` makes these. They are views of the tile, so there is nothing to run.
    """

    start: int
    size: int

    input_count = 0

    def output_size(self, *sizes: int) -> int:
        return self.size

    @classmethod
    def examples(cls) -> list[tuple[Self, tuple[int, ...]]]:
        return [(cls(0, 2), ()), (cls(3, 5), ()), (cls(7, 2), ())]
