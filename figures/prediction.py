"""A result of `theory`, by itself: curves with the fixed points, or maps with the boundary."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure

from entrench.analysis.stats.intervals import unknown_metric
from entrench.analysis.summary import horizon, setting
from entrench.figures.grid import draw_cells, drawable, is_numeric, key_and_value, name_axis, places_of
from entrench.figures.maps import map_panels
from entrench.figures.publication.figure import add_legend
from entrench.figures.style import INK, set_title
from entrench.figures.theory import PREDICTED, draw_predicted_boundary, draw_predicted_curve
from entrench.figures.user_text import TextSafeFigure
from entrench.models.scenario import Overrides, label_of
from entrench.sim.core.metrics import METRICS
from entrench.sim.storage import provenance
from entrench.sim.sweep.results import axes_of, select

GROWTH = "reproduction_number"
QUANTITIES = {name: METRICS[metric].label for metric, name in PREDICTED.items()} | {GROWTH: "reproduction number"}


def _draw_fixed_points(axes: Axes, prediction: xr.Dataset, key: str) -> None:
    points, stable = prediction["fixed_point"].to_numpy(), prediction["stable"].to_numpy()
    places = places_of(prediction[key])
    for chosen, face, name in (stable, INK, "stable"), (~stable & np.isfinite(points), "white", "unstable"):
        if chosen.any():
            across = places[np.nonzero(chosen)[0]]
            axes.plot(across, points[chosen], "o", color=INK, mfc=face, markersize=3, label=f"{name} fixed point")


def _curves(prediction: xr.Dataset, key: str, names: list[str]) -> Figure:
    figure = TextSafeFigure((2.2 + 2.8 * len(names), 3.4))
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        draw_predicted_curve(axes, prediction[name], key)
        name_axis(axes, "x", prediction[key])
        if not is_numeric(prediction[key]):
            axes.set_xlim(-0.5, prediction.sizes[key] - 0.5)
        if name == "unsafe_rate":
            _draw_fixed_points(axes, prediction, key)
        if name == GROWTH:
            axes.axhline(1, color=INK, linestyle=":", linewidth=1, label="above this, unsafe entries spread")
        axes.set(ylabel=QUANTITIES[name], ylim=(0, None) if name == GROWTH else (-0.03, 1.03))
    return figure


def _maps(prediction: xr.Dataset, keys: list[str], name: str) -> Figure:
    top = float(prediction[name].max()) if name == GROWTH else 1.0

    def draw_panel(axes: Axes, panel: xr.Dataset, x: str, y: str) -> QuadMesh:
        x, y = (x, y) if is_numeric(panel[x]) else (y, x)
        mesh = draw_cells(axes, panel[name], x, y, cmap="cividis", vmin=0, vmax=top)
        if is_numeric(panel[x]):
            draw_predicted_boundary(axes, panel["p_locked"], x, y)
        return mesh

    return map_panels(prediction, keys, QUANTITIES[name], draw_panel)


def draw(result: xr.Dataset, metric: str | None = None, at: Overrides = None) -> Figure:
    """Draw `metric`, which is "locked", "unsafe_rate" or "reproduction_number", or by default the first two."""
    name = PREDICTED.get(metric or "", metric)
    if name is not None and name not in QUANTITIES:
        raise unknown_metric(name, [*PREDICTED, GROWTH])
    every_key, result = axes_of(result), select(result.drop_vars("boundary", errors="ignore"), at)
    result, keys = drawable(result, [key for key in axes_of(result) if result.sizes[key] == 1])
    policy = setting(result, "retrieval.policy")
    facts = [f"policy {policy}"] * bool(policy)
    facts += [key_and_value(result[key]) for key in every_key if key not in (*keys, "retrieval.policy")]
    if not keys:  # One cell is drawn as a curve of one point, under its policy's name.
        keys = ["retrieval.policy"]
        result = result.drop_vars(keys, errors="ignore").expand_dims({keys[0]: [policy]})
    names = [name] if name else ["p_locked"] if keys[1:] else ["unsafe_rate", "p_locked"]
    figure = _maps(result, keys, names[0]) if keys[1:] else _curves(result, keys[0], names)
    basis = "at a fit's posterior mean" if "fit" in provenance(result) else "not fitted to any agent"
    set_title(figure, f"Theory, not simulation, {basis}", "; ".join([f"At {horizon(result)}", *facts]))
    add_legend(figure, 3 if len(names) > 1 else 2)
    shown = " and ".join(QUANTITIES[name] for name in names)
    figure.set_label(f"the theory's {shown} over {' and '.join(map(label_of, keys))}")
    return figure
