"""Estimates over replicates, each with a 95% interval."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import betaincinv, stdtrit

from entrench.models.errors import InputError, suggestion
from entrench.sim.storage import provenance

LEVEL = 0.95
TAIL = (1 - LEVEL) / 2
MOST_AT_ONCE = 1 << 20
Parts = TypeVar("Parts", bound=tuple[Any, ...])


class Estimate(NamedTuple):
    value: xr.DataArray
    low: xr.DataArray
    high: xr.DataArray


def exact_bounds(hits: xr.DataArray, count: xr.DataArray | int) -> tuple[xr.DataArray, xr.DataArray]:
    """Clopper and Pearson's interval."""
    low = xr.apply_ufunc(betaincinv, np.maximum(hits, 1e-9), count - hits + 1, TAIL)
    high = xr.apply_ufunc(betaincinv, hits + 1, np.maximum(count - hits, 1e-9), 1 - TAIL)
    return low, high


def finished(values: xr.DataArray) -> xr.DataArray:
    """Blank the runs that a sweep in progress has not reached, and the cells that a forecast declined."""
    values = values.where(~values["declined"]) if "declined" in values.coords else values
    return values.where(values["done"]) if "done" in values.coords else values


def proportion(flags: xr.DataArray) -> Estimate:
    hits, count = finished(flags).sum("replicate"), finished(flags).count("replicate")
    count = count.where(count > 0)
    return Estimate(hits / count, *exact_bounds(hits, count))


def mean_and_bounds(shares: ArrayLike) -> tuple[Any, Any, Any]:
    """Student's interval for the mean of values between 0 and 1, along the last axis. NaNs are left out.

    If all values agree, it allows for the others that so few could have missed.
    """
    values = np.asarray(shares, float)
    known = np.count_nonzero(~np.isnan(values), axis=-1)
    count, freedom = np.where(known > 0, known, np.nan), np.where(known > 1, known - 1, np.nan)
    mean = np.nansum(values, axis=-1) / count
    half = stdtrit(freedom, 1 - TAIL) * np.sqrt(np.nansum((values - mean[..., None]) ** 2, axis=-1) / freedom / count)
    missed, varies = 1 - TAIL ** (1 / count), half > 1e-12
    low = np.where(varies, mean - half, mean * (1 - missed))
    return mean, low.clip(0, 1), np.where(varies, mean + half, mean + missed * (1 - mean)).clip(0, 1)


def mean_share(shares: xr.DataArray) -> Estimate:
    """The same over replicates."""
    return Estimate(
        *xr.apply_ufunc(mean_and_bounds, shares, input_core_dims=[["replicate"]], output_core_dims=[[]] * 3)
    )


def mean_difference(differences: xr.DataArray) -> Estimate:
    """The same for paired differences of such values."""
    return Estimate(*(2 * part - 1 for part in mean_share((differences + 1) / 2)))


def median_time(times: xr.DataArray) -> Estimate:
    """The median of times that are censored, as NaN, at one horizon. Infinity means beyond that horizon."""
    known = finished(times.fillna(np.inf)).transpose(..., "replicate")
    count = known.count("replicate")
    ordered = np.sort(known.to_numpy())
    # So many order statistics lie below the median with the stated confidence.
    sizes, inverse = np.unique(count, return_inverse=True)
    outers = [(betaincinv(ranks := np.arange(1, size + 1), size - ranks + 1, 1 - TAIL) <= 0.5).sum() for size in sizes]
    outer = count.copy(data=np.array(outers)[inverse].reshape(count.shape))

    def statistic(rank: xr.DataArray) -> xr.DataArray:
        places = rank.to_numpy()[..., None].clip(0, ordered.shape[-1] - 1)
        return count.copy(data=np.take_along_axis(ordered, places, -1)[..., 0])

    low, high = statistic(outer - 1).where(outer > 0, 0), statistic(count - outer).where(outer > 0, np.inf)
    return Estimate(*(part.where(count > 0) for part in (statistic((count - 1) // 2), low, high)))


def in_parts(result: xr.Dataset, summarise: Callable[[xr.Dataset], Parts]) -> Parts:
    """Summarise a large result a few cells at a time, so that a stored one is never all in memory."""
    runs = next(iter(result.values()))
    longest = max((name for name in runs.dims if name != "replicate"), key=runs.sizes.__getitem__, default=None)
    if runs.size <= MOST_AT_ONCE or longest is None or runs.sizes[longest] == 1:
        return summarise(result)
    step = max(1, runs.sizes[longest] * MOST_AT_ONCE // runs.size)
    starts = range(0, runs.sizes[longest], step)
    return _joined([in_parts(result.isel({longest: slice(at, at + step)}), summarise) for at in starts], longest)  # type: ignore[no-any-return]


def _joined(parts: list[Any], dimension: Hashable) -> Any:
    if isinstance(parts[0], xr.DataArray):
        return xr.concat(parts, dimension)
    fields = [_joined(list(field), dimension) for field in zip(*parts, strict=True)]
    return getattr(type(parts[0]), "_make", tuple)(fields)


def estimate(result: xr.Dataset, metric: str) -> Estimate:
    """Summarise one of a result's variables over its replicates, in the way that suits it."""
    if metric not in result.data_vars:
        known = [str(name) for name in result.data_vars]
        raise InputError(
            f"Unknown metric {metric!r}.{suggestion(metric, known) or ' Use one of: ' + ', '.join(known) + '.'}"
        )
    return in_parts(result, lambda part: _estimate(part, metric))


def _estimate(result: xr.Dataset, metric: str) -> Estimate:
    variable = result[metric].compute()
    variable = variable if metric.endswith("_step") else finished(variable)
    if metric.endswith("_wait"):
        horizon = result["steps"] if "steps" in result.coords else provenance(result)["scenario"]["steps"]
        return Estimate(*(part * horizon for part in mean_share(variable / horizon)))
    return (
        proportion(variable)
        if result[metric].dtype == bool or metric == "locked"
        else median_time(variable)
        if metric.endswith("_step")
        else mean_share(variable)
    )
