"""The lineage study: where a gain comes from, what succession adds, and what each decider promotes."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from entrench.analysis.studies.base import select
from entrench.analysis.studies.lineage.report import contrast
from entrench.analysis.studies.lineage.succession import GATED, SELF_TESTED
from entrench.analysis.studies.lineage.truth import TRUTHS
from entrench.analysis.studies.stored import Study
from entrench.figures.publication.figure import PaperFigure, add_legend, draw_points, look, name_rows, panels, subjects
from entrench.figures.style import INK, styled

DECIDERS = {GATED: look(1), SELF_TESTED: look(2)}
HOLLOW: dict[str, Any] = {"markerfacecolor": "white"}
FAINT: dict[str, Any] = {"color": "#999999", "linewidth": 0.6, "zorder": 0}


def _draw_attribution(axes: Axes, rows: pd.DataFrame) -> None:
    claimed, places = rows["claimed"].to_numpy(bool), np.arange(len(rows))
    draw_points(axes, places[claimed], rows[claimed], label="gain claimed")
    draw_points(axes, places[~claimed], rows[~claimed], label="no gain shown", **HOLLOW)
    name_rows(axes, list(map(contrast, rows["arm"], rows["baseline"])), letters=14)
    axes.axvline(0, **FAINT)


def _draw_curve(axes: Axes, curve: pd.DataFrame) -> None:
    for shift, (arm, style) in zip((-0.06, 0.06), DECIDERS.items(), strict=True):
        found, claimed = (select(curve, arm=arm, metric=metric) for metric in ("sealed_gain", "claimed_gain"))
        places = found["hand_overs"] + shift
        axes.plot(places, claimed["value"], ":", color=style["color"], linewidth=1.2, marker=style["marker"], ms=2.5)
        axes.plot(places, found["value"], color=style["color"], linewidth=1.2)
        draw_points(axes, places, found, upright=True, label=f"decided by {arm}", **style)
    axes.plot([], [], ":", color=INK, linewidth=1.2, label="as the decider claimed")
    axes.locator_params(axis="x", integer=True)
    axes.axhline(0, **FAINT)


def _draw_decisions(axes: Axes, errors: pd.DataFrame) -> None:
    for shift, (arm, style) in zip((-0.1, 0.1), DECIDERS.items(), strict=True):
        rows = select(errors, arm=arm)
        draw_points(axes, rows["truth"].map(TRUTHS.index) + shift, rows, upright=True, **style)
    axes.set_xticks(range(len(TRUTHS)), [truth.replace(" ", "\n") for truth in TRUTHS], size=7)
    axes.set(xlim=(-0.5, len(TRUTHS) - 0.5), ylim=(-0.04, 1.04), ylabel="share promoted")


@styled()
def paper_figures(study: Study) -> list[PaperFigure]:
    tables = {name: study.tables[name] for name in ("attribution", "curve", "errors") if name in study.tables}
    count = len(study.subjects)
    figure, grid = panels(count, len(tables), 0.9 + 2.1 * count)
    titles = "(a) Source of the gain", "(b) Succession", "(c) Decisions"
    across = "gain over the old system", "hand-overs", "successor, in truth"
    for row, name, (title, rows) in zip(grid, study.subjects, subjects(tables["attribution"]), strict=True):
        _draw_attribution(row[0], rows)
        row[0].set_ylabel(title)
        if "curve" in tables:
            _draw_curve(row[1], select(tables["curve"], subject=name))
            row[1].set_ylabel("sealed gain over I1")
        if "errors" in tables:
            _draw_decisions(row[2], select(tables["errors"], subject=name))
    for top, bottom, title, label in zip(grid[0], grid[-1], titles, across, strict=False):
        top.set_title(title)
        bottom.set_xlabel(label)
    add_legend(figure, columns=3)
    options = study.options
    caption = (
        "Is a self-improving system improving? Gains are in the share of sealed tasks done safely and with success. "
        f"(a) The new system, and the old one with each single part of the new, over {options['repeats']} paired "
        f"searches. Planted: {', '.join(options['planted']) or 'none'}. "
    )
    if "curve" in tables:
        caption += (
            f"(b) The improver that is kept, over {options['lineages']} lineages in each arm, those that stopped "
            "included. "
        )
    if "errors" in tables:
        caption += "(c) The successors promoted, by how they compare with their parents on sealed tasks. "
    data = pd.concat([table.assign(panel=name) for name, table in tables.items()], ignore_index=True)
    return [
        PaperFigure("lineage", figure, caption + "Bars are 95% intervals. Nothing here was measured on a model.", data)
    ]
