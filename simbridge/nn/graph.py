"""A network's structure as data, which a checkpoint can hold."""

from typing import Any

import msgspec


class Node(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One use of an op: its name, the earlier nodes that it reads, and its settings."""

    op: str
    inputs: tuple[int, ...] = ()
    settings: dict[str, Any] = {}


class Graph(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A network's ops in the order in which they run, and the node that gives each output."""

    nodes: tuple[Node, ...]
    outputs: dict[str, int]
