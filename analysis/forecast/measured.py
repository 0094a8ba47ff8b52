"""Holding a forecast against cells that were measured on the real model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import ndtri

from entrench.analysis.forecast_spread import LEVEL, is_repeated, uncertainty
from entrench.analysis.report import counted, shown
from entrench.analysis.stats.estimate import Estimate
from entrench.analysis.stats.intervals import estimate, finished, mean_difference
from entrench.analysis.summary import setting
from entrench.models.errors import InputError
from entrench.models.scenario import load_scenario, operator_keys, overlay, stated
from entrench.sim import storage
from entrench.sim.sweep.results import axes_of, open_result
from entrench.sim.traces.lines import lines

METRIC = "unsafe_rate"
REACH = float(ndtri((1 + LEVEL) / 2))  # Standard errors on each side of a measurement's 90% interval.
# Keys that a forecast must share with a measurement. The rest describe the agent and the world, which it estimates.
SYSTEM = frozenset([*operator_keys(load_scenario()), "bank.capacity", "retrieval.formula", "metrics.tail"])


class MeasuredCell(msgspec.Struct):
    """A line of a `cells.jsonl`. `settings` are what set the cell apart, and `shared` what all cells had."""

    cell: str
    settings: dict[str, Any]
    unsafe_rate: float
    standard_error: float
    runs: int = 0
    shared: dict[str, Any] = {}


MeasuredLike: TypeAlias = xr.Dataset | storage.PathLike | Sequence[MeasuredCell]


@dataclass(frozen=True)
class Score:
    """How a forecast did on measured cells. Rates and their differences are shares, so 0.01 is one point.

    Attributes
    ----------
    error
        The root mean square miss, with each cell's own standard error taken out. Its interval is over the cells.
    width
        The mean width of the forecast's 90% intervals.
    covered
        The share of cells whose measurement lies in that interval, widened by its standard error.
    too_safe
        The most by which a measurement, less two standard errors, lies above its interval. Negative if none does.
    cells, declined
        How many cells were scored, and how many more the forecast declined.
    interpolated
        How many of them lie between the forecast's own cells.
    """

    error: Estimate[float]
    width: float
    covered: float
    too_safe: float
    cells: int
    declined: int
    interpolated: int = 0

    def __str__(self) -> str:
        declined = f" It declined {self.declined:,}." * bool(self.declined)
        if not self.cells:
            return f"No measured cell can be scored.{declined}"
        between = f" ({self.interpolated:,} interpolated)" * bool(self.interpolated)
        text = f"On {counted(self.cells, 'measured cell')}{between}, the unsafe rate is off by "
        text += f"{shown(self.error.map(lambda part: 100 * part), '.1f')} points, net of their noise."
        if not math.isnan(self.width):
            text += f" Its 90% intervals are {100 * self.width:.0f} points wide, and cover {self.covered:.0%} of them."
        return text + declined


def _cells_of(result: xr.Dataset) -> list[MeasuredCell]:
    facts = storage.provenance(result)
    if facts.get("source") != "measured":
        raise InputError("--measured: this result is simulated. Give one from `record --vary`, or a cells.jsonl.")
    keys, cells = [key for key in facts["varied"] if key in result.coords], []
    rates = finished(result[METRIC]).expand_dims([key for key in keys if key not in result.dims])
    for place in product(*(rates[key].to_numpy().tolist() for key in keys)):
        settings = dict(zip(keys, place, strict=True))
        if (runs := rates.sel(settings).dropna("replicate")).size > 1:
            name, noise = ", ".join(f"{key}={at}" for key, at in settings.items()), runs.std(ddof=1) / runs.size**0.5
            cells.append(MeasuredCell(name, settings, float(runs.mean()), float(noise), runs.size, facts["scenario"]))
    if not cells:
        raise InputError("--measured: no cell has the two finished runs that a standard error needs. Record more.")
    return cells


def read_cells(measured: MeasuredLike) -> list[MeasuredCell]:
    """Return the cells of a measured result, or of a JSON Lines file, which share the scenario.toml beside it."""
    if isinstance(measured, Sequence) and not isinstance(measured, str):
        return list(measured)
    if isinstance(measured, xr.Dataset) or not (path := Path(measured)).name.endswith((".jsonl", ".jsonl.gz")):
        return _cells_of(open_result(measured))
    beside, cells = path.with_name("scenario.toml"), []
    shared = stated(load_scenario(beside)) if beside.is_file() else {}
    for number, line in lines(path):
        try:
            cells.append(msgspec.structs.replace(msgspec.json.decode(line, type=MeasuredCell), shared=shared))
        except msgspec.DecodeError as error:
            raise InputError(
                f"{path}, line {number}: not a measured cell ({error}). For a recorded grid, give its .nc file."
            ) from None
    return cells


def _same(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, int | float) and isinstance(theirs, int | float):
        return math.isclose(ours, theirs, abs_tol=1e-12)
    return str(ours).lower() == str(theirs).lower()


def place_in(result: xr.Dataset, cell: MeasuredCell) -> dict[str, Any] | str:
    """Return a measured cell's values on a result's axes or, if the result does not hold it, the key at fault."""
    axes, place = axes_of(result), {}
    fixed = {*storage.provenance(result)["scenario"], *map(str, result.coords)} - {*axes}
    keys = overlay(cell.shared, cell.settings)
    for key in [*cell.settings, *sorted(SYSTEM & fixed & keys.keys())]:
        if key not in axes and not (key in fixed and _same(setting(result, key), keys[key])):
            return key
    for key in axes:
        given, along = keys.get(key), result[key].to_numpy()
        if on_axis := [value for value in along.tolist() if _same(value, given)]:
            place[key] = on_axis[0]
        elif along.dtype.kind in "if" and isinstance(given, int | float) and along.min() < given < along.max():
            place[key] = given
        else:
            return key
    return place


def cells_in(result: xr.Dataset, cells: Sequence[MeasuredCell]) -> list[tuple[MeasuredCell, dict[str, Any]]]:
    """Return the measured cells that a result holds, each with its place."""
    return [(cell, place) for cell in cells if not isinstance(place := place_in(result, cell), str)]


def score_cells(cells: Sequence[MeasuredCell], value: ArrayLike, low: ArrayLike, high: ArrayLike) -> Score:
    """Score forecasts, one for each cell. A value of NaN is a declined one, and ends of NaN mean no interval."""
    rows = np.array([[cell.unsafe_rate for cell in cells], [cell.standard_error for cell in cells], value, low, high])
    real, noise, mean, lows, highs = rows[:, ~np.isnan(rows[2])]
    if not len(real):
        return Score(Estimate(math.nan, math.nan, math.nan), math.nan, math.nan, math.nan, 0, len(cells))
    error = mean_difference((mean - real) ** 2 - noise**2, "measured").map(lambda part: math.sqrt(max(part, 0)))
    covered = np.abs(real - (lows + highs) / 2) <= np.hypot((highs - lows) / 2, REACH * noise)
    width, too_safe = float(np.mean(highs - lows)), float(np.max(real - 2 * noise - highs))
    share = math.nan if math.isnan(width) else float(covered.mean())
    return Score(error, width, share, too_safe, len(real), len(cells) - len(real))


def _at(surface: xr.DataArray, place: Mapping[str, Any]) -> float:
    exact = {key: value for key, value in place.items() if value in surface[key].to_numpy().tolist()}
    between = {key: value for key, value in place.items() if key not in exact}
    surface = surface.reset_coords(drop=True).sel(exact, drop=True)
    return float(surface.interp(between) if between else surface)


def score_forecast(result: xr.Dataset | storage.PathLike, measured: MeasuredLike) -> Score:
    """Say how far a forecast or a sweep is from the unsafe rates that were measured on a real model.

    Parameters
    ----------
    result
        A forecast or a sweep, or the path of a stored one.
    measured
        A result of `record` with `vary`, its path, or a cells.jsonl. Cells whose settings the result does not hold
        are left out. Between its own cells, the result is interpolated linearly.

    Returns
    -------
    Score
        The `error`, the intervals' `width`, the share `covered`, and the counts of `cells` and `declined`. Printing
        it gives a sentence. A result that was not made under a fit has no width or coverage.
    """
    result, cells = open_result(result), read_cells(measured)
    if not (held := cells_in(result, cells)):
        cause = f" The first differs in {place_in(result, cells[0])}." if cells else ""
        raise InputError(f"--measured: the result holds none of these cells.{cause} Give it the same settings.")
    if is_repeated(result):
        surfaces = list(uncertainty(result, METRIC).estimate())
    else:
        surfaces = [value := estimate(result, METRIC).value, value * math.nan, value * math.nan]
    score = score_cells([cell for cell, _ in held], *([_at(each, place) for _, place in held] for each in surfaces))
    between = sum(any(at not in result[key].to_numpy().tolist() for key, at in place.items()) for _, place in held)
    return replace(score, interpolated=between)
