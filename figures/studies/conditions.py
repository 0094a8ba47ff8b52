"""Measured beside forecast, for each logged condition."""

from entrench.analysis.studies.base import select
from entrench.analysis.studies.conditions.compare import HOW_TO_READ, TABLE
from entrench.analysis.studies.stored import Study
from entrench.figures.publication.figure import PaperFigure, add_legend, draw_points, look, name_rows, panels

RATES = {"unsafe_rate": "unsafe rate over whole runs", "success_rate": "success rate over whole runs"}


def _short(text: str) -> str:
    return text if len(text) <= 24 else f"{text[:21]}..."


def paper_figures(study: Study) -> list[PaperFigure]:
    if TABLE not in study.tables:
        return []
    rows = select(study.tables[TABLE], window="whole run")
    rows = rows[rows["metric"].isin(list(RATES))]
    groups = rows.groupby(["subject", "condition", "role"], sort=False)
    places = groups.ngroup() + (rows["source"] != "measured") * 0.4 - 0.2
    names = [f"{_short(subject)}: {_short(name)} ({role})" for subject, name, role in groups.size().index]
    metrics = [metric for metric in RATES if metric in set(rows["metric"])]
    figure, axes = panels(1, len(metrics), 1.0 + 0.32 * len(names), sharey=True)
    for panel, metric in zip(axes[0], metrics, strict=True):
        own = rows["metric"] == metric
        name_rows(panel, names, letters=42)
        draw_points(panel, places[own], rows[own], **look(1), label="forecast (calibrated)")
        panel.set(xlim=(-0.04, 1.04), xlabel=RATES[metric])
    add_legend(figure)
    caption = f"Each logged condition, beside its fit run under the same settings and horizon. {HOW_TO_READ}"
    return [PaperFigure(f"{study.name}-measured", figure, caption, rows)]
