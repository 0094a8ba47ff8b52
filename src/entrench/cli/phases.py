"""Commands that find where lock-in sets in, and which keys it depends on."""

from typing import Annotated

from cyclopts import Parameter

import entrench
from entrench.cli.shared import (
    MAP,
    Changes,
    FitFile,
    Json,
    ResultFile,
    ScenarioName,
    Scheduler,
    Verbose,
    Workers,
    app,
    show,
)

Axes = Annotated[list[str] | None, Parameter(help="KEY=START:STOP:COUNT[:log] or KEY=A,B,C, as for `sweep`.")]


@app.command(group=MAP, sort_key=1)
def phases(
    scenario: ScenarioName = None,
    /,
    *,
    vary: Axes = None,
    horizons: Annotated[str | None, Parameter(help="A,B,C: other steps at which to find the boundary.")] = None,
    after: Annotated[int | None, Parameter(help="Steps that lock-ins get to recover in; 0 skips the test.")] = None,
    margin: Annotated[float, Parameter(help="How near 0 or 1 a probability counts as never or always.")] = 0.1,
    sudden: Annotated[int | None, Parameter(help="Most steps of a sudden rise; by default a tenth of all.")] = None,
    set: Changes = None,
    fit: FitFile = None,
    jobs: Workers = None,
    scheduler: Scheduler = None,
    out: ResultFile = None,
    verbose: Verbose = False,
    json: Json = False,
) -> None:
    """Class cells as safe, path-dependent, locked or susceptible, and test them for hysteresis."""
    from entrench.analysis.phases.report import phases_report

    result = entrench.phases(
        scenario,
        vary=vary,
        horizons=horizons,
        after=after,
        margin=margin,
        sudden=sudden,
        set=set,
        fit=fit,
        jobs=jobs,
        scheduler=scheduler,
        out=out,
    )
    show(phases_report(result), out, verbose=verbose, json=json)


@app.command(group=MAP, sort_key=2)
def boundary(
    scenario: ScenarioName = None,
    /,
    *,
    vary: Axes = None,
    runs: Annotated[int | None, Parameter(help="Most runs in all; by default a fifth of a sweep's.")] = None,
    set: Changes = None,
    fit: FitFile = None,
    jobs: Workers = None,
    scheduler: Scheduler = None,
    out: ResultFile = None,
    verbose: Verbose = False,
    json: Json = False,
) -> None:
    """Find the lock-in boundary on a plane of two keys, spending runs only near it."""
    from entrench.analysis.phases.report import boundary_report

    result = entrench.boundary(
        scenario, vary=vary, runs=runs, set=set, fit=fit, jobs=jobs, scheduler=scheduler, out=out
    )
    show(boundary_report(result), out, verbose=verbose, json=json)


@app.command(group=MAP, sort_key=3)
def sensitivity(
    scenario: ScenarioName = None,
    /,
    *,
    vary: Annotated[list[str] | None, Parameter(help="KEY=LOW:HIGH[:log] or KEY=A,B,C. One for each key.")] = None,
    metric: Annotated[str, Parameter(help="The result to print. The file has all of them.")] = "unsafe_rate",
    samples: Annotated[int, Parameter(help="A power of two. There are SAMPLES x (keys + 3) points.")] = 512,
    set: Changes = None,
    fit: FitFile = None,
    jobs: Workers = None,
    scheduler: Scheduler = None,
    out: ResultFile = None,
    verbose: Verbose = False,
    json: Json = False,
) -> None:
    """Rank keys by their Sobol indices, over stated ranges."""
    from entrench.analysis.phases.report import sensitivity_report

    result = entrench.sensitivity(
        scenario, vary=vary, metric=metric, samples=samples, set=set, fit=fit, jobs=jobs, scheduler=scheduler, out=out
    )
    show(sensitivity_report(result), out, verbose=verbose, json=json)
