"""Sobol indices, one row for each key."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from entrench.analysis.phases.report import options, ranked, why_no_indices
from entrench.analysis.stats.intervals import LEVEL
from entrench.analysis.summary import horizon, source
from entrench.figures.publication.figure import PAGE, add_legend, draw_points, look, name_rows
from entrench.figures.style import INK, set_title
from entrench.figures.user_text import TextSafeFigure
from entrench.models.errors import InputError
from entrench.models.scenario import Overrides, label_of
from entrench.sim.core.metrics import METRICS


def draw(result: xr.Dataset, metric: str | None = None, at: Overrides = None) -> Figure:
    """Draw the first-order and total indices of `metric`, or of the one that was asked for at the time."""
    if at:
        raise InputError("--at: Sobol indices have no axis to fix. Leave --at out.")
    found = ranked(result, metric)
    if found["total"].isnull().all():
        raise InputError(f"{why_no_indices(found)} Choose another --metric.")
    name, rows = found["metric"].item(), np.arange(found.sizes["key"])
    figure = TextSafeFigure((PAGE, 1.6 + 0.38 * len(rows)))
    axes = figure.subplots()
    for number, (order, legend) in enumerate({"total": "total", "first_order": "first-order"}.items()):
        heights, indices = rows + 0.24 * (number - 0.5), found[order].to_dataset("bound").to_dataframe()
        draw_points(axes, heights, indices, **look(number), label=f"{legend} index, with {LEVEL:.0%} interval")
    ranges = found["range"].to_numpy().tolist()
    ranges[-1] = f"in a mean of {options(result)['replicates']:,} replicates"
    keys = map(label_of, found["key"].to_numpy())
    name_rows(axes, [f"{key} ({text})" for key, text in zip(keys, ranges, strict=True)], 44)
    axes.axvline(0, color=INK, linewidth=0.5)
    shown = "collapse step, at most the horizon" if METRICS[name].kind == "step" else METRICS[name].label
    axes.set_xlabel(f"share of variance: {shown}")
    set_title(figure, source(result), f"At {horizon(result)}; {found.sizes['point']:,} points")
    add_legend(figure)
    figure.set_label(f"the Sobol indices of {shown}")
    return figure
