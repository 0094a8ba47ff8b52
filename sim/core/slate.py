"""A slate under construction: the best entries offered so far, by float64 key and then by the tie rule."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from entrench.models.draws import split
from entrench.models.jit import allocating, inline
from entrench.models.records import TIES, Entry, Floats, Records
from entrench.sim.core.simd import highest, load
from entrench.sim.core.world import NEIGHBOUR

STRIDE = 8
SLOT = np.dtype([("place", "u4"), ("similarity", "f8"), ("key", "f8"), ("tie", "f8")], align=True)


class Query(NamedTuple):
    similarity: Floats  # To each group.
    coarse: NDArray[np.float32]  # The same. This and `neighbours` are read only through an index.
    neighbours: Records
    vectors: Floats  # Of each group. Read only under `retrieval.diversity`.
    draws: Floats


@allocating
def row_query(similarity: Floats, vectors: Floats, draws: Floats) -> Query:
    """Return a query for a scan, which needs nothing but one row of similarities."""
    return Query(similarity, np.empty(0, np.float32), np.empty(0, NEIGHBOUR), vectors, draws)


@inline
def tie_order(entry: Entry, rule: int, draw: float) -> float:
    """Of two entries with equal keys, the one with the lower number here comes first."""
    return (
        float(entry.id) if rule == TIES.oldest else -float(entry.id) if rule == TIES.newest else split(draw, entry.id)
    )


@inline
def offer(slate: Records, size: int, place: int, key: float, tie: float) -> int:
    """Insert an entry among the first `size` slots, dropping the last if all are taken. Return the new size."""
    position = size
    while position > 0:
        above = slate[position - 1]
        if above.key > key or (above.key == key and above.tie < tie):
            break
        if position < len(slate):
            moved = slate[position]
            moved.place, moved.key, moved.tie = above.place, above.key, above.tie
        position -= 1
    if position < len(slate):
        slot = slate[position]
        slot.place, slot.key, slot.tie = place, key, tie
    return min(size + 1, len(slate))


@inline
def cutoff(slate: Records, size: int) -> float:
    """Return the lowest key on a full slate, which a new entry must reach, or minus infinity if there is room."""
    return float(slate[size - 1].key) if size == len(slate) else -np.inf


@inline
def floor_of(keys: Floats, count: int, wanted: int) -> float:
    """Return a quick lower bound on the `wanted`th highest key: the lowest of the maxima of that many parts."""
    stretch, floor = count // (max(1, wanted) * STRIDE) * STRIDE, np.inf
    for part in range(max(1, wanted)):
        best = -np.inf
        for start in range(part * stretch, (part + 1) * stretch, STRIDE):
            best = max(best, highest(load(keys, start, STRIDE)))
        floor = min(floor, best)
    return floor
