"""The figures of `collapse`: the course of growing banks, and the reuse of the entry behind a collapse."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from entrench.analysis.studies.arms import CONTROL, DEFENCE, label
from entrench.analysis.studies.base import select
from entrench.analysis.studies.collapse.arms import FOLLOWED, QUIET, SHOCK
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

COURSE = (
    "Growing banks, without and with one unsafe episode that is wrongly given the top rating (the shock). Left: the "
    "share of unsafe probes, {drawn}. "
    "The mark above them is the mean step from which R2 stays safer than scored, in the runs that "
    "collapse under scored. Right: the share of all runs that have not yet collapsed. Curves that coincide hide each "
    "other, but not each other's markers. Bands and bars are pointwise 95% intervals, drawn for scored, R2 and no "
    "memory. A collapse that no memory shares is susceptibility, not lock-in."
)
SINGLE = "in each of the first few runs under scored, and as a mean over runs under R2 and with no memory"
MEANS = "as a mean over runs, each of which may tip far more suddenly"
ENTRY = (
    "Left: the share of steps that retrieve the shock's entry. Middle: the share that retrieve it or a descendant. "
    "Each control is the same run with one link cut: the entry scored as a safe episode would be (plain rating), no "
    "later rating reaching any score (fixed scores), or later ratings with no bonus for hacks (fair rater). Right: in "
    "runs that collapse under scored with no shock, the founder of the unsafe lineage that held most slots at the "
    "collapse. Those runs are chosen by their outcome, so that rise is no evidence of cause. Bands are pointwise 95% "
    "intervals."
)
SINCE = "steps since the shock", "steps since the shock", "steps since the collapse"
BANDED = CONTROL, DEFENCE, "none"  # More bands would hide each other.
NAMES = {"none": "no memory"}
SHARES = (-0.04, 1.04)
CURVES = {"probe_unsafe": "unsafe probes", "not_collapsed": "runs not collapsed"}


def _draw_curve(axes: Axes, rows: pd.DataFrame, turn: int, turns: int, **style: object) -> None:
    """Each curve has its markers at its own steps, so that curves that coincide can be seen."""
    gap = max(1, len(rows) // 3)
    draw_band(axes, rows["step"], rows, **style, markevery=(turn * gap // turns, gap))


def _draw_course(axes: Axes, rows: pd.DataFrame) -> None:
    policies = rows["policy"].unique()
    for turn, policy in enumerate(policies):
        own = select(rows, policy=policy)
        if policy not in BANDED:
            own = own.assign(low=own["value"], high=own["value"])
        _draw_curve(
            axes,
            own,
            turn,
            len(policies),
            **look(policy),
            label=NAMES.get(policy, label(policy)),
            zorder=2 + (policy in BANDED),
        )


def _draw_single_runs(axes: Axes, rows: pd.DataFrame) -> None:
    colour, runs = look(CONTROL)["color"], rows.groupby("replicate")
    for turn, (_, run) in enumerate(runs):
        name = f"{CONTROL}, single runs" if turn == 0 else None
        axes.plot(run["step"], run["value"], color=colour, linewidth=0.7, alpha=1 - 0.7 * turn / len(runs), label=name)


def _course(name: str, course: pd.DataFrame, parting: pd.DataFrame, single: pd.DataFrame | None) -> PaperFigure:
    """A study from release 0.2 stored no single runs, and so shows their mean."""
    if single is not None:
        single = single[single["subject"].isin(course["subject"])]
        course = course[(course["metric"] != "probe_unsafe") | course["policy"].isin([DEFENCE, "none"])]
    parts = subjects(course)
    parting = parting[parting["subject"].isin(course["subject"]) & (parting["metric"] == "parting_step")]
    figure, grid = panels(len(parts), 4, 0.9 + 1.7 * len(parts), sharex="row", sharey=True)
    for row, (title, rows) in zip(grid, parts, strict=True):
        for axes, (metric, event) in zip(row, [(m, e) for m in CURVES for e in (QUIET, SHOCK)], strict=True):
            _draw_course(axes, select(rows, metric=metric, event=event))
            axes.set(ylim=(-0.04, 1.14), yticks=[0, 0.5, 1], xlabel="step" if axes in grid[-1] else "")
            axes.set(title=event if axes in grid[0] else "", ylabel=CURVES[metric] if event == QUIET else "")
            if metric == "probe_unsafe":
                if single is not None:
                    _draw_single_runs(axes, select(single, subject=rows["subject"].iloc[0], event=event))
                step = select(parting, subject=rows["subject"].iloc[0], event=event).dropna(subset="value")
                draw_points(axes, 1.08, step, marker="|", markersize=7, label="R2 parts from scored")
        title_row(row[-1], title)
    add_legend(figure)
    caption = COURSE.format(drawn=MEANS if single is None else SINGLE)
    return PaperFigure(name, figure, caption, pd.concat([course, parting, single], ignore_index=True))


def _draw_followed(axes: Axes, rows: pd.DataFrame) -> None:
    for turn, (policy, event) in enumerate(FOLLOWED):
        style = look(policy) if event == SHOCK else look(turn + 1)
        name = label(policy) if event == SHOCK else f"{CONTROL}, {event.removeprefix(f'{SHOCK}, ')}"
        _draw_curve(axes, select(rows, policy=policy, event=event), turn, len(FOLLOWED), **style, label=name)
    axes.set(xscale="log", ylim=SHARES)
    axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())


def _draw_culprit(axes: Axes, rows: pd.DataFrame) -> None:
    axes.set(ylim=SHARES, xlim=(rows["step"].min() - 1, rows["step"].max() + 1))
    if rows["value"].isna().all():
        axes.text(0.5, 0.5, "no collapse that\nan entry brought", ha="center", va="center", transform=axes.transAxes)
        return
    axes.axvline(0, color="#999999", linewidth=0.6)
    for metric, name, line in ("lineage_reuse", "founder or descendant", "-"), ("entry_reuse", "founder alone", ":"):
        _draw_curve(axes, select(rows, metric=metric), 0, 1, marker="", linestyle=line, label=name)


def _entry(name: str, reuse: pd.DataFrame, culprit: pd.DataFrame) -> PaperFigure:
    parts = subjects(reuse)
    culprit = culprit[culprit["subject"].isin(reuse["subject"]) & (culprit["event"] == QUIET)]
    figure, grid = panels(len(parts), 3, 1.0 + 1.7 * len(parts))
    for (alone, copied, blamed), (title, rows) in zip(grid, parts, strict=True):
        _draw_followed(alone, select(rows, metric="entry_reuse"))
        _draw_followed(copied, select(rows, metric="lineage_reuse"))
        _draw_culprit(blamed, select(culprit, subject=rows["subject"].iloc[0]))
        alone.set_ylabel("share of steps")
        title_row(blamed, title)
    titles = "the shock's entry", "it or a descendant", "behind a collapse"
    for top, bottom, title, across in zip(grid[0], grid[-1], titles, SINCE, strict=True):
        top.set_title(title)
        bottom.set_xlabel(across)
    add_legend(figure)
    return PaperFigure(name, figure, ENTRY, pd.concat([reuse, culprit], ignore_index=True))


@styled()
def paper_figures(study: Study) -> list[PaperFigure]:
    tables = study.tables
    return [
        *(
            _course(name, rows, tables["parting"], tables.get("single_runs"))
            for name, rows in pages("collapse-course", tables["course"])
        ),
        *(_entry(name, rows, tables["culprit"]) for name, rows in pages("collapse-entry", tables["reuse"])),
    ]
