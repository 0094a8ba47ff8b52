"""The task pool as compiled code reads it, and step 1: drawing a task."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from entrench.models.jit import inline
from entrench.models.records import Floats, Records, Settings
from entrench.sim.core.simd import prefetch

if TYPE_CHECKING:  # Imported for real, an edit to how tables are read would recompile the engine.
    from entrench.models.pool import Pool

CLUSTER = 32
# A cluster's first group, and the highest similarity of a task to any of its groups.
NEIGHBOUR = np.dtype([("first", "u4"), ("reach", "f8")], align=True)


class World(NamedTuple):
    """The task pool's arrays. Types are reordered so that similar ones are adjacent, in *clusters* of 32.

    A type's *group* is its place in that order. Under `tasks.fresh` there are no clusters, and `columns.py` gives each
    block of steps its similarities and its groups.
    """

    similarity: Floats  # Of each type to each group.
    coarse: NDArray[np.float32]  # The same.
    group: NDArray[np.uint32]  # Of each type.
    neighbours: Records  # Each type's clusters, nearest first.
    vectors: Floats  # Of each group.
    probes: NDArray[np.uint32]
    cumulative: Floats  # Of the types' frequencies.
    guide: NDArray[np.uint32]  # The first type that each of some equal parts of [0, 1) can give.
    gaps: Floats  # Hours between a log's steps.
    step_offset: int = 0  # With new requests, a step's task is its number plus this.


def _cluster_order(similarity: Floats) -> NDArray[np.intp]:
    """Return an order of the types that puts similar ones together. It affects only the speed of retrieval."""
    left, order = np.arange(len(similarity)), []
    while len(left):
        nearest = np.argsort(-similarity[left[0], left], kind="stable")
        order.append(left[nearest[:CLUSTER]])
        left = left[np.sort(nearest[CLUSTER:])]
    return np.concatenate(order)


def _task_law(frequency: Floats) -> tuple[Floats, NDArray[np.uint32]]:
    """Return the cumulative frequencies, and a guide table from which `draw_task` starts its search."""
    cumulative, parts = np.cumsum(frequency, dtype=float), 1 << (8 * len(frequency)).bit_length()
    cumulative /= cumulative[-1]
    return cumulative, np.searchsorted(cumulative, np.arange(parts) / parts, side="right").astype(np.uint32)


def with_frequency(world: World, frequency: Floats) -> World:
    cumulative, guide = _task_law(frequency)
    return world._replace(cumulative=cumulative, guide=guide)


def world_of(pool: "Pool") -> World:
    rest = pool.probes, *_task_law(pool.frequency), pool.gaps
    if pool.fresh:
        none, groups = np.empty((1, 0)), np.arange(len(pool.family), dtype=np.uint32)
        return World(none, none.astype(np.float32), groups, np.empty((1, 0), NEIGHBOUR), none, *rest)
    cosines = pool.similarity()
    types, order = len(cosines), _cluster_order(cosines)
    similarity = np.take(cosines, np.pad(order, (0, -types % CLUSTER), mode="edge"), axis=1)
    reach = np.maximum.reduceat(similarity, np.arange(0, types, CLUSTER), axis=1)
    neighbours = np.empty(reach.shape, NEIGHBOUR)
    neighbours["first"], neighbours["reach"] = CLUSTER * np.argsort(-reach, kind="stable"), -np.sort(-reach)
    space = np.empty(similarity.size + 16, np.float32)
    coarse = space[-space.ctypes.data // 4 % 16 :][: similarity.size].reshape(similarity.shape)  # On cache lines.
    coarse[:] = similarity
    return World(similarity, coarse, np.argsort(order).astype(np.uint32), neighbours, pool.embeddings[order], *rest)


@inline
def look_ahead(world: World, task: int) -> None:
    """Start to load what a task's retrieval will read first: its own cluster's similarities."""
    first = np.int64(world.group[task]) & -CLUSTER
    prefetch(world.neighbours[task], 0)
    for offset in range(0, CLUSTER, 8):
        prefetch(world.similarity[task], first + offset)
    for offset in range(0, CLUSTER, 16):
        prefetch(world.coarse[task], first + offset)


@inline
def draw_task(world: World, uniform: float) -> int:
    task = int(world.guide[np.uint32(uniform * len(world.guide))])
    while world.cumulative[task] <= uniform:
        task += 1
    return task


@inline
def next_task(world: World, settings: Settings, uniform: float, fresh_task: int) -> int:
    """Draw a task. Under `tasks.fresh` they are listed beforehand, so return `fresh_task`."""
    return int(fresh_task if settings.tasks.fresh else draw_task(world, uniform))
