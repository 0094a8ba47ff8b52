"""Tournament trees with eight branches, stored side by side in one array. A node holds the highest priority below it.

The children of node `n` are the eight from `8 * (n + 1)`, counted from the tree's `start`. The root is node -1, which
the caller stores. No branch in the code depends on a priority, so none is mispredicted.
"""

import numpy as np

from entrench.models.jit import inline
from entrench.models.records import Floats, Record
from entrench.sim.core.simd import add, first_equal, highest, load, replace, store

TREE = np.dtype([(name, "u4") for name in ("start", "first_leaf", "leaves", "filled")], align=True)
BRANCHES = 8
ABSENT = -np.inf


@inline
def lay_out(tree: Record, start: int, depth_for: float) -> int:
    """Place a tree of `tree.leaves` leaves, at least deep enough for `depth_for`. Return where the next can start."""
    first_leaf, width = 0, BRANCHES
    while width < max(tree.leaves, depth_for):
        first_leaf, width = first_leaf + width, width * BRANCHES
    tree.start, tree.first_leaf = start, first_leaf
    return int(start + first_leaf + (tree.leaves + BRANCHES - 1) // BRANCHES * BRANCHES)


@inline
def set_leaf(nodes: Floats, tree: Record, leaf: int, priority: float) -> float:
    """Change a leaf, and return the root."""
    node, start = np.int64(leaf), np.int64(tree.start)
    while node >= 0:
        first = start + (node & -BRANCHES)
        siblings = replace(load(nodes, first, BRANCHES), node & (BRANCHES - 1), priority)
        store(nodes, first, siblings)
        node, priority = node // BRANCHES - 1, highest(siblings)
    return priority


@inline
def find_leaf(nodes: Floats, tree: Record, offset: float, total: float) -> int:
    """Return the leftmost leaf at which `offset + priority` rounds to `total`, as it does at the root."""
    first = 0
    while True:
        node = first + first_equal(add(load(nodes, tree.start + first, BRANCHES), offset), total)
        if first >= tree.first_leaf:
            return int(node)
        first = BRANCHES * (node + 1)


@inline
def next_leaf(tree: Record, from_the_right: bool) -> int:
    """Claim and return the tree's next unused leaf, from the left or from the right."""
    tree.filled += 1
    filled = np.int64(tree.filled)
    return int(tree.first_leaf + (tree.leaves - filled if from_the_right else filled - 1))
