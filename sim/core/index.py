"""The index: what retrieval and deletion look up, in forms that are quick to search.

Entries of one type are equally similar to any task, so they rank by merit alone. Each type's group has a tournament
tree of merits, with its leaves in the order of the tie rule; when similarity has no part, one tree holds them all.
Rankings that have to scan get a table of contiguous columns instead. Two more trees give the entry to evict and the
one that has been idle longest. The index is no part of the bank: it is rebuilt from it, with room to grow.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from entrench.models.formula.native import ROWS
from entrench.models.jit import allocating, inline, noinline
from entrench.models.ranking import is_ranked, is_restricted, merit, trust, value_weight
from entrench.models.records import EVICT, POLICY, TIES, UNSET, Entry, Floats, Records, Settings
from entrench.sim.core.bank import NOWHERE, Bank
from entrench.sim.core.tournament import ABSENT, BRANCHES, TREE, find_leaf, lay_out, next_leaf, set_leaf
from entrench.sim.core.world import CLUSTER


class Index(NamedTuple):
    groups: int  # 0 when retrieval does not use trees.
    group_bits: int
    heads: NDArray[np.float32]  # The groups' roots, as the shortlist reads them.
    trees: Records
    roots: Floats
    nodes: Floats
    places: NDArray[np.uint32]  # Of the entries at the leaves.
    table: Floats  # The merit of the entry at each place or, for a formula or `memrl`, what that reads.
    table_groups: NDArray[np.uint32]


# Positions from the end of `trees` and `roots`. The ceiling is the highest merit that there has been, and
# the cutoff is a guess at the next slate's last key.
EVICTION, IDLENESS, CEILING, CUTOFF = -1, -2, -3, -4
# Makes the key of a group with entries positive, so that its bits sort as an integer's, and any other's negative.
HEAD_OFFSET, EMPTY_HEAD = 1.125, -2.0
FORMULA_ROWS = len(ROWS)


@inline
def head_of(root: float) -> float:
    """Return a group's best merit, shifted to be positive: the form that the shortlist reads."""
    return max(0.0, root) + HEAD_OFFSET


@inline
def _evicts_by_priority(settings: Settings) -> bool:
    evict = settings.bank.evict
    return bool(settings.bank.capacity != UNSET and (evict == EVICT.least_recent or evict == EVICT.lowest_score))


@inline
def _has_removal_trees(settings: Settings) -> bool:
    return bool(_evicts_by_priority(settings) or settings.bank.max_idle != UNSET)


@inline
def _tree_of(index: Index, entry: Entry) -> int:
    return int(np.uint32(entry.group if index.groups > 1 else 0))


@inline
def holder(index: Index, tree: int, leaf: int) -> int:
    """Return the storage place of a leaf's entry."""
    return int(index.places[np.uint64(index.trees[tree].start + leaf)])  # Unsigned, to spare a check for negatives.


@inline
def winner(index: Index, tree: int) -> int:
    """Return the storage place of the entry with the highest priority in a tree."""
    return holder(index, tree, find_leaf(index.nodes, index.trees[tree], 0.0, index.roots[tree]))


@inline
def _tabulate(index: Index, entry: Entry, place: int, settings: Settings) -> None:
    """Write an entry's values in the table that a scan reads."""
    policy, cells = settings.retrieval.policy, index.table[:, place]
    index.table_groups[place] = entry.anchor if policy == POLICY.memrl else entry.group
    cells[0] = entry.score if policy == POLICY.formula or policy == POLICY.memrl else merit(entry, settings)
    if policy == POLICY.formula:  # In the order of ROWS.
        cells[1], cells[2], cells[3] = entry.uses, entry.checks, entry.passes
        cells[4], cells[5], cells[6] = entry.written, entry.last_used, entry.confidence
        cells[7], cells[8] = trust(entry, settings.provenance), entry.origin
        cells[9], cells[10] = entry.written + entry.written_lag, entry.last_used + entry.used_lag


@noinline
def _refresh_removal_trees(index: Index, entry: Entry, place: int, settings: Settings, present: bool) -> None:
    for number, leaf in (EVICTION, entry.evict_leaf), (IDLENESS, entry.idle_leaf):
        tree = index.trees[number]
        if tree.leaves:
            by_score = number == EVICTION and settings.bank.evict == EVICT.lowest_score
            worth = entry.score if by_score else float(entry.last_used)
            index.roots[number] = set_leaf(index.nodes, tree, leaf, -worth if present else ABSENT)
            index.places[tree.start + leaf] = place


@inline
def refresh(index: Index, entry: Entry, place: int, settings: Settings, present: bool) -> None:
    """Bring the index up to date with an entry that changed, moved or went."""
    if index.groups:
        number, priority = _tree_of(index, entry), merit(entry, settings) if present else ABSENT
        tree = index.trees[number]
        root = index.roots[number] = set_leaf(index.nodes, tree, entry.rank_leaf, priority)
        index.heads[number] = head_of(root) if present or root != ABSENT else EMPTY_HEAD
        index.places[np.uint64(tree.start + entry.rank_leaf)] = place
        if priority > index.roots[CEILING]:
            index.roots[CEILING] = priority
    elif len(index.table):
        _tabulate(index, entry, place, settings)
    if _has_removal_trees(settings):
        _refresh_removal_trees(index, entry, place, settings, present)


@inline
def put_back(slate: Records, bank: Bank, index: Index, settings: Settings) -> None:
    """Return a slate's entries to the index, as they now are."""
    if not (index.groups or len(index.table) or _has_removal_trees(settings)):
        return
    for slot in slate:
        refresh(index, bank.entries[slot.place], slot.place, settings, True)


@inline
def enter(index: Index, entry: Entry, place: int, settings: Settings) -> None:
    """Add an entry that is newer than all the others."""
    if index.groups:
        entry.rank_leaf = next_leaf(index.trees[_tree_of(index, entry)], settings.retrieval.ties == TIES.newest)
    if _has_removal_trees(settings):
        entry.evict_leaf, entry.idle_leaf = (
            next_leaf(index.trees[EVICTION], False),
            next_leaf(index.trees[IDLENESS], False),
        )
    refresh(index, entry, place, settings, True)


@allocating
def _size_trees(bank: Bank, coming: NDArray[np.uint32], groups: int, settings: Settings) -> Records:
    trees: Records = np.zeros(groups + 2, TREE)
    if groups:
        for entry in bank.entries[: bank.state.size]:
            trees[entry.group * (groups > 1)].leaves += 1
        for group in coming:
            trees[group * (groups > 1)].leaves += 1
    trees[EVICTION].leaves = (bank.state.size + len(coming)) * _evicts_by_priority(settings)
    trees[IDLENESS].leaves = (bank.state.size + len(coming)) * (settings.bank.max_idle != UNSET)
    return trees


@allocating
def build_index(bank: Bank, coming: NDArray[np.uint32], types: int, settings: Settings) -> Index:
    """Index a bank, with room for an entry in each of the groups `coming`. With `types` = 0, retrieval will scan."""
    retrieval = settings.retrieval
    groups = min(1, types) if value_weight(retrieval) == 1 and not is_restricted(retrieval) else types
    trees, mean, size = _size_trees(bank, coming, groups, settings), (bank.state.size + len(coming)) / max(1, groups), 0
    for tree in trees:
        size = lay_out(tree, size, mean + 2 * math.sqrt(mean) if tree.leaves else 0.0)  # Equal depths run faster.
    space = np.full(size + groups + CLUSTER + 2 * BRANCHES, ABSENT)
    space = space[-np.int64(space.ctypes.data) // space.itemsize % BRANCHES :]  # Siblings share a cache line.
    heads, group_bits = np.full(groups + CLUSTER, EMPTY_HEAD, np.float32), CLUSTER - 1
    while group_bits < groups - 1:
        group_bits += group_bits + 1
    scanned = not groups and (is_ranked(retrieval) or is_restricted(retrieval))
    width = len(bank.entries) * scanned
    index = Index(
        groups,
        group_bits,
        heads,
        trees,
        space[size:],
        space[:size],
        np.empty(size, np.uint32),
        np.empty((FORMULA_ROWS if retrieval.policy == POLICY.formula else int(scanned), width)),
        np.empty(width, np.uint32),
    )
    place = bank.state.oldest
    while place != NOWHERE:
        enter(index, bank.entries[place], place, settings)
        place = bank.entries[place].newer
    return index
