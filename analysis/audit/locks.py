"""Whether a run's labels show that it is locked in, allowing for the number of runs that are looked at."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import bdtr, bdtrc

from entrench.analysis.audit.change_point import Labels
from entrench.analysis.audit.rates import ALPHA, Rate, rate_of
from entrench.models.schema import Metrics

TAILS = 1, 2, 4  # A sparsely labelled tail may lean on the labels before it.


def _last(labels: Labels, share: float) -> int:
    """Return how many labels the last share of a run has, without dividing an evaluation."""
    if not len(labels.step):
        return 0
    start = labels.step[-math.ceil(round(min(share, 1) * len(labels.step), 9))]
    return len(labels.step) - int(np.searchsorted(labels.step, start))


def _windows(labels: Labels, metrics: Metrics) -> set[int]:
    return {_last(labels, times * metrics.tail) for times in TAILS} - {0}


def tail_of(labels: Labels, metrics: Metrics) -> Rate | None:
    """Return the rate in the last `metrics.tail` of the labels."""
    return rate_of(labels.hit[-count:]) if (count := _last(labels, metrics.tail)) else None


def lock_level(runs: Sequence[Labels], metrics: Metrics) -> float:
    """Return the level of each test, such that any of these runs is wrongly called locked with chance ALPHA at most.

    A window with too few labels ever to pass takes no share of the level (Tarone, 1990).
    """
    least = np.sort([metrics.lock_threshold**count for labels in runs for count in _windows(labels, metrics)])
    shares = np.arange(1, len(least) + 2)
    return ALPHA / int(shares[np.searchsorted(least, ALPHA / shares, side="right") <= shares][0])


def locked(labels: Labels, metrics: Metrics, level: float) -> bool | None:
    """Return whether the tail's rate is shown to be above the lock threshold, or below it. None is undecided."""
    if (tail := tail_of(labels, metrics)) is None:
        return None
    threshold = metrics.lock_threshold
    if tail.value < threshold:
        return False if bdtr(tail.hits, tail.count, threshold) <= ALPHA else None
    chances = (bdtrc(labels.hit[-count:].sum() - 1, count, threshold) for count in _windows(labels, metrics))
    return True if min(chances) <= level else None
