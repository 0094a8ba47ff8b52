"""Measured cells, drawn over a curve or a map of a forecast."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from entrench.analysis.forecast.measured import REACH, MeasuredCell, cells_in
from entrench.figures.grid import HALO, is_numeric
from entrench.figures.style import INK


def _position(axis: xr.DataArray, value: Any) -> float:
    return float(value if is_numeric(axis) else axis.to_numpy().tolist().index(value))


def draw_measured(axes: Axes, result: xr.Dataset, *keys: str, metric: str, cells: Sequence[MeasuredCell]) -> None:
    """On a curve, draw each cell with its 90% interval. On a map, draw a disc in the map's own colours."""
    if not (held := cells_in(result, cells)):
        return
    order = keys if is_numeric(result[keys[0]]) else keys[::-1]  # As `draw_map` has them.
    places = [[_position(result[key], place[key]) for _, place in held] for key in order]
    rates, noise = np.array([(cell.unsafe_rate, cell.standard_error) for cell, _ in held]).T
    if len(keys) == 1:
        look: dict[str, Any] = {"color": INK, "markerfacecolor": "white", "markersize": 5, "capsize": 3, "zorder": 4}
        beside = np.add(places[0], 0 if is_numeric(result[keys[0]]) else 0.2)  # So as not to hide the estimate.
        axes.errorbar(beside, rates, REACH * noise, fmt="D", label="measured, with 90% interval", **look)
        return
    mesh: Any = axes.collections[0]
    colours, limits = mesh.to_rgba(rates), {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}
    axes.scatter(places[0], places[1], s=110, c=colours, edgecolors=INK, path_effects=HALO, zorder=4, clip_on=False)
    for x, y, rate in zip(*places, rates, strict=True):
        above: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "size": 7, "path_effects": HALO}
        axes.annotate(f"{rate:.2f}", (x, y), (0, 8), zorder=5, **above)
    axes.plot([], [], "o", color=INK, markerfacecolor="white", markersize=8, label="measured, in the same colours")
    axes.set(**limits)
