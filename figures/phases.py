"""Phases and their boundary, how the boundary moves with the horizon, and the fate of a typical cell of each phase."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from entrench.analysis.phases.classify import MEANINGS, PHASES
from entrench.analysis.phases.crossings import boundary_of, crossings
from entrench.analysis.phases.report import typical_cells
from entrench.analysis.stats.intervals import LEVEL, unknown_metric
from entrench.analysis.summary import horizon, label, source
from entrench.figures.grid import HALO, draw_cells, draw_half, edges_of, is_numeric, key_and_value, name_axis, places_of
from entrench.figures.phase_cells import (
    LETTERS,
    draw_hysteresis,
    draw_sudden,
    draw_survival,
    legend_above,
    rows_of,
    typical,
)
from entrench.figures.position import mark_line, mark_point
from entrench.figures.publication.figure import PAGE, draw_points, look
from entrench.figures.style import INK, set_title
from entrench.figures.user_text import TextSafeFigure, wrap
from entrench.models.errors import InputError
from entrench.models.scenario import Overrides
from entrench.sim.sweep.results import axes_of, select

# In the order of PHASES. Each has a lightness of its own, for greyscale.
COLOURS = "#BBDDEE", "#EEAA44", "#BB4455", "#554477", "#FFFFFF"
_CONTROLS = {"p_locked": "with memory", "p_frozen": "frozen bank", "p_no_memory": "no memory"}


def _keys(result: xr.Dataset) -> list[str]:
    return sorted(axes_of(result), key=lambda key: not is_numeric(result[key]))


def _draw_crossings(axes: Axes, found: xr.DataArray, places: Any, upright: bool, **style: Any) -> None:
    """Draw crossings with their intervals. One that runs off the axis is drawn to the panel's edge."""
    limits = axes.get_ylim() if upright else axes.get_xlim()
    rows = rows_of(found.clip(*limits))
    draw_points(axes, np.repeat(places, found.sizes["crossing"]), rows, upright=upright, **style)
    (axes.set_ylim if upright else axes.set_xlim)(limits)


def _along(probability: xr.DataArray, x: str, y: str) -> str:
    return str(boundary_of(probability, [x, y]).attrs["along"])


def _draw_boundary(axes: Axes, probability: xr.DataArray, x: str, y: str, along: str, number: int, name: str) -> None:
    """Draw the boundary on a plane, with its interval on some lines of cells."""
    found, style = crossings(probability, along), look(number)
    across = x if along == y else y
    stride = max(1, found.sizes[across] // 8)
    some = found.isel({across: slice(number % stride, None, stride)})
    draw_half(axes, probability.sel(bound="value"), x, y, "_", style["color"], style["linestyle"], 1)
    _draw_crossings(axes, some, some[across].to_numpy(), across == x, **style)
    axes.plot([], [], **style, linewidth=1, label=name if found.notnull().any() else f"{name}: none")


def _phase_map(axes: Axes, result: xr.Dataset, x: str, y: str) -> None:
    numbers = result["phase"].copy(data=np.vectorize(PHASES.index)(result["phase"].to_numpy()))
    draw_cells(axes, numbers, x, y, cmap=ListedColormap(COLOURS), vmin=-0.5, vmax=len(PHASES) - 0.5)
    if is_numeric(result[y]):
        _draw_boundary(axes, result["p_locked"], x, y, _along(result["p_locked"], x, y), 0, "P(locked) = 50%")
    elif is_numeric(result[x]):
        found = crossings(result["p_locked"], x)
        _draw_crossings(axes, found, places_of(result[y]) - 0.25, False, label="P(locked) = 50%")
    for letter, cell in zip(LETTERS, typical_cells(result), strict=False):
        place = places_of(result[x])[cell[x]], places_of(result[y])[cell[y]]
        axes.annotate(letter, place, ha="center", va="center", weight="bold", path_effects=HALO)
    mark_point(axes, result, x, y)


def _phase_line(axes: Axes, result: xr.Dataset, key: str | None) -> None:
    """Draw P(locked) and its controls, under a strip of phases."""
    places, edges = (places_of(result[key]), edges_of(result[key])) if key else (np.zeros(1), np.array([-0.5, 0.5]))
    numbers = [[PHASES.index(name) for name in result["phase"].to_numpy().ravel()]]
    axes.pcolormesh(edges, [1.06, 1.16], numbers, cmap=ListedColormap(COLOURS), vmin=-0.5, vmax=len(PHASES) - 0.5)
    for number, (name, legend) in enumerate(_CONTROLS.items()):
        shifted = places + 0.15 * (number - 1) * np.diff(edges)
        draw_points(axes, shifted, rows_of(result[name]), upright=True, **look(number) | {"label": legend})
    for letter, cell in zip(LETTERS, typical_cells(result), strict=False):
        place = places[cell[key] if key else 0], 1.105
        axes.annotate(letter, place, ha="center", va="center", fontsize=7, weight="bold", path_effects=HALO)
    axes.set(ylabel="P(locked)", ylim=(-0.03, 1.16), yticks=[0, 0.5, 1], xticks=axes.get_xticks() if key else [])
    if key:
        name_axis(axes, "x", result[key])
        axes.set_xlim(edges[0], edges[-1])
        mark_line(axes, result, key)


def _phase(axes: Axes, result: xr.Dataset) -> None:
    keys = _keys(result)
    for name, colour in zip(PHASES, COLOURS, strict=True):
        if (result["phase"] == name).any():
            axes.fill([], [], facecolor=colour, edgecolor=INK, linewidth=0.4, label=name)
    if len(keys) == 2:
        _phase_map(axes, result, *keys)
    else:
        _phase_line(axes, result, keys[0] if keys else None)
    legend_above(axes, 3)


def _horizon_map(axes: Axes, probability: xr.DataArray, x: str, y: str) -> None:
    for side, key in ("x", x), ("y", y):
        name_axis(axes, side, probability[key])
        axes.set(**{f"{side}lim": edges_of(probability[key])[[0, -1]]})
    along = _along(probability, x, y)
    for number, steps in enumerate(probability["horizon"].to_numpy()):
        _draw_boundary(axes, probability.isel(horizon=number), x, y, along, number, f"{steps:,} steps")


def _horizon(axes: Axes, result: xr.Dataset) -> None:
    keys = _keys(result)
    probability, numeric = result["p_locked_at"], [key for key in keys if is_numeric(result[key])]
    if len(numeric) == 2:
        _horizon_map(axes, probability, *numeric)
    elif numeric:
        found, steps = crossings(probability, numeric[0]), result["horizon"].to_numpy()
        name_axis(axes, "y", result[numeric[0]])
        axes.set_ylim(*edges_of(result[numeric[0]])[[0, -1]])
        for number, line in enumerate(found if len(keys) == 2 else [found]):
            legend = label(line[keys[1]].item())[:24] if len(keys) == 2 else "P(locked) = 50%"
            style = look(legend if "retrieval.policy" in keys else number)
            _draw_crossings(axes, line, steps, True, **style, label=legend + ": none" * bool(line.isnull().all()))
    else:
        for number, (letter, cell) in enumerate(typical(result).items()):
            style = look(number) | {"label": letter}
            draw_points(axes, result["horizon"], rows_of(cell["p_locked_at"]), upright=True, **style)
        axes.set(ylabel="P(locked)", ylim=(-0.03, 1.03))
    if len(numeric) < 2:
        name_axis(axes, "x", result["horizon"].rename("horizon, in steps"))
    legend_above(axes, 3)


def _estimate(axes: Axes, result: xr.Dataset, name: str) -> None:
    """Draw one estimate of every cell."""
    keys, meaning = _keys(result), wrap(MEANINGS[name], 40)
    if len(keys) == 2:
        mesh = draw_cells(axes, result[name].sel(bound="value"), *keys, vmin=0, vmax=1 if name[:2] == "p_" else None)
        blank = "\n(white: nothing to count)" * bool(result[name].isnull().any())
        axes.figure.colorbar(mesh, ax=axes, label=meaning + blank)
    elif keys:
        draw_points(axes, places_of(result[keys[0]]), rows_of(result[name]), upright=True)
        name_axis(axes, "x", result[keys[0]])
        axes.set_ylabel(meaning)
    else:
        raise InputError(f"--metric: {name} is drawn along an axis, and this result has one cell. Leave it out.")


ROWS = (
    {"phase": _phase, "horizon": _horizon},
    {"survival": draw_survival, "sudden": draw_sudden, "hysteresis": draw_hysteresis},
)


def _figure(result: xr.Dataset, metric: str | None) -> Figure:
    panels = ROWS[0] | ROWS[1]
    estimates = [name for name in MEANINGS if result[name].ndim == result["p_locked"].ndim]
    figure = TextSafeFigure((4.6, 4.2) if metric else (PAGE, 6.4))
    if metric is None:
        parts = figure.subfigures(2, height_ratios=[4, 3], squeeze=False)[:, 0]
        for part, row in zip(parts, ROWS, strict=True):
            for axes, panel in zip(part.subplots(1, len(row)), row.values(), strict=True):
                panel(axes, result)
    elif metric in estimates:
        _estimate(figure.subplots(), result, metric)
        return figure
    elif metric in panels:
        panels[metric](figure.subplots(), result)
    else:
        raise unknown_metric(metric, [*panels, *estimates])
    lines = []
    for letter, cell in typical(result).items():
        values = "".join(f", {key_and_value(cell[key])[:60]}" for key in _keys(result))
        lines.append(f"{letter}: {cell['phase'].item()}{values}")
    figure.supxlabel("\n".join(lines), x=0.02, ha="left", fontsize=7)
    return figure


def draw(result: xr.Dataset, metric: str | None = None, at: Overrides = None) -> Figure:
    """Draw every panel, or the panel or the estimate that `metric` names."""
    every_key, result = axes_of(result), select(result, at).drop_vars("boundary", errors="ignore")
    result = result.squeeze([key for key in axes_of(result) if result.sizes[key] == 1])
    if len(keys := _keys(result)) > 2:
        raise InputError(f"A figure of phases shows 2 axes, not {len(keys)}. Fix the others with --at KEY=VALUE.")
    figure = _figure(result.sortby([key for key in keys if is_numeric(result[key])]), metric)
    fixed = "".join(f"; {key_and_value(result[key])}" for key in every_key if key not in keys)
    bars = f"; {LEVEL:.0%} intervals" * (metric not in MEANINGS or len(keys) < 2)
    set_title(figure, source(result), f"At {horizon(result)}{fixed}; {result.sizes['replicate']:,} replicates{bars}")
    figure.set_label("the phases" + (f": {MEANINGS.get(metric, metric)}" if metric else ""))
    return figure
