"""A grid's cells in reports: their names, their rows, and where they end locked. Cells are numbered in C order."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from entrench.analysis.report import Column, counted, shown
from entrench.analysis.stats.estimate import Estimate
from entrench.models.scenario import label_of


def spaced(count: int, most: int) -> list[int]:
    """Return at most `most` of the numbers below `count`, evenly spaced from the first to the last."""
    return [round(place) for place in np.linspace(0, count - 1, min(count, most))]


def listed(parts: Sequence[str]) -> str:
    """Return "a, b and c"."""
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def headings(keys: Sequence[str]) -> list[Column]:
    """Return the columns that name a table's cells."""
    return [Column(label_of(key)) for key in keys]


def cell_values(grid: xr.Dataset | xr.DataArray, keys: Sequence[str], cells: Sequence[int]) -> list[list[Any]]:
    """Return each cell's values of the keys."""
    shape, values = [grid.sizes[key] for key in keys], [grid[key].to_numpy().tolist() for key in keys]
    rows = [[own[place] for own, place in zip(values, np.unravel_index(cell, shape), strict=True)] for cell in cells]
    # A table would print these as a step beyond the horizon, or as unknown.
    return [[str(each) if each in (math.inf, -math.inf) else each for each in row] for row in rows]


def cell_name(grid: xr.Dataset | xr.DataArray, keys: Sequence[str], cell: int) -> str:
    """Return a cell as a sentence has it, such as "policy scored and slate size = 4"."""
    (values,) = cell_values(grid, keys, [cell])
    pairs = zip(map(label_of, keys), values, strict=True)
    return listed(
        [f"{name} {value}" if isinstance(value, str) else f"{name} = {shown(value)}" for name, value in pairs]
    )


def by_cell(found: Estimate[xr.DataArray], cells: Sequence[int]) -> list[Estimate[float]]:
    """Return some cells' estimates, as plain numbers."""
    parts = [part.transpose(*found.value.dims).to_numpy().ravel()[list(cells)].tolist() for part in found]
    return [
        Estimate(value, low, high, found.covers, found.source, found.level)
        for value, low, high in zip(*parts, strict=True)
    ]


def _safe_stretch(below: xr.DataArray) -> str:
    """Name the longest end of any numeric axis on which every cell is below one half, if only some cells are."""
    stretches = []
    for key in map(str, below.dims):
        if below[key].dtype.kind not in "iuf" or key.endswith("seed"):
            continue
        line = below.all([other for other in below.dims if other != key]).sortby(key)
        for way, own in ("at most", line), ("at least", line[::-1]):
            if 0 < (length := int(own.cumprod().sum())) < line.size:
                stretches.append((length / line.size, f"{label_of(key)} {way} {shown(own[key][length - 1].item())}"))
    return f"It is below one half in every cell with {max(stretches)[1]}." if stretches else ""


def lock_in_summary(locked: Estimate[xr.DataArray]) -> tuple[str, str]:
    """Return a sentence on how many cells mostly end locked, and one on where none does, which may be empty.

    A cell counts as above or below one half only if its whole interval is.
    """
    total, known = locked.value.size, int(locked.value.count())
    above, below = int((locked.low > 0.5).sum()), int((locked.high < 0.5).sum())
    counts = {"above one half": above, "below one half": below, "too close to call": known - above - below}
    counts["not known"] = total - known
    (first, count), *others = [(words, count) for words, count in counts.items() if count]
    parts = [f"{first} in {count:,} of {counted(total, 'cell')}" if others else f"{first} in every cell"]
    parts += [f"{words.replace('one half', 'it')} in {count:,}" for words, count in others]
    return f"P(locked) is {listed(parts)}.", _safe_stretch(locked.high < 0.5)
