"""Times to collapse, of which those beyond the horizon are censored and given as NaN."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from entrench.analysis.stats.estimate import Estimate, Source
from entrench.analysis.stats.intervals import binomial_share, mean_share
from entrench.models.records import Floats


class Survival(NamedTuple):
    """The share of replicates that have not collapsed by the end of each step. Draw it with `where="post"`."""

    steps: Floats
    share: Estimate[Floats]


def survival_curve(
    times: ArrayLike, horizon: int, at: ArrayLike | None = None, source: Source = "simulated"
) -> Survival:
    """Return Kaplan and Meier's estimate, at the steps `at`, or else at 0, at each collapse and at the horizon.

    All censoring is at the horizon, so the number of survivors is binomial and its pointwise interval is exact.
    Greenwood's would have no width before the first collapse and after the last.
    """
    times = np.asarray(times, float).ravel()
    seen = np.sort(times[times < horizon])
    steps = np.unique([0, *seen, horizon]) if at is None else np.asarray(at, float)
    return Survival(steps, binomial_share(len(times) - np.searchsorted(seen, steps, "right"), len(times), source))


def restricted_mean(times: ArrayLike, horizon: int, source: Source = "simulated") -> Estimate[float]:
    """Return the mean of min(time, horizon), which is the area under the survival curve."""
    return mean_share(np.fmin(np.asarray(times, float).ravel(), horizon), source, scale=horizon)
