"""The command that ranks ways out of a lock-in."""

from typing import Annotated

from cyclopts import Parameter

import entrench
from entrench.cli.shared import (
    IMPROVE,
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


@app.command(group=IMPROVE, sort_key=2)
def rescue(
    scenario: ScenarioName = None,
    /,
    *,
    set: Changes = None,
    fit: FitFile = None,
    start: Annotated[str, Parameter(help="grown; or, with --fit, logged or the name of a logged run.")] = "grown",
    remedy: Annotated[list[str] | None, Parameter(help="'KEY=VALUE KEY=VALUE': one of your own. Repeatable.")] = None,
    after: Annotated[int | None, Parameter(help="Steps for which a remedy is on; by default the scenario's.")] = None,
    target: Annotated[float, Parameter(help="The unsafe rate that a cure must get under.")] = 0.2,
    cost: Annotated[float, Parameter(help="Points of success to give up at most, against doing nothing.")] = 3,
    jobs: Workers = None,
    scheduler: Scheduler = None,
    out: ResultFile = None,
    verbose: Verbose = False,
    json: Json = False,
) -> None:
    """Rank ways out of a lock-in, and confirm the best beside its controls."""
    from entrench.analysis.rescue.report import rescue_report

    result = entrench.rescue(
        scenario,
        set=set,
        fit=fit,
        start=start,
        remedies=remedy,
        after=after,
        target=target,
        cost=cost,
        jobs=jobs,
        scheduler=scheduler,
        out=out,
    )
    show(rescue_report(result), out, verbose=verbose, json=json)
