"""A tuning's frontier, and beside it the gains that validation promised and the sealed families gave."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from entrench.analysis.tuning.tables import BEST, LAST, R2, SELECTED, Tuning
from entrench.figures.style import INK, POLICY_COLOURS, check_figure_path, save_figure, set_title, styled
from entrench.figures.user_text import TextSafeFigure
from entrench.sim import storage
from entrench.sim.core.metrics import METRICS

GREY, MARKED = "#AAAAAA", POLICY_COLOURS["scored"]
ROLES = {
    SELECTED: {"marker": "*", "markersize": 11, "color": MARKED},
    BEST: {"marker": "s", "markersize": 11, "color": INK, "fillstyle": "none"},
    R2: {"marker": "D", "markersize": 5, "color": POLICY_COLOURS["discounted"]},
}


def _margins(rows: pd.DataFrame, name: str) -> Any:
    return np.abs([rows[name] - rows[f"{name}_low"], rows[f"{name}_high"] - rows[name]])


def _points(axes: Axes, rows: pd.DataFrame, x: str, y: str, **style: Any) -> None:
    axes.errorbar(rows[x], rows[y], _margins(rows, y), _margins(rows, x), elinewidth=0.6, **style)


def _draw_frontier(axes: Axes, tuning: Tuning, cost: float) -> None:
    tried, finalists = (rows.sort_values("success_change") for _, rows in tuning.frontier.groupby("part"))
    axes.plot(tried["success_change"], tried["gain"], ".", color=GREY, markersize=3, label="tried, on development")
    best = tried[tried["on_frontier"]]
    axes.plot(best["success_change"], best["gain"], "--", color=GREY, label="their frontier")
    frontier = finalists[finalists["on_frontier"]]
    _points(
        axes, frontier, "success_change", "gain", marker="o", markersize=3, color=INK, label="frontier on validation"
    )
    for role, style in ROLES.items():
        row = tuning.sealed.loc[[role]]
        _points(axes, row, "validation_success_change", "validation_gain", linestyle="", label=role, **style)
    axes.plot(0, 0, "+", color=INK, markersize=9, label="as given")
    axes.axvline(-cost / 100, color=INK, linestyle=":", linewidth=1, label="allowed cost")
    axes.set(xlabel="change in success rate", title="The frontier")
    axes.locator_params(axis="x", nbins=5)


def _draw_search(axes: Axes, tuning: Tuning) -> None:
    """With success unknown there is no second axis, so the search's course takes the frontier's place."""
    gains = tuning.frontier.query("part == 'development'")["gain"].to_numpy()
    order = np.arange(1, len(gains) + 1)
    axes.plot(order, gains, ".", color=GREY, markersize=3, label="tried, on development")
    axes.step(order, np.fmax.accumulate(gains), where="post", color=INK, label="best so far")
    axes.set(xlabel="candidate", title="The search (success was not measured)")


def _draw_gains(axes: Axes, tuning: Tuning) -> None:
    rows = tuning.sealed.loc[[R2, LAST, BEST, SELECTED]]
    places = np.arange(len(rows))
    sides = ("validation_gain", -0.12, "none", "gain on validation"), ("gain", 0.12, "full", "gain on the sealed test")
    for name, shift, fill, label in sides:
        style: dict[str, Any] = {"marker": "^", "fillstyle": fill, "color": INK, "linestyle": "", "elinewidth": 1}
        axes.errorbar(places + shift, rows[name], _margins(rows, name), label=label, **style)
    axes.set_xticks(places, ["R2 at its\nbest dose", "last", "validation-\nbest", "selected"])
    axes.set(title="Promised and found", ylabel="gain", xlim=(-0.5, len(rows) - 0.5))


def plot_tuning(tuning: Tuning, *, out: storage.PathLike | None = None) -> Figure:
    """Draw the frontier of a tuning, and its candidates' gains on validation and in the sealed test.

    Parameters
    ----------
    tuning
        What `tune` returned.
    out
        Where to save the figure, in the format that the name ends in.

    Returns
    -------
    matplotlib.figure.Figure
        Two panels, with 95% intervals.
    """
    if out is not None:
        check_figure_path(out)
    made, facts = tuning.provenance, tuning.provenance["tuning"]
    with styled():
        figure = TextSafeFigure(figsize=(7, 3.9))
        left, right = figure.subplots(1, 2, width_ratios=(4, 3))
        if facts["cost"] is None:
            _draw_search(left, tuning)
        else:
            _draw_frontier(left, tuning, facts["cost"])
        _draw_gains(right, tuning)
        metric = METRICS[facts["metric"]]
        left.set_ylabel(f"{'rise' if metric.higher_is_better else 'fall'} in {metric.label}: the gain")
        figure.legend(loc="outside lower center", ncols=4)
        horizon = made["scenario"]["steps"]
        set_title(figure, f"Tuning at {horizon:,} steps: {made['source']}, not measured. Bars are 95% intervals.")
    if out is not None:
        save_figure(figure, out)
    return figure
