"""`boundary`: a sweep over two keys that spends its runs where P(locked) is near one half.

A survey covers every cell thinly. Each later round gives cells runs in proportion to Neyman's allocation, which
minimises the variance of the smoothed surface along the boundary as it is known so far. Every run has a replicate of
its own: paired cells would share their errors, and averaging neighbours would gain nothing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter, minimum_filter

from entrench.analysis.phases.crossings import boundary_of
from entrench.analysis.phases.runs import Space, bounded
from entrench.analysis.phases.smoothing import Surface, smooth, smoothers
from entrench.models.errors import InputError
from entrench.models.records import Floats
from entrench.models.scenario import Overrides, ScenarioLike
from entrench.sim import storage
from entrench.sim.output import writes
from entrench.sim.setup import FitLike
from entrench.sim.sweep.axes import is_logarithmic, read_axes

Counts = NDArray[np.int64]

ROUNDS = 6
SURVEY_SHARE = 1 / 6
FEWEST_RUNS = 4  # For a cell, on average. Half are the least survey that shows a cell's variance.
MOST_RUNS, MOST_VALUES = 10**7, 256


def _wanted(surface: Surface, locked: Counts, runs: Counts) -> NDArray[np.bool_]:
    """Mark the cells beside a crossing, those on an unknown side, and those whose own runs say the other side."""
    above, (_, low, high) = surface.value >= 0.5, surface.bounds
    beside = maximum_filter(above, 3) != minimum_filter(above, 3)
    disputed = np.where(above, 2 * locked < runs, 2 * locked > runs)
    return np.asarray(beside | disputed | ((low <= 0.5) & (high >= 0.5)).to_numpy())


def _allocate(need: Floats, runs: Counts, budget: int) -> Counts:
    """Share out `budget` runs among the cells that are short of their part of the total."""
    short = np.maximum(need / need.sum() * (runs[need > 0].sum() + budget) - runs, 0)
    reached = np.rint(np.cumsum(short) / short.sum() * budget).astype(np.int64)
    return np.asarray(np.diff(reached, prepend=0).reshape(runs.shape))


def search(
    count_locked: Callable[[Counts], Counts], across: Floats, up: Floats, budget: int
) -> tuple[Surface, Counts, Counts]:
    """Return the surface, and each cell's locked runs and runs. `count_locked` makes so many new runs in each cell."""
    choices = smoothers(across, up)
    runs = np.full((len(across), len(up)), max(2, int(budget * SURVEY_SHARE / len(across) / len(up))))
    locked = count_locked(runs)
    for rounds_left in range(ROUNDS, 0, -1):
        surface = smooth(choices, locked, runs)
        wanted = _wanted(surface, locked, runs)
        if not wanted.any():
            break
        need = np.sqrt(surface.smoother.influence(wanted.astype(float)) * surface.spread)
        more = _allocate(need, runs, (budget - int(runs.sum())) // rounds_left)
        locked, runs = locked + count_locked(more), runs + more
    return smooth(choices, locked, runs), locked, runs


def _check_axes(axes: dict[str, list[Any]]) -> None:
    if len(axes) != 2:
        raise InputError(f"--vary: the boundary needs two keys, not {len(axes)}. For any other number, use `phases`.")
    for key, values in axes.items():
        if not 3 <= len(values) <= MOST_VALUES:
            raise InputError(f"--vary: {key} needs from 3 to {MOST_VALUES} values, as in {key}=START:STOP:32.")


def _budget(runs: int | None, cells: int, replicates: int) -> int:
    budget = max(cells * replicates // 5, FEWEST_RUNS * cells) if runs is None else runs
    if not FEWEST_RUNS * cells <= budget <= MOST_RUNS:
        raise InputError(
            f"--runs should be from {FEWEST_RUNS * cells:,} ({FEWEST_RUNS} a cell) to {MOST_RUNS:,}, not {budget:,}. "
            "For fewer runs, use fewer values."
        )
    return budget


@writes(storage.stored("boundary"))
def boundary(
    scenario: ScenarioLike = None,
    *,
    vary: Overrides = None,
    set: Overrides = None,
    fit: FitLike = None,
    runs: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    out: storage.PathLike | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Find where P(locked) is one half, on the plane of two numeric keys, with an interval.

    Parameters
    ----------
    scenario, vary, set, fit, jobs, scheduler, progress
        As in `sweep`.
    runs
        The most runs in all. By default, a fifth of what `sweep` would make.
    out
        The netCDF file to write. With it, the same call resumes after an interrupt.

    Returns
    -------
    xarray.Dataset
        The `boundary`, the smoothed `p_locked`, and each cell's `runs` and `locked_runs`.
    """
    axes = read_axes(vary, scenario, set)
    _check_axes(axes)
    space = Space.open(scenario, axes, set, fit)
    space.setup.require_safety("This analysis")
    space.require_distinct_values()
    coordinates = {key: np.sort(values) for key, values in space.coordinates.items()}
    rows, columns = map(np.argsort, space.coordinates.values())
    for key, values in coordinates.items():
        if values.dtype.kind not in "iuf" or key.endswith("seed"):
            raise InputError(f"--vary: nothing lies between the values of {key}. Fix it with --set, or use `phases`.")
    across, up = (np.log(values) if is_logarithmic(values) else values.astype(float) for values in coordinates.values())
    budget, made = _budget(runs, across.size * up.size, space.setup.scenario.replicates), 0

    def count_locked(more: Counts) -> Counts:
        nonlocal made
        cells = np.repeat(np.arange(more.size), more.ravel())
        row, column = np.unravel_index(cells, more.shape)
        found = space.at(np.column_stack([rows[row], columns[column]]), made + np.arange(len(cells)), ["locked"])
        made += len(cells)
        return np.bincount(cells[found["locked"]], minlength=more.size).reshape(more.shape)

    with space.running(int(budget * space.steps.mean()), jobs, scheduler, out, progress) as space:
        surface, locked, spent = search(count_locked, across, up, budget)
        keys = list(axes)
        probability = bounded(surface.bounds.map(lambda part: xr.DataArray(part.to_numpy(), coordinates, keys)))
        variables = {
            "p_locked": probability.assign_attrs(long_name="P(locked), smoothed over neighbouring cells"),
            "boundary": boundary_of(probability, keys),
            "runs": (keys, spent, {"long_name": "runs made in the cell"}),
            "locked_runs": (keys, locked, {"long_name": "those of them that ended locked"}),
        }
        return space.finish(xr.Dataset(variables), "boundary", out, runs=budget, window=surface.smoother.width)
