"""The types' similarities, where a log has no embeddings but gives the similarity of what was retrieved."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.world.memory import ENOUGH, Reading
from entrench.models.pool import unit_rows

LEAST_SEEN = 0.05  # Of the pairs of types.
MOST_COMPLETED = 512  # Types: each round costs their cube.
ROUNDS = 10
UNSEEN = 0.25  # A ranking shows the closer pairs, so the others start at this quantile of the like pairs seen.


def _complete(seen: pd.DataFrame, same: NDArray[np.bool_]) -> Floats:
    """Return unit vectors with about the cosines seen, by projecting in turn on those and on valid cosines."""
    first, second, similarity = (seen[name].to_numpy() for name in ("first", "second", "similarity"))
    within = same[first, second]
    near, far = (
        np.quantile(similarity[kind], UNSEEN) if kind.any() else min(0, similarity.min()) for kind in (within, ~within)
    )
    cosines = np.where(same, near, far).astype(float)
    for _ in range(ROUNDS):
        cosines[first, second] = cosines[second, first] = similarity
        np.fill_diagonal(cosines, 1)
        values, vectors = np.linalg.eigh(cosines)
        points = vectors[:, values > 1e-6] * np.sqrt(values[values > 1e-6])
        cosines = points @ points.T
    return unit_rows(points)


def fit_similarities(slots: pd.DataFrame, family: NDArray[np.str_], reading: Reading) -> Floats | None:
    """Return embeddings if enough pairs were seen, and otherwise fit the spread of a generated pool.

    `slots` has the type of each slot's task (`first`) and entry (`second`), or -1, and their `similarity`.
    """
    first, second = np.sort(slots[["first", "second"]].to_numpy(), axis=1).T
    pairs = slots.assign(first=first, second=second)[(first >= 0) & (first != second)].dropna()
    seen = pairs.groupby(["first", "second"], as_index=False)[["similarity"]].mean()
    if len(seen) < ENOUGH or reading.stated.keys() & {"tasks.spread", "tasks.dimensions"}:
        return None
    share = len(seen) / (len(family) * (len(family) - 1) / 2)
    if share >= LEAST_SEEN and len(family) <= MOST_COMPLETED:
        points = _complete(seen, family[:, None] == family)
        error = np.vecdot(points[seen["first"]], points[seen["second"]]) - seen["similarity"]
        reading.notes.append(
            f"The types' similarities are those logged for {share:.0%} of their pairs, to within "
            f"{np.sqrt(np.mean(error**2)):.2f} in root mean square. The rest are guessed: give tasks.embeddings."
        )
        return points
    within = seen["similarity"][family[seen["first"]] == family[seen["second"]]]
    if len(within) >= ENOUGH and within.mean() > 0.01:
        # Two generated types of one family have a cosine of about 1 / (1 + spread ** 2).
        reading.take("tasks.spread", round(float(np.sqrt(max(1 / within.mean() - 1, 0))), 3))
        reading.notes.append(
            "tasks.spread matches the similarity of retrieved entries. If retrieval prefers those, it is too low."
        )
    return None
