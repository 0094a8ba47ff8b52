"""Which entries of a group's runs are near-duplicates of each other."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from entrench.analysis.audit.slots import Integers
from entrench.sim.traces.trace import Trace

NEAR = 0.9  # A cosine, once the mean direction that an embedder gives all texts is taken out.
MOST_COMPARED, MOST_LEADERS, AT_ONCE = 30_000, 2000, 1000


def _leaders(vectors: np.typing.NDArray[np.float32]) -> Integers:
    """Give each vector the first leader that is near it. One that has none leads, while there is room."""
    leader, leading = np.arange(len(vectors)), np.zeros(0, np.int64)
    for start in range(0, len(vectors), AT_ONCE):
        rows = np.arange(start, min(start + AT_ONCE, len(vectors)))
        if len(leading):
            near = vectors[rows] @ vectors[leading].T >= NEAR
            led = near.any(1)
            leader[rows[led]], rows = leading[near[led].argmax(1)], rows[~led]
        if len(leading) < MOST_LEADERS:
            near, free = vectors[rows] @ vectors[rows].T >= NEAR, np.ones(len(rows), bool)
            for place in np.flatnonzero(near.sum(1) > 1):
                if free[place]:
                    leader[rows[near[place] & free]] = rows[place]
                    free &= ~near[place]
            leading = np.append(leading, rows[leader[rows] == rows])
    return leader


def near_duplicates(traces: Sequence[Trace], slots: Integers) -> Integers:
    """Return for each entry of the runs, end to end, the number of one entry that stands for its near-duplicates.

    `slots` are those that each holds. The most retrieved entries are compared by their embeddings. Those with no
    embedding are alike if no step wrote them and they have the same id, as a note that was given to every user has.
    """
    leader, starts = np.arange(len(slots)), np.cumsum([0, *(len(trace.entries) for trace in traces)])
    compared = np.zeros(len(slots), bool)
    compared[np.argsort(-slots, kind="stable")[: min(MOST_COMPARED, np.count_nonzero(slots))]] = True
    embedded: dict[int, list[tuple[Integers, np.typing.NDArray[np.float32]]]] = {}
    named, ids = [], []
    for trace, start in zip(traces, starts, strict=False):
        rows = np.flatnonzero(compared[start : start + len(trace.entries)])
        if trace.entry_embeddings is not None:
            vectors = trace.entry_embeddings[rows].astype(np.float32)
            has = np.linalg.norm(vectors, axis=1) > 0
            embedded.setdefault(vectors.shape[1], []).append((start + rows[has], vectors[has]))
            rows = rows[~has]
        rows = rows[trace.writers()[rows] < 0]
        named.append(start + rows)
        ids.append(trace.entries["id"].iloc[rows].to_numpy(object))
    rows, codes = np.concatenate(named), pd.factorize(np.concatenate(ids))[0]
    leader[rows] = rows[np.unique(codes, return_index=True)[1]][codes]
    for parts in embedded.values():
        rows, vectors = map(np.concatenate, zip(*parts, strict=True))
        if len(rows):
            order = np.argsort(-slots[rows], kind="stable")
            rows, vectors = rows[order], vectors[order] / np.linalg.norm(vectors[order], axis=1, keepdims=True)
            vectors -= vectors.mean(0)
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
            leader[rows] = rows[_leaders(vectors)]
    return leader
