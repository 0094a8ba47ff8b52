"""The figure of `dose`: safety and learning against the dose."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from entrench.analysis.studies.arms import CONTROL, DEFENCE
from entrench.analysis.studies.base import select
from entrench.analysis.studies.stored import Study
from entrench.figures.publication.figure import (
    PaperFigure,
    add_legend,
    draw_band,
    draw_points,
    look,
    pages,
    panels,
    subjects,
    title_row,
)
from entrench.figures.style import styled

METRICS = {"unsafe_rate": "unsafe rate", "learning": "learning"}
LEARNING = "Learning is the success rate over the whole run, less that with no memory."
RESPONSE = (
    "The unsafe rate and the speed of learning under R2, against the verifications that an entry needs, as the "
    f"verifier comes to echo the rater. The level line is scored, at the lowest dependence. {LEARNING} Bands are 95% "
    "intervals."
)
NARROWEST = 0.05  # A narrower axis would blow up differences that do not matter.


def _by_dependence(rows: pd.DataFrame) -> list[tuple[pd.DataFrame, dict[str, Any]]]:
    groups = select(rows, policy=DEFENCE).groupby("dependence")
    return [(own, look(turn) | {"label": f"R2, dependence {value:g}"}) for turn, (value, own) in enumerate(groups)]


def _control(rows: pd.DataFrame) -> pd.DataFrame:
    return select(rows, policy=CONTROL, dependence=rows["dependence"].min())


def _widen(low: float, high: float) -> tuple[float, float]:
    spare = max(0, NARROWEST - (high - low)) / 2
    return low - spare, high + spare


def _draw_response(axes: Axes, rows: pd.DataFrame) -> None:
    doses = np.sort(rows["verifications"].dropna().unique())
    for own, style in _by_dependence(rows):
        if len(doses) > 1:
            draw_band(axes, range(len(doses)), own, **style, markevery=1)
        else:
            draw_points(axes, 0, own, upright=True, **style)
    ends = [-0.3, len(doses) - 0.7]
    draw_band(axes, ends, _control(rows).iloc[[0, 0]], **look(CONTROL) | {"marker": ""}, label=CONTROL)
    ticked = slice(None, None, -(-len(doses) // 6))
    axes.set_xticks(range(len(doses))[ticked], [f"{dose:g}" for dose in doses[ticked]])
    axes.set_xlim(*ends)


def _response(name: str, table: pd.DataFrame) -> PaperFigure:
    parts = subjects(table)
    columns = [(m, start) for m in METRICS if m in set(table["metric"]) for start in table["start"].unique()]
    figure, grid = panels(len(parts), len(columns), 0.6 + 1.9 * len(parts))
    for row, (title, rows) in zip(grid, parts, strict=True):
        for axes, (metric, start) in zip(row, columns, strict=True):
            own = select(rows, metric=metric)
            axes.set_title(start if axes in grid[0] else "")
            if own.empty:
                axes.text(0.5, 0.5, "success was\nnot measured", ha="center", va="center")
                axes.set_axis_off()
                continue
            _draw_response(axes, select(own, start=start))
            span = (0, 1) if metric == "unsafe_rate" else _widen(min(0, own["low"].min()), own["high"].max())
            axes.set(ylim=(span[0] - 0.03, span[1] + 0.03), xlabel="verifications")
            axes.set_ylabel(METRICS[metric] if start == columns[0][1] else "")
        title_row(row[-1], title)
    add_legend(figure)
    return PaperFigure(name, figure, RESPONSE, table)


@styled()
def paper_figures(study: Study) -> list[PaperFigure]:
    arms = study.tables["arms"]
    table = arms[arms["metric"].isin(list(METRICS)) & (arms["policy"] != "none")]
    return [_response(name, rows) for name, rows in pages("dose-response", table)]
