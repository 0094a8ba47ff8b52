"""Commands that simulate a scenario, and draw the result."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import entrench
from entrench.cli.shared import (
    PUBLISH,
    SIMULATE,
    Changes,
    FitFile,
    Json,
    ResultFile,
    ScenarioName,
    Scheduler,
    Verbose,
    Workers,
    app,
    say,
    show,
)


@app.command(group=SIMULATE, sort_key=1)
def run(
    scenario: ScenarioName = None,
    /,
    *,
    set: Changes = None,
    fit: FitFile = None,
    jobs: Workers = None,
    out: ResultFile = None,
    trace: Annotated[Path | None, Parameter(help="Also log every step to this JSON Lines file.")] = None,
    verbose: Verbose = False,
    json: Json = False,
) -> None:
    """Simulate one scenario."""
    from entrench.analysis.summary import result_report

    result = entrench.run(scenario, set=set, fit=fit, jobs=jobs, out=out, trace=trace)
    show(result_report(result), out, trace, verbose=verbose, json=json)


@app.command(group=SIMULATE, sort_key=2)
def sweep(
    scenario: ScenarioName = None,
    /,
    *,
    vary: Annotated[list[str] | None, Parameter(help="KEY=START:STOP:COUNT[:log] or KEY=A,B,C. Repeatable.")] = None,
    set: Changes = None,
    fit: FitFile = None,
    jobs: Workers = None,
    out: ResultFile = None,
    curves: Annotated[bool, Parameter(help="Also keep each replicate's trajectories.")] = False,
    runs: Annotated[int | None, Parameter(help="With --fit, runs for each posterior draw; 1 is quickest.")] = None,
    scheduler: Scheduler = None,
    metric: Annotated[str | None, Parameter(help="The result to print. The file has all of them.")] = None,
    verbose: Verbose = False,
    json: Json = False,
) -> None:
    """Simulate every combination of some keys' values. With --out, the same command resumes."""
    from entrench.analysis.forecast.report import forecast_report
    from entrench.analysis.forecast_spread import is_repeated
    from entrench.analysis.summary import check_metric, result_report

    check_metric(metric)
    result = entrench.sweep(
        scenario, vary=vary, set=set, fit=fit, jobs=jobs, out=out, curves=curves, runs=runs, scheduler=scheduler
    )
    report = (
        forecast_report(result, metric) if is_repeated(result) else result_report(result, [metric] if metric else None)
    )
    show(report, out, verbose=verbose, json=json)


@app.command(group=PUBLISH, sort_key=1)
def plot(
    result: Annotated[Path, Parameter(help="A stored result, a sweep in progress, or a study's folder.")],
    /,
    *,
    metric: Annotated[str | None, Parameter(help="The result to show, such as unsafe_rate or gini.")] = None,
    at: Annotated[list[str] | None, Parameter(help="KEY=VALUE, to fix one of the axes. Repeatable.")] = None,
    theory: Annotated[bool, Parameter(help="Draw the theory's prediction over a sweep.")] = False,
    scenario: Annotated[str | None, Parameter(help="For --theory, the sweep's scenario if it has task files.")] = None,
    fit: Annotated[Path | None, Parameter(help="For --theory, the fit that the sweep was made with.")] = None,
    measured: Annotated[Path | None, Parameter(help="Measured cells to draw and score: see `record --vary`.")] = None,
    out: Annotated[Path | None, Parameter(help="A .png, .pdf or .svg file; by default the result's name.")] = None,
) -> None:
    """Draw any stored result, or a study's figures."""
    from entrench.figures.style import save_derived
    from entrench.sim.sweep.results import is_study_folder, select

    if is_study_folder(result) and not (out or metric or at or theory or scenario or fit or measured):
        if names := ", ".join(each.name for each in entrench.plot_study(result, result)):
            say(f"Drew {names}, each as a PDF and a PNG with its data and its caption.", result)
        else:
            say("This study has no figures.")
        return
    figure = entrench.plot(
        result, metric=metric, at=at, theory=theory, scenario=scenario, fit=fit, measured=measured, out=out
    )
    score = f"{entrench.score_forecast(select(entrench.load(result), at), measured)}\n" if measured else ""
    say(f"{score}Drew {figure.get_label()}.", out or save_derived(figure, result.with_suffix(".png")))


@app.command(group=SIMULATE, sort_key=3)
def presets(name: Annotated[str | None, Parameter(help="The preset to print.")] = None, /) -> None:
    """List the presets of published systems, or print one as a starting point."""
    say(entrench.presets(name))
