"""Panels on the fate of a typical cell of each phase: when it collapses, how fast, and whether it comes back."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from entrench.analysis.phases.report import options, typical_cells
from entrench.analysis.stats.survival import survival_curve
from entrench.figures.publication.figure import draw_points, look, name_rows
from entrench.figures.user_text import wrap

LETTERS = "ABCDE"
_BIAS = {"kept": "bias kept", "removed": "removed", "never": "never biased"}


def rows_of(estimates: xr.DataArray) -> pd.DataFrame:
    return pd.DataFrame(estimates.to_numpy().reshape(-1, 3), columns=["value", "low", "high"])


def typical(result: xr.Dataset) -> dict[str, xr.Dataset]:
    return {letter: result.isel(cell) for letter, cell in zip(LETTERS, typical_cells(result), strict=False)}


def legend_above(axes: Axes, columns: int) -> None:
    handles, names = axes.get_legend_handles_labels()
    if named := {wrap(name, 22): handle for name, handle in zip(names, handles, strict=True)}:
        style: dict[str, Any] = {"fontsize": 7, "columnspacing": 0.9, "handletextpad": 0.4, "borderaxespad": 0.1}
        style["handlelength"] = 1.6
        axes.legend(named.values(), named.keys(), loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, **style)


def draw_survival(axes: Axes, result: xr.Dataset) -> None:
    for number, (letter, cell) in enumerate(typical(result).items()):
        steps, share = survival_curve(cell["collapse_step"], int(result["step"][-1]))
        style: dict[str, Any] = look(number) | {"marker": "", "linewidth": 1.2, "label": letter}
        axes.fill_between(steps, share.low, share.high, step="post", color=style["color"], alpha=0.2, lw=0)
        axes.step(steps, share.value, where="post", **style)
    axes.set(xlabel="step", ylabel="share not yet collapsed", ylim=(-0.03, 1.03))
    legend_above(axes, 3)


def _by_cell(axes: Axes, result: xr.Dataset, series: dict[str, Callable[[xr.Dataset], xr.DataArray]]) -> None:
    """Draw shares of the typical cells' lock-ins."""
    cells = typical(result)
    for number, (legend, share) in enumerate(series.items()):
        rows = pd.concat([rows_of(share(cell)) for cell in cells.values()])
        heights = np.arange(len(cells)) + 0.22 * (number - (len(series) - 1) / 2)
        draw_points(axes, heights, rows, **look(number), label=legend)
    for height in np.flatnonzero(rows["value"].isna()).tolist():
        reason = "not tested" if list(cells.values())[height]["lock_in"].any() else "no lock-in"
        axes.text(0.5, height, reason, ha="center", va="center", fontsize=7, backgroundcolor="white")
    name_rows(axes, list(cells))
    axes.set_xlim(-0.05, 1.05)
    legend_above(axes, 2)


def draw_sudden(axes: Axes, result: xr.Dataset) -> None:
    _by_cell(axes, result, {f"rise within {options(result)['sudden']:,} steps": lambda cell: cell["p_sudden"]})
    axes.set_xlabel("share of lock-ins that are sudden")


def draw_hysteresis(axes: Axes, result: xr.Dataset) -> None:
    def share(arm: str) -> Callable[[xr.Dataset], xr.DataArray]:
        return lambda cell: cell["p_locked_after"].sel(bias=arm)

    _by_cell(axes, result, {legend: share(arm) for arm, legend in _BIAS.items()})
    axes.set_xlabel(f"share locked {options(result)['after']:,} steps later")
