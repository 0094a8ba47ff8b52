"""Times to collapse, of which those beyond the horizon are censored and given as NaN."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.stats import CensoredData, ecdf

from entrench.analysis.stats.intervals import exact_bounds, mean_and_bounds
from entrench.models.records import Floats


class Survival(NamedTuple):
    """The share of replicates that have not collapsed by the end of each step. Draw it with `where="post"`."""

    steps: Floats
    value: Floats
    low: Floats
    high: Floats


def survival_curve(times: ArrayLike, horizon: int, at: ArrayLike | None = None) -> Survival:
    """Kaplan and Meier's estimate, at the steps `at`, or else at 0, at each collapse and at the horizon.

    All censoring is at the horizon, so the number of survivors is binomial and its pointwise interval is exact.
    Greenwood's would have no width before the first collapse and after the last.
    """
    times = np.asarray(times, float).ravel()
    seen = times < horizon
    curve = ecdf(CensoredData(times[seen], right=np.full((~seen).sum(), horizon))).sf
    steps = np.unique([0, *times[seen], horizon]) if at is None else np.asarray(at, float)
    value = curve.evaluate(steps)
    low, high = exact_bounds(xr.DataArray(np.rint(value * len(times))), len(times))
    return Survival(steps, value, low.to_numpy(), high.to_numpy())


def restricted_mean(times: ArrayLike, horizon: int) -> tuple[float, float, float]:
    """Return the mean of min(time, horizon), which is the area under the survival curve, and its interval."""
    shares = np.fmin(np.asarray(times, float).ravel(), horizon) / horizon
    value, low, high = (horizon * float(part) for part in mean_and_bounds(shares))
    return value, low, high
