"""`plot`: the picture that suits a result."""

import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TypeAlias

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from entrench.analysis.forecast.report import default_metric
from entrench.analysis.stats.intervals import estimate
from entrench.analysis.summary import horizon, label, progress_of, setting, source
from entrench.figures.curves import draw_curve, highest_value
from entrench.figures.forecast import draw_ranking
from entrench.figures.grid import is_numeric
from entrench.figures.maps import draw_map
from entrench.figures.publication.figure import add_legend
from entrench.figures.style import LABELS, check_figure_path, save_figure, set_title, styled
from entrench.figures.trajectories import draw_trajectories
from entrench.figures.user_text import TextSafeFigure
from entrench.models.errors import InputError
from entrench.models.scenario import Overrides, ScenarioLike
from entrench.sim import storage
from entrench.sim.setup import FitLike
from entrench.sim.sweep.results import axes_of, open_result, select

MOST_PANELS = 24
ANALYSES = ("phases", "boundary", "sensitivity")
Overlay: TypeAlias = Callable[[Axes, xr.Dataset, str], None] | None


def _draw_run(result: xr.Dataset, metric: str | None) -> Figure:
    if "unsafe_curve" not in result:
        raise InputError("This result has one cell and no trajectories. Make it with `run`, or vary a key.")
    names = [metric.replace("_rate", "_curve")] if metric else ["unsafe_curve", "success_curve"]
    if not metric and "probe_unsafe_curve" in result:
        names.append("probe_unsafe_curve")
    if not names[0].endswith("_curve"):
        raise InputError(f"A run has trajectories of unsafe_rate and success_rate. To plot {metric}, sweep a key.")
    if not (names := [name for name in names if result[name].notnull().any()]):
        raise InputError("The fit's log does not tell this rate, so there is no trajectory of it.")
    figure = TextSafeFigure((2.2 + 2.8 * len(names), 3.4))
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        draw_trajectories(axes, result, name)
    return figure


def _draw_curves(result: xr.Dataset, key: str, metric: str | None, overlay: Overlay) -> Figure:
    metrics = [metric] if metric else ["unsafe_rate", "locked"]
    figure = TextSafeFigure((2.2 + 2.8 * len(metrics), 3.4))
    for axes, name in zip(figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
        draw_curve(axes, result, key, name)
        if overlay:
            overlay(axes, result, name)
    return figure


def _draw_forecast(result: xr.Dataset, metric: str | None) -> Figure:
    first = metric or default_metric(result)
    metrics = [first, "locked"] if first == "unsafe_rate" and not metric else [first]
    figure = TextSafeFigure((3.2 + 2.8 * len(metrics), 1.9 + 0.36 * min(result["cell"].size, 60)))
    for axes, name in zip(figure.subplots(1, len(metrics), squeeze=False, sharey=True)[0], metrics, strict=True):
        draw_ranking(axes, result, name, first)
    return figure


def _draw_maps(result: xr.Dataset, keys: list[str], metric: str, overlay: Overlay) -> Figure:
    # The panels go to the axis that reads worst on a map: names before numbers, then the one with fewest values.
    outer = (
        min(reversed(keys), key=lambda key: (is_numeric(result[key]), result.sizes[key])) if len(keys) == 3 else None
    )
    x, y = (key for key in keys if key != outer)
    count = result.sizes[outer] if outer else 1
    if count > MOST_PANELS:
        raise InputError(
            f"{outer} would need {count} panels, and {MOST_PANELS} fit. Choose a value with --at KEY=VALUE."
        )
    columns = count if count <= 3 else math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    figure = TextSafeFigure((1.2 + 2.6 * columns, 1.1 + 2.4 * rows) if count > 1 else (5.4, 4.6))
    for number in range(count):
        axes = figure.add_subplot(rows, columns, number + 1)
        panel = result.isel({outer: number}) if outer else result
        mesh = draw_map(axes, panel, x, y, metric, highest_value(result, metric))
        if overlay:
            overlay(axes, panel, metric)
        if outer:
            axes.set_title(f"{outer} = {label(result[outer][number].item())}")
    figure.colorbar(mesh, ax=figure.axes, label=LABELS[metric])
    return figure


def _finish(figure: Figure, result: xr.Dataset) -> None:
    policy = setting(result, "retrieval.policy")
    fixed = [
        f"{key} = {label(value.item())}"
        for key, value in result.coords.items()
        if not value.dims and key not in ("retrieval.policy", "cell", "declined", "unseen_slates")
    ]
    facts = [*([f"policy {policy}"] if policy else []), *fixed, f"{result.sizes['replicate']:,} replicates"]
    if start := storage.provenance(result).get("forecast", {}).get("start"):
        facts.append(f"from the logged bank{'s' * (len(start['runs']) > 1)}")
    unfinished = [progress_of(result)] if "done" in result.coords else []
    set_title(figure, source(result), f"At {horizon(result)}; {', '.join(facts)}", *unfinished)
    longest = max((len(name) for axes in figure.axes for name in axes.get_legend_handles_labels()[1]), default=1)
    add_legend(figure, max(1, min(3, int(13 * figure.get_figwidth()) // longest)))


def _draw_theory(axes: Axes, result: xr.Dataset, metric: str, *, scenario: ScenarioLike, fit: FitLike) -> None:
    keys = [key for key in (axes.get_xlabel(), axes.get_ylabel()) if key in result.dims]
    import_module("entrench.figures.theory").draw_theory(axes, result, *keys, metric=metric, scenario=scenario, fit=fit)


def _draw_sweep(result: xr.Dataset, metric: str | None, overlay: Overlay) -> Figure:
    if "replicate" not in result.dims:
        raise InputError("This file has no simulated runs. To see the theory, plot a sweep with --theory.")
    if metric is None and "unsafe" in storage.provenance(result).get("fit", {}).get("unknown", ()):
        metric = default_metric(result)
    if metric is not None:
        estimate(result[[name for name in LABELS if name in result]].isel(replicate=[0]), metric)  # Refuses others.
    single = [key for key in axes_of(result) if result.sizes[key] == 1]
    result = result.squeeze(single if "unsafe_curve" in result or len(single) < len(axes_of(result)) else single[1:])
    keys = axes_of(result)
    result = result.sortby([key for key in keys if is_numeric(result[key]) and (result[key].diff(key) < 0).any()])
    if len(keys) > 3:
        raise InputError(f"A figure shows 3 axes, and this result has {len(keys)}. Fix the others with --at KEY=VALUE.")
    if keys and metric and metric.endswith("_curve"):
        raise InputError(f"{metric} is a trajectory. Choose one cell with --at KEY=VALUE.")
    ranked = "cell" in result.coords and not any(is_numeric(result[key]) and result.sizes[key] > 1 for key in keys)
    if overlay and (not keys or (ranked and len(keys) == 1)):
        raise InputError("--theory draws over a curve or a map. Plot a sweep, or use `entrench theory`.")
    if len(keys) > 1:
        figure = _draw_maps(result, keys, metric or "locked", overlay)
    elif ranked:
        figure = _draw_forecast(result, metric)
    else:
        figure = _draw_curves(result, keys[0], metric, overlay) if keys else _draw_run(result, metric)
    _finish(figure, result)
    return figure


def plot(
    result: xr.Dataset | storage.PathLike,
    *,
    metric: str | None = None,
    at: Overrides = None,
    theory: bool = False,
    scenario: ScenarioLike = None,
    fit: FitLike = None,
    out: storage.PathLike | None = None,
) -> Figure:
    """Draw trajectories for a run, a curve for one axis, a lock-in map for two, and panels of maps for three.

    A forecast over names is drawn as a ranking, and `phases`, `boundary` and `sensitivity` have their own figures.
    `theory` adds the prediction, for which a result made with task files or a fit needs its `scenario` or `fit` again.
    `at` fixes some axes, as in {"retrieval.k": 4}. `out` saves the figure, in the format that its name ends in.
    """
    if out is not None:
        check_figure_path(out)
    if not theory and (scenario is not None or fit is not None):
        raise InputError("--scenario and --fit serve only --theory. Add that, or leave them out.")
    result = open_result(result)
    analysis = storage.provenance(result).get("analysis")
    if theory and analysis:
        raise InputError(f"--theory draws over a sweep, and this is a result of `{analysis}`.")
    with styled():
        if analysis in ANALYSES:
            figure: Figure = import_module(f"entrench.figures.{analysis}").draw(result, metric, at)
        else:
            overlay = partial(_draw_theory, scenario=scenario, fit=fit) if theory else None
            figure = _draw_sweep(select(result, at), metric, overlay)
    if out is not None:
        save_figure(figure, out)
    return figure
