"""Commands that simulate a scenario, and draw the result."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import entrench
from entrench.cli.shared import Changes, FitFile, ResultFile, ScenarioName, Workers, app, say


def _summary(result: Any, metric: str | None = None) -> str:
    from entrench.analysis.forecast_spread import is_repeated

    if is_repeated(result):
        return entrench.describe_forecast(result, metric)
    return entrench.describe_result(result, [metric] if metric else None)


@app.command(sort_key=1)
def run(
    scenario: ScenarioName = None,
    /,
    *,
    set: Changes = None,
    fit: FitFile = None,
    jobs: Workers = None,
    out: ResultFile = None,
    trace: Annotated[Path | None, Parameter(help="Also log every step to this JSON Lines file.")] = None,
) -> None:
    """Simulate one scenario."""
    result = entrench.run(scenario, set=set, fit=fit, jobs=jobs, out=out, trace=trace)
    say(entrench.describe_result(result), out, trace)


@app.command(sort_key=2)
def sweep(
    scenario: ScenarioName = None,
    /,
    *,
    vary: Annotated[list[str], Parameter(help="KEY=START:STOP:COUNT or KEY=A,B,C. Repeat it for more axes.")],
    set: Changes = None,
    fit: FitFile = None,
    jobs: Workers = None,
    out: ResultFile = None,
    curves: Annotated[bool, Parameter(help="Also keep each replicate's trajectories.")] = False,
    runs: Annotated[int | None, Parameter(help="With --fit, runs for each posterior draw; 1 is quickest.")] = None,
) -> None:
    """Simulate every combination of some keys' values."""
    result = entrench.sweep(scenario, vary=vary, set=set, fit=fit, jobs=jobs, out=out, curves=curves, runs=runs)
    say(_summary(result), out)


@app.command(sort_key=3)
def plot(
    result: Annotated[Path, Parameter(help="A file from `run` or `sweep`.")],
    /,
    *,
    metric: Annotated[str | None, Parameter(help="The result to show, such as unsafe_rate or gini.")] = None,
    at: Annotated[list[str] | None, Parameter(help="KEY=VALUE, to fix one of the axes. Repeatable.")] = None,
    out: Annotated[Path | None, Parameter(help="A .png, .pdf or .svg file; by default the result's name.")] = None,
) -> None:
    """Draw a result: trajectories, a curve, a lock-in map, or panels of maps."""
    from entrench.sim.results import open_result, select

    shown = select(open_result(result), at)
    out = out or result.with_suffix(".png")
    entrench.plot(shown, metric=metric, out=out)
    say(_summary(shown, metric), out)


@app.command(sort_key=30)
def presets(name: Annotated[str | None, Parameter(help="The preset to print.")] = None, /) -> None:
    """List the presets of published systems, or print one as a starting point."""
    say(entrench.presets(name))
