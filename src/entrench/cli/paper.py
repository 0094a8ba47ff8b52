"""The command that makes the paper's figures and tables."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import entrench
from entrench.cli.shared import PUBLISH, Changes, LogFormat, ScenarioName, Scheduler, Workers, app, say
from entrench.cli.studies import NamedFits, NamedLogs, Quick, named_inputs


@app.command(group=PUBLISH, sort_key=3)
def paper(
    scenario: ScenarioName = None,
    /,
    *,
    out: Annotated[Path, Parameter(help="The folder to write in. Your own files there are left alone.")],
    set: Changes = None,
    fit: NamedFits = None,
    log: NamedLogs = None,
    format: LogFormat = None,
    backbones: Annotated[
        bool | None,
        Parameter(
            negative="--no-backbones",
            help="Whether to study the shipped models. By default, only with no --fit and no --quick.",
        ),
    ] = None,
    only: Annotated[list[str] | None, Parameter(help="A study's name, or phase-diagram. Repeatable.")] = None,
    quick: Quick = False,
    jobs: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Run every study, and write its figures and tables for print."""
    fits, logs = named_inputs(fit, log)
    made = entrench.paper(
        scenario,
        out=out,
        set=set,
        fit=fits,
        logs=logs,
        format=format,
        backbones=backbones,
        only=only,
        quick=quick,
        jobs=jobs,
        scheduler=scheduler,
    )
    figures, tables = (sum(path.match(kind) for path in made.files) for kind in ("figures/*.pdf", "tables/*.tex"))
    draft = " They are a draft, too small to conclude from." if quick else ""
    say("\n".join([*made.remarks, f"Made {figures} figures and {tables} tables, listed in index.md.{draft}"]), out)
