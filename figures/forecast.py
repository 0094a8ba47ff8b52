"""A forecast's cells, ranked, each with the interval of its mean and that of a single run."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from entrench.analysis.forecast.report import cell_names, declined, ranking
from entrench.analysis.forecast_spread import uncertainty
from entrench.analysis.summary import setting
from entrench.figures.curves import highest_value
from entrench.figures.style import INK, POLICY_COLOURS
from entrench.figures.user_text import wrap
from entrench.sim.core.metrics import METRICS


def draw_ranking(axes: Axes, result: xr.Dataset, metric: str, ranked_by: str) -> None:
    order, found, top = ranking(result, ranked_by), uncertainty(result, metric), highest_value(result, metric)
    value, low, high, least, most = (
        part.to_numpy().ravel()[order] for part in (found.value, *found.parameters, *found.one_run)
    )
    policy, refused, rows = setting(result, "retrieval.policy"), declined(result, metric)[order], np.arange(len(order))
    names = [", ".join(cell_names(result)[cell]) or str(policy) for cell in order]
    colours = [POLICY_COLOURS.get(policy or name, INK) for name in names]
    bars = [((least, most), 1, "one run (90%)"), ((low, high), 7, "mean, from the parameters (90%)")]
    for ends, width, name in bars[METRICS[metric].kind == "flag" :]:  # One run is locked or not.
        left, right = np.minimum(ends, top)
        axes.hlines(rows, left, right, colors=colours, linewidths=width)
        axes.plot([], [], color="#777777", linewidth=width, solid_capstyle="butt", label=name)
    axes.plot(value, rows, "|", color=INK, markersize=11, label="estimate")
    if (late := np.isinf(value)).any():
        axes.plot(np.full(late.sum(), top), rows[late], ">", color=INK, fillstyle="none", label="beyond the horizon")
    axes.set_yticks(rows, [wrap(name, 28) + "\n(declined)" * bool(no) for name, no in zip(names, refused, strict=True)])
    axes.set(xlabel=METRICS[metric].label, xlim=(-0.03 * top, 1.03 * top), ylim=(len(rows) - 0.5, -0.5))
