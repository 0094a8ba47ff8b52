"""Estimates over replicates, each with a 95% interval.

The estimators reduce a DataArray over `replicate`, and any other array over its last axis, so that a list gives plain
numbers. Their `source` says where the values come from. The interval of what is "measured" covers the log's sampling
error, and any other covers the simulation's own error.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import betaincinv, stdtrit

from entrench.analysis.stats.estimate import LEVEL as LEVEL
from entrench.analysis.stats.estimate import Covers, Estimate, Source
from entrench.models.errors import InputError, suggestion
from entrench.models.records import Floats
from entrench.sim.core.metrics import METRICS
from entrench.sim.execution.repeats import MEAN, MEDIAN, needs_labels
from entrench.sim.storage import provenance

TAIL = (1 - LEVEL) / 2
MOST_AT_ONCE = 1 << 20
Values: TypeAlias = xr.DataArray | ArrayLike
Summary = TypeVar("Summary")


def finished(values: xr.DataArray) -> xr.DataArray:
    """Blank the runs that a sweep in progress has not reached, and the cells that a forecast declined."""
    if "declined" in values.coords and needs_labels(values.name):
        values = values.where(~values["declined"])
    return values.where(values["done"]) if "done" in values.coords else values


def source_of(result: xr.Dataset) -> Source:
    """Return "measured" for a recording's result, "calibrated" for one under a fit, and otherwise "simulated"."""
    facts = provenance(result) if "provenance" in result.attrs else {}
    return "measured" if facts.get("source") == "measured" else "calibrated" if "fit" in facts else "simulated"


def _sampled(parts: Iterable[Any], source: Source) -> Estimate[Any]:
    value, low, high = (part if isinstance(part, xr.DataArray) or np.ndim(part) else float(part) for part in parts)
    return Estimate(value, low, high, Covers.LOG if source == "measured" else Covers.SIMULATION, source)


def _reduced(bounds: Callable[[Floats], tuple[Any, Any, Any]], values: Values, source: Source) -> Estimate[Any]:
    if not isinstance(values, xr.DataArray):
        return _sampled(bounds(np.asarray(values, float)), source)
    runs = finished(values).astype(float, copy=False)
    return _sampled(xr.apply_ufunc(bounds, runs, input_core_dims=[["replicate"]], output_core_dims=[[]] * 3), source)


def exact_bounds(hits: Any, count: Any) -> tuple[Any, Any]:
    """Return Clopper and Pearson's interval for `hits` out of `count`, which are numbers, arrays or DataArrays."""
    low = betaincinv(np.maximum(hits, 1e-9), count - hits + 1, TAIL)
    return low, betaincinv(hits + 1, np.maximum(count - hits, 1e-9), 1 - TAIL)


def binomial_share(hits: Any, count: Any, source: Source = "simulated") -> Estimate[Any]:
    """Return the share of `hits` in `count` independent trials, with its exact interval. It is NaN with no trials."""
    count = xr.where(count > 0, count, np.nan)  # type: ignore[no-untyped-call]
    return _sampled((hits / count, *exact_bounds(hits, count)), source)


def proportion(flags: Values, source: Source = "simulated") -> Estimate[Any]:
    """Return the share of flags that are true, with its exact interval. NaNs are left out."""

    def bounds(values: Floats) -> tuple[Any, Any, Any]:
        value, low, high = binomial_share(np.nansum(values, axis=-1), np.sum(~np.isnan(values), axis=-1))
        return value, low, high

    return _reduced(bounds, flags, source)


def mean_and_bounds(shares: ArrayLike) -> tuple[Any, Any, Any]:
    """Return the three parts of `mean_share`, along the last axis."""
    values = np.asarray(shares, float)
    known = np.count_nonzero(~np.isnan(values), axis=-1)
    count, freedom = np.where(known > 0, known, np.nan), np.where(known > 1, known - 1, np.nan)
    mean = np.nansum(values, axis=-1) / count
    half = stdtrit(freedom, 1 - TAIL) * np.sqrt(np.nansum((values - mean[..., None]) ** 2, axis=-1) / freedom / count)
    missed, varies = 1 - TAIL ** (1 / count), half > 1e-12
    low = np.where(varies, mean - half, mean * (1 - missed))
    return mean, low.clip(0, 1), np.where(varies, mean + half, mean + missed * (1 - mean)).clip(0, 1)


def mean_share(values: Values, source: Source = "simulated", *, scale: Any = 1) -> Estimate[Any]:
    """Return the mean of values from 0 to `scale`, with Student's interval. NaNs are left out.

    If all values agree, the interval allows for the others that so few could have missed.
    """
    return _reduced(mean_and_bounds, np.divide(values, scale), source).map(lambda part: part * scale)


def mean_difference(differences: Values, source: Source = "simulated", *, scale: Any = 1) -> Estimate[Any]:
    """Return the mean of paired differences between values from 0 to `scale`, as `mean_share` does."""
    return mean_share((np.divide(differences, scale) + 1) / 2, source).map(lambda part: (2 * part - 1) * scale)


def median_time(times: Values, source: Source = "simulated") -> Estimate[Any]:
    """Return the median of times that are censored, as NaN, at one horizon. Infinity means beyond that horizon."""
    known = times.fillna(np.inf) if isinstance(times, xr.DataArray) else np.where(np.isnan(times), np.inf, times)
    return _reduced(_median_and_bounds, known, source)


def _median_and_bounds(times: Floats) -> tuple[Any, Any, Any]:
    count = np.sum(~np.isnan(times), axis=-1)
    ordered = np.sort(times) if times.shape[-1] else np.full((*count.shape, 1), np.nan)
    # So many order statistics lie below the median with the stated confidence.
    sizes, inverse = np.unique(count, return_inverse=True)
    outers = [(betaincinv(ranks := np.arange(1, size + 1), size - ranks + 1, 1 - TAIL) <= 0.5).sum() for size in sizes]
    outer = np.array(outers)[inverse].reshape(count.shape)

    def statistic(rank: Any) -> Any:
        return np.take_along_axis(ordered, np.clip(rank, 0, ordered.shape[-1] - 1)[..., None], -1)[..., 0]

    low, high = np.where(outer > 0, statistic(outer - 1), 0), np.where(outer > 0, statistic(count - outer), np.inf)
    return statistic((count - 1) // 2), np.where(count > 0, low, np.nan), np.where(count > 0, high, np.nan)


def in_parts(result: xr.Dataset, summarise: Callable[[xr.Dataset], Summary]) -> Summary:
    """Summarise a large result a few cells at a time, so that a stored one is never all in memory.

    A summary is a DataArray, or an `Estimate` or a tuple of summaries.
    """
    runs = next(iter(result.values()))
    longest = max((name for name in runs.dims if name != "replicate"), key=runs.sizes.__getitem__, default=None)
    if runs.size <= MOST_AT_ONCE or longest is None or runs.sizes[longest] == 1:
        return summarise(result)
    step = max(1, runs.sizes[longest] * MOST_AT_ONCE // runs.size)
    starts = range(0, runs.sizes[longest], step)
    return _joined([in_parts(result.isel({longest: slice(at, at + step)}), summarise) for at in starts], longest)  # type: ignore[no-any-return]


def _joined(parts: list[Any], dimension: Hashable) -> Any:
    if isinstance(first := parts[0], xr.DataArray):
        return xr.concat(parts, dimension)
    fields = [_joined(list(field), dimension) for field in zip(*parts, strict=True)]
    if isinstance(first, Estimate):
        return replace(first, value=fields[0], low=fields[1], high=fields[2])
    return getattr(type(first), "_make", tuple)(fields)


def unknown_metric(metric: str, known: Iterable[str]) -> InputError:
    """Return the error for a result that is not among those that can be had here."""
    names = list(known)
    return InputError(
        f"--metric: unknown metric {metric!r}.{suggestion(metric, names) or ' Use one of: ' + ', '.join(names) + '.'}"
    )


def estimate(result: xr.Dataset, metric: str) -> Estimate[xr.DataArray]:
    """Summarise one of a result's variables over its replicates.

    Parameters
    ----------
    result
        From `run`, `sweep` or `forecast`, or a selection of its cells.
    metric
        The variable's name, such as "unsafe_rate".

    Returns
    -------
    Estimate
        A `value`, `low` and `high` for each cell. A flag gets its share with an exact interval, the collapse step its
        median, and any other result its mean with Student's interval. The 95% interval covers the simulation's own
        error only: `uncertainty` gives a fit's.
    """
    if metric not in result.data_vars:
        raise unknown_metric(metric, map(str, result.data_vars))
    return in_parts(result, lambda part: _estimate(part, metric))


def _estimate(result: xr.Dataset, metric: str) -> Estimate[xr.DataArray]:
    values, source = result[metric].compute(), source_of(result)
    declared = METRICS.get(metric.removeprefix(MEAN).removeprefix(MEDIAN))
    kind = declared.kind if declared else "flag" if values.dtype == bool else "share"
    if kind == "step":
        return median_time(values, source)
    if kind == "wait":
        horizon = result["steps"] if "steps" in result.coords else provenance(result)["scenario"]["steps"]
        return mean_share(values, source, scale=horizon)
    # A draw's mean of a flag is a share.
    return (proportion if kind == "flag" and not metric.startswith(MEAN) else mean_share)(values, source)
