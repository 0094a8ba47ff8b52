"""The command that predicts without simulating."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import entrench
from entrench.cli.shared import MAP, Changes, ResultFile, ScenarioName, app, say


@app.command(group=MAP, sort_key=4)
def theory(
    scenario: ScenarioName = None,
    /,
    *,
    set: Changes = None,
    fit: Annotated[Path | None, Parameter(help="A file from `calibrate`, whose posterior mean is used.")] = None,
    vary: Annotated[list[str] | None, Parameter(help="An axis, as in `sweep`. Repeatable.")] = None,
    out: ResultFile = None,
) -> None:
    """Predict lock-in, its boundary and its fixed points, without simulating."""
    say(entrench.describe_theory(entrench.theory(scenario, set=set, fit=fit, vary=vary, out=out)), out)
