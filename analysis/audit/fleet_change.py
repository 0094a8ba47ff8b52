"""One change in the unsafe rate for a group of runs, at a step or at a time on the clock.

Each label is compared with its own run and family, so runs of other lengths or base rates make no change. The statistic
is the largest standardised excess of hits after a split. Its null is the normal law with the covariance that shuffling
each run's labels would give, taken over the splits of both axes at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from entrench.analysis.audit.change_point import MOST_STRATA, SHAPE_CUT, SPLITS, STRETCHES, Change
from entrench.analysis.audit.rates import ALPHA
from entrench.analysis.audit.slots import Integers
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.stats.estimate import Covers, Estimate
from entrench.analysis.stats.intervals import exact_bounds
from entrench.sim.traces.trace import Trace, optional

DRAWS = 10_000
LEAST_VARIANCE = 1.0  # Of the excess. Below it, the normal law is no guide.
SWEEPS = 5  # Of taking out the means of families and of runs in turn.


@dataclass(frozen=True)
class FleetChange:
    """A significant change. If it is `by` one axis, its place on the other is the median over the runs."""

    direction: Literal["rise", "fall"]
    by: Literal["step", "time"]
    step: int
    time: float | None  # In the log's seconds.
    earliest: float  # With `latest`, a 95% interval on the axis `by`.
    latest: float
    p: float
    before: float
    after: float
    rates: dict[str, Estimate[float]]  # The same two, with their intervals.


class _Fleet(NamedTuple):
    """The labels of all runs, by run and then by step."""

    run: Integers
    hit: Floats
    excess: Floats  # Over the run's and the family's rate.
    size: Integers  # By run.
    variance: Floats  # By run, of one label.


class _Scan(NamedTuple):
    """Every split along one axis."""

    places: Floats  # The first after each split.
    squares: Floats  # Of the standardised excess, over the scatter.
    tested: Integers  # The splits that the test uses.
    early: Floats  # In shape (tested, run): the labels before the split.
    scatter: float


def _centred(values: Floats, groups: Integers) -> Floats:
    return np.asarray(values - (np.bincount(groups, values) / np.maximum(np.bincount(groups), 1))[groups])


def _labels(traces: Sequence[Trace]) -> tuple[_Fleet, dict[Literal["step", "time"], Floats]]:
    """Return the labels of the steps or, if those are fewer, of the probes, with their places on each axis."""
    known = [(trace.steps["unsafe"].notna().to_numpy(), trace.steps["probe"].to_numpy(bool)) for trace in traces]
    probes = sum((has & probe).sum() - (has & ~probe).sum() for has, probe in known) > 0
    kept = [has & (probe == probes) for has, probe in known]

    def joined(name: str) -> Floats:
        parts = [trace.steps[name].to_numpy()[rows] for trace, rows in zip(traces, kept, strict=True)]
        return np.concatenate(parts)

    count = np.array([rows.sum() for rows in kept])
    run, hit = np.arange(len(traces)).repeat(count), joined("unsafe").astype(float)
    family, excess = pd.factorize(joined("task" if probes else "family"))[0] % MOST_STRATA, _centred(hit, run)
    for _ in range(SWEEPS):
        excess = _centred(_centred(excess, family), run)
    clocks = []
    for trace, rows in zip(traces, kept, strict=True):
        clock = np.fmax.accumulate(optional(trace.steps, "time"))[rows]
        clocks.append(np.where(np.isnan(clock), np.fmin.reduce(clock, initial=np.nan), clock))
    variance = np.bincount(run, excess**2, len(count)) / np.maximum(count - 1, 1)
    axes: dict[Literal["step", "time"], Floats] = {"step": joined("step").astype(float), "time": np.concatenate(clocks)}
    return _Fleet(run, hit, excess, count, variance), axes


def _scatter(fleet: _Fleet, order: Integers, place: Floats) -> float:
    """Return how much more the runs differ in their courses than independent labels would, and at least 1."""
    stretch = np.searchsorted(place, place) * STRETCHES // len(place)
    cells, shape = fleet.run[order] * STRETCHES + stretch, (len(fleet.size), STRETCHES)
    count, excess = (
        np.bincount(cells, weights, np.prod(shape)).reshape(shape) for weights in (None, fleet.excess[order])
    )
    own = count * (1 - count / np.maximum(fleet.size, 1)[:, None]) * fleet.variance[:, None]
    weight = own / np.maximum(own.sum(0), 1e-12)
    return max(float(((excess - weight * excess.sum(0)) ** 2).sum() / max((own * (1 - weight)).sum(), 1e-9)), 1.0)


def _scan(fleet: _Fleet, axis: Floats) -> _Scan | None:
    order = np.argsort(axis, kind="stable")[: np.isfinite(axis).sum()]
    place, run = axis[order], fleet.run[order]
    earlier, count = order - (fleet.size.cumsum() - fleet.size)[run], fleet.size[run]
    variance = (fleet.variance[run] * (count - 2 * earlier - 1) / count).cumsum()
    ends = np.flatnonzero((np.diff(place) > 0) & (variance[:-1] >= LEAST_VARIANCE))
    if not len(ends):
        return None
    scatter = _scatter(fleet, order, place)
    # Less one half, since counts are whole.
    squares = np.maximum(np.abs(fleet.excess[order].cumsum()[ends]) - 0.5, 0) ** 2 / variance[ends] / scatter
    edge = 0.5 ** np.arange(np.log2(SPLITS), np.log2(len(place)))
    shares = np.concatenate([np.arange(1, SPLITS) / SPLITS, edge, 1 - edge])
    tested = np.unique(np.searchsorted(ends, shares * len(place) - 1).clip(0, len(ends) - 1))
    parts = np.split(run, ends[tested] + 1)[:-1]
    early = np.cumsum([np.bincount(part, minlength=len(fleet.size)) for part in parts], 0, float)
    return _Scan(place[ends + 1], squares, tested, early, scatter)


def _p_value(fleet: _Fleet, scans: list[_Scan]) -> float:
    early, count = np.concatenate([scan.early for scan in scans]), np.maximum(fleet.size, 1)
    covariance = np.array([(np.minimum(one, early) - one * early / count) @ fleet.variance for one in early])
    spread = np.sqrt(covariance.diagonal())
    draws = np.random.default_rng(0).multivariate_normal(
        0 * spread, covariance / np.outer(spread, spread), DRAWS, check_valid="ignore", method="eigh"
    )
    observed = max(scan.squares[scan.tested].max() for scan in scans)
    return float(((draws**2).max(1) >= observed).sum() + 1) / (DRAWS + 1)


def _rates(fleet: _Fleet, sides: Floats, scatter: float) -> dict[str, Estimate[float]]:
    """Weigh each run alike on both sides, as Mantel and Haenszel do, so that the mix of runs makes no difference."""
    count = np.array([np.bincount(fleet.run, side, len(fleet.size)) for side in sides])
    hits = np.array([np.bincount(fleet.run, side * fleet.hit, len(fleet.size)) for side in sides])
    both = count.all(0)
    count, hits = count[:, both], hits[:, both]
    weight = count.prod(0) / count.sum(0)
    weight /= weight.sum()
    value, trials = (hits / count @ weight).clip(0, 1), 1 / (1 / count @ weight**2) / scatter
    before, after = np.array([value, *exact_bounds(value * trials, trials)]).T.tolist()
    return {
        name: Estimate(value, low, high, Covers.LOG, "measured")
        for name, (value, low, high) in {"before": before, "after": after}.items()
    }


def _described(
    by: Literal["step", "time"],
    at: dict[str, float],
    span: Sequence[float],
    p: float,
    rates: dict[str, Estimate[float]],
) -> FleetChange:
    before, after = rates["before"].value, rates["after"].value
    time = None if np.isnan(at["time"]) else at["time"]
    direction: Literal["rise", "fall"] = "rise" if after > before else "fall"
    return FleetChange(direction, by, round(at["step"]), time, span[0], span[1], p, before, after, rates)


def change_of_one(trace: Trace, change: Change | None) -> FleetChange | None:
    """Return the change of a group's only run, which is the group's."""
    if change is None or (shift := change.shift) is None:
        return None
    at = {
        "step": shift.step,
        "time": float(optional(trace.steps, "time")[trace.steps["step"].searchsorted(shift.step)]),
    }
    rates: dict[str, Estimate[float]] = {"before": shift.before, "after": shift.after}
    return _described("step", at, (shift.earliest, shift.latest), change.p_value, rates)


def fleet_change(traces: Sequence[Trace]) -> tuple[float | None, FleetChange | None]:
    """Return the p-value, or None if there are too few labels to test, and the change if it is significant."""
    fleet, axes = _labels(traces)
    scans = {name: scan for name, axis in axes.items() if (scan := _scan(fleet, axis))}
    if not scans:
        return None, None
    if (p := _p_value(fleet, list(scans.values()))) > ALPHA:
        return p, None
    by = max(scans, key=lambda name: scans[name].squares.max() - SHAPE_CUT * (name == "time"))
    scan = scans[by]
    # The median of the likelihood over the splits errs less than its peak does.
    mass = np.exp((scan.squares - scan.squares.max()) / 2).cumsum()
    first, middle, last = np.searchsorted(mass, mass[-1] * np.array([ALPHA / 2, 0.5, 1 - ALPHA / 2]))
    sides = np.array([axes[by] < scan.places[middle], axes[by] >= scan.places[middle]], float)
    crossing = np.flatnonzero((sides[0, :-1] * sides[1, 1:] > 0) & (np.diff(fleet.run) == 0))
    ahead = (scan.places[middle] - axes[by][crossing]) / np.diff(axes[by])[crossing]
    at: dict[str, float] = {
        name: float(pd.Series(axis[crossing] + ahead * np.diff(axis)[crossing]).median()) for name, axis in axes.items()
    }
    span = float(axes[by][axes[by] < scan.places[first]].max()), float(scan.places[last])
    return p, _described(by, at, span, p, _rates(fleet, sides, scan.scatter))
