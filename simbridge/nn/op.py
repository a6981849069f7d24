"""The base class of ops, which networks are made of, and the arrays that an op works on."""

from typing import Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np

from simbridge.core.arrays import Doubles, Floats


class OpTile(NamedTuple):
    """The arrays of one op for some samples. All but the weights are [feature, sample], and all are float32."""

    inputs: tuple[Floats, ...]
    output: Floats
    weights: tuple[Floats, ...]
    """In the order and the shapes that `Op.weight_shapes` gave."""
    input_gradients: tuple[Floats, ...]
    output_gradient: Floats
    weight_gradients: tuple[Floats, ...]
    saved: Floats
    """`Op.saved_rows` rows, which keep what `forward` wrote until the backward pass."""
    scratch: Floats
    """`Op.scratch_rows` rows to work in, which other ops use too."""
    unread_rows: int
    """How many of the first rows of the first input's gradient nothing will read, so that `backward` may skip them."""


class Op(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One operation of a network. Its fields are its settings, which a stored graph holds.

    `forward`, `backward` and `backward_weights` are compiled. They are loops over an `OpTile`, and make no new arrays.
    In them, `self` has only the fields declared as `int`, `float` or `bool`.

    Example:
        ```python
        class Square(nn.Op):
            def forward(self, tile):
                (x,) = tile.inputs
                for row in range(x.shape[0]):
                    for sample in range(x.shape[1]):
                        tile.output[row, sample] = x[row, sample] ** 2

            def backward(self, tile):
                (x,), (dx,) = tile.inputs, tile.input_gradients
                for row in range(x.shape[0]):
                    for sample in range(x.shape[1]):
                        dx[row, sample] = 2 * x[row, sample] * tile.output_gradient[row, sample]

            def torch_forward(self, x):
                return x**2
        ```
    """

    input_count: ClassVar[int | None] = 1
    """How many inputs it takes. `None` stands for one or more."""
    in_place: ClassVar[bool] = False
    """Whether `forward` edits `output`, which holds the one input at first, and `backward` edits `output_gradient`."""
    is_activation: ClassVar[bool] = False
    """Whether `network.activation` takes a built-in op's name, in lower case. Such an op has no weights."""
    backward_reads_output: ClassVar[bool] = True
    """If it is false, an in-place op that follows may overwrite the output, which spares a copy."""

    def output_size(self, *sizes: int) -> int:
        """Returns the output's size for inputs of these sizes, or raises `UsageError` if they do not suit the op."""
        return sizes[0]

    def weight_shapes(self, *sizes: int) -> dict[str, tuple[int, ...]]:
        """Returns the name and the shape of each array that the op learns, for inputs of these sizes."""
        return {}

    def initialize(self, weights: dict[str, Floats], random: np.random.Generator, gains: Doubles) -> None:
        """Writes the first weights over zeros. `gains` holds a fitting scale for each row of the output."""

    def saved_rows(self, *sizes: int) -> int:
        """Returns how many rows `OpTile.saved` needs."""
        return 0

    def scratch_rows(self, *sizes: int) -> int:
        """Returns how many rows `OpTile.scratch` needs."""
        return 0

    def forward(self, tile: OpTile) -> None:
        """Writes `tile.output`."""
        raise NotImplementedError

    def backward(self, tile: OpTile) -> None:
        """Writes every array of `tile.input_gradients`. The network adds them up where a value is used twice."""
        raise NotImplementedError

    def backward_weights(self, tile: OpTile) -> None:
        """Adds to `tile.weight_gradients`, summing over the samples. Only an op with weights needs it."""
        raise NotImplementedError

    def torch_forward(self, *inputs: Any, **weights: Any) -> Any:
        """Returns the same output from torch tensors of [sample, feature], for export, other devices and checks."""
        raise NotImplementedError

    @classmethod
    def examples(cls) -> list[tuple[Self, tuple[int, ...]]]:
        """Returns ops of this class for `check_op` to try, each with the sizes of its inputs."""
        return [(cls(), (7,) * (3 if cls.input_count is None else cls.input_count))]
