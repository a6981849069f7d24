"""Plans the passes through a graph: which rows of a tile each value takes, and which functions run in what order.

A tile begins with the inputs, the outputs, the outputs' gradient, the actions' gradient and the scratch rows. Each use
of a value gets a gradient of its own, and these are added up before the op that gave the value runs backward.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from simbridge.core.arrays import Indices
from simbridge.nn import ops
from simbridge.nn.calls import END, Operands, Placement, Rows, encoded
from simbridge.nn.graph import CheckedNode
from simbridge.nn.op import Op, OpTile
from simbridge.nn.products import add_to

_NO_ROWS = Rows(0, 0)


class OutputNode(NamedTuple):
    """A node whose value is part of the outputs."""

    position: int
    row: int
    """Where it begins among the outputs."""
    names: tuple[str, ...]
    """The outputs that it gives. The constants have no name."""


class Plan(NamedTuple):
    """The three passes through a network, and the rows of a tile that they need."""

    calls: Indices
    """The forward pass, and then the two backward ones, if it has them."""
    to_weights: int
    """Where the backward pass to the weights begins in `calls`, or 0 if there is none."""
    to_actions: int
    """Where the backward pass to the action inputs begins, or 0 if there is none."""
    input_count: int
    output_count: int
    rows: int


def plan(
    layers: Mapping[int, tuple[CheckedNode, Sequence[Placement]]],
    output_nodes: Sequence[OutputNode],
    observation_size: int,
    action_size: int,
    output_count: int,
    learns: bool,
) -> Plan:
    """Plans the passes through some layers, given by position with their weights, and compiles the ops' functions."""
    input_count = observation_size + action_size
    action_gradient = Rows(input_count + 2 * output_count, action_size)
    scratch_rows = max(layer.op.scratch_rows(*layer.input_sizes) for layer, _ in layers.values())
    planner = _Planner(action_gradient.first + action_size, scratch_rows)
    planner.place(layers, output_nodes, input_count, output_count)
    passes = [planner.forward()]
    if learns:
        passes.append(planner.to_weights())
    if learns and action_size:
        passes.append(planner.to_actions(observation_size, action_gradient))
    starts = [*np.cumsum([len(words) + 1 for words in passes[:-1]], dtype=int).tolist(), 0, 0]
    calls = np.array([word for words in passes for word in (*words, END)], np.int64)
    return Plan(calls, starts[0], starts[1], input_count, output_count, planner.rows)


@dataclass(eq=False)
class _Placed:
    """An op with its rows in the tile."""

    op: Op
    sources: Sequence["_Placed"]
    operands: Operands
    use_gradients: list[Rows] = field(default_factory=list)
    """Where each use of its value leaves a gradient. The first is its `output_gradient`."""


class _Accumulate(Op, frozen=True):
    """Adds its input to what its output holds already."""

    def forward(self, tile: OpTile) -> None:
        add_to(tile.output, tile.inputs[0])


class _Planner:
    """Hands out the rows of a tile to ops, and then writes the calls of each pass."""

    def __init__(self, scratch_start: int, scratch_rows: int) -> None:
        self.rows = scratch_start + scratch_rows
        self._scratch_start = scratch_start
        self._placed: list[_Placed] = []

    def place(
        self,
        layers: Mapping[int, tuple[CheckedNode, Sequence[Placement]]],
        output_nodes: Sequence[OutputNode],
        input_count: int,
        output_count: int,
    ) -> None:
        """Gives each layer its rows, with a copy before an op that would overwrite what is still needed."""
        uses = Counter(
            [node.position for node in output_nodes] + [own for layer, _ in layers.values() for own in layer.inputs]
        )
        placed: dict[int, _Placed] = {}
        for position, ((op, inputs, _, size), weights) in layers.items():
            sources = [placed[own] for own in inputs]
            if op.in_place and (uses[inputs[0]] > 1 or sources[0].op.backward_reads_output):
                sources = [self._add(ops.Concatenate(), sources, size)]
            firsts = [input_count + node.row for node in output_nodes if node.position == position]
            homes = [(Rows(first, size), Rows(first + output_count, size)) for first in firsts]
            if isinstance(op, ops.Input):
                home = Rows(op.start, size), self._take(size)
            elif op.in_place:
                home = sources[0].operands.output, sources[0].operands.output_gradient
            else:  # A backward pass leaves the outputs' gradient as the loss wrote it, so nothing may be added there.
                home = homes.pop() if homes and uses[position] == 1 else (self._take(size), self._take(size))
            placed[position] = self._add(op, sources, size, home, weights)
            for home in homes:
                self._add(ops.Concatenate(), [placed[position]], size, home)

    def forward(self) -> list[int]:
        """Returns the calls that compute the outputs."""
        running = [own for own in self._placed if not isinstance(own.op, ops.Input)]
        return [word for own in running for word in encoded(own.op, "forward", own.operands)]

    def to_weights(self) -> list[int]:
        """Returns the calls that take the outputs' gradient back to the weights."""
        return self._backward(lambda own: bool(own.operands.weights), None)

    def to_actions(self, first_action: int, gradient: Rows) -> list[int]:
        """Returns the calls that take the outputs' gradient back to the action inputs, and add it to `gradient`."""
        inputs = [own for own in self._placed if isinstance(own.op, ops.Input)]
        readers = [own for own in inputs if sum(own.operands.output) > first_action]
        words = self._backward(readers.__contains__, first_action)
        for own in readers:
            first, size = own.operands.output
            skipped = max(0, first_action - first)
            target = Rows(gradient.first + first + skipped - first_action, size - skipped)
            for use in own.use_gradients:
                words += _accumulation(target, Rows(use.first + skipped, size - skipped))
        return words

    def _backward(self, is_goal: Callable[[_Placed], bool], first_action: int | None) -> list[int]:
        """Returns the calls from the outputs back to the goals. With no `first_action`, they reach the weights too."""
        needed: set[_Placed] = set()
        for own in self._placed:
            if is_goal(own) or not needed.isdisjoint(own.sources):
                needed.add(own)
        words: list[int] = []
        for own in reversed(self._placed):
            if own not in needed or isinstance(own.op, ops.Input):
                continue
            operands = own.operands
            for use in own.use_gradients[1:]:
                words += _accumulation(operands.output_gradient, use)
            if first_action is None and operands.weights:
                words += encoded(own.op, "backward_weights", operands)
            if not needed.isdisjoint(own.sources):
                if first_action is not None and isinstance(own.sources[0].op, ops.Input):
                    first, size = operands.inputs[0]
                    operands = operands._replace(unread_rows=min(size, max(0, first_action - first)))
                words += encoded(own.op, "backward", operands)
        return words

    def _add(
        self,
        op: Op,
        sources: Sequence[_Placed],
        size: int,
        home: tuple[Rows, Rows] | None = None,
        weights: Sequence[Placement] = (),
    ) -> _Placed:
        """Places an op, with its value and that value's gradient at `home` or else in new rows."""
        output, gradient = home or (self._take(size), self._take(size))
        inputs = [source.operands.output for source in sources]
        sizes = [rows.size for rows in inputs]
        saved, scratch = self._take(op.saved_rows(*sizes)), Rows(self._scratch_start, op.scratch_rows(*sizes))
        operands = Operands(inputs, output, weights, [self._use(own) for own in sources], gradient, saved, scratch)
        self._placed.append(_Placed(op, sources, operands))
        return self._placed[-1]

    def _use(self, source: _Placed) -> Rows:
        """Notes one more use of a value, and returns the rows for that use's gradient."""
        own = source.operands.output_gradient
        source.use_gradients.append(self._take(own.size) if source.use_gradients else own)
        return source.use_gradients[-1]

    def _take(self, size: int) -> Rows:
        self.rows += size
        return Rows(self.rows - size, size)


def _accumulation(target: Rows, source: Rows) -> list[int]:
    return encoded(_Accumulate(), "forward", Operands([source], target, (), [_NO_ROWS], _NO_ROWS, _NO_ROWS, _NO_ROWS))
