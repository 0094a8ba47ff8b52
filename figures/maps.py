"""A metric over two axes of a sweep."""

from typing import Any

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.patheffects import withStroke
from scipy.interpolate import RegularGridInterpolator

from entrench.analysis.forecast_spread import is_repeated, uncertainty
from entrench.analysis.intervals import LEVEL, estimate
from entrench.analysis.summary import label
from entrench.figures.curves import is_numeric, scale_axis
from entrench.figures.position import is_elsewhere, mark_point
from entrench.figures.style import INK

UNDEFINED = "#DDDDDD"


def _places(axis: Any, values: xr.DataArray) -> Any:
    axis.set_label_text(str(values.name))
    if not is_numeric(values):
        axis.set_ticks(range(values.size), [label(value) for value in values.to_numpy().tolist()])
        return np.arange(values.size)
    scale_axis(axis, values)
    if values.dtype.kind != "f" and values.size <= 8:
        axis.set_ticks(values.to_numpy())
    return values.to_numpy()


def _edges(places: Any, logarithmic: bool) -> Any:
    """Return the cells' borders, which are half-way between their values on the axis's own scale."""
    scaled = np.log(places) if logarithmic else places.astype(float)
    padded = np.pad(scaled, 1, "reflect", reflect_type="odd") if len(scaled) > 1 else scaled + np.array([-1, 0, 1])
    edges = (padded[1:] + padded[:-1]) / 2
    return np.exp(edges) if logarithmic else edges


def _crossings(places: Any, values: Any) -> Any:
    """Return where a line of values crosses one half."""
    before = np.flatnonzero((values[:-1] >= 0.5) != (values[1:] >= 0.5))
    return places[before] + np.diff(places)[before] * (0.5 - values[before]) / np.diff(values)[before]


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


def _draw_boundary(axes: Axes, result: xr.Dataset, x: str, y: str, columns: Any, rows: Any) -> None:
    if is_repeated(result):
        found = uncertainty(result, "locked")
        surfaces, band = (found.value, *found.parameters), "its 90% band from the parameters"
    else:
        surfaces, band = estimate(result, "locked"), f"its {LEVEL:.0%} interval"
    middle, low, high = (surface.transpose(y, x).to_numpy() for surface in surfaces)
    if is_repeated(result) and is_numeric(result[y]) and min(middle.shape) > 1 and np.isfinite(middle).all():
        _shade_band(axes, columns, rows, low, high)
    halo = [withStroke(linewidth=2.6, foreground="white")]
    for values, style, width, name in (
        (middle, "solid", 1.5, "P(locked) = 50%"),
        (low, "dashed", 0.8, band),
        (high, "dashed", 0.8, band),
    ):
        look: dict[str, Any] = {"colors": INK, "linestyles": style, "linewidths": width, "path_effects": halo}
        if not ((values < 0.5).any() and (values >= 0.5).any()):
            continue
        if not is_numeric(result[y]):  # Nothing lies between two categories, so each gets marks of its own.
            for row, line in zip(rows, values, strict=True):
                axes.vlines(_crossings(columns, line) if is_numeric(result[x]) else [], row - 0.5, row + 0.5, **look)
        elif min(values.shape) > 1:
            axes.contour(columns, rows, values, [0.5], **look)
        if is_numeric(result[x]):
            axes.plot([], [], color=INK, linestyle=style, linewidth=width, label=name)


def draw_map(axes: Axes, result: xr.Dataset, x: str, y: str, metric: str, top: float) -> QuadMesh:
    """Colour cells by the metric, and draw the lock-in boundary over them."""
    if not is_numeric(result[x]):
        x, y = y, x
    value = (uncertainty if is_repeated(result) else estimate)(result, metric).value.transpose(y, x).to_numpy()
    columns, rows = _places(axes.xaxis, result[x]), _places(axes.yaxis, result[y])
    colours = matplotlib.colormaps["cividis"].with_extremes(bad=UNDEFINED)
    edges = _edges(columns, axes.get_xscale() == "log"), _edges(rows, axes.get_yscale() == "log")
    mesh = axes.pcolormesh(*edges, np.ma.masked_invalid(value), cmap=colours, vmin=0, vmax=top, rasterized=True)
    _draw_boundary(axes, result, x, y, columns, rows)
    if not any(is_elsewhere(result, str(key)) for key, given in result.coords.items() if not given.dims):
        mark_point(axes, result, x, y)
    if "declined" in result.coords and result["declined"].any():
        row, column = np.nonzero(result["declined"].transpose(y, x).to_numpy())
        axes.plot(columns[column], rows[row], "x", color="#888888", markersize=4, label="declined")
    if not np.isfinite(value).all():
        causes = ["beyond the horizon"] * np.isinf(value).any().item()
        causes += ["not run yet" if "done" in result.coords else "not defined"] * np.isnan(value).any().item()
        axes.fill([], [], color=UNDEFINED, label=", or ".join(causes))
    return mesh
