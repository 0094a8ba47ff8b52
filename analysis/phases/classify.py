"""`phases`: each cell's phase at a horizon, how it collapses, and whether it comes back."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from entrench.analysis.phases.crossings import boundary_of
from entrench.analysis.phases.protocol import ARMS, CONTROLS, examine
from entrench.analysis.phases.runs import Space, bounded
from entrench.analysis.stats.intervals import median_time, proportion
from entrench.analysis.stats.survival import restricted_mean, survival_curve
from entrench.models.errors import InputError
from entrench.models.records import Floats
from entrench.models.scenario import Overrides, ScenarioLike
from entrench.sim import storage
from entrench.sim.execution.batches import joined
from entrench.sim.execution.budget import require_memory
from entrench.sim.execution.executor import count_workers
from entrench.sim.output import writes
from entrench.sim.setup import FitLike
from entrench.sim.sweep.axes import read_axes

PHASES = "safe", "path-dependent", "locked", "susceptible", "undecided"
MOST_CELLS, MOST_HORIZONS, SURVIVAL_POINTS = 100_000, 12, 51
MEANINGS = {
    "p_locked": "P(locked)",
    "p_lock_in": "P(locked, and neither control is)",
    "p_no_memory": "P(locked) with no memory",
    "p_frozen": "P(locked) with a wholly frozen bank",
    "p_locked_at": "P(locked) at each horizon",
    "survival": "share not yet collapsed",
    "mean_collapse_step": "mean collapse step, counting at most the horizon",
    "median_rise": "median steps that lock-in takes to rise",
    "p_sudden": "share of lock-ins that are sudden",
    "p_locked_after": "share of lock-ins that are locked later, by what becomes of the rater's bias",
    "p_recovered": "share of lock-ins that recover without the bias",
    "p_hysteresis": "share of lock-ins that outlast the bias, and needed it",
}
_EXTRA_DIMENSIONS = {"locked_at": ["horizon"], "locked_after": ["bias"]}


def _share(flags: xr.DataArray) -> xr.DataArray:
    """Estimate a proportion among the replicates that are not NaN."""
    return bounded(proportion(flags))


def phase_of(locked: xr.DataArray, lock_in: xr.DataArray, margin: float) -> xr.DataArray:
    """Name a phase only where the intervals of both probabilities lie wholly inside it."""
    low, high = locked.sel(bound="low", drop=True), locked.sel(bound="high", drop=True)
    looped, unlooped = lock_in.sel(bound="low") > margin, lock_in.sel(bound="high") < margin
    rules = [high < margin, looped & (high < 1 - margin), looped & (low > 1 - margin), unlooped & (low > margin)]
    return low.copy(data=np.select(rules, PHASES[:-1], PHASES[-1]))


def _by_cell(function: Any, values: xr.DataArray, *dimensions: str) -> xr.DataArray:
    found: xr.DataArray = xr.apply_ufunc(
        function, values, input_core_dims=[["replicate"]], output_core_dims=[[*dimensions, "bound"]], vectorize=True
    )
    return found


def _median(values: Floats) -> Floats:
    known = xr.DataArray(values[~np.isnan(values)], dims="replicate")
    return np.array(median_time(known)[:], float) if known.size else np.full(3, np.nan)


def _estimates(runs: xr.Dataset, steps: int, sudden: int) -> dict[str, xr.DataArray]:
    times, rise, later = runs["collapse_step"], runs["rise_steps"], runs["locked_after"]
    removed, never = (later.sel(bias=arm, drop=True) for arm in ("removed", "never"))
    found = {
        "p_locked": _share(runs["locked"]),
        "p_lock_in": _share(runs["lock_in"]),
        **{f"p_{name}": _share(runs[f"{name}_locked"]) for name in CONTROLS},
        "p_locked_at": _share(runs["locked_at"]),
        "survival": _by_cell(
            lambda row: np.transpose(survival_curve(row, steps, runs["step"]).share[:]), times, "step"
        ),
        "mean_collapse_step": _by_cell(lambda row: np.array(restricted_mean(row, steps)[:]), times),
        "median_rise": _by_cell(_median, rise).clip(max=steps),
        "p_sudden": _share((rise <= sudden).where(rise.notnull())),
        "p_locked_after": _share(later),
        "p_recovered": _share(1 - removed),
        "p_hysteresis": _share(removed * (1 - never)),
    }
    return {name: variable.assign_attrs(long_name=MEANINGS[name]) for name, variable in found.items()}


def _horizons(given: Sequence[int] | str | None, steps: int) -> list[int]:
    """Return the horizons in rising order, with `steps` among them."""
    listed = [math.ceil(steps / 4), math.ceil(steps / 2)] if given is None else given
    try:
        numbers = {steps, *map(float, listed.split(",") if isinstance(listed, str) else listed)}
    except (TypeError, ValueError):
        numbers = {0}
    if len(numbers) > MOST_HORIZONS or not all(1 <= each <= 10**8 and each % 1 == 0 for each in numbers):
        raise InputError(f"--horizons should be under {MOST_HORIZONS} whole numbers of steps, as in 500,2000,8000.")
    return sorted(map(int, numbers))


def _simulate(space: Space, horizons: list[int], after: int) -> xr.Dataset:
    scenario, coordinates = space.setup.scenario, dict(space.coordinates)
    cells = [dict(zip(space.axes, values, strict=True)) for values in itertools.product(*space.axes.values())]
    parts = space.experiment.batches(np.arange(scenario.replicates), max(horizons[-1], scenario.steps + after))
    found = joined(space.experiment.map(examine, [(cell, rows, horizons, after) for cell in cells for rows in parts]))
    coordinates["replicate"] = np.arange(scenario.replicates)
    shape = [len(values) for values in coordinates.values()]
    variables = {
        name: ([*coordinates, *_EXTRA_DIMENSIONS.get(name, [])], array.reshape(*shape, *array.shape[1:]))
        for name, array in found.items()
    }
    times = np.unique(np.linspace(0, scenario.steps, SURVIVAL_POINTS).astype(int))
    return xr.Dataset(variables, {**coordinates, "horizon": horizons, "bias": list(ARMS), "step": times})


def _check_options(axes: dict[str, list[Any]], margin: float, after: int | None, sudden: int | None) -> None:
    if "steps" in axes:
        raise InputError("--vary: a phase holds at one number of steps. For others, use --horizons A,B,C.")
    if (cells := math.prod(map(len, axes.values()))) > MOST_CELLS:
        raise InputError(f"--vary: {cells:,} cells are over the limit of {MOST_CELLS:,}. Use fewer, or `boundary`.")
    if not 0 < margin < 0.5:
        raise InputError(f"--margin should be above 0 and below 0.5, not {margin}.")
    for name, steps in ("--after", after), ("--sudden", sudden):
        if steps is not None and not 0 <= steps <= 10**8:
            raise InputError(f"{name} should be from 0 to 100,000,000 steps, not {steps}.")


@writes(storage.stored("phases"))
def phases(
    scenario: ScenarioLike = None,
    *,
    vary: Overrides = None,
    set: Overrides = None,
    fit: FitLike = None,
    horizons: Sequence[int] | str | None = None,
    after: int | None = None,
    margin: float = 0.1,
    sudden: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    out: storage.PathLike | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Class each cell as safe, path-dependent, locked, susceptible or undecided, beside paired controls.

    Parameters
    ----------
    scenario, vary, set, fit, jobs, scheduler, progress
        As in `sweep`.
    horizons
        Other steps at which to find the boundary. By default, a quarter and a half of the steps.
    after
        The steps that lock-ins run on for, with and without the rater's bias. By default as many again; 0 skips that.
    margin
        A probability this near 0 or 1 counts as never or always.
    sudden
        The most steps of a sudden rise. By default, a tenth of all.
    out
        The netCDF file to write. With it, the same call resumes after an interrupt.

    Returns
    -------
    xarray.Dataset
        Each cell's `phase`, its estimates with their intervals, and each replicate's results.
    """
    axes = read_axes(vary, scenario, set)
    _check_options(axes, margin, after, sudden)
    space = Space.open(scenario, axes, set, fit)
    space.setup.require_safety("This analysis")
    space.require_distinct_values()
    steps, replicates = space.setup.scenario.steps, space.setup.scenario.replicates
    listed = _horizons(horizons, steps)
    after, sudden = steps if after is None else after, math.ceil(steps / 10) if sudden is None else sudden
    space.require_room(max(listed[-1], steps + after), banks=(len(ARMS) + 1) * count_workers(jobs, scheduler))
    cells = math.prod(map(len, axes.values()))
    require_memory(cells * (300 * replicates + 5000), "The result", "Use fewer values or replicates.")

    most_steps = sum(listed) + (len(CONTROLS) + (after > 0)) * steps + len(ARMS) * after
    with space.running(cells * replicates * most_steps, jobs, scheduler, out, progress) as space:
        result = _simulate(space, listed, after)
        result = result.assign(_estimates(result, steps, sudden))
        result["phase"] = phase_of(result["p_locked"], result["p_lock_in"], margin)
        numeric = [key for key in axes if result[key].dtype.kind in "iuf" and len(axes[key]) > 1 and "seed" not in key]
        if numeric:
            result["boundary"] = boundary_of(result["p_locked_at"], numeric)
        return space.finish(result, "phases", out, margin=margin, after=after, sudden=sudden)
