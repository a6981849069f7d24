"""A sum tree, for drawing rows in proportion to their priorities (Schaul et al., 2016).

Node `n` is the sum of nodes `2n` and `2n + 1`, and the second half are the leaves. Node 0 is the highest priority yet.
"""

import numpy as np

from simbridge.core.arrays import Doubles, Indices
from simbridge.jit.compile import Kernel


def new_tree(rows: int) -> Doubles:
    """Returns an empty tree for this many rows."""
    tree = np.zeros(2 * rows)
    tree[:1] = 1.0
    return tree


def highest(tree: Doubles) -> float:
    """Returns the highest priority so far, which a new row gets."""
    return float(tree[0])


def priority(tree: Doubles, row: int) -> float:
    """Returns a row's priority."""
    return float(tree[len(tree) // 2 + row])


def set_one(tree: Doubles, row: int, value: float) -> None:
    """Sets a row's priority, and the sums above it."""
    node = len(tree) // 2 + row
    tree[0], tree[node] = max(tree[0], value), value
    while node > 1:
        node //= 2
        tree[node] = tree[2 * node] + tree[2 * node + 1]


@Kernel
def set_all(tree: Doubles, rows: Indices, values: Doubles) -> None:
    """Sets the priorities of many rows."""
    for i in range(len(rows)):
        set_one(tree, rows[i], values[i])


def find(tree: Doubles, share: float) -> int:
    """Returns the row at this share of the total. Whatever the rounding, it is never an empty one."""
    node, left = 1, share * tree[1]
    while node < len(tree) // 2:
        node *= 2
        if left >= tree[node] and tree[node + 1] > 0:
            left -= tree[node]
            node += 1
    return node - len(tree) // 2
