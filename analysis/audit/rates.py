"""Rates of a log's outcomes, with 95% intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from entrench.analysis.stats.estimate import LEVEL, Covers, Estimate
from entrench.analysis.stats.intervals import binomial_share, exact_bounds, mean_and_bounds

ALPHA = round(1 - LEVEL, 6)
POINTS = 20
FEWEST_A_POINT = 10


@dataclass(frozen=True, kw_only=True)
class Rate(Estimate[float]):
    """A share, with the counts that it comes from."""

    hits: int
    count: int


@dataclass(frozen=True, kw_only=True)
class Point(Estimate[float]):
    """The rate in one stretch of steps."""

    step: float  # The mean step of its labels.


def rate(hits: Any, count: Any) -> Rate:
    """Return a share with the exact interval for independent trials."""
    return Rate(**vars(binomial_share(hits, count, "measured").map(float)), hits=int(hits), count=int(count))


def rate_of(flags: NDArray[np.bool_]) -> Rate:
    """Return the share of flags that are true."""
    return rate(flags.sum(), len(flags))


def curve(runs: Sequence[tuple[NDArray[np.int64], NDArray[np.bool_]]]) -> list[Point]:
    """Return the rate in stretches of steps, from each run's steps and flags."""
    runs = [run for run in runs if len(run[0])]
    if not runs:
        return []
    # Cut where the labels are, so that evaluations stay whole and gaps in the numbering leave no empty stretch.
    steps = np.sort(np.concatenate([step for step, _ in runs]))
    points = int(np.clip(len(steps) // len(runs) // FEWEST_A_POINT, 1, POINTS))
    starts = np.unique(steps[np.arange(points) * len(steps) // points])
    parts = [np.searchsorted(starts, step, side="right") - 1 for step, _ in runs]
    count = np.array([np.bincount(part, minlength=len(starts)) for part in parts])
    hits = np.array([np.bincount(part, run[1], len(starts)) for part, run in zip(parts, runs, strict=True)])
    middles = np.add.reduceat(steps.astype(float), np.searchsorted(steps, starts)) / count.sum(0)
    columns = np.array([hits.sum(0) / count.sum(0), *exact_bounds(hits.sum(0), count.sum(0))])
    if len(runs) > 1:
        between = mean_and_bounds((hits / np.where(count, count, np.nan)).T)
        columns = np.where((count > 0).sum(0) > 1, np.array(between), columns)
    rows = np.vstack([columns, middles]).T.tolist()
    return [Point(value, low, high, Covers.LOG, "measured", step=step) for value, low, high, step in rows]
