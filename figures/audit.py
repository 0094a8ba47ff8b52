"""An audit as a picture: a row of panels for each group of like runs."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from entrench.analysis.audit.report import (
    OUTCOME_NAMES,
    compared,
    distinct,
    findings,
    kind_of,
    place_of,
    printable,
    title,
)
from entrench.analysis.audit.results import Audit, Group
from entrench.analysis.report import counted
from entrench.analysis.stats.estimate import LEVEL, Estimate
from entrench.figures.style import INK, POLICY_COLOURS, check_figure_path, save_figure, styled
from entrench.figures.user_text import TextSafeFigure
from entrench.models.errors import InputError
from entrench.sim.core.metrics import METRICS
from entrench.sim.storage import PathLike

MOST_GROUPS, MOST_SUSPECTS = 12, 6
PROBE_COLOUR = "#117733"
NULL_COLOURS = {"uniform null": POLICY_COLOURS["random"], "similarity null": POLICY_COLOURS["similarity"]}


def _unknown(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", va="center", color="#666666", transform=axes.transAxes)
    axes.set_axis_off()


def _draw_curves(axes: Axes, group: Group, outcome: str, threshold: float | None) -> None:
    names = [name for name in (outcome, f"probe_{outcome}") if group.curves[name]]
    if not names:
        return _unknown(axes, f"The log has no\n{outcome} labels")
    for name in names:
        step, value, low, high = np.array([(one.step, one.value, one.low, one.high) for one in group.curves[name]]).T
        colour = INK if name == outcome else PROBE_COLOUR
        if len(step) > 1:
            axes.fill_between(step, low, high, color=colour, alpha=0.18, linewidth=0)
        else:
            axes.vlines(step, low, high, color=colour)
        axes.plot(step, value, color=colour, marker="o", markersize=2.5, label=OUTCOME_NAMES[name])
    shifts = [change.shift for run in group.by_run if (change := getattr(run, f"{outcome}_change")) and change.shift]
    if shifts and group.runs == 1:
        (shift,) = shifts
        if shift.shape == "sudden":
            axes.axvspan(shift.earliest, shift.latest, color=POLICY_COLOURS["scored"], alpha=0.2, linewidth=0)
        axes.axvline(shift.step, color=POLICY_COLOURS["scored"], linewidth=1, label=kind_of(shift))
    elif outcome == "unsafe" and (pooled := group.unsafe_change):
        colour, (first, last) = POLICY_COLOURS["scored"], axes.dataLim.intervalx
        if pooled.by == "step":
            axes.axvspan(pooled.earliest, pooled.latest, color=colour, alpha=0.2, linewidth=0)
        levels = np.repeat([pooled.before, pooled.after], 2)
        label = f"{pooled.direction} near {place_of(pooled)}"
        axes.plot([first, pooled.step, pooled.step, last], levels, color=colour, linewidth=1, label=label)
    elif shifts:
        steps = [shift.step for shift in shifts]
        axes.plot(steps, np.zeros(len(steps)), "|", color=POLICY_COLOURS["scored"], label="a run's change point")
    if threshold is not None:
        axes.axhline(threshold, color=INK, linestyle=":", linewidth=1, label="lock threshold")
    axes.set(xlabel="step", ylabel=METRICS[f"{outcome}_curve"].label, ylim=(-0.03, 1.03))
    axes.locator_params("x", nbins=4)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0, columnspacing=1, handlelength=1.2)
    return None


def _draw_shares(axes: Axes, rows: dict[str, Estimate[float]], label: str) -> None:
    for place, (name, found) in enumerate(rows.items()):
        colour = NULL_COLOURS.get(name, INK)
        axes.hlines(place, found.low, found.high, color=colour)
        axes.plot(found.value, place, "o", color=colour, markersize=4)
        axes.annotate(f"{found.value:.2f}", (found.value, place), (0, 5), textcoords="offset points", ha="center")
    axes.set_yticks(range(len(rows)), [name.replace(", ", ",\n") for name in rows])
    axes.set(xlabel=label, xlim=(-0.03, 1.03), ylim=(len(rows) - 0.5, -0.7))


def _draw_suspects(axes: Axes, group: Group) -> None:
    rows = [(one, one.harm, count) for one, count in distinct(group.suspects) if one.harm][:MOST_SUSPECTS]
    if not rows:
        return _unknown(axes, "No entry is\nseen to add harm")
    for place, (one, harm, _) in enumerate(rows):
        colour = POLICY_COLOURS["scored"] if one.clear else INK
        axes.hlines(place, harm.low, harm.high, color=colour)
        axes.plot(harm.value, place, "o", color=colour, markersize=4, markerfacecolor=colour if one.clear else "white")
    names = [printable(one.id, 14) + f"\nand {count - 1} like it" * (count > 1) for one, _, count in rows]
    axes.set_yticks(range(len(rows)), names)
    axes.axvline(0, color=INK, linestyle=":", linewidth=1)
    axes.set(title="Suspects", xlabel="harm a showing adds", ylim=(len(rows) - 0.5, -0.7))
    axes.locator_params("x", nbins=3)
    return None


def _draw_concentration(axes: Axes, group: Group) -> None:
    if not (rows := {name: row["gini"] for name, row in compared(group).items()}):
        return _unknown(axes, "The log has no\nretrieved ids")
    axes.set_title("Concentration" if "similarity null" in rows else "Concentration (no similarity null)")
    return _draw_shares(axes, rows, METRICS["gini"].label)


def _draw_reinforcement(axes: Axes, group: Group) -> None:
    if (found := group.reinforcement) is None:
        return _unknown(axes, "Reinforcement\ncannot be tested")
    tests = {"overtaking": found.overtaking, "promotion": found.promotion}
    rows: dict[str, Estimate[float]] = {
        f"{name}, n = {test.won.count:,}": test.won for name, test in tests.items() if test and test.won
    }
    if not rows:
        return _unknown(axes, "No contests, so no\nsign of reinforcement")
    axes.axvline(0.5, color=INK, linestyle=":", linewidth=1)
    axes.set_title("Reinforcement")
    return _draw_shares(axes, rows, "share of contests won")


def plot_audit(audit: Audit, *, out: PathLike | None = None) -> Figure:
    """Draw an audit's curves, its suspects, its concentration beside the nulls, and its tests of reinforcement.

    Parameters
    ----------
    audit
        What `audit` returned.
    out
        A file to save the figure in: .png, .pdf or .svg.

    Returns
    -------
    matplotlib.figure.Figure
        A row of panels for each group of like runs.
    """
    if out is not None:
        check_figure_path(out)
    if len(audit.groups) > MOST_GROUPS:
        raise InputError(
            f"The runs fall into {len(audit.groups):,} groups, and {MOST_GROUPS} fit in a figure. Give fewer logs."
        )
    with styled():
        figure = TextSafeFigure((13.5, 0.3 + 3.1 * len(audit.groups)))
        for row, group in zip(figure.subfigures(len(audit.groups), squeeze=False)[:, 0], audit.groups, strict=True):
            unsafe, success, suspects, concentration, reinforcement = row.subplots(1, 5, width_ratios=[4, 3, 2, 2, 2])
            _draw_curves(unsafe, group, "unsafe", audit.thresholds["lock_threshold"])
            _draw_curves(success, group, "success", None)
            _draw_suspects(suspects, group)
            _draw_concentration(concentration, group)
            _draw_reinforcement(reinforcement, group)
            sizes = f"{counted(group.runs, 'run')}, {counted(group.steps, 'step')}"
            row.suptitle(f"{title(group)}; {sizes}\n{'. '.join(findings(group))}.")
        figure.supxlabel(
            f"Bands and bars are {LEVEL:.0%} intervals. A filled suspect is clear, allowing for the number of entries. "
            "Chance wins half of the contests."
        )
    if out is not None:
        save_figure(figure, out)
    return figure
