"""Ranked retrieval through the index, at a cost that does not depend on the bank's size.

Groups are opened in the shortlist's order, for as long as one could hold the next best key, and their trees are merged
by exact float64 keys. The trees know nothing of each other's ages, of random ties or of a threshold: where one
matters, the merge hands over to a scan of the groups that can reach the slate.
"""

import numpy as np

from entrench.models.draws import DRAW
from entrench.models.jit import aside, choose, piece
from entrench.models.ranking import value_weight
from entrench.models.records import TIES, Records, Settings
from entrench.sim.core.bank import Bank
from entrench.sim.core.index import CEILING, CUTOFF, Index, holder
from entrench.sim.core.shortlist import ABOVE_ALL, bound, fold, next_below
from entrench.sim.core.slate import Query, cutoff, offer, tie_order
from entrench.sim.core.tournament import ABSENT, find_leaf, set_leaf
from entrench.sim.core.world import CLUSTER


@piece
def merge(slate: Records, index: Index, opened: Records, query: Query, retrieval: Settings) -> tuple[int, bool]:
    """Move the best entries from the trees to the slate. Return how many, and whether their order is certain."""
    weight, last, count = 1 - value_weight(retrieval), ABOVE_ALL, 0
    # Guess from the last slate whether the nearest cluster will do. A wrong guess costs only time.
    beyond = weight * query.neighbours[min(1, len(query.neighbours) - 1)].reach + index.roots[CEILING]
    shortlist = fold(index, query, weight, last, beyond < index.roots[CUTOFF])
    waiting, known = next_below(shortlist, last)
    for position in range(len(slate)):
        best, key, runner_up = 0, ABSENT, ABSENT
        for number in range(index.groups):
            source = opened[number]
            if number == count:
                if bound(waiting, index.group_bits) < key:
                    break
                if not known:
                    shortlist = fold(index, query, weight, last, False)
                    waiting = next_below(shortlist, last)[0]
                group, last = np.uint32(waiting & index.group_bits), waiting
                source.group, source.nearness = group, weight * query.similarity[group]
                source.key, count = source.nearness + index.roots[group], count + 1
                waiting, known = next_below(shortlist, last)
                if query.similarity[group] < retrieval.threshold:
                    return position, False
            best = choose(source.key > key, number, best)
            runner_up, key = max(runner_up, min(key, source.key)), max(key, source.key)
        source = opened[np.uint64(best)]
        tree = index.trees[source.group]
        leaf = find_leaf(index.nodes, tree, source.nearness, key)
        slate[position].place = holder(index, source.group, leaf)
        if position + 1 < len(slate) or retrieval.ties == TIES.random:
            source.key = source.nearness + set_leaf(index.nodes, tree, leaf, ABSENT)
        if runner_up == key or (retrieval.ties == TIES.random and source.key == key):
            return position + 1, False
        index.roots[CUTOFF] = key
    return len(slate), True


@aside
def scan_groups(slate: Records, bank: Bank, index: Index, query: Query, retrieval: Settings) -> int:
    """Offer every entry of each group whose best can reach the slate, and return its size."""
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
