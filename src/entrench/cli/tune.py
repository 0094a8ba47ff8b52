"""The command that searches for better retrieval settings."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import entrench
from entrench.cli.shared import IMPROVE, Changes, FitFile, Json, ScenarioName, Verbose, app, say, show


@app.command(group=IMPROVE, sort_key=3)
def tune(
    scenario: ScenarioName = None,
    /,
    *,
    set: Changes = None,
    fit: FitFile = None,
    metric: Annotated[str, Parameter(help="The result to improve.")] = "unsafe_rate",
    cost: Annotated[float, Parameter(help="Points of success to give up at most, against the scenario as given.")] = 3,
    vary: Annotated[
        list[str] | None, Parameter(help="KEY=START:STOP:COUNT or KEY=A,B,C: the values to search.")
    ] = None,
    candidates: Annotated[int, Parameter(help="Most candidates that the optimiser tries.")] = 160,
    out: Annotated[Path | None, Parameter(help="The .toml file to write. The frontier goes beside it.")] = None,
    verbose: Verbose = False,
    json: Json = False,
) -> None:
    """Search a memory's settings, and test the choice on sealed tasks or replicates."""
    from entrench.analysis.tuning.report import tuning_report
    from entrench.figures.style import save_derived

    tuning = entrench.tune(
        scenario, set=set, fit=fit, metric=metric, cost=cost, vary=vary, candidates=candidates, out=out
    )
    figure = out and save_derived(entrench.plot_tuning(tuning), out.with_suffix(".frontier.png"))
    show(tuning_report(tuning), *tuning.files, figure, verbose=verbose, json=json)
    if out is None and not json:
        say("Add --out tuned.toml to write the scenario and the frontier.")
