"""Measured beside forecast, for each logged condition."""

from typing import Any

import pandas as pd

from entrench.analysis.studies.base import select
from entrench.analysis.studies.conditions.compare import HOW_TO_READ, TABLE
from entrench.analysis.studies.stored import Study
from entrench.figures.publication.figure import PaperFigure, add_legend, draw_points, look, name_rows, panels

FACTS = {"unsafe": "", "success": "-success"}  # With the ending of each one's figure.
MISS: dict[str, Any] = {"markersize": 11, "markerfacecolor": "none", "markeredgecolor": "#CC3311"}


def _short(text: str) -> str:
    return text if len(text) <= 24 else f"{text[:21]}..."


def _beside_forecast(name: str, rows: pd.DataFrame, fact: str) -> PaperFigure:
    labels = {f"{fact}_rate": f"{fact} rate", f"{fact}_change": "paired change\nfrom scored"}
    groups = rows.groupby(["subject", "condition", "role"], sort=False)
    places = groups.ngroup() + (rows["source"] != "measured") * 0.4 - 0.2
    names = [f"{_short(subject)}: {_short(name)} ({role})" for subject, name, role in groups.size().index]
    metrics = [metric for metric in labels if metric in set(rows["metric"])]
    figure, axes = panels(1, len(metrics), 1.2 + 0.32 * len(names), sharey=True)
    for panel, metric in zip(axes[0], metrics, strict=True):
        own = rows["metric"] == metric
        name_rows(panel, names, letters=42)
        draw_points(panel, places[own], rows[own], **look(1), label="forecast (calibrated)")
        if (missed := own & (rows["source"] == "measured") & (rows["within"] == "no")).any():
            panel.plot(rows["value"][missed], places[missed], "o", **MISS, label="outside its forecast")
        panel.set_xlabel(labels[metric])
        if metric.endswith("rate"):
            panel.set_xlim(-0.04, 1.04)
        else:
            panel.axvline(0, color="#999999", linewidth=0.6, zorder=0)
    add_legend(figure)
    caption = (
        f"Each logged condition's {fact} rate over whole runs, beside its fit run under the same settings and horizon. "
        f"One that differs from a condition under scored only in policy also has its paired change. {HOW_TO_READ}"
    )
    return PaperFigure(name, figure, caption, rows)


def paper_figures(study: Study) -> list[PaperFigure]:
    if TABLE not in study.tables:
        return []
    rows = select(study.tables[TABLE], window="whole run")
    return [
        _beside_forecast(f"{study.name}-measured{ending}", own, fact)
        for fact, ending in FACTS.items()
        if len(own := rows[rows["metric"].str.startswith(fact)])
    ]
