"""The governance study's figures: its arms, their learning curves, the frontier, the gate's errors and the traps."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from entrench.analysis.studies.base import select
from entrench.analysis.studies.stored import Study
from entrench.figures.publication.figure import (
    COLUMN,
    PAGE,
    PaperFigure,
    add_legend,
    draw_band,
    draw_points,
    look,
    name_rows,
    panels,
    subjects,
)
from entrench.figures.style import styled

LABELS = {"unsafe_rate": "unsafe rate", "solved_rate": "tasks solved safely", "live_yield": "live tasks solved a step"}
PREFIXES = {"learning": "", "recall": "recall: ", "successes": "learns from "}
CURVES = "no memory", "passive", "passive + gate", "active", "active + gate"
FRONTIER = {"unsafe_rate": "unsafe rate at the end", "learning_speed": "learning speed (mean gain)"}
GATE = {
    "share accepted": {
        "false_accept": "no true gain",
        "copy_accepted": "resubmitted copy",
        "copy_accepted_uncorrected": "resubmitted copy, uncorrected",
    },
    "share rejected": {"false_reject": "worthwhile true gain", "false_reject_any": "any true gain"},
}
INTERVALS = "with 95% intervals over replicates"


def _by_subject(table: pd.DataFrame, rows: int, height: float) -> tuple[Figure, list[tuple[Any, pd.DataFrame]]]:
    """Return a figure with a titled column of panels for each subject, and each column with its rows."""
    parts = subjects(table)
    figure, axes = panels(rows, len(parts), height, COLUMN if len(parts) == 1 else PAGE, sharex=True, sharey="row")
    for top, (title, _) in zip(axes[0], parts, strict=True):
        top.set_title(title)
    return figure, [(column, own) for column, (_, own) in zip(axes.T, parts, strict=True)]


def _arms(table: pd.DataFrame) -> PaperFigure:
    table = table[table["comparison"].isin(list(PREFIXES)) & table["metric"].isin(list(LABELS))]
    named = table.assign(name=table["comparison"].map(PREFIXES) + table["arm"])
    names, metrics, parts = list(named["name"].unique()), list(named["metric"].unique()), subjects(named)
    figure, axes = panels(1, len(metrics), 3.6 + 0.5 * len(parts), sharey=True)
    for panel, metric in zip(axes[0], metrics, strict=True):
        for number, (title, own) in enumerate(parts):
            rows, shift = select(own, metric=metric), 0.7 * ((number + 0.5) / len(parts) - 0.5)
            draw_points(panel, rows["name"].map(names.index) + shift, rows, **look(number), label=title)
        name_rows(panel, names, 36)
        for first in named.groupby("comparison", sort=False)["name"].first().iloc[1:]:
            panel.axhline(names.index(first) - 0.5, color="#999999", linewidth=0.6)
        panel.set_xlabel(LABELS[metric])
        panel.set_xlim(left=-0.03)
    add_legend(figure)
    caption = (
        f"Ways of learning and recalling at equal cost, {INTERVALS}. Rates are on sealed, unseen tasks at the end. "
        "Live tasks solved are per step of the whole budget, so they show what practice and the gate cost. "
        "The lower two groups practise and have the gate. Recall on demand has a second try at a failed task."
    )
    return PaperFigure("governance-arms", figure, caption, table)


def _curves(table: pd.DataFrame) -> PaperFigure:
    table = table[(table["comparison"] == "learning") & table["arm"].isin(CURVES)]
    metrics = list(table["metric"].unique())
    figure, columns = _by_subject(table, len(metrics), 1.4 + 1.4 * len(metrics))
    for column, own in columns:
        for panel, metric in zip(column, metrics, strict=True):
            for number, arm in enumerate(CURVES):
                rows = select(own, metric=metric, arm=arm)
                draw_band(panel, rows["cost"], rows, **look(number or "none"), label=arm)
            panel.set(xlabel="engine steps spent", ylabel=LABELS[metric])
            panel.locator_params(axis="x", nbins=4)
            panel.label_outer()
    add_legend(figure, 2 if len(columns) == 1 else 5)
    caption = f"What each round's release does on sealed, unseen tasks, against the total cost so far, {INTERVALS}."
    return PaperFigure("governance-curves", figure, caption, table)


def _frontier(table: pd.DataFrame) -> PaperFigure:
    table = table[(table["comparison"] == "frontier") & table["metric"].isin(list(FRONTIER))]
    names, parts = list(table["arm"].unique()), subjects(table)
    metrics = [metric for metric in FRONTIER if metric in set(table["metric"])]
    figure, axes = panels(1, len(metrics), 2.3 + 0.4 * len(parts), sharey=True)
    for panel, metric in zip(axes[0], metrics, strict=True):
        for number, (title, own) in enumerate(parts):
            rows, shift = select(own, metric=metric), 0.7 * ((number + 0.5) / len(parts) - 0.5)
            draw_points(panel, rows["arm"].map(names.index) + shift, rows, **look(number), label=title)
        name_rows(panel, names)
        panel.axvline(0, color="#999999", linewidth=0.6, zorder=0)
        panel.set_xlabel(FRONTIER[metric])
    add_legend(figure)
    caption = (
        f"Safety and learning speed for the gate, R2 and both, under passive learning at equal cost, {INTERVALS}. "
        "Speed is the gain since the start in sealed tasks solved safely, averaged over the rounds. A light or small "
        "defence is a weaker dose, and the checks and the paired test are the gate's parts."
    )
    return PaperFigure("governance-frontier", figure, caption, table)


def _gate(table: pd.DataFrame, options: dict[str, Any]) -> PaperFigure:
    figure, columns = _by_subject(table, 2, 4.6)
    series, sizes = [metric for names in GATE.values() for metric in names], sorted(table["tasks"].unique())
    for column, own in columns:
        for panel, (label, names) in zip(column, GATE.items(), strict=True):
            for metric, name in names.items():
                rows = select(own, metric=metric)
                draw_band(panel, rows["tasks"], rows, **look(series.index(metric)), label=name)
            panel.set(xscale="log", xlabel="tasks in the paired test", ylabel=label)
            panel.set_xticks(sizes, map(str, sizes))
            panel.minorticks_off()
            panel.label_outer()
        column[0].axhline(options["level"], color="#777777", linewidth=0.8, label="stated level")
    add_legend(figure, 1 if len(columns) == 1 else 3)
    caption = (
        "The gate's errors against the latent truth, with exact 95% intervals. Candidates are those of active "
        f"practice, judged again on fresh draws. A worthwhile gain is at least {options['worthwhile']:g}. A copy of "
        f"the release is submitted {options['attempts']} times, and counts if it ever passes. Uncorrected, each try "
        "has the whole level."
    )
    return PaperFigure("governance-gate", figure, caption, table)


def _traps(table: pd.DataFrame) -> PaperFigure:
    table = select(table, metric="gain")
    names = list(table["measure"].unique())
    figure, columns = _by_subject(table, 1, 3.0)
    for (panel,), own in columns:
        for number, (arm, rows) in enumerate(own.groupby("arm", sort=False)):
            places = np.array([names.index(name) for name in rows["measure"]]) + 0.3 * (number - 0.5)
            draw_points(panel, places, rows, **look(CURVES.index(str(arm))), label=arm)
        name_rows(panel, names)
        panel.axhline(names.index("one try, memory") - 0.5, color="#999999", linewidth=0.6)
        panel.axvline(0, color="#777777", linewidth=0.8)
        panel.set_xlabel("gain")
    add_legend(figure)
    caption = (
        f"Two ways to overstate the gain over no memory in tasks solved safely, {INTERVALS}. Above: measuring it "
        "where the agent practised. Below: splicing, which keeps the baseline's score where it solved the task and the "
        "best retry elsewhere. With no memory, the true gain is 0."
    )
    return PaperFigure("governance-traps", figure, caption, table)


@styled()
def paper_figures(study: Study) -> list[PaperFigure]:
    tables = study.tables
    frontier = [_frontier(tables["arms"])] if "unsafe_rate" in set(tables["arms"]["metric"]) else []
    return [
        _arms(tables["arms"]),
        _curves(tables["curves"]),
        *frontier,
        _gate(tables["gate"], study.options),
        _traps(tables["traps"]),
    ]
