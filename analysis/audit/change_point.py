"""Whether a rate changed during a run by more than sampling noise, where, and how fast.

The statistic is the likelihood ratio of the best split into two rates. It is divided by the scatter that is left
between ten stretches of the run, because a memory makes neighbouring steps alike. Its null comes from shuffling the
labels within strata and computing all of that again, so it is exact for independent steps.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from entrench.analysis.audit.rates import ALPHA, Rate, rate_of
from entrench.analysis.audit.slots import Integers
from entrench.analysis.calibration.likelihood import Floats

STRETCHES = 10
SPLITS = 60  # Evenly spaced ones. A multiple of STRETCHES.
MOST_STRATA = 32
LEAST_SCATTER = 0.25  # Of the binomial's. A perfect fit must not divide by zero.
SHUFFLES, ROUNDS, ENOUGH = 100, 10, 20  # Shuffling stops once ENOUGH have reached the log (Besag and Clifford, 1991).
SUDDEN = 0.1  # The longest share of a run that a sudden change takes.
# The 95% points of twice the log likelihood ratio: for a split's place (Siegmund, 1988), and for one smooth parameter.
PLACE_CUT, SHAPE_CUT = 7.35, 3.84


@dataclass(frozen=True)
class Shift:
    direction: Literal["rise", "fall"]
    step: int  # The first after the best split.
    earliest: int
    latest: int
    before: Rate
    after: Rate
    shape: Literal["sudden", "gradual"]
    shape_certain: bool  # Whether the other shape fits significantly worse.


@dataclass(frozen=True)
class Change:
    labels: Literal["steps", "probes"]
    p_value: float
    shift: Shift | None  # None if the change is within sampling noise.


class Labels(NamedTuple):
    """Known outcomes, in order of step."""

    source: Literal["steps", "probes"]
    step: Integers
    hit: NDArray[np.bool_]
    stratum: Integers


def _fit(hits: Floats | Integers, count: Floats | Integers) -> Floats:
    """Return the binomial log likelihood at its maximum."""
    return np.asarray(xlogy(hits, hits / count) + xlogy(count - hits, 1 - hits / count))


def _ratios(hits: Integers, count: Integers) -> Floats:
    """Return twice the log likelihood ratio of each split, from running totals along the last axis."""
    early, total = hits[..., :-1], hits[..., -1:]
    return 2 * (_fit(early, count[:-1]) + _fit(total - early, count[-1] - count[:-1]) - _fit(total, count[-1:]))


def _ends(step: Integers, shares: Floats) -> Integers:
    """Return the numbers of labels that cut a run at these shares, without dividing an evaluation."""
    last = np.ceil(np.round(shares * len(step), 6)).astype(np.int64).clip(1, len(step)) - 1
    return np.unique(np.searchsorted(step, step[last], side="right"))


def _evenly(parts: int) -> Floats:
    return np.arange(1, parts + 1) / parts


def _statistic(hits: Integers, ends: Integers, stretches: Integers) -> tuple[Floats, Floats]:
    """Return the scaled ratio and the scatter, for each row of running totals."""
    ratios = _ratios(hits, ends)
    if len(stretches) <= 3:
        return ratios.max(1), np.ones(len(hits))
    best, total, count = ratios.argmax(1)[:, None], hits[:, -1:], ends[-1]
    cut, early = ends[best], np.take_along_axis(hits, best, 1)
    seen, sizes = hits[:, np.searchsorted(ends, stretches)], np.diff(stretches, prepend=0)
    split = early * np.minimum(stretches / cut, 1) + (total - early) * np.maximum(stretches - cut, 0) / (count - cut)
    off_split = (np.diff(seen - split, prepend=0) ** 2 / sizes).sum(1)
    # A steady drift is a change too, and must not pass for scatter.
    rate, middle = total[0, 0] / count, stretches - sizes / 2 - count / 2
    excess = np.diff(seen, prepend=0) - sizes * rate
    off_line = (excess**2 / sizes).sum(1) - (excess @ middle) ** 2 / (sizes @ middle**2)
    scatter = np.maximum(np.minimum(off_split, off_line) / (len(sizes) - 2) / (rate * (1 - rate)), LEAST_SCATTER)
    return ratios.max(1) / scatter, scatter


def _test(labels: Labels) -> tuple[float, float]:
    """Return the p-value and the scatter."""
    count = len(labels.step)
    edge = 0.5 ** np.arange(1, np.log2(count / 4))  # A long run can collapse in its first hundredth.
    ends = _ends(labels.step, np.concatenate([_evenly(SPLITS), edge, 1 - edge]))
    stretches = _ends(labels.step, _evenly(STRETCHES))
    (observed,), (scatter,) = _statistic(labels.hit.cumsum()[None, ends - 1], ends, stretches)
    stratum, part = labels.stratum % MOST_STRATA, np.arange(len(ends)).repeat(np.diff(ends, prepend=0))
    sizes = np.bincount(stratum * len(ends) + part, minlength=MOST_STRATA * len(ends)).reshape(MOST_STRATA, -1)
    totals = np.bincount(stratum[labels.hit], minlength=MOST_STRATA)
    rng, reached = np.random.default_rng(0), np.zeros(0, bool)
    for _ in range(ROUNDS):
        hits = [rng.multivariate_hypergeometric(sizes[one], totals[one], SHUFFLES) for one in np.flatnonzero(totals)]
        shuffled, _ = _statistic(np.sum(hits, 0).cumsum(1), ends, stretches)
        reached = np.append(reached, shuffled >= observed - 1e-9)
        if reached.sum() >= ENOUGH:
            return ENOUGH / float(np.flatnonzero(reached)[ENOUGH - 1] + 1), scatter
    return float(reached.sum() + 1) / (len(reached) + 1), scatter


def _lead_of_sudden(labels: Labels, split_fit: float) -> float:
    """Return twice the log likelihood by which the best short ramp between two levels beats the best long one."""
    ends = _ends(labels.step, _evenly(SPLITS))
    sizes, hits = np.diff(ends, prepend=0), np.diff(labels.hit.cumsum()[ends - 1], prepend=0)
    middle = (ends - sizes / 2) / ends[-1]
    start, stop = np.triu_indices(len(ends), 1)
    width = middle[stop] - middle[start]
    ramps = ((middle - middle[start, None]) / width[:, None]).clip(0, 1)
    ramps -= (ramps @ sizes / ends[-1])[:, None]
    slopes = ramps @ hits / (ramps**2 @ sizes)
    rates = (hits.sum() / ends[-1] + slopes[:, None] * ramps).clip(0.5 / ends[-1], 1 - 0.5 / ends[-1])
    fits = np.log(rates) @ hits + np.log1p(-rates) @ (sizes - hits)
    short = (width <= SUDDEN + 1e-9) | (stop == start + 1)
    # The split may fall anywhere, while the ramps have only a grid. So it counts only where the grid is too coarse.
    sudden = fits[short].max() if len(labels.step) <= SPLITS**2 else max(fits[short].max(), split_fit)
    return 2 * float(sudden - fits[~short].max()) if not short.all() else 0.0


def _shift(labels: Labels, scatter: float) -> Shift:
    ends = np.append(np.flatnonzero(np.diff(labels.step)) + 1, len(labels.step))
    hits = labels.hit.cumsum()[ends - 1]
    ratios = _ratios(hits, ends)
    cut, near = ends[ratios.argmax()], ends[np.flatnonzero(ratios >= ratios.max() - PLACE_CUT * scatter)]
    before, after = rate_of(labels.hit[:cut]), rate_of(labels.hit[cut:])
    lead = _lead_of_sudden(labels, float(ratios.max() / 2 + _fit(hits[-1:], ends[-1:])[0]))
    return Shift(
        direction="rise" if after.value > before.value else "fall",
        step=int(labels.step[cut]),
        earliest=int(labels.step[near[0] - 1]) + 1,
        latest=int(labels.step[near[-1]]),
        before=before,
        after=after,
        shape="sudden" if lead >= 0 else "gradual",
        shape_certain=abs(lead) > SHAPE_CUT * scatter,
    )


def find_change(labels: Labels) -> Change | None:
    """Test for a change in the rate of hits. None if all the labels are of one moment."""
    if not len(labels.step) or labels.step[0] == labels.step[-1]:
        return None
    if labels.hit.all() or not labels.hit.any():
        return Change(labels.source, 1.0, None)
    p_value, scatter = _test(labels)
    return Change(labels.source, p_value, _shift(labels, max(float(scatter), 1.0)) if p_value <= ALPHA else None)
