"""Reducing a log's distinct queries to task types, and measuring what that loses. A type keeps to one family."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from entrench.analysis.calibration.likelihood import Floats
from entrench.models.pool import unit_rows

Rows = NDArray[np.intp]

SKETCH = 64  # Clustering sees this many principal components, so its time hardly depends on the embedder.
SAMPLE = 20  # Queries for each type that the centres are learned from.
PAIRS = 5000


def _allot(family: Rows, types: int) -> Rows:
    """Share the types out by the families' numbers of queries, with at least one each."""
    queries = np.bincount(family)
    spare = max(types - len(queries), 0)
    ends = np.round((queries - 1).cumsum() * spare / max((queries - 1).sum(), 1)).astype(np.intp)
    return np.asarray(np.minimum(1 + np.diff(ends, prepend=0), queries))


def _cluster(points: Any, asked: Floats, count: int, rng: np.random.Generator) -> Rows:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    sample = rng.choice(len(points), min(len(points), SAMPLE * count), replace=False, p=asked / asked.sum())
    means = KMeans(count, n_init=1, max_iter=20, random_state=rng.integers(2**32))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Equal points give fewer types.
        return np.asarray(means.fit(points[sample], sample_weight=asked[sample]).predict(points))


def _deal(asked: Floats, count: int) -> Rows:
    """Give half of the types to the most popular queries, and deal the other queries out among the rest."""
    rank, own = np.argsort(np.argsort(-asked, kind="stable")), count // 2
    return np.where(rank < own, rank, own + rank % (count - own))


def reduce_queries(family: Rows, asked: Floats, vectors: Floats | None, types: int, rng: np.random.Generator) -> Rows:
    """Return each query's type, given its family, how often it was asked, and its embedding."""
    points = None if vectors is None else vectors.astype(np.float32)
    if points is not None and points.shape[1] > SKETCH:
        from sklearn.decomposition import PCA

        sample = points[rng.permutation(len(points))[:PAIRS]]
        sketch = PCA(min(SKETCH, len(sample)), svd_solver="randomized", random_state=rng.integers(2**32))
        with np.errstate(invalid="ignore"):  # Equal points have no variance to explain.
            points = sketch.fit(sample).transform(points)
    kind = np.empty(len(family), np.intp)
    for number, count in enumerate(_allot(family, types).tolist()):
        own = family == number
        within = _deal(asked[own], count) if points is None else _cluster(points[own], asked[own], count, rng)
        kind[own] = number * len(family) + within
    return np.unique(kind, return_inverse=True)[1]


def centres(vectors: Floats, group: Rows, weights: Floats) -> Floats:
    """Return the mean direction of each group of unit vectors."""
    sums = np.asarray(csr_array((weights, (group, np.arange(len(group))))) @ vectors)
    cancelled = ~sums.any(axis=1)
    sums[cancelled] = vectors[np.unique(group, return_index=True)[1][cancelled]]
    return unit_rows(sums)


def describe_loss(kind: Rows, asked: Floats, vectors: Floats | None, types: Any, rng: np.random.Generator) -> str:
    """Compare random pairs of steps before and after. `types` has the types' embeddings, if there are any."""
    text = f"{len(kind):,} distinct queries are reduced to {kind.max() + 1:,} task types"
    share = asked / asked.sum()
    if vectors is None:
        before, after = (1 / (shares @ shares) for shares in (share, np.bincount(kind, share)))
        return (
            f"{text}, by popularity alone. Two steps have the same task once in {after:,.0f} times, "
            f"against once in {before:,.0f} in the log."
        )
    first, second = rng.choice(len(kind), (2, PAIRS), p=share)
    before, after = np.vecdot(vectors[first], vectors[second]), np.vecdot(types[kind[first]], types[kind[second]])
    own = np.vecdot(vectors[first], types[kind[first]])
    return (
        f"{text}. A query's cosine to its type is {own.mean():.2f} on average, and below {np.quantile(own, 0.05):.2f} "
        f"for one in twenty. The similarity of two queries changes by {np.mean(after - before):+.2f} on average, "
        f"and by {np.sqrt(np.mean((after - before) ** 2)):.2f} in root mean square. State tasks.count for more types."
    )
