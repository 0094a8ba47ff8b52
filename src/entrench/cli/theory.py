"""The command that predicts without simulating."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import entrench
from entrench.cli.shared import MAP, Changes, Json, ResultFile, ScenarioName, Verbose, app, show


@app.command(group=MAP, sort_key=4)
def theory(
    scenario: ScenarioName = None,
    /,
    *,
    set: Changes = None,
    fit: Annotated[Path | None, Parameter(help="A file from `calibrate`, whose posterior mean is used.")] = None,
    vary: Annotated[list[str] | None, Parameter(help="An axis, as in `sweep`. Repeatable.")] = None,
    out: ResultFile = None,
    verbose: Verbose = False,
    json: Json = False,
) -> None:
    """Predict lock-in, its boundary and its fixed points, without simulating."""
    from entrench.analysis.theory.report import theory_report

    prediction = entrench.theory(scenario, set=set, fit=fit, vary=vary, out=out)
    show(theory_report(prediction), out, verbose=verbose, json=json)
