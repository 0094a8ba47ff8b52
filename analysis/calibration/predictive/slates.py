"""Kinds of slate, by size, content and topic: the terms in which a forecast's slates are compared with a log's."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from entrench.models.corrections import CONTENTS, KINDS, LONGEST, SHAPE, SIZES, TOPICS, kind_of
from entrench.models.jit import on_arrays
from entrench.models.pool import Pool
from entrench.models.records import Floats
from entrench.sim.core.step_log import StepLog
from entrench.sim.core.step_tables import step_tables

FEWEST_LOGGED = 10  # Slates of a kind, for the log to count as having shown it.
NEAR_QUANTILE = 0.75
TYPES_COMPARED = 500


def topic_cut(pool: Pool) -> float:
    """Return the similarity that the nearest quarter of the pool's pairs exceed. No constant suits every embedder."""
    some = pool.embeddings[:: 1 + len(pool.embeddings) // TYPES_COMPARED]
    return float(np.quantile(some @ some.T, NEAR_QUANTILE)) - 1e-6


def count_kinds(
    step: NDArray[np.intp], unsafe: Floats, similarity: Floats, used: NDArray[np.bool_], cut: float
) -> NDArray[np.int64]:
    """Count the slates of the steps marked `used`, from their slots. One with no similarities counts as on topic."""
    size, bad, near = (np.bincount(step, weights, len(used)) for weights in (None, unsafe, similarity - cut))
    used = used & ~np.isnan(bad)
    return np.bincount(on_arrays(kind_of)(size[used], bad[used], near[used] < 0), minlength=KINDS)


def count_simulated(log: StepLog, cut: float) -> NDArray[np.int64]:
    """Count the slates of all the replicates in the engine's log, leaving out probes."""
    counts = [
        count_kinds(run.slot_step, run.shown("unsafe"), run.slots["similarity"], ~run.steps["probe"], cut)
        for run in step_tables(log)
    ]
    return np.asarray(np.sum(counts, axis=0))


def as_long(counts: ArrayLike, size: float) -> int:
    """Return how many of the counted slates are about as long as `size`, or longer."""
    return int(np.reshape(counts, SHAPE)[np.searchsorted(LONGEST, size) :].sum())


def name_of_kind(kind: int) -> str:
    size, content, topic = np.unravel_index(kind, SHAPE)
    return f"slates of {SIZES[size]}, {CONTENTS[content]}, {TOPICS[topic]}" if size else "empty slates"
