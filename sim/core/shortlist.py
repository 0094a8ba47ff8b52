"""The groups in descending order of an upper bound on their best key, found with SIMD instructions.

A *coarse key* is a group's best key in float32, with its low bits replaced by the group's number, so one integer
maximum finds both. `fold` passes over the groups, a cluster at a time, and keeps the highest coarse key in each SIMD
lane. `next_below` then hands these out in order, until one that `fold` did not keep might be higher.

To find the highest key below a given one, that one is subtracted from all as unsigned integers: lower keys wrap round
to large numbers, and keep their order.
"""

from typing import NamedTuple

import numpy as np

from entrench.models.jit import inline
from entrench.sim.core.index import CEILING, HEAD_OFFSET, Index, head_of
from entrench.sim.core.simd import (
    Vector,
    add,
    bits,
    highest,
    larger,
    load,
    mask,
    numbered,
    rough_add,
    rough_multiply,
    smaller,
)
from entrench.sim.core.slate import Query
from entrench.sim.core.world import CLUSTER

ABOVE_ALL = 1 << 31
FLOAT32_SLACK = 1 + 2.0**-20
CLUSTERS_BETWEEN_CHECKS = 8


class Shortlist(NamedTuple):
    keys: Vector
    lost: int  # No key that is missing from `keys` is higher.


@inline
def bound(coarse_key: int, group_bits: int) -> float:
    """Return a number that no exact key of this group, or of a later one, exceeds."""
    return float(np.float64(np.uint32(coarse_key | group_bits).view(np.float32)) * FLOAT32_SLACK - HEAD_OFFSET)


@inline
def fold(index: Index, query: Query, weight: float, below: int, floor: float) -> Shortlist:
    """Shortlist the highest coarse keys under `below`, passing over the clusters that cannot reach `floor`."""
    best = lost = mask(numbered(CLUSTER), 0)
    for number in range(len(query.neighbours)):
        first, nearness = query.neighbours[number].first, weight * query.neighbours[number].reach
        too_far = nearness + index.roots[CEILING] < floor
        if number > 0 and (too_far or number % CLUSTERS_BETWEEN_CHECKS == 0):
            farther = np.float32((nearness + head_of(index.roots[CEILING])) * FLOAT32_SLACK)
            unseen = farther.view(np.uint32) | index.group_bits
            if too_far:
                return Shortlist(add(best, below), int(np.uint32(highest(larger(lost, unseen - below)) + below)))
            if unseen < np.uint32(highest(lost) + below) < below:
                break
        keys = bits(
            rough_add(rough_multiply(load(query.coarse, first, CLUSTER), weight), load(index.heads, first, CLUSTER))
        )
        gaps = add(mask(keys, ~index.group_bits), add(numbered(CLUSTER), first - below))
        best, lost = larger(best, gaps), larger(lost, smaller(best, gaps))
    return Shortlist(add(best, below), int(np.uint32(highest(lost) + below)))


@inline
def next_below(shortlist: Shortlist, below: int) -> tuple[int, bool]:
    """Return the highest coarse key under `below` and True or, if the shortlist cannot tell, a bound and False."""
    gap, lost = highest(add(shortlist.keys, -below)), np.uint32(shortlist.lost - below)
    return int(np.uint32(max(gap, lost) + below)), gap > lost
