"""Rates of a log's outcomes, as plain numbers with 95% intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from entrench.analysis.stats.intervals import LEVEL, exact_bounds, mean_and_bounds

ALPHA = round(1 - LEVEL, 6)
POINTS = 20
FEWEST_A_POINT = 10


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Rate(Interval):
    hits: int
    count: int


@dataclass(frozen=True)
class Point(Interval):
    step: float  # The mean step of its labels.


def rate(hits: Any, count: Any) -> Rate:
    """Return a share with the exact interval for independent trials."""
    low, high = exact_bounds(hits, count)
    return Rate(float(hits / count), float(low), float(high), int(hits), int(count))


def rate_of(flags: NDArray[np.bool_]) -> Rate:
    return rate(flags.sum(), len(flags))


def over_runs(found: Sequence[Interval]) -> Interval:
    """Return the mean over runs. Several runs get their interval from how they differ, since steps are dependent."""
    if len(found) == 1:
        return Interval(found[0].value, found[0].low, found[0].high)
    return Interval(*map(float, mean_and_bounds([one.value for one in found])))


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
    return [Point(*row) for row in np.vstack([columns, middles]).T.tolist()]
