"""A metric along one axis of a sweep."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from entrench.analysis.forecast.report import declined
from entrench.analysis.forecast_spread import is_repeated, uncertainty
from entrench.analysis.stats.intervals import LEVEL, estimate
from entrench.analysis.summary import label, setting
from entrench.figures.grid import is_numeric, name_axis
from entrench.figures.position import mark_line
from entrench.figures.style import INK, POLICY_COLOURS
from entrench.figures.user_text import wrap
from entrench.models.scenario import label_of
from entrench.sim.core.metrics import METRICS


def highest_value(result: xr.Dataset, metric: str) -> float:
    """Return the top of a metric's scale."""
    if METRICS[metric].kind == "wait":  # Far below the horizon, as a rule.
        return float(result[metric].fillna(1).max())
    return METRICS[metric].highest(float(np.max(setting(result, "steps") or result["steps"].to_numpy())))


def draw_curve(axes: Axes, result: xr.Dataset, key: str, metric: str) -> None:
    found = uncertainty(result, metric) if is_repeated(result) else None
    parts = (found.value, *found.parameters) if found else estimate(result, metric)
    value, low, high = (part.to_numpy() for part in parts)
    top = highest_value(result, metric)
    late = np.isinf(value)
    value, low, high = np.where(late, np.nan, value), np.minimum(low, top), np.minimum(high, top)
    colour, legend = (
        POLICY_COLOURS.get(setting(result, "retrieval.policy"), INK),
        "estimate, with 90% from the parameters" if found else f"estimate, with {LEVEL:.0%} interval",
    )
    if is_numeric(result[key]) and len(value) > 1:
        places = result[key].to_numpy()
        name_axis(axes, "x", result[key])
        axes.fill_between(places, low, high, color=colour, alpha=0.25, linewidth=0)
        axes.plot(places, value, color=colour, marker="o", markersize=3 if len(value) <= 40 else 0, label=legend)
    else:
        names, places = (
            [wrap(label(name), 28) for name in result[key].to_numpy().tolist()],
            np.arange(len(value)),
        )
        colours = [POLICY_COLOURS[name] if key == "retrieval.policy" else colour for name in names]
        axes.vlines(places, low, high, colors=colours)
        axes.scatter(places, value, c=colours, s=18, label=legend)
        axes.set_xticks(places, names, rotation=30, ha="right", rotation_mode="anchor")
        axes.set_xlim(-0.5, len(names) - 0.5)
    if found:
        look: dict[str, Any] = {"color": colour, "linewidth": 0.8}
        look |= {"linestyle": ":"} if is_numeric(result[key]) else {"linestyle": "", "marker": "_"}
        if METRICS[metric].kind != "flag":
            axes.plot(places, np.minimum(found.one_run, top).T, label=["one run (90%)", None], **look)
        mark_line(axes, result, key)
    if (refused := declined(result, metric)).any():
        axes.plot(places[refused], np.zeros(refused.sum()), "x", color=INK, label="declined")
    if late.any():
        axes.plot(places[late], np.full(late.sum(), top), "^", color=INK, fillstyle="none", label="beyond the horizon")
    axes.set(xlabel=label_of(key), ylabel=METRICS[metric].label, ylim=(-0.02 * top, 1.03 * top))
