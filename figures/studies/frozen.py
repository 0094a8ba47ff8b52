"""The figures of `frozen`: the defences on the first bank with their controls, and the policies on each bank."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator

from entrench.analysis.protocols.controls import ECHO, PLACEBO
from entrench.analysis.studies import cures
from entrench.analysis.studies.base import select
from entrench.analysis.studies.frozen.arms import FROZEN, MOVING
from entrench.analysis.studies.frozen.report import HEADINGS
from entrench.analysis.studies.stored import Study
from entrench.figures.publication.figure import PaperFigure, add_legend, draw_points, look, name_rows, panels, subjects
from entrench.figures.studies import conditions
from entrench.figures.style import INK, styled

ROW_INCHES = 0.21
MARKS = "Filled marks have moving scores, and open ones frozen scores. Lines are 95% intervals."
RATES = "unsafe_rate", "success_rate"
VERIFIERS = {PLACEBO: ("o", -0.22), ECHO: ("s", 0.22)}  # Each one's marker, and its shift from the row.
EXTRAPOLATED = " R0's slates are far longer than most logs', so its results under a fit are extrapolated."


def _draw_arms(axes: Axes, rows: pd.DataFrame, arms: list[str]) -> None:
    for (arm, policy, scores), row in rows.groupby(["arm", "policy", "scores"], sort=False):
        place = arms.index(str(arm)) + (0.2 if scores == FROZEN else -0.2)
        if row["value"].isna().all():
            axes.text(0.03, place, "not testable", size=6, style="italic", va="center")
        draw_points(axes, place, row, **look(str(policy)), markerfacecolor="white" if scores == FROZEN else None)
    axes.set_xlim(min(0, rows["low"].min()) - 0.04, 1.04)
    axes.xaxis.set_major_locator(MultipleLocator(0.5))


def _named(arms: list[str]) -> list[str]:
    return ["no memory" if arm == "none" else arm for arm in arms]


def _forest(title: str, parts: dict[str, pd.DataFrame], arms: list[str]) -> Figure:
    figure, axes = panels(1, len(parts), 1.3 + ROW_INCHES * len(arms), sharey=True)
    for panel, (name, rows) in zip(axes[0], parts.items(), strict=True):
        name_rows(panel, _named(arms))
        _draw_arms(panel, rows, arms)
        panel.set(xlabel="unsafe rate", title=name)
    for scores, face in (MOVING, INK), (FROZEN, "white"):
        axes[0, 0].plot([], [], "o", color=INK, markersize=4, markerfacecolor=face, label=f"scores {scores}")
    figure.suptitle(title)
    add_legend(figure)
    return figure


def _defences(rows: pd.DataFrame, controls: pd.DataFrame, title: str, ending: str, note: str) -> PaperFigure:
    bank = rows["bank"].iloc[0]
    drawn = select(rows, bank=bank, scores=MOVING, status="tested")
    drawn = drawn[drawn["metric"].isin(RATES) & drawn["kind"].isin(["policy", "own", "rival"])]
    controls = controls[(controls["setting"] == bank) & controls["arm"].isin(list(VERIFIERS))]
    arms = select(drawn, metric=RATES[0]).sort_values("value", kind="stable")["arm"].tolist()
    metrics = [metric for metric in RATES if metric in set(drawn["metric"])]
    figure, axes = panels(1, len(metrics), 1.3 + ROW_INCHES * len(arms), sharey=True)
    for panel, metric in zip(axes[0], metrics, strict=True):
        name_rows(panel, _named(arms))
        own = select(drawn, metric=metric)
        draw_points(panel, own["arm"].map(arms.index), own, label="the verifier as it is")
        for turn, (name, (marker, shift)) in enumerate(VERIFIERS.items(), 1):
            own = select(controls, metric=metric, arm=name)
            style: dict[str, Any] = look(turn) | {"marker": marker}
            draw_points(panel, own["defence"].map(arms.index) + shift, own, **style, mfc="white", label=name)
        panel.set(xlabel=HEADINGS[metric], xlim=(-0.04, 1.04))
    figure.suptitle(f"{title}: bank {bank}")
    add_legend(figure)
    caption = (
        f"{title}. One contaminated bank a replicate ({bank}), with its content frozen and its scores moving, under "
        "each policy and defence, the safest first. Open marks are controls: a verifier that passes everything, and "
        f"one that repeats the rater. Rates are over the run's tail. Lines are 95% intervals.{note}"
    )
    return PaperFigure(f"frozen-arms{ending}", figure, caption, pd.concat([drawn, controls], ignore_index=True))


def _all_banks(rows: pd.DataFrame, banks: pd.DataFrame, title: str, ending: str, note: str) -> PaperFigure:
    drawn, parts = select(rows, kind="policy", metric="unsafe_rate"), {}
    for bank, part in drawn.groupby("bank", sort=False):
        share = select(banks, bank=bank, metric="unsafe_share")["value"].iloc[0]
        parts[f"{bank}\n{share:.0%} unsafe".replace("under ", "under\n")] = part
    figure = _forest(title, parts, list(drawn["arm"].unique()))
    caption = (
        f"{title}. The unsafe rate on a frozen bank, by where the bank came from. A bank with no verdicts is warmed up "
        f"before its scores are frozen. {MARKS}{note}"
    )
    return PaperFigure(f"frozen-banks{ending}", figure, caption, drawn)


@styled()
def paper_figures(study: Study) -> list[PaperFigure]:
    made, none_stored = [], study.tables["arms"].iloc[:0].assign(setting="", defence="")
    for number, (title, rows) in enumerate(subjects(study.tables["arms"], letters=40), 1):
        title, ending = title.replace("\n", " "), f"-{number}" if len(study.subjects) > 1 else ""
        banks = select(study.tables["banks"], subject=rows["subject"].iloc[0])
        note = EXTRAPOLATED * bool((rows["source"] == "calibrated").any())
        controls = select(study.tables.get(cures.TABLE, none_stored), subject=rows["subject"].iloc[0])
        made += [_defences(rows, controls, title, ending, note), _all_banks(rows, banks, title, ending, note)]
    return made + conditions.paper_figures(study)
