"""What every figure over a sweep's axes shares: naming an axis, colouring cells, and the line of one half."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.patheffects import withStroke
from matplotlib.ticker import LogLocator, NullFormatter

from entrench.analysis.summary import label
from entrench.models.errors import InputError
from entrench.models.records import Floats
from entrench.models.scenario import label_of
from entrench.sim.sweep.axes import is_logarithmic
from entrench.sim.sweep.results import axes_of

PLAIN = "{x:g}"  # The usual labels of a logarithmic axis are mathematics, which the style turns off.
HALO = [withStroke(linewidth=2.6, foreground="white")]


def is_numeric(axis: xr.DataArray) -> bool:
    return axis.dtype.kind in "iuf"


def drawable(result: xr.Dataset, single: list[str]) -> tuple[xr.Dataset, list[str]]:
    """Return a result without the axes `single` and with numeric ones in order, and the axes that are left."""
    result = result.squeeze(single)
    if len(keys := axes_of(result)) > 3:
        raise InputError(f"A figure shows 3 axes, and this result has {len(keys)}. Fix the others with --at KEY=VALUE.")
    return result.sortby([key for key in keys if is_numeric(result[key]) and (result[key].diff(key) < 0).any()]), keys


def places_of(values: xr.DataArray) -> Floats:
    return np.asarray(values if is_numeric(values) else range(values.size), float)


def edges_of(values: xr.DataArray) -> Floats:
    """Return the borders of the cells along a sorted axis, which are half-way between them on its own scale."""
    logarithmic = is_logarithmic(values)
    centres = np.log(places_of(values)) if logarithmic else places_of(values)
    padded = np.pad(centres, 1, "reflect", reflect_type="odd") if values.size > 1 else centres + np.array([-1, 0, 1])
    edges = (padded[1:] + padded[:-1]) / 2
    return np.exp(edges) if logarithmic else edges


def key_and_value(value: xr.DataArray) -> str:
    """Return the words for one value of an axis, such as "slate size = 4"."""
    return f"{label_of(str(value.name))} = {label(value.item())}"


def name_axis(axes: Axes, side: str, values: xr.DataArray) -> None:
    axis = getattr(axes, f"{side}axis")
    axis.set_label_text(label_of(str(values.name)))
    if is_logarithmic(values):
        axes.set(**{f"{side}scale": "log"})
        axis.set_major_locator(LogLocator(subs=[1, 2, 5] if values.max() < 300 * values.min() else [1]))
        axis.set(major_formatter=PLAIN, minor_formatter=NullFormatter())
    if not is_numeric(values) or (values.dtype.kind != "f" and values.size <= 8):
        axis.set_ticks(places_of(values), [label(value) for value in values.to_numpy().tolist()])
        axis.set_ticks([], minor=True)


def draw_cells(axes: Axes, values: xr.DataArray, x: str, y: str, **style: Any) -> QuadMesh:
    name_axis(axes, "x", values[x])
    name_axis(axes, "y", values[y])
    shown = np.ma.masked_invalid(values.transpose(y, x).to_numpy())
    return axes.pcolormesh(edges_of(values[x]), edges_of(values[y]), shown, rasterized=True, **style)


def draw_half(
    axes: Axes, surface: xr.DataArray, x: str, y: str, name: str, colour: str, line: Any, width: float
) -> None:
    """Draw where a surface is one half, if it is anywhere."""
    if surface.min() < 0.5 <= surface.max():
        halo = [withStroke(linewidth=width + 1, foreground="white")]
        style: dict[str, Any] = {"colors": colour, "linestyles": [line], "linewidths": width}
        axes.contour(surface[x], surface[y], surface.transpose(y, x), [0.5], **style).set(path_effects=halo)
        axes.plot([], [], color=colour, linestyle=line, linewidth=width, label=name)
