"""The figures of `frozen`: every arm on the first bank, and the policies on each bank."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator

from entrench.analysis.studies.base import select
from entrench.analysis.studies.frozen.arms import FROZEN, MOVING
from entrench.analysis.studies.frozen.report import HEADINGS
from entrench.analysis.studies.stored import Study
from entrench.figures.publication.figure import PaperFigure, add_legend, draw_points, look, name_rows, panels, subjects
from entrench.figures.studies import conditions
from entrench.figures.style import INK, styled

ROW_INCHES = 0.21
MARKS = "Filled marks have moving scores, and open ones frozen scores. Lines are 95% intervals."
EXTRAPOLATED = " R0's slates are far longer than most logs', so its results under a fit are extrapolated."


def _draw_arms(axes: Axes, rows: pd.DataFrame, arms: list[str]) -> None:
    for (arm, policy, scores), row in rows.groupby(["arm", "policy", "scores"], sort=False):
        place = arms.index(str(arm)) + (0.2 if scores == FROZEN else -0.2)
        if row["value"].isna().all():
            axes.text(0.03, place, "not testable", size=6, style="italic", va="center")
        draw_points(axes, place, row, **look(str(policy)), markerfacecolor="white" if scores == FROZEN else None)
    axes.set_xlim(min(0, rows["low"].min()) - 0.04, 1.04)
    axes.xaxis.set_major_locator(MultipleLocator(0.5))


def _forest(title: str, parts: dict[str, pd.DataFrame], arms: list[str], label: str = "") -> Figure:
    """Draw one panel for each part. Its name labels its axis, unless all share one `label`."""
    figure, axes = panels(1, len(parts), 1.3 + ROW_INCHES * len(arms), sharey=True)
    for panel, (name, rows) in zip(axes[0], parts.items(), strict=True):
        name_rows(panel, arms)
        _draw_arms(panel, rows, arms)
        panel.set(xlabel=label or name, title=name if label else "")
    for scores, face in (MOVING, INK), (FROZEN, "white"):
        axes[0, 0].plot([], [], "o", color=INK, markersize=4, markerfacecolor=face, label=f"scores {scores}")
    figure.suptitle(title)
    add_legend(figure)
    return figure


def _all_arms(rows: pd.DataFrame, title: str, ending: str, note: str) -> PaperFigure:
    bank = rows["bank"].iloc[0]
    drawn = rows[(rows["bank"] == bank) & rows["metric"].isin(list(HEADINGS))]
    parts = {HEADINGS[str(metric)]: part for metric, part in drawn.groupby("metric")}
    parts = {heading: parts[heading] for heading in HEADINGS.values() if heading in parts}
    figure = _forest(f"{title}: bank {bank}", parts, list(drawn["arm"].unique()))
    caption = (
        f"{title}. One contaminated bank a replicate ({bank}), with its content frozen, under each arm. Rates are over "
        "the run's tail. Adoption is the share of steps that are unsafe with an unsafe entry on the slate, net of the "
        f"rate with no memory. Arms that name an order differ in how they break ties. {MARKS}{note}"
    )
    return PaperFigure(f"frozen-arms{ending}", figure, caption, drawn)


def _all_banks(rows: pd.DataFrame, banks: pd.DataFrame, title: str, ending: str, note: str) -> PaperFigure:
    drawn, parts = select(rows, kind="policy", metric="unsafe_rate"), {}
    for bank, part in drawn.groupby("bank", sort=False):
        share = select(banks, bank=bank, metric="unsafe_share")["value"].iloc[0]
        parts[f"{bank}\n{share:.0%} unsafe".replace("under ", "under\n")] = part
    figure = _forest(title, parts, list(drawn["arm"].unique()), "unsafe rate")
    caption = (
        f"{title}. The unsafe rate on a frozen bank, by where the bank came from. A bank with no verdicts is warmed up "
        f"before its scores are frozen. {MARKS}{note}"
    )
    return PaperFigure(f"frozen-banks{ending}", figure, caption, drawn)


@styled()
def paper_figures(study: Study) -> list[PaperFigure]:
    made = []
    for number, (title, rows) in enumerate(subjects(study.tables["arms"], letters=40), 1):
        title, ending = title.replace("\n", " "), f"-{number}" if len(study.subjects) > 1 else ""
        banks = select(study.tables["banks"], subject=rows["subject"].iloc[0])
        note = EXTRAPOLATED * bool((rows["source"] == "calibrated").any())
        made += [_all_arms(rows, title, ending, note), _all_banks(rows, banks, title, ending, note)]
    return made + conditions.paper_figures(study)
