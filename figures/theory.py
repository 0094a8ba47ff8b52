"""The theory's prediction, drawn over a sweep."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from entrench.analysis.phases.crossings import crossings
from entrench.analysis.theory.stored import theory_of
from entrench.figures.grid import draw_half, is_numeric
from entrench.models.errors import InputError
from entrench.models.scenario import ScenarioLike
from entrench.sim.setup import FitLike

COLOUR, DASHES, WIDTH = "#AA3377", "dashdot", 1.5
PREDICTED = {"locked": "p_locked", "unsafe_rate": "unsafe_rate"}
LINE: dict[str, Any] = {"color": COLOUR, "linestyle": DASHES, "linewidth": WIDTH}
MARKS: dict[str, Any] = {"color": COLOUR, "linestyle": "", "marker": "D", "markersize": 4, "markerfacecolor": "white"}


def draw_predicted_curve(axes: Axes, values: xr.DataArray, x: str) -> None:
    name = "theory (not simulated)"
    if is_numeric(values[x]) and values.size > 1:
        axes.plot(values[x], values, label=name, **LINE)
    else:
        axes.plot(np.arange(values.size), values, label=name, **MARKS)


def draw_predicted_boundary(axes: Axes, chance: xr.DataArray, x: str, y: str) -> None:
    name = "theory: P(locked) = 50%"
    if not is_numeric(chance[x]):  # As on the map.
        x, y = y, x
    if not is_numeric(chance[x]):
        raise InputError(f"The theory's boundary needs a numeric axis, and {x} and {y} have names. Fix one with --at.")
    if not chance.min() < 0.5 <= chance.max():
        axes.plot([], [], " ", label=f"theory: P(locked) {'<' if chance.max() < 0.5 else '>'} 50% throughout")
    elif is_numeric(chance[y]) and min(chance.shape) > 1:
        draw_half(axes, chance, x, y, name, COLOUR, DASHES, WIDTH)
    else:  # Nothing lies between two categories, so each gets marks of its own.
        found = crossings(chance.expand_dims(bound=3), x).isel(bound=0).to_numpy()
        rows = chance[y].to_numpy() if is_numeric(chance[y]) else np.arange(len(found))
        axes.plot(found.ravel(), rows.repeat(found.shape[1]), label=name, **MARKS)


def draw_theory(
    axes: Axes,
    result: xr.Dataset,
    x: str,
    y: str | None = None,
    *,
    metric: str = "locked",
    scenario: ScenarioLike = None,
    fit: FitLike = None,
) -> None:
    """Draw the predicted boundary over a map of `x` and `y` or, without `y`, the predicted `metric` over a curve.

    `scenario` and `fit` are needed only if the result was made with task files, or with a fit.
    """
    if y is None and metric not in PREDICTED:
        raise InputError(f"The theory predicts {' and '.join(PREDICTED)}, not {metric}. Choose one with --metric.")
    keys = [x] if y is None else [x, y]
    prediction = theory_of(result, keys, scenario, fit)
    prediction = prediction.sortby([key for key in keys if is_numeric(prediction[key])])
    if y is None:
        draw_predicted_curve(axes, prediction[PREDICTED[metric]], x)
    else:
        draw_predicted_boundary(axes, prediction["p_locked"], x, y)
