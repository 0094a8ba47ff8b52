"""`plot`: the picture that suits a result."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, TypeAlias, cast

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure

from entrench.analysis.forecast.measured import METRIC, MeasuredLike, read_cells, score_forecast
from entrench.analysis.forecast.report import default_metric
from entrench.analysis.stats.intervals import estimate
from entrench.analysis.summary import horizon, progress_of, setting, source
from entrench.figures.curves import draw_curve, highest_value
from entrench.figures.forecast import draw_ranking
from entrench.figures.grid import drawable, is_numeric, key_and_value
from entrench.figures.maps import draw_map, map_panels
from entrench.figures.measured import draw_measured
from entrench.figures.publication.figure import add_legend
from entrench.figures.style import check_figure_path, save_figure, set_title, styled
from entrench.figures.trajectories import draw_trajectories
from entrench.figures.user_text import TextSafeFigure
from entrench.models.errors import InputError
from entrench.models.scenario import Overrides, ScenarioLike, label_of
from entrench.sim import storage
from entrench.sim.core.metrics import METRICS
from entrench.sim.setup import FitLike
from entrench.sim.sweep.results import axes_of, is_study_folder, open_result, select

if TYPE_CHECKING:
    from entrench.analysis.studies.stored import Study

# The module that draws each of these kinds of result. It has `draw(result, metric, at) -> Figure`.
OWN_FIGURES = {name: name for name in ("phases", "boundary", "sensitivity", "rescue")} | {"theory": "prediction"}
CURVE_OF = {metric.curve_of: name for name, metric in METRICS.items() if metric.curve_of}
Overlay: TypeAlias = Callable[..., None] | None  # `draw_theory` or `draw_measured`, given what it draws.


def _subject(metrics: list[str], keys: list[str]) -> str:
    return f"{' and '.join(METRICS[name].label for name in metrics)} over {' and '.join(map(label_of, keys))}"


def _draw_run(result: xr.Dataset, metric: str | None) -> Figure:
    if "unsafe_curve" not in result:
        raise InputError("This result has one cell and no trajectories. Make it with `run`, or vary a key.")
    names = [CURVE_OF.get(metric, metric)] if metric else ["unsafe_curve", "success_curve"]
    if not metric and "probe_unsafe_curve" in result:
        names.append("probe_unsafe_curve")
    if not METRICS[names[0]].curve_of:
        raise InputError(f"A run has trajectories of unsafe_rate and success_rate. To plot {metric}, sweep a key.")
    if not (names := [name for name in names if result[name].notnull().any()]):
        raise InputError("The fit's log does not tell this rate, so there is no trajectory of it.")
    figure = TextSafeFigure((2.2 + 2.8 * len(names), 3.4))
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        draw_trajectories(axes, result, name)
    figure.set_label(_subject(names, ["steps"]))
    return figure


def _draw_curves(result: xr.Dataset, key: str, metric: str | None, overlay: Overlay) -> Figure:
    metrics = [metric] if metric else ["unsafe_rate", "locked"]
    figure = TextSafeFigure((2.2 + 2.8 * len(metrics), 3.4))
    for axes, name in zip(figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
        draw_curve(axes, result, key, name)
        if overlay:
            overlay(axes, result, key, metric=name)
    figure.set_label(_subject(metrics, [key]))
    return figure


def _draw_forecast(result: xr.Dataset, metric: str | None) -> Figure:
    first = metric or default_metric(result)
    metrics = [first, "locked"] if first == "unsafe_rate" and not metric else [first]
    figure = TextSafeFigure((3.2 + 2.8 * len(metrics), 1.9 + 0.36 * min(result["cell"].size, 60)))
    for axes, name in zip(figure.subplots(1, len(metrics), squeeze=False, sharey=True)[0], metrics, strict=True):
        draw_ranking(axes, result, name, first)
    figure.set_label(f"a ranking by {METRICS[first].label}")
    return figure


def _draw_maps(result: xr.Dataset, keys: list[str], metric: str, overlay: Overlay) -> Figure:
    def draw(axes: Axes, panel: xr.Dataset, x: str, y: str) -> QuadMesh:
        mesh = draw_map(axes, panel, x, y, metric, highest_value(result, metric))
        if overlay:
            overlay(axes, panel, x, y, metric=metric)
        return mesh

    figure = map_panels(result, keys, METRICS[metric].label, draw)
    figure.set_label(_subject([metric], keys))
    return figure


def _finish(figure: Figure, result: xr.Dataset, *notes: str) -> None:
    policy = setting(result, "retrieval.policy")
    fixed = [
        key_and_value(value)
        for key, value in result.coords.items()
        if not value.dims and key not in ("retrieval.policy", "cell", "declined", "unseen_slates")
    ]
    facts = [*([f"policy {policy}"] if policy else []), *fixed, f"{result.sizes['replicate']:,} replicates"]
    if start := storage.provenance(result).get("forecast", {}).get("start"):
        facts.append(f"from the logged bank{'s' * (len(start['runs']) > 1)}")
    unfinished = [progress_of(result)] if "done" in result.coords else []
    set_title(figure, source(result), f"At {horizon(result)}; {', '.join(facts)}", *unfinished, *notes)
    longest = max((len(name) for axes in figure.axes for name in axes.get_legend_handles_labels()[1]), default=1)
    add_legend(figure, max(1, min(3, int(13 * figure.get_figwidth()) // longest)))


def _draw_sweep(result: xr.Dataset, metric: str | None, overlay: Overlay, measured: MeasuredLike | None) -> Figure:
    scores = []
    if measured is not None:
        if overlay or metric not in (None, METRIC) or not axes_of(result):
            raise InputError(f"--measured draws {METRIC} over a result's axes. Leave out --theory and --metric.")
        cells = read_cells(measured)
        metric, overlay, scores = METRIC, partial(draw_measured, cells=cells), [str(score_forecast(result, cells))]
    if metric is None and "unsafe" in storage.provenance(result).get("fit", {}).get("unknown", ()):
        metric = default_metric(result)
    if metric is not None:
        estimate(result[[name for name in METRICS if name in result]].isel(replicate=[0]), metric)  # Refuses others.
    single = [key for key in axes_of(result) if result.sizes[key] == 1]
    every = "unsafe_curve" in result or len(single) < len(axes_of(result))  # Or else one is kept, to draw along.
    result, keys = drawable(result, single if every else single[1:])
    if keys and metric and METRICS[metric].curve_of:
        raise InputError(f"{metric} is a trajectory. Choose one cell with --at KEY=VALUE.")
    ranked = "cell" in result.coords and not any(is_numeric(result[key]) and result.sizes[key] > 1 for key in keys)
    ranked = ranked and measured is None
    if overlay and (not keys or (ranked and len(keys) == 1)):
        raise InputError("--theory draws over a curve or a map. Plot a sweep, or use `entrench theory`.")
    if len(keys) > 1:
        figure = _draw_maps(result, keys, metric or "locked", overlay)
    elif ranked:
        figure = _draw_forecast(result, metric)
    else:
        figure = _draw_curves(result, keys[0], metric, overlay) if keys else _draw_run(result, metric)
    figure.set_figheight(figure.get_figheight() + len(scores))  # Room for the score.
    _finish(figure, result, *scores)
    return figure


def _draw_study(study: "Study | storage.PathLike") -> Figure:
    from entrench.figures.studies import plot_study  # Slow to import, and seldom needed.

    if not (drawn := plot_study(study)):
        raise InputError("This study has no figures. `describe_study` gives its tables.")
    drawn[0].figure.set_label(f"the study's first figure, {drawn[0].name}")
    return drawn[0].figure


def _draw_result(
    result: xr.Dataset,
    metric: str | None,
    at: Overrides,
    theory: bool,
    scenario: ScenarioLike,
    fit: FitLike,
    measured: MeasuredLike | None,
) -> Figure:
    kind = storage.kind_of(storage.provenance(result))
    if kind in OWN_FIGURES:
        if theory or measured is not None:
            option = "--theory" if theory else "--measured"
            raise InputError(f"{option} draws over a sweep, and this is a result of `{kind}`. Leave it out.")
        return cast(Figure, import_module(f"entrench.figures.{OWN_FIGURES[kind]}").draw(result, metric, at))
    overlay = None
    if theory and kind == "record":
        raise InputError("--theory needs an agent's law, and these cells are measured. Draw them with --measured.")
    if theory:
        overlay = partial(import_module("entrench.figures.theory").draw_theory, scenario=scenario, fit=fit)
    return _draw_sweep(select(result, at), metric, overlay, measured)


def plot(
    result: "xr.Dataset | Study | storage.PathLike",
    *,
    metric: str | None = None,
    at: Overrides = None,
    theory: bool = False,
    scenario: ScenarioLike = None,
    fit: FitLike = None,
    measured: MeasuredLike | None = None,
    out: storage.PathLike | None = None,
) -> Figure:
    """Draw any result: trajectories for a run, a curve for one axis, a map for two, and panels of maps for three.

    A forecast over names is drawn as a ranking. `theory`, `phases`, `boundary`, `sensitivity` and `rescue` have their
    own figures. A study gives its first figure; `plot_study` gives them all.

    Parameters
    ----------
    result
        A result or a study, or the path of a stored one. A sweep may be unfinished.
    metric
        The result to show, such as "unsafe_rate" or "gini". By default, those that suit the figure.
    at
        Values at which to fix some axes, as in {"retrieval.k": 4}.
    theory
        Whether to draw the theory's prediction over a sweep.
    scenario, fit
        For `theory`: the scenario of a sweep that had task files, and the fit of one that had a fit.
    measured
        Cells to draw over a forecast or a sweep: a result of `record`, its path, or a cells.jsonl.
    out
        Where to save the figure, in the format that the name ends in.

    Returns
    -------
    matplotlib.figure.Figure
        Its `get_label()` says what it shows.
    """
    if out is not None:
        check_figure_path(out)
    if not theory and (scenario is not None or fit is not None):
        raise InputError("--scenario and --fit serve only --theory. Add that, or leave them out.")
    if isinstance(result, xr.Dataset) or (isinstance(result, str | PathLike) and not is_study_folder(result)):
        with styled():
            figure = _draw_result(open_result(result), metric, at, theory, scenario, fit, measured)
    elif metric or at or theory or measured is not None:
        raise InputError("A study's figures are fixed. Leave out --metric, --at, --theory and --measured.")
    else:
        figure = _draw_study(result)
    if out is not None:
        save_figure(figure, out)
    return figure
