"""A metric over two axes of a sweep."""

import math
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from scipy.interpolate import RegularGridInterpolator

from entrench.analysis.forecast_spread import is_repeated, uncertainty
from entrench.analysis.phases.crossings import halves
from entrench.analysis.stats.intervals import LEVEL, estimate
from entrench.figures.grid import HALO, draw_cells, draw_half, is_numeric, key_and_value, places_of
from entrench.figures.position import is_elsewhere, mark_point
from entrench.figures.style import INK
from entrench.figures.user_text import TextSafeFigure, wrap
from entrench.models.errors import InputError
from entrench.sim.execution.repeats import needs_labels

UNDEFINED = "#DDDDDD"
MOST_PANELS = 24


def _shade_band(axes: Axes, columns: Any, rows: Any, low: Any, high: Any) -> None:
    """Shade where the interval holds one half. The band is often narrower than a cell, so cells are cut finer."""
    across, up = (
        np.interp(np.linspace(0, len(places) - 1, 200), range(len(places)), places) for places in (columns, rows)
    )
    fine = [
        RegularGridInterpolator((rows, columns), end)(tuple(np.meshgrid(up, across, indexing="ij")))
        for end in (low, high)
    ]
    axes.contourf(across, up, np.minimum(0.5 - fine[0], fine[1] - 0.5), [0, 1], colors="white", alpha=0.45)


def _draw_boundary(axes: Axes, result: xr.Dataset, x: str, y: str, shaded: bool) -> None:
    if is_repeated(result):
        found = uncertainty(result, "locked")
        surfaces, band = found.estimate(), "its 90% band from the parameters"
    else:
        surfaces, band = estimate(result, "locked"), f"its {LEVEL:.0%} interval"
    middle, low, high = (surface.transpose(y, x) for surface in surfaces)
    columns, rows = places_of(result[x]), places_of(result[y])
    is_plane = is_numeric(result[y]) and min(middle.shape) > 1
    if shaded and is_repeated(result) and is_plane and np.isfinite(middle).all():
        _shade_band(axes, columns, rows, low.to_numpy(), high.to_numpy())
    for surface, line, width, name in (
        (middle, "solid", 1.5, "P(locked) = 50%"),
        (low, "dashed", 0.8, band),
        (high, "dashed", 0.8, band),
    ):
        if is_plane:
            draw_half(axes, surface, x, y, name, INK, line, width)
        elif is_numeric(result[x]) and not is_numeric(result[y]) and surface.min() < 0.5 <= surface.max():
            look: dict[str, Any] = {"color": INK, "linestyle": line, "linewidth": width}
            # Nothing lies between two categories, so each gets marks of its own.
            for row, values in zip(rows, surface.to_numpy(), strict=True):
                axes.vlines(halves(columns, values), row - 0.5, row + 0.5, path_effects=HALO, **look)
            axes.plot([], [], label=name, **look)


def draw_map(axes: Axes, result: xr.Dataset, x: str, y: str, metric: str, top: float) -> QuadMesh:
    """Colour cells by the metric, and draw the lock-in boundary over them."""
    if not is_numeric(result[x]):
        x, y = y, x
    value = (uncertainty if is_repeated(result) else estimate)(result, metric).value
    colours = matplotlib.colormaps["cividis"].with_extremes(bad=UNDEFINED)
    mesh = draw_cells(axes, value, x, y, cmap=colours, vmin=0, vmax=top)
    _draw_boundary(axes, result, x, y, shaded=metric == "locked")  # Over another metric, shading would falsify colours.
    if not any(is_elsewhere(result, str(key)) for key, given in result.coords.items() if not given.dims):
        mark_point(axes, result, x, y)
    if "declined" in result.coords and result["declined"].any() and needs_labels(metric):
        row, column = np.nonzero(result["declined"].transpose(y, x).to_numpy())
        places = places_of(result[x])[column], places_of(result[y])[row]
        axes.plot(*places, "x", color="#888888", markersize=4, label="declined")
    if not np.isfinite(value).all():
        causes = ["beyond the horizon"] * np.isinf(value).any().item()
        causes += ["not run yet" if "done" in result.coords else "not defined"] * np.isnan(value).any().item()
        axes.fill([], [], color=UNDEFINED, label=", or ".join(causes))
    return mesh


def map_panels(
    result: xr.Dataset, keys: list[str], quantity: str, draw: Callable[[Axes, xr.Dataset, str, str], QuadMesh]
) -> Figure:
    """Return one map for two keys, or a panel of maps for three. `draw` gets a panel's cells and its two keys."""
    # The panels go to the axis that reads worst on a map: names before numbers, then the one with fewest values.
    outer = (
        min(reversed(keys), key=lambda key: (is_numeric(result[key]), result.sizes[key])) if len(keys) == 3 else None
    )
    x, y = (key for key in keys if key != outer)
    count = result.sizes[outer] if outer else 1
    if count > MOST_PANELS:
        raise InputError(
            f"{outer} would need {count} panels, and {MOST_PANELS} fit. Choose a value with --at KEY=VALUE."
        )
    columns = count if count <= 3 else math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    figure = TextSafeFigure((1.2 + 2.6 * columns, 1.1 + 2.4 * rows) if count > 1 else (5.4, 4.6))
    for number in range(count):
        axes = figure.add_subplot(rows, columns, number + 1)
        mesh = draw(axes, result.isel({outer: number}) if outer else result, x, y)
        if outer:
            axes.set_title(wrap(key_and_value(result[outer][number]), 32))
    figure.colorbar(mesh, ax=figure.axes, label=quantity)
    return figure
