"""Ranked retrieval through the index, at a cost that does not depend on the bank's size.

Each group (task type) has a tree of its entries. `merge` takes up groups in the shortlist's order, while one might
still hold the next best key, and merges their trees by exact float64 keys. It cannot settle a tie between trees, a
random tie or a similarity threshold. In those cases `scan_groups` finds the slate instead.
"""

import numpy as np

from entrench.models.draws import DRAW
from entrench.models.jit import choose, inline, noinline
from entrench.models.ranking import value_weight
from entrench.models.records import TIES, Records, Settings
from entrench.sim.core.bank import Bank
from entrench.sim.core.index import CEILING, CUTOFF, Index, holder
from entrench.sim.core.shortlist import ABOVE_ALL, bound, fold, next_below
from entrench.sim.core.simd import prefetch
from entrench.sim.core.slate import Query, cutoff, offer, tie_order
from entrench.sim.core.tournament import ABSENT, find_leaf, set_leaf
from entrench.sim.core.world import CLUSTER

# Each of the first slots takes up one more group, needed or not: a fixed pattern aids branch prediction.
EAGER_SLOTS = 4
# The guess at a slate's last key falls at once, and rises by at most this much a step.
RECOVERY = 0.02


@inline
def merge(slate: Records, index: Index, opened: Records, query: Query, retrieval: Settings) -> tuple[int, bool]:
    """Move the best entries from the trees to the slate. Return how many, and whether their order is certain."""
    weight, last, count = 1 - value_weight(retrieval), ABOVE_ALL, 0
    # Guess from recent slates which clusters will do. A wrong guess costs only time.
    shortlist = fold(index, query, weight, last, index.roots[CUTOFF])
    waiting, known = next_below(shortlist, last)
    for position in range(len(slate)):
        best, key, runner_up = 0, ABSENT, ABSENT
        for number in range(index.groups):
            source = opened[number]
            if number == count:
                eager = known and count <= position < EAGER_SLOTS
                if not eager and bound(waiting, index.group_bits) < key:
                    break
                if not known:
                    shortlist = fold(index, query, weight, last, ABSENT)
                    waiting = next_below(shortlist, last)[0]
                group, last = np.uint32(waiting & index.group_bits), waiting
                source.tree, source.similarity = index.trees[group], query.similarity[group]
                source.nearness = weight * source.similarity
                source.key, count = source.nearness + index.roots[group], count + 1
                prefetch(index.nodes, source.tree.start)
                prefetch(index.places, source.tree.start)
                waiting, known = next_below(shortlist, last)
            best = choose(source.key > key, number, best)
            runner_up, key = max(runner_up, min(key, source.key)), max(key, source.key)
        source, slot = opened[np.uint64(best)], slate[position]
        if source.similarity < retrieval.threshold:
            return position, False
        tree = source.tree
        leaf = find_leaf(index.nodes, tree, source.nearness, key)
        slot.place, slot.similarity = index.places[np.uint64(tree.start + leaf)], source.similarity
        if position + 1 < len(slate) or retrieval.ties == TIES.random:
            source.key = source.nearness + set_leaf(index.nodes, tree, leaf, ABSENT)
        if runner_up == key or (retrieval.ties == TIES.random and source.key == key):
            return position + 1, False
        if position + 1 == len(slate):
            index.roots[CUTOFF] = min(key, max(-1.0, index.roots[CUTOFF]) + RECOVERY)
    return len(slate), True


@noinline
def scan_groups(slate: Records, bank: Bank, index: Index, query: Query, retrieval: Settings) -> int:
    """Fill the slate by looking at every entry of each group whose best key is high enough. Return its size."""
    draw = query.draws[DRAW.retrieval]
    size, lowest, weight = 0, ABSENT, 1 - value_weight(retrieval)
    for cluster in query.neighbours:
        if weight * cluster.reach + index.roots[CEILING] < lowest or cluster.reach < retrieval.threshold:
            break
        for group in range(cluster.first, min(cluster.first + CLUSTER, index.groups)):
            nearness, tree = weight * query.similarity[group], index.trees[group]
            if nearness + index.roots[group] < lowest or query.similarity[group] < retrieval.threshold:
                continue
            first = tree.first_leaf + (tree.leaves - tree.filled if retrieval.ties == TIES.newest else 0)
            for leaf in range(first, first + tree.filled):
                key = nearness + index.nodes[tree.start + leaf]
                if key >= lowest and key != ABSENT:
                    place = holder(index, group, leaf)
                    size = offer(slate, size, place, key, tie_order(bank.entries[place], retrieval.ties, draw))
                    lowest = cutoff(slate, size)
    return size
