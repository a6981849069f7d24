"""A network's structure as data, which a checkpoint can hold, and the functions that write one."""

import itertools
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Self

import msgspec

from simbridge.core import code
from simbridge.core.errors import UsageError, unknown
from simbridge.core.specs import CRITIC_GROUP, ObservationSpec
from simbridge.nn import ops
from simbridge.nn.op import Op

MAX_SIZE, MAX_INPUTS = 2**24, 256

_serial_numbers = itertools.count()
_users_ops: dict[str, type[Op]] = {}
"""The ops from outside the package that graphs have been written with in this process, by their stored names."""


class Value:
    """A vector that an op gives, in a graph that is being written. `a + b` adds two of one size."""

    def __init__(self, op: Op, inputs: tuple["Value", ...]) -> None:
        self.op, self.inputs, self.serial_number = op, inputs, next(_serial_numbers)
        self.size: int = checked_size(op, [value.size for value in inputs])

    def then(self, *ops_in_turn: Op) -> "Value":
        """Returns what comes of putting this value through the ops in turn. Each use of an op has its own weights."""
        value = self
        for op in ops_in_turn:
            value = apply(op, value)
        return value

    def __add__(self, other: "Value") -> "Value":
        return apply(ops.Add(), self, other)


def apply(op: Op, *values: Value) -> Value:
    """Returns what an op gives for these inputs, as in `apply(ops.Concatenate(), a, b)`."""
    if not isinstance(op, Op):
        raise UsageError(f"A graph is made of ops, such as ops.Dense(64) or ops.Relu(), and {op!r} is not one.")
    if not all(isinstance(value, Value) for value in values):
        raise UsageError(f"The inputs of {op} must come from nn.inputs or from other ops.")
    return Value(op, values)


def inputs(spec: ObservationSpec, *parts: str, groups: Collection[str] = ()) -> Value:
    """Returns some parts of the normalised observation as one vector, in the order that they have in the spec.

    Args:
        spec: The spec that the network's factory was given.
        parts: The names of parts to take.
        groups: The names of groups to take. With no parts and no groups, it takes all but the group "critic".
    """
    groups = [groups] if isinstance(groups, str) else groups
    for what, asked, known in ("part", parts, [part.name for part in spec.parts]), ("group", groups, spec.groups):
        for name in asked:
            if name not in known:
                raise UsageError(unknown(what, str(name), known))
    if not parts and not groups:
        groups = [group for group in spec.groups if group != CRITIC_GROUP]
    stretches, start = [], 0
    for is_taken, run in itertools.groupby(spec.parts, lambda part: part.name in parts or part.group in groups):
        size = sum(part.size for part in run)
        if is_taken:
            stretches.append(apply(ops.Input(start, size)))
        start += size
    if not stretches:
        raise UsageError(f"There is nothing to pick actions from, since only critics may see: {spec}.")
    return stretches[0] if len(stretches) == 1 else apply(ops.Concatenate(), *stretches)


class Node(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One use of an op in a stored graph."""

    op: str
    """The name of a built-in op, or the `module:name` or `FILE.py:name` of a user's."""
    inputs: tuple[int, ...] = ()
    """The positions of the earlier nodes that it reads."""
    settings: dict[str, Any] = {}


class CheckedNode(NamedTuple):
    """A node that has been checked, with its op loaded and its sizes worked out."""

    op: Op
    inputs: tuple[int, ...]
    input_sizes: tuple[int, ...]
    size: int


class Graph(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A network's structure without its weights: its ops in the order in which they run, and its outputs.

    Example:
        ```python
        def small(spec, outputs):
            x = nn.inputs(spec).then(ops.Dense(32), ops.Relu())
            return nn.Graph.of({name: x.then(ops.Dense(size)) for name, size in outputs.items()})
        ```
    """

    nodes: tuple[Node, ...]
    outputs: dict[str, int]
    """The node that gives each output. Outputs that follow one another may share a node, and split it between them."""

    @classmethod
    def of(cls, outputs: Mapping[str, Value]) -> Self:
        """Returns the graph of all that leads to these outputs."""
        if not isinstance(outputs, Mapping) or not all(isinstance(value, Value) for value in outputs.values()):
            raise UsageError("Graph.of takes a dict from each output's name to a value, such as x.then(ops.Dense(1)).")
        found, waiting = set(), list(outputs.values())
        while waiting:
            if (value := waiting.pop()) not in found:
                found.add(value)
                waiting += value.inputs
        places = {value: k for k, value in enumerate(sorted(found, key=lambda value: value.serial_number))}
        nodes = [
            Node(_name_of(type(value.op)), tuple(places[own] for own in value.inputs), _settings_of(value.op))
            for value in places
        ]
        return cls(tuple(nodes), {name: places[value] for name, value in outputs.items()})

    @property
    def users_ops(self) -> list[str]:
        """The names of its ops that are not built in, and so need a user's code."""
        return list(dict.fromkeys(node.op for node in self.nodes if ":" in node.op))

    def layers(self) -> list[CheckedNode]:
        """Loads and checks the nodes. A user's op is imported only if this user has run it before."""
        layers: list[CheckedNode] = []
        for place, node in enumerate(self.nodes):
            if not all(0 <= earlier < place for earlier in node.inputs):
                raise UsageError(
                    f"Node {place} of the graph reads {list(node.inputs)}, but may read only earlier ones."
                )
            try:
                op = msgspec.convert(node.settings, op_named(node.op))
            except msgspec.ValidationError as error:
                raise UsageError(f"The graph has bad settings for {node.op}: {error}") from None
            sizes = tuple(layers[earlier].size for earlier in node.inputs)
            layers.append(CheckedNode(op, node.inputs, sizes, checked_size(op, sizes)))
        return layers


def checked_size(op: Op, sizes: Collection[int]) -> int:
    """Returns the size of an op's output, or raises if it cannot take inputs of these sizes."""
    if len(sizes) not in (range(1, MAX_INPUTS + 1) if op.input_count is None else [op.input_count]):
        wanted = f"1 to {MAX_INPUTS}" if op.input_count is None else op.input_count
        raise UsageError(f"{op} takes {wanted} input(s), not {len(sizes)}.")
    size = op.output_size(*sizes)
    if not 1 <= size <= MAX_SIZE:
        raise UsageError(f"{op} would give {size:,} numbers, and an op gives from 1 to {MAX_SIZE:,}.")
    if op.in_place and list(sizes) != [size]:
        raise UsageError(f"{op} works in place, so it must have one input, of the same size as its output.")
    return size


def op_named(name: str) -> type[Op]:
    """Returns the class of op that a stored graph means by this name."""
    if found := ops.built_in().get(name) or _users_ops.get(name):
        return found
    if ":" not in name:
        raise UsageError(unknown("op", name, ops.built_in()))
    if not code.is_trusted(name):
        raise UsageError(f"The graph names the op {name!r}, which you have not run here. Use it in a graph first.")
    loaded = code.function_at(name, "network op")
    if not (isinstance(loaded, type) and issubclass(loaded, Op)):
        raise UsageError(f"The graph names {name!r} as an op, but it is not a subclass of nn.Op.")
    return loaded


def _name_of(kind: type[Op]) -> str:
    if ops.built_in().get(kind.__name__) is kind:
        return kind.__name__
    _users_ops[name := code.trusted_name(kind)] = kind
    return name


def _settings_of(op: Op) -> dict[str, Any]:
    """Returns an op's fields just as they come back from a file, so that a stored graph equals a new one."""
    try:
        return msgspec.json.decode(msgspec.json.encode(op, enc_hook=lambda value: value.tolist()), type=dict)
    except AttributeError:
        raise UsageError(f"The settings of {op} cannot be stored. Use numbers, text and tuples of them.") from None
