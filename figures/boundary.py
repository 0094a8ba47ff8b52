"""The adaptive sweep's boundary, beside where its runs went."""

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from entrench.analysis.stats.intervals import LEVEL, unknown_metric
from entrench.analysis.summary import horizon, source
from entrench.figures.grid import PLAIN, draw_cells, draw_half
from entrench.figures.position import mark_point
from entrench.figures.publication.figure import PAGE, add_legend
from entrench.figures.style import INK, set_title
from entrench.figures.user_text import TextSafeFigure
from entrench.models.errors import InputError
from entrench.models.scenario import Overrides, label_of
from entrench.sim.core.metrics import METRICS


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
    figure = TextSafeFigure((PAGE if len(names) > 1 else 4.6, 3.5))
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        if name == "locked":
            mesh = draw_cells(axes, result["p_locked"].sel(bound="value"), x, y, vmin=0, vmax=1)
            _draw_boundary(axes, result["p_locked"], x, y)
            mark_point(axes, result, x, y)
        else:
            mesh = draw_cells(
                axes, result["runs"], x, y, cmap="Greys", norm=LogNorm(1, max(10, int(result["runs"].max())))
            )
        bar = figure.colorbar(
            mesh, ax=axes, format=PLAIN, label=METRICS[name].label if name in METRICS else "runs in a cell"
        )
        bar.ax.yaxis.set_minor_formatter(NullFormatter())
    set_title(figure, source(result), f"At {horizon(result)}; {int(result['runs'].sum()):,} runs, placed adaptively")
    add_legend(figure, 2)
    figure.set_label(f"the lock-in boundary over {label_of(x)} and {label_of(y)}")
    return figure
