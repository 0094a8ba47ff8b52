"""The adaptive sweep's boundary, beside where its runs went; and the marks that maps of phases share with it."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.ticker import LogLocator, NullFormatter

from entrench.analysis.intervals import LEVEL
from entrench.analysis.phases.sobol import unknown_metric
from entrench.analysis.summary import horizon, label, source
from entrench.figures.curves import is_numeric
from entrench.figures.plate import PAGE, add_legend
from entrench.figures.position import mark_point
from entrench.figures.style import INK, set_title
from entrench.models.errors import InputError
from entrench.models.records import Floats
from entrench.models.scenario import Overrides
from entrench.sim.axes import is_logarithmic

PLAIN = "{x:g}"  # The usual labels of a logarithmic axis are mathematics, which the style turns off.
HALO = [withStroke(linewidth=2.4, foreground="white")]


def places_of(values: xr.DataArray) -> Floats:
    return np.asarray(values if is_numeric(values) else range(values.size), float)


def edges_of(values: xr.DataArray) -> Floats:
    """Return the edges of the cells along a sorted axis."""
    logarithmic = is_logarithmic(values)
    centres = np.log(places_of(values)) if logarithmic else places_of(values)
    padded = np.pad(centres, 1, "reflect", reflect_type="odd")
    edges = (padded[1:] + padded[:-1]) / 2
    return np.exp(edges) if logarithmic else edges


def name_axis(axes: Axes, side: str, values: xr.DataArray) -> None:
    axis = getattr(axes, f"{side}axis")
    axis.set_label_text(values.name)
    if is_logarithmic(values):
        axes.set(**{f"{side}scale": "log"})
        axis.set_major_locator(LogLocator(subs=[1, 2, 5] if values.max() < 200 * values.min() else [1]))
        axis.set(major_formatter=PLAIN, minor_formatter=NullFormatter())
    if not is_numeric(values) or (values.dtype.kind != "f" and values.size <= 8):
        axis.set_ticks(places_of(values), [label(value)[:24] for value in values.to_numpy().tolist()])
        axis.set_ticks([], minor=True)


def draw_cells(axes: Axes, values: xr.DataArray, x: str, y: str, **style: Any) -> QuadMesh:
    name_axis(axes, "x", values[x])
    name_axis(axes, "y", values[y])
    return axes.pcolormesh(edges_of(values[x]), edges_of(values[y]), values.transpose(y, x), rasterized=True, **style)


def draw_half(
    axes: Axes, surface: xr.DataArray, x: str, y: str, name: str, colour: str, line: Any, width: float
) -> None:
    """Draw where a surface is one half, if it is anywhere."""
    if surface.min() < 0.5 <= surface.max():
        style: dict[str, Any] = {"colors": colour, "linestyles": [line], "linewidths": width, "path_effects": HALO}
        axes.contour(surface[x], surface[y], surface.transpose(y, x), [0.5], **style)
        axes.plot([], [], color=colour, linestyle=line, linewidth=width, label=name)


def _draw_boundary(axes: Axes, probability: xr.DataArray, x: str, y: str) -> None:
    for bound in "low", "high":
        draw_half(axes, probability.sel(bound=bound), x, y, f"its {LEVEL:.0%} interval", INK, "--", 0.6)
    draw_half(axes, probability.sel(bound="value"), x, y, "P(locked) = 50%", INK, "-", 1.2)


def draw(result: xr.Dataset, metric: str | None = None, at: Overrides = None) -> Figure:
    """Draw P(locked) with its boundary, and the runs in each cell. `metric` picks one of the two."""
    if at:
        raise InputError("--at: a boundary is drawn over both of its axes. Leave --at out.")
    if metric not in (None, "locked", "runs"):
        raise unknown_metric(str(metric), ["locked", "runs"])
    (x, y), names = map(str, result["runs"].dims), [metric] if metric else ["locked", "runs"]
    figure = Figure((PAGE if len(names) > 1 else 4.6, 3.5))
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        if name == "locked":
            mesh = draw_cells(axes, result["p_locked"].sel(bound="value"), x, y, vmin=0, vmax=1)
            _draw_boundary(axes, result["p_locked"], x, y)
            mark_point(axes, result, x, y)
        else:
            mesh = draw_cells(
                axes, result["runs"], x, y, cmap="Greys", norm=LogNorm(1, max(10, int(result["runs"].max())))
            )
        bar = figure.colorbar(mesh, ax=axes, format=PLAIN, label="P(locked)" if name == "locked" else "runs in a cell")
        bar.ax.yaxis.set_minor_formatter(NullFormatter())
    set_title(figure, source(result), f"At {horizon(result)}; {int(result['runs'].sum()):,} runs, placed adaptively")
    add_legend(figure, 2)
    return figure
