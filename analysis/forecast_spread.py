"""The three uncertainties of a calibrated result, kept apart.

A draw's mean over `runs` runs varies between draws by  V(parameters) + V(between runs) / runs.  The second term is
known from the runs themselves, so it is taken out before an interval is put down to the parameters.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from entrench.analysis.stats.estimate import Covers, Estimate
from entrench.analysis.stats.intervals import TAIL, estimate, finished, in_parts, mean_difference, mean_share
from entrench.models.errors import InputError
from entrench.models.records import Floats
from entrench.sim.core.metrics import METRICS
from entrench.sim.execution.repeats import MEAN, MEDIAN, VARIANCE
from entrench.sim.storage import provenance

LEVEL = 0.9
ENDS = (1 - LEVEL) / 2, (1 + LEVEL) / 2


class Uncertainty(NamedTuple):
    """For `collapse_step`, `value` is a median, infinity is beyond the horizon, and `between_runs` is NaN."""

    value: xr.DataArray  # The mean over draws and runs.
    parameters: tuple[xr.DataArray, xr.DataArray]  # Where the mean of many runs lies. More data narrows this.
    between_runs: xr.DataArray  # The standard deviation of runs under one draw. Nothing narrows this.
    one_run: tuple[xr.DataArray, xr.DataArray]  # Where a single run lies, from both of these.
    monte_carlo: tuple[xr.DataArray, xr.DataArray]  # The 95% interval of `value`. More replicates narrow this.

    def estimate(self, covers: Covers = Covers.FIT) -> Estimate[xr.DataArray]:
        """Return `value` with one of its intervals: that of the parameters, of one run, or of the simulation."""
        ends = {Covers.FIT: self.parameters, Covers.ONE_RUN: self.one_run, Covers.SIMULATION: self.monte_carlo}
        found = Estimate(self.value, *ends[covers], covers, "calibrated")
        return found if covers is Covers.SIMULATION else replace(found, level=LEVEL)


def is_repeated(result: xr.Dataset) -> bool:
    """Return whether a result has several runs under each posterior draw."""
    return f"{MEAN}success_rate" in result


def by_draw(result: xr.Dataset, metric: str) -> xr.DataArray:
    """Return each draw's mean of a metric or, for the collapse step, its median."""
    return finished(result[MEDIAN + metric].fillna(np.inf) if METRICS[metric].kind == "step" else result[MEAN + metric])


def _ends(values: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """Return order statistics, which infinities survive. NaNs are left out."""
    ordered = values.copy(data=np.sort(values.to_numpy().astype(float), axis=values.get_axis_num("replicate")))
    last = (ordered.count("replicate") - 1).clip(0)
    low, high = (ordered.isel(replicate=np.rint(end * last).astype(int)).drop_vars("replicate") for end in ENDS)
    return low.drop_vars("done", errors="ignore"), high.drop_vars("done", errors="ignore")


def without_chance(total: Any, chance: Any, draws: Any) -> Any:
    """Return the part of the variance between draws' means that is due to the parameters."""
    # Below the difference's own standard error, the simulation cannot tell the variance from 0.
    return np.maximum(total - chance, chance * np.sqrt(2 / np.maximum(draws - 1, 1)))


def draw_means(values: ArrayLike, runs: int) -> tuple[Floats, float]:
    """Return each draw's mean, and the variance of one run about it, from `runs` rounds of the draws in a row."""
    rounds = np.ma.masked_invalid(np.asarray(values, float).reshape(runs, -1))
    spread = rounds.var(axis=0, ddof=1).mean() if runs > 1 else rounds.var(ddof=1)
    return rounds.mean(axis=0).compressed(), float(np.ma.filled(spread, np.nan))


def over_draws(
    values: ArrayLike, runs: int, *, scale: float = 1, signed: bool = False, widen: bool = True
) -> Estimate[float]:
    """Return the mean of values from 0 to `scale` or, if `signed`, of paired differences. NaNs are left out.

    With several `runs` of each posterior draw, the interval also holds the spread between draws, less what chance
    explains, unless `widen` is false.
    """
    means, variance = draw_means(values, runs)
    mean = (mean_difference if signed else mean_share)(means, scale=scale)
    if runs == 1 or not widen:
        return mean
    mean = replace(mean, covers=Covers.FIT_AND_SIMULATION, source="calibrated")
    if len(means) < 2 or not means.var() > 0:
        return mean
    total, chance = means.var(ddof=1), np.nan_to_num(variance) / runs
    from_draws = without_chance(total, chance, len(means))
    # The usual quantiles of a few dozen draws would hold a further draw only nine times in ten.
    reach = (np.quantile(means, [TAIL, 1 - TAIL], method="weibull") - mean.value) * np.sqrt(from_draws / total)
    below, above = np.hypot(reach, [mean.value - mean.low, mean.high - mean.value])
    return replace(mean, low=max(-scale * signed, mean.value - below), high=min(scale, mean.value + above))


def _from_parameters(means: xr.DataArray, chance: xr.DataArray, flags: bool) -> tuple[xr.DataArray, xr.DataArray]:
    count = means.count("replicate")
    mean = means.sum("replicate") / count.where(count > 0)
    total = ((means - mean) ** 2).sum("replicate") / (count - 1).where(count > 1)
    variance = without_chance(total, chance, count)
    if flags:  # The share of a few runs takes too few values for quantiles, so match a beta law's moments.
        inner = mean.clip(1e-9, 1 - 1e-9)
        weight = (inner * (1 - inner) / variance.clip(1e-18) - 1).clip(1e-3, 1e6)
        low, high = (xr.apply_ufunc(betaincinv, inner * weight, (1 - inner) * weight, end) for end in ENDS)
    else:
        low, high = (mean + (end - mean) * np.sqrt(variance / total.clip(1e-18)) for end in _ends(means))
    return low, high


def centre(result: xr.Dataset, metric: str) -> Estimate[xr.DataArray]:
    """Return the mean over all draws and runs, with its Monte Carlo interval."""
    if not is_repeated(result):
        raise InputError("This result does not repeat posterior draws. Make it with `forecast`, or `sweep --fit`.")
    plain = result[[name for name in map(str, result) if not name.startswith("draw_")]]
    return estimate(result, MEAN + metric) if MEAN + metric in result else estimate(plain, metric)


def uncertainty(result: xr.Dataset, metric: str = "unsafe_rate") -> Uncertainty:
    """Tell a fit's uncertainty from the luck of single runs, and from the simulation's own error.

    Parameters
    ----------
    result
        From `forecast`, or from `sweep` under a fit.
    metric
        The result to summarise.

    Returns
    -------
    Uncertainty
        For each cell, the `value`; the 90% intervals `parameters` and `one_run`, and the 95% interval `monte_carlo`,
        each as `(low, high)`; and the standard deviation `between_runs`.
    """
    return in_parts(result, lambda part: _uncertainty(part, metric))


def change_from(result: xr.Dataset, metric: str, cell: dict[str, Any]) -> Estimate[xr.DataArray]:
    """Return each cell's mean less that of the cell at these places, paired by draw.

    The interval is over the draws' own differences, so it keeps the luck of their few runs.
    """
    means = by_draw(result, metric).reset_coords(drop=True)
    changes = means - means.isel(cell, drop=True)
    count = changes.count("replicate")
    mean = changes.sum("replicate") / count.where(count > 0)
    return Estimate(mean, *_ends(changes), Covers.FIT_AND_SIMULATION, "calibrated", LEVEL)


def _uncertainty(result: xr.Dataset, metric: str) -> Uncertainty:
    value, low, high = centre(result, metric)
    means = by_draw(result, metric)
    if METRICS[metric].kind == "step":
        nothing = xr.full_like(value, np.nan)
        return Uncertainty(value, _ends(means), nothing, _ends(finished(result[metric].fillna(np.inf))), (low, high))
    variances = finished(result[VARIANCE + metric])
    within = variances.sum("replicate") / variances.count("replicate").where(variances.count("replicate") > 0)
    parameters = _from_parameters(means, within / provenance(result)["runs_per_draw"], METRICS[metric].kind == "flag")
    return Uncertainty(value, parameters, within**0.5, _ends(finished(result[metric])), (low, high))
