"""Marks for where the logged system sits on the axes of a calibrated result."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from entrench.analysis.summary import label
from entrench.figures.user_text import wrap
from entrench.models.scenario import label_of
from entrench.sim.storage import provenance

COLOUR = "#E7298A"


def _position(result: xr.Dataset, key: str) -> tuple[list[float], list[float] | None, str]:
    """Return the system's places along an axis, their interval, and how they are known."""
    known = provenance(result).get("fit", {}).get("position", {}).get(key)
    if known is None:
        return [], None, ""
    if result[key].dtype.kind in "iuf":
        places = [value for value in known["values"] if value is not None]
    else:
        names = [label(value).lower() for value in result[key].to_numpy().tolist()]
        places = [names.index(name) for value in known["values"] if (name := label(value).lower()) in names]
    return places, known.get("interval"), f"{label_of(key)} {known['source']}{' (90%)' * ('interval' in known)}"


def mark_line(axes: Axes, result: xr.Dataset, key: str, upright: bool = True) -> None:
    places, interval, source = _position(result, key)
    for place in places:
        (axes.axvline if upright else axes.axhline)(place, color=COLOUR, linewidth=1, label=f"your system: {source}")
    if interval:
        (axes.axvspan if upright else axes.axhspan)(*interval, color=COLOUR, alpha=0.2, linewidth=0)


def mark_point(axes: Axes, result: xr.Dataset, x: str, y: str) -> None:
    """Mark a point on a map or, where only one key is known, a line. The axes grow to reach it."""
    (across, x_interval, x_source), (up, y_interval, y_source) = _position(result, x), _position(result, y)
    if not (across and up):
        mark_line(axes, result, x)
        mark_line(axes, result, y, upright=False)
        return
    columns, rows = (grid.ravel() for grid in np.meshgrid(across, up))
    errors: list[Any] = [
        interval and np.abs(np.array(interval)[:, None] - places)
        for interval, places in ((y_interval, rows), (x_interval, columns))
    ]
    name = wrap(f"your system: {x_source}, {y_source}", 60)
    axes.errorbar(
        columns, rows, errors[0], errors[1], fmt="D", color=COLOUR, mec="white", markersize=6, zorder=5, label=name
    )


def is_elsewhere(result: xr.Dataset, key: str) -> bool:
    """Whether a panel's fixed value of a key is one that the system is known not to have."""
    known = provenance(result).get("fit", {}).get("position", {}).get(key)
    return bool(known) and "interval" not in known and label(result[key].item()) not in map(label, known["values"])
