"""The boundary as numbers: where P(locked) crosses one half along each line of cells."""

from itertools import pairwise

import numpy as np
import xarray as xr

from entrench.models.records import Floats
from entrench.sim.sweep.axes import is_logarithmic

RESOLVED = 0.4  # If neighbours differ by more, a straight line between them says too little of where one half is.


def halves(places: Floats, values: Floats) -> Floats:
    """Return where a line of values crosses one half."""
    before = np.flatnonzero(np.diff(values >= 0.5))
    return np.asarray(places[before] + np.diff(places)[before] * (0.5 - values[before]) / np.diff(values)[before])


def _end(places: Floats, bound: Floats) -> float:
    """Return where a bound first reaches one half or, if the cells are too coarse to tell, the cell before."""
    before = np.argmax(np.diff(bound >= 0.5))
    return float(places[before] if abs(np.diff(bound)[before]) > RESOLVED else halves(places, bound)[0])


def line_crossings(places: Floats, value: Floats, low: Floats, high: Floats) -> list[tuple[float, float, float]]:
    """Return each crossing of a line of estimates, with the stretch round it in which their interval holds one half.

    Noise can cross several times between a cell that is surely below and one that is surely above: that is one
    crossing. An end of its interval is infinite if the line ends before any cell is sure.
    """
    sure = (low > 0.5) | (high < 0.5)
    found = []
    for first, last in pairwise(np.unique([0, *np.flatnonzero(sure), len(places) - 1])):
        if (value[first] >= 0.5) != (value[last] >= 0.5):
            stretch = slice(first, last + 1)
            leading, trailing = (low, high) if value[first] >= 0.5 else (high, low)
            start = _end(places[stretch], leading[stretch]) if sure[first] else -np.inf
            stop = _end(places[stretch][::-1], trailing[stretch][::-1]) if sure[last] else np.inf
            found.append((float(np.median(halves(places[stretch], value[stretch]))), start, stop))
    return found


def crossings(probability: xr.DataArray, along: str) -> xr.DataArray:
    """Replace the dimension `along` of estimates with `crossing`, in rising order. NaN fills lines with fewer."""
    ordered = probability.sortby(along).transpose(..., "bound", along)
    logarithmic, places = is_logarithmic(ordered[along]), ordered[along].to_numpy().astype(float)
    lines = ordered.to_numpy().reshape(-1, 3, len(places))
    each = [line_crossings(np.log(places) if logarithmic else places, *line) for line in lines]
    found = np.full((len(lines), max(1, *map(len, each)), 3), np.nan)
    for row, crossed in zip(found, each, strict=True):
        row[: len(crossed)] = np.reshape(crossed, (-1, 3))
    if logarithmic:
        found = np.where(np.isinf(found), found, np.exp(found))
    return xr.DataArray(
        found.reshape(*ordered.shape[:-2], -1, 3),
        ordered.isel({along: 0}, drop=True).coords,
        [*ordered.dims[:-2], "crossing", "bound"],
        attrs={"long_name": f"value of {along} at which P(locked) is one half", "along": along},
    )


def boundary_of(probability: xr.DataArray, keys: list[str]) -> xr.DataArray:
    """Return the crossings along whichever key has most lines that cross, or the last such key."""
    found = [crossings(probability, key) for key in reversed(keys)]
    return max(found, key=lambda each: float(each.isel(crossing=0, bound=0).notnull().mean()))
