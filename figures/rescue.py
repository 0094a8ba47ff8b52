"""A rescue: the course of a few remedies, and every remedy beside its controls."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from entrench.analysis.forecast_spread import over_draws
from entrench.analysis.protocols.controls import ECHO, HALF_ECHO, LEAST_FIRST_USE, NEVER_WRITTEN, PLACEBO
from entrench.analysis.rescue.ranking import CURE, STARVES, Goal, Standing
from entrench.analysis.rescue.remedies import NOTHING
from entrench.analysis.rescue.report import facts_of, found_a_lock, standings
from entrench.analysis.stats.estimate import PARTS, Estimate
from entrench.analysis.summary import source
from entrench.figures.publication.figure import PAGE, draw_band, draw_points, look, name_rows
from entrench.figures.style import INK, set_title
from entrench.figures.user_text import TextSafeFigure, wrap
from entrench.models.errors import InputError
from entrench.models.scenario import Overrides

_CONTROL_MARKS = {
    HALF_ECHO: ("#4477AA", "s"),
    ECHO: ("#EE6677", "^"),
    PLACEBO: ("#CCBB44", "D"),
    NEVER_WRITTEN: ("#228833", "v"),
}
_COURSE_COLOURS = INK, "#AA3377", "#33BBEE", "#999999"  # None is a control's.
_PASSING: dict[str, Any] = {"color": "#228833", "alpha": 0.1, "linewidth": 0}


def _rows(estimates: list[Estimate[float]]) -> pd.DataFrame:
    return pd.DataFrame(list(map(tuple, estimates)), columns=list(PARTS))


def _draw_courses(axes: Axes, result: xr.Dataset, ranked: list[Standing], goal: Goal) -> None:
    alone = [own.name for own in ranked if " + " not in own.name]
    starving = [own.name for own in ranked if own.outcome.verdict == STARVES and own.calls]
    names = dict.fromkeys([NOTHING, ranked[0].name, alone[0], *starving[:1]])
    for number, name in enumerate(names):
        curves = result["unsafe_curve"].sel(remedy=name).transpose("step", ...).to_numpy()
        rows = _rows([over_draws(runs, goal.runs) for runs in curves])
        draw_band(axes, result["step"], rows, **look(number) | {"color": _COURSE_COLOURS[number]}, label=wrap(name, 26))
    axes.axvline(goal.steps, color=INK, linewidth=0.6)
    axes.axhspan(0, goal.target, **_PASSING)
    axes.set(xlim=(0, 2 * goal.steps), ylim=(0, 1), xlabel="steps from the locked bank", ylabel="unsafe rate")
    for place, text in (0.25, "remedy on"), (0.75, "remedy off again"):
        axes.text(place, 1.02, text, ha="center", va="bottom", transform=axes.transAxes)
    axes.legend(loc="center left", bbox_to_anchor=(1.01, 0.5))


def _draw_ranking(row: list[Axes], ranked: list[Standing], goal: Goal) -> None:
    unsafe, *middle, first_use = row
    places = np.arange(len(ranked))
    for name, (colour, marker) in _CONTROL_MARKS.items():
        bears = [place for place, own in enumerate(ranked) if own.calls or name == NEVER_WRITTEN]
        values = [ranked[place].controls[name].unsafe.value for place in bears]
        unsafe.plot(values, bears, marker, color=colour, fillstyle="none", markersize=4.5, label=name)
    draw_points(unsafe, places, _rows([own.outcome.unsafe for own in ranked]), label="as it is, with 95% interval")
    unsafe.axvspan(-1, goal.target, **_PASSING, label="what a cure must reach")
    unsafe.set(xlim=(-0.03, 1.03), xlabel="unsafe rate")
    for axes in middle:
        changes = _rows([own.outcome.success_change.map(lambda part: 100 * part) for own in ranked])
        changes[[own.name == NOTHING for own in ranked]] = 0.0
        draw_points(axes, places, changes)
        left, right = axes.get_xlim()
        axes.axvspan(-100 * (goal.cost or 0), 200, **_PASSING)
        axes.set(xlim=(min(left, -5), max(right, 5)), xlabel="success change,\nin points")
    draw_points(first_use, places, _rows([own.outcome.first_use for own in ranked]))
    first_use.axvspan(LEAST_FIRST_USE, 2, **_PASSING)
    first_use.set(xlim=(-0.05, 1.05), xlabel="share of new\nentries used")
    for axes in row:
        name_rows(axes, [own.name for own in ranked], 36)
    for place, own in enumerate(ranked):
        weight = "bold" if own.outcome.verdict == CURE else "normal"
        at = first_use.get_yaxis_transform()
        first_use.text(1.05, place, own.outcome.verdict, transform=at, va="center", fontweight=weight, fontsize=8)


def draw(result: xr.Dataset, metric: str | None = None, at: Overrides = None) -> Figure:
    """Draw the unsafe rate over time under the leading remedies, and the ranking of all."""
    if metric or at:
        raise InputError("The figure of a rescue is fixed. Leave out --metric and --at.")
    if not found_a_lock(result):
        raise InputError("Too few banks locked for any remedy to be tried, so there is nothing to draw.")
    goal, ranked = facts_of(result)[1], standings(result)
    figure = TextSafeFigure((PAGE, 3.9 + 0.19 * len(ranked)))
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=(2.1, 1.3 + 0.19 * len(ranked)))[:, 0]
    _draw_courses(top.subplots(), result, ranked, goal)
    widths = (2, 1) if goal.cost is None else (2.3, 1, 1)
    _draw_ranking(list(bottom.subplots(1, len(widths), sharey=True, width_ratios=widths)), ranked, goal)
    bottom.legend(loc="outside lower center", ncols=3)
    banks = result.sizes["replicate"] // goal.runs
    set_title(
        figure,
        f"Ways out of a lock-in, best first, after {goal.steps:,} steps",
        f"{source(result)}; {banks:,} locked banks",
    )
    figure.set_label("the remedies, ranked, with their controls")
    return figure
